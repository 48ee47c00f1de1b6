// Numbers, times and names, as the page says them.

import { element } from "./dom.js";

const UNITS = [
  ["year", 365.25 * 86400],
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

/** What the dataset calls its records and its mirror. */
export const words = { one: "record", many: "records", mirror: "the index" };
let fieldLabels = {};

export function learnWords(status) {
  Object.assign(words, status.words, { mirrorSide: status.mirrorSide });
  fieldLabels = { ...status.fieldLabels, presence: "missing or extra" };
}

/** A column may be named `constructor`, which every object inherits. */
export const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : undefined);

export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const fieldName = (field) => (own(fieldLabels, field) ? capitalised(fieldLabels[field]) : field);
export const mirrorHeading = () => capitalised(words.mirror.replace(/^the /, ""));
export const number = (value) => value.toLocaleString("en");
export const counted = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
export const records = (value) => counted(value, words.one, words.many);

export function duration(seconds) {
  // The larger unit takes over at two of it: 40 hours must not read as a day.
  const [unit, length] = UNITS.find(([, each]) => seconds >= 2 * each) ?? UNITS.at(-1);
  return counted(seconds < 10 ? Math.round(seconds * 10) / 10 : Math.round(seconds / length), unit);
}

// With the zone, since it is the reader's and the updater's logs are in UTC.
const CLOCK = new Intl.DateTimeFormat("en-GB", {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  timeZoneName: "short",
});
export const clockTime = (when) => CLOCK.format(new Date(when));

/** "3 hours ago", with the exact time on hover. */
export function moment(when) {
  const seconds = (Date.now() - new Date(when)) / 1000;
  const span = duration(Math.abs(seconds));
  const near = seconds > -10 ? "just now" : "in under a minute";
  const text = Math.abs(seconds) < 60 ? near : seconds > 0 ? `${span} ago` : `in ${span}`;
  return element("time", { datetime: when, title: clockTime(when) }, text);
}

/** "for 3 hours", with the time when that began on hover. */
export function age(since) {
  const seconds = (Date.now() - new Date(since)) / 1000;
  const text = `for ${seconds < 60 ? "under a minute" : seconds < 120 ? "a minute" : duration(seconds)}`;
  return element("time", { datetime: since, title: `Since ${clockTime(since)}` }, text);
}

// Commands and settings stand between backticks, and times are in UTC.
const MARKED = /`([^`]+)`|(\d{4}-\d\d-\d\dT[\d:.]+Z)/;

/** A message of the updater's, with its times in the reader's zone. */
export const prose = (text) =>
  text.split(MARKED).map((part, at) => {
    if (!part || at % 3 === 0) return part;
    if (at % 3 === 1) return element("code", part);
    return Number.isNaN(Date.parse(part)) ? part : clockTime(part);
  });

export const notice = (severity, title, text) =>
  element(`p.notice.${severity}`, element("strong", title), " ", prose(text));

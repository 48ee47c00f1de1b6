// The answer to "is all well?". The headline, its colour and the tab's title all come from the status's `health`.

import { byId, element, show } from "./dom.js";
import { capitalised, clockTime, moment, number, prose } from "./words.js";

const STATES = {
  ok: { label: "OK", tone: "fine" },
  drift: { label: "Drift", tone: "drifting" },
  unverified: { label: "Unverified", tone: "unverified" },
  failing: { label: "Failing", tone: "critical" },
  // The page's own, for when it has no fresh answer.
  unknown: { label: "Unknown", tone: "idle" },
};
const ARROWS = { growing: "▲", shrinking: "▼" };

let subject = "Updater";

/** `status` is the whole status, or only `health` and `healthDetail` when the rest could not be read. */
export function showHealth(status, rolls = []) {
  const { label, tone } = STATES[status.health];
  const { headline, job, time, cause, remedy } = status.healthDetail;
  if (status.alias) subject = `${status.alias} (${status.environment})`;
  document.title = `${label}: ${headline} · ${subject}`;
  show("health", element(`strong.state.${tone}`, label));
  byId("headline").className = tone;
  const isTrusted = status.health === "ok" || status.health === "drift";
  const change = status.lastRoll && changeInWords(status.lastRoll, rolls);
  const when = time && [job ? `${capitalised(job)}, ` : "Seen ", moment(time), ` (${clockTime(time)})`];
  show(
    "headline",
    element(`h2.${tone}`, headline),
    isTrusted && change,
    cause && element(isTrusted ? "p.quiet" : "p.cause", prose(cause)),
    // The remedy for drift is to read the causes, which follow.
    remedy && !isTrusted && element("p.remedy", element("strong", "What to do: "), prose(remedy)),
    when && element("p.when.quiet", when),
  );
  // Counts that are in doubt stand apart, below what is wrong.
  show("last-counts", !isTrusted && [change, status.countsExplained && element("p.quiet", status.countsExplained)]);
}

function changeInWords(roll, rolls) {
  const { trend, previousUnsync, unsync, healed, accepted } = roll;
  if (previousUnsync === null) return null;
  const place = rolls.findIndex((each) => each.rollId === roll.rollId);
  const earlier = rolls[place - 1];
  const since = earlier ? `roll ${earlier.rollId}` : "the roll before";
  const counts =
    unsync === previousUnsync
      ? `still ${unsync ? number(unsync) : "none"}`
      : `from ${number(previousUnsync)} to ${number(unsync)}`;
  const newlyAccepted = accepted - (earlier?.accepted ?? accepted);
  const parts = rolls[place]?.casesLostBefore
    ? ["Redis was emptied in between, so what healed is not known"]
    : [`${number(healed)} healed`, `${number(roll.new)} new`];
  if (newlyAccepted > 0) parts.push(`${number(newlyAccepted)} accepted`);
  const arrow = ARROWS[trend] && element("span", { "aria-hidden": true }, `${ARROWS[trend]} `);
  return element(
    `p.change.${trend}`,
    element("strong", arrow, capitalised(trend)),
    ` since ${since}: ${counts} unsync`,
    unsync + previousUnsync > 0 ? ` (${parts.join(", ")}).` : ".",
  );
}

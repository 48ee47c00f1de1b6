// The address says which view is shown, so that every view can be reloaded, sent on, and left with Back.

import { element } from "./dom.js";

const listeners = [];

/** The address's parameters, such as `{cause, after, record}`. */
export const view = () => Object.fromEntries(new URLSearchParams(location.search));

export const query = (parameters) => `${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;

export const onViewChange = (listener) => listeners.push(listener);

export function goTo(parameters, { replace = false, state = null } = {}) {
  // From the document's address, which may hold a login that `location` leaves out.
  const address = new URL(document.URL);
  address.search = query(parameters);
  history[replace || address.href === document.URL ? "replaceState" : "pushState"](state, "", address);
  listeners.forEach((listener) => listener());
}

export const link = (selector, parameters, ...children) =>
  element(selector, { href: `?${query(parameters)}` }, children);

/** Calls the handler with a link's parameters, unless the click asks for a new tab. */
export function onLinkClick(handler) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest('a[href^="?"]');
    if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    handler(Object.fromEntries(new URLSearchParams(target.search)));
  });
}

addEventListener("popstate", () => listeners.forEach((listener) => listener()));

// What a view shows is kept in its URL, so that it can be linked to.

import { get } from "./api.js";
import { element } from "./dom.js";
import { moment, titled } from "./format.js";
import { reader } from "./reader.js";

export const FILTERS = ["id", "user", "state", "reason", "account", "name", "label", "node", "image", "exit_code", "since", "until"];
// Mail and chat programs add these to links.
const TRACKING = /^(utm_|mc_|_)|clid$/;

const tidied = (pairs) => [...pairs].map(([name, value]) => [name, value.trim()]).filter(([, value]) => value);

export const only = (query, names) => new URLSearchParams([...query].filter(([name]) => names.includes(name)));
export const queryOfPage = (names) => only(tidied(new URLSearchParams(location.search)), names);
export const queryOfForm = (form) => new URLSearchParams(tidied(new FormData(form)));

// A misspelt filter must not pass for one that was applied.
export function noteOnIgnored(names) {
  const ignored = [...new Set(new URLSearchParams(location.search).keys())].filter((name) => !names.includes(name) && !TRACKING.test(name));
  return ignored.length > 0 && ` Ignored in this link: ${ignored.join(", ")}.`;
}

export function changed(query, changes) {
  const result = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) {
    if (value) result.set(name, value);
    else result.delete(name);
  }
  return result;
}

export const address = (query, path = location.pathname) => (String(query) ? `${path}?${query}` : path);
export const keepInUrl = (changes) => history.replaceState(null, "", address(changed(location.search, changes)));

// The query with its times as the server reads them, and that `period`.
export async function withPeriod(query) {
  const typed = only(query, ["since", "until"]);
  const period = String(typed) ? await get("page/period", typed) : { since: null, until: null };
  return [changed(query, { since: period.since, until: period.until }), period];
}

export function periodInWords({ since, until }) {
  const from = since ? `From ${moment(since)}` : "From the beginning";
  return `${from} until ${until ? moment(until) : "now"}, ${reader.time_zone}.`;
}

// A field for each value that the query has, since a form would otherwise drop all but the first.
export function fields(query, placeholders, attributes = {}) {
  return Object.entries(placeholders).flatMap(([name, placeholder]) =>
    (query.has(name) ? query.getAll(name) : [""]).map((value) =>
      element("label", attributes, name === "id" ? "ID" : titled(name),
        element("input", { name, placeholder, value, autocapitalize: "off", spellcheck: "false" }))));
}

// Fields that stay out of the way until they are asked for, or used.
export function furtherFields(query, placeholders) {
  const folded = !Object.keys(placeholders).some((name) => query.has(name));
  const labels = fields(query, placeholders, { hidden: folded && "" });
  const unfold = (event) => {
    labels.forEach((label) => label.removeAttribute("hidden"));
    labels[0].control.focus();
    event.target.remove();
  };
  return [labels, folded && element("button", { type: "button", onclick: unfold }, "More filters")];
}

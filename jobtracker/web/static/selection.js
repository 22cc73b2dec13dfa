// Ticked rows of a table of jobs, and the bar that acts on them.

import { actionButtons } from "./actions.js";
import { button, element, patch } from "./dom.js";
import { amount } from "./format.js";
import { mayChange } from "./reader.js";

const keyOf = (job) => `${job.id} ${job.part?.state ?? ""}`;

// `redraw` draws the table again from what it has, and `reload` asks the server first.
export function selection(redraw, reload) {
  const ticked = new Set();
  const bar = element("div", { class: "selection row", role: "toolbar", "aria-label": "Selected jobs", hidden: "" });
  const tick = (jobs, on) => {
    jobs.forEach((job) => (on ? ticked.add(keyOf(job)) : ticked.delete(keyOf(job))));
    redraw();
  };
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    bar.querySelector("button").focus();
  };
  const box = (label, jobs) => element("input", {
    type: "checkbox", "aria-label": label, checked: jobs.every((job) => ticked.has(keyOf(job))) && "",
    title: "Space selects, and Enter goes to the actions",
    onchange: (event) => tick(jobs, event.target.checked),
    onkeydown,
  });
  const after = (jobs) => {
    tick(jobs, false);
    reload();
  };
  return {
    bar,
    keyOf,
    // Takes all the jobs that are shown, as no other stays selected. Returns a function for the first columns of a table.
    columns(jobs) {
      const chosen = jobs.filter((job) => mayChange(job) && ticked.has(keyOf(job)));
      ticked.clear();
      chosen.forEach((job) => ticked.add(keyOf(job)));
      bar.hidden = !chosen.length;
      patch(bar, element("b", {}, `${amount(chosen.length)} selected`), actionButtons(chosen, after),
        button("Clear", () => tick(chosen, false), { class: "plain", "data-key": "clear" }));
      const own = (job) => (mayChange(job) ? box(`Select ${job.id}`, [job]) : null);
      return (rows) => (rows.some(mayChange) ? [[box("Select all", rows.filter(mayChange)), own, "tick"]] : []);
    },
  };
}

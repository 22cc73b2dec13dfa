// Cancel, suspend, resume and rerun: what is offered, the confirmation, and what came of it. The server decides.

import { mayPass, post } from "./api.js";
import { button, element, link, muted, patch, prose } from "./dom.js";
import { amount, plural, someOf } from "./format.js";
import { mayChange } from "./reader.js";

const UNSUCCESSFUL = ["FAILED", "TIMEOUT", "CANCELLED"];
const ACTIONS = [
  { verb: "Suspend", route: "suspend", states: ["RUNNING", "PENDING"], done: "Asked to suspend",
    effect: "Running work is stopped and held. When it is resumed, it starts again as a new attempt." },
  { verb: "Resume", route: "resume", states: ["SUSPENDED"], done: "Asked to resume",
    effect: "Suspended work goes back into the queue, for a new attempt." },
  { verb: "Cancel", route: "cancel", states: ["RUNNING", "PENDING", "SUSPENDED"], done: "Asked to cancel", tone: "danger",
    effect: "Running work is stopped. This cannot be undone." },
  { verb: "Rerun", route: "rerun", states: [...UNSUCCESSFUL, "SUCCEEDED"], done: "Submitted", isWhole: true,
    effect: "The same work is submitted again, under a new id. It waits only for those jobs that are rerun with it." },
  { verb: "Rerun failed", route: "rerun", states: UNSUCCESSFUL, done: "Submitted", isForArrays: true, body: { failed: true },
    effect: "The tasks that failed, timed out or were cancelled are submitted again, under a new id." },
];
const MOST_LINKS = 10;

const countsOf = (job) => job.task_counts ?? { [job.state]: 1 };
const countIn = (job, states) => states.reduce((sum, state) => sum + (countsOf(job)[state] ?? 0), 0);

function objection(action, job) {
  if (!mayChange(job)) return `owned by ${job.user}`;
  if (job.spec?.managed === false) return "adopted";
  if (action.isForArrays && !job.task_counts) return "not an array";
  if (countIn(job, action.states) && !(action.isWhole && !job.ended_at)) return null;
  return job.task_counts ? (action.isWhole ? "not ended" : "no task to which it applies") : job.state;
}

// Buttons for what can be done to at least one of the jobs. `after` is called with those that were dealt with.
// An array that stands for only some of its tasks has the filters that chose them as its `part`.
export function actionButtons(jobs, after) {
  return ACTIONS.filter((action) => jobs.some((job) => !objection(action, job))).map((action) =>
    button(action.verb, () => confirmAndAct(action, jobs, after), { class: action.tone, "data-key": action.verb }));
}

function confirmAndAct(action, jobs, after) {
  const fitting = jobs.filter((job) => !objection(action, job));
  const idsWith = (why) => someOf(jobs.filter((job) => objection(action, job) === why).map((job) => job.id));
  const leftOut = [...new Set(jobs.map((job) => objection(action, job)))].filter(Boolean).map((why) => `Left out, ${why}: ${idsWith(why)}.`);
  const what = fitting.length === 1 ? `job ${fitting[0].id}` : plural(fitting.length, "job");
  const tasks = (job) => `, ${job.part ? "only its " : ""}${plural(countIn(job, action.states), "task")}${job.part ? " in this list" : ""}`;
  const deed = action.isForArrays ? `Rerun the failed tasks of ${what}` : `${action.verb} ${what}`;
  const dialog = element("dialog", { "aria-labelledby": "dialog-title", onclose: () => dialog.remove() });
  const show = (title, content, buttons) => {
    patch(dialog, element("h2", { id: "dialog-title" }, title), content, element("div", { class: "row end" }, buttons));
    dialog.querySelector("button")?.focus();
  };
  const act = async () => {
    show(`${deed}…`, element("p", { role: "status" }, "Waiting for the daemon."), []);
    const outcome = await send(action, fitting);
    after(outcome.settled);
    if (!dialog.isConnected) document.body.appendChild(dialog).showModal();
    show(deed, element("div", { role: "status" }, lines(resultOf(action, outcome)), lines(leftOut, "soft")), button("Close", () => dialog.close()));
  };
  const named = fitting.map((job) => [`${job.id} ${job.name} `,
    muted(job.user, job.task_counts && tasks(job))]);
  document.body.appendChild(dialog).showModal();
  show(`${deed}?`, [lines(named), element("p", {}, action.effect), lines(leftOut, "soft")],
    [button("Go back", () => dialog.close()), button(deed, act, { class: `primary ${action.tone ?? ""}` })]);
}

function lines(items, kind) {
  return items.length > 0 && element("ul", { class: kind }, items.map((item) => element("li", {}, item)));
}

async function send(action, jobs) {
  const outcome = { ids: [], notes: [], refused: [], settled: [] };
  const ask = async (some) => {
    const receipt = await post(action.route, { ids: some.map((job) => job.id), filters: some[0].part ?? {}, ...action.body });
    outcome.ids = outcome.ids.concat(receipt.ids);
    outcome.notes.push(...receipt.notes, receipt.warning);
    outcome.settled.push(...some);
  };
  // Together, reruns keep their dependencies on each other. One refusal stores nothing, so each is then tried alone.
  const groups = [jobs.filter((job) => !job.part), ...jobs.filter((job) => job.part).map((job) => [job])].filter((group) => group.length);
  for (const group of groups) {
    try {
      await ask(group);
    } catch (error) {
      if (group.length > 1 && !mayPass(error)) groups.push(...group.map((job) => [job]));
      else outcome.refused.push([group, error]);
    }
  }
  return outcome;
}

function resultOf(action, { ids, notes, refused }) {
  const links = ids.slice(0, MOST_LINKS).map((id, place) => [place > 0 && ", ", link(`/jobs/${id}`, id)]);
  const done = [element("b", { class: "good" }, `${action.done}: `), links, ids.length > MOST_LINKS && ` and ${amount(ids.length - MOST_LINKS)} more`];
  const failures = refused.map(([jobs, error]) => [
    element("b", { class: "bad" }, `${mayPass(error) ? "Not confirmed" : "Refused"}: ${someOf(jobs.map((job) => job.id))}. `),
    prose(error.message),
    mayPass(error) && " It may have been done all the same, so look before you try again.",
  ]);
  return [...(ids.length ? [done] : []), ...failures, ...[...new Set(notes)].filter(Boolean).map((note) => ["Note: ", prose(note)])];
}

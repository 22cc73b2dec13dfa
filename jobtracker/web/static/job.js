// One job, or an array. Each part keeps its element, so that a refresh leaves the reader's place alone.

import { actionButtons } from "./actions.js";
import { get, live } from "./api.js";
import { arrayView } from "./array.js";
import { explanation, facts, pods, timeline } from "./details.js";
import { badge, element, empty, link, muted, patch } from "./dom.js";
import { filesView } from "./files.js";
import { logView } from "./log.js";
import { measuredView } from "./measured.js";
import { maySee } from "./reader.js";

function heading(job, after) {
  const dashboard = job.links?.dashboard, [array, task] = job.id.split("_");
  // Going back keeps the array's filter, order and page.
  const back = `/jobs/${array}${sessionStorage.getItem(`array-${array}`) ?? ""}`;
  return [
    task && element("div", { class: "back" }, link(back, `← All tasks of array ${array}`)),
    element("h1", {}, muted(`${job.task_counts ? "Array" : "Job"} ${job.id}`), " ", job.name),
    badge(job.state),
    /^https?:/.test(dashboard) && element("a", { href: dashboard, rel: "noreferrer" }, "Dashboard ↗"),
    element("div", { class: "row end", "data-key": "actions" }, actionButtons([job], after)),
  ];
}

function fill(slot, content) {
  slot.hidden = !content;
  patch(slot, content);
}

export async function jobPage(main, id) {
  const head = element("div", { class: "row" }), overview = element("div", { class: "columns" });
  const [attempts, ranks] = [0, 1].map(() => element("div", { hidden: "" }));
  const measured = measuredView(id), files = filesView(id);
  let tasks, log;

  function draw([job, why]) {
    document.title = `${job.id} ${job.name} · jobtracker`;
    if (!head.isConnected) {
      tasks = job.task_counts && arrayView(job.id, reload);
      main.replaceChildren(head, overview, ...(tasks ? [tasks.element, measured.element] : [measured.element, attempts, ranks, files.element]));
    }
    patch(head, heading(job, reload));
    patch(overview, explanation(why), facts(job));
    measured.update(job);
    if (tasks) tasks.update(job);
    else {
      fill(attempts, job.attempts.length > 0 && timeline(job));
      fill(ranks, pods(job));
      files.update(job);
      if (log) log.update(job);
      else if (job.attempts.length && maySee(job)) main.append((log = logView(job, new URLSearchParams(location.search))).element);
      else if (job.attempts.length && !main.querySelector(".private")) main.append(privacyNote(job));
    }
    return !job.ended_at;
  }

  const reload = live(() => Promise.all([get(`jobs/${id}`), get(`jobs/${id}/why`)]), draw, 2, (error) => {
    throw error;
  });
  await reload();
}

const privacyNote = (job) =>
  element("section", { class: "card private" }, empty(`Only ${job.user} and the site's admins may see this job's command, log and files.`));

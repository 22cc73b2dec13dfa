// One job, or an array. Each part keeps its element, so that a refresh leaves the reader's place alone.

import { actionButtons } from "./actions.js";
import { get, live } from "./api.js";
import { arrayView } from "./array.js";
import { explanation, facts, pods, timeline } from "./details.js";
import { badge, element, empty, link, muted, patch, prose } from "./dom.js";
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

const privacyNote = (job) =>
  element("section", { class: "card" }, empty(`Only ${job.user} and the site's admins may see this job's command, log and files.`));

export async function jobPage(main, id) {
  const head = element("div", { class: "row" }), overview = element("div", { class: "columns" });
  const ranks = element("div", { hidden: "" });
  const files = filesView(id);
  let tasks, measured, log;

  function showLog(job) {
    log = logView(job, new URLSearchParams(location.search));
    main.append(log.element);
    // The page is too short to scroll that far until its parts have arrived.
    if (location.hash !== "#log") return;
    const keepInView = new ResizeObserver(() => log.element.scrollIntoView());
    keepInView.observe(main);
    for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, () => keepInView.disconnect(), { once: true });
  }

  function draw([job, why]) {
    document.title = `${job.id} ${job.name} · jobtracker`;
    if (!head.isConnected) {
      tasks = job.task_counts && arrayView(job.id, reload);
      // An array's use is worked out from all its tasks.
      measured = measuredView(id, tasks ? 30 : 5);
      main.replaceChildren(head, overview, ...(tasks ? [tasks.element, measured.element] : [measured.element, ranks, files.element]));
      if (!maySee(job)) main.append(privacyNote(job));
    }
    patch(head, heading(job, reload));
    patch(overview, element("div", { class: "stack course" }, explanation(why, job), !tasks && job.attempts.length > 0 && timeline(job)), facts(job));
    measured.update(job);
    if (tasks) tasks.update(job);
    else {
      patch(ranks, pods(job));
      ranks.hidden = !ranks.hasChildNodes();
      files.update(job);
      if (log) log.update(job);
      else if (job.attempts.length && maySee(job)) showLog(job);
    }
    return !job.ended_at;
  }

  const [array, task] = id.split("_"), back = task ? link(`/jobs/${array}`, `← All tasks of array ${array}`) : link("/", "← All jobs");
  const refused = (error) => main.replaceChildren(back, element("section", { class: "card" }, empty(prose(error.message))));
  const reload = live(() => Promise.all([get(`jobs/${id}`), get(`jobs/${id}/why`)]), draw, 2, refused);
  await reload();
}

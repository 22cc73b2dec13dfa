import { get, repeat } from "./api.js";
import { amount, badge, choice, element, empty, moment, span, table, tile } from "./dom.js";

const PAGE = 50;
const STATES = ["RUNNING", "PENDING", "SUSPENDED", "SUCCEEDED", "FAILED", "TIMEOUT", "CANCELLED"];
const USUAL = { user: "", name: "fit*", since: "2h, yesterday…", until: "2026-03-01" };
const FURTHER = { id: "12, 13_4", reason: "OutOfMemory", account: "", label: "key=value", node: "", image: "", exit_code: "" };

export const tally = (counts) => Object.entries(counts).map(([state, count]) => `${amount(count)} ${state.toLowerCase()}`).join(", ");
const link = (job, text) => element("a", { href: `/jobs/${job.id}`, title: text }, text);

export const COLUMNS = [
  ["ID", (job) => link(job, job.id), "number"],
  ["Name", (job) => link(job, job.name)],
  ["User", (job) => job.user],
  ["State", (job) => badge(job.state)],
  ["Reason", (job) => (job.task_counts ? tally(job.task_counts) : job.reason), "soft"],
  ["Submitted", (job) => moment(job.submitted_at)],
  ["Elapsed", (job) => job.started_at && span(job.elapsed_seconds), "number"],
  ["GPUs", (job) => job.total_gpus || null, "number"],
  ["Nodes", (job) => job.node_names.join(", "), "soft"],
];

function filters(query) {
  const field = (hidden) => ([name, placeholder]) =>
    element("label", { hidden: hidden && "" }, name[0].toUpperCase() + name.slice(1).replace("_", " "),
      element("input", { name, placeholder, value: query.get(name) }));
  const folded = !Object.keys(FURTHER).some((name) => query.has(name));
  const further = Object.entries(FURTHER).map(field(folded));
  const unfold = (event) => {
    further.forEach((label) => label.removeAttribute("hidden"));
    event.target.remove();
  };
  const given = query.get("state") ?? "";
  const states = [...new Set(["", ...STATES, given])].map((state) => [state, state || "Any"]);
  return element("form", { class: "filters", action: "/" },
    element("label", {}, "State", choice(states, given, { name: "state" })),
    Object.entries(USUAL).map(field(false)),
    further,
    element("button", { class: "primary" }, "Filter"),
    folded && element("button", { type: "button", onclick: unfold }, "More filters"));
}

function tiles(now, lately) {
  const sum = (key) => now.users.reduce((total, user) => total + user[key], 0);
  return [
    tile("Running", amount(sum("running")), { tone: "RUNNING", href: "/?state=RUNNING" }),
    tile("Waiting", amount(sum("pending")), { tone: "PENDING", href: "/?state=PENDING" }),
    tile("GPUs in use", amount(sum("gpus_allocated"))),
    tile("Succeeded in 24 h", amount(lately.SUCCEEDED ?? 0), { tone: "SUCCEEDED", href: "/?state=SUCCEEDED&since=24h" }),
    tile("Failed in 24 h", amount((lately.FAILED ?? 0) + (lately.TIMEOUT ?? 0)), { tone: "FAILED", href: "/?state=FAILED,TIMEOUT&since=24h" }),
  ];
}

export async function jobsPage(main, query) {
  const summary = element("div", { class: "tiles" });
  const list = element("section", { class: "card flush" });
  const pager = element("div", { class: "row" });
  main.append(summary, filters(query), list, pager);
  const pageLink = (text, after) => {
    const target = new URLSearchParams(query);
    target.set("after", after);
    return element("a", { href: `/?${target}` }, text);
  };
  let shown;
  await repeat(async () => {
    const answers = await Promise.all([get("summaries", [...query, ["limit", PAGE + 1]]), get("top"), get("counts", { since: "24h" })]);
    const [{ jobs }, now, lately] = answers;
    summary.replaceChildren(...tiles(now, lately));
    // Drawing the same again would only lose the reader's selection.
    if (shown !== (shown = JSON.stringify(jobs))) {
      list.replaceChildren(jobs.length ? table(COLUMNS, jobs.slice(0, PAGE)) : empty(query.size ? "No job matches." : "No jobs yet."));
      pager.replaceChildren(query.has("after") ? pageLink("← Newest", "") : "", jobs.length > PAGE ? pageLink("Older →", jobs[PAGE - 1].id) : "");
    }
    return true;
  }, 5);
}

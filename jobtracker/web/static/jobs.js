import { get, live, repeat } from "./api.js";
import { badge, choice, element, empty, link, patch, prose, table, tile } from "./dom.js";
import { amount, minute, percent, size, someOf, span, tally } from "./format.js";
import { FILTERS, address, changed, fields, furtherFields, noteOnIgnored, only, periodInWords, queryOfForm, queryOfPage, withPeriod } from "./query.js";
import { selection } from "./selection.js";

const PAGE = 50;
const KNOWN = [...FILTERS, "after", "sort", "as_of"];
export const STATES = ["RUNNING", "PENDING", "SUSPENDED", "SUCCEEDED", "FAILED", "TIMEOUT", "CANCELLED"];
const USUAL = { user: "", name: "fit*", since: "2h, yesterday…", until: "2026-03-01" };
const FURTHER = { id: "12, 13_4", reason: "OutOfMemory", account: "", label: "key=value", node: "", image: "", exit_code: "" };

export const ID = ["ID", (job) => link(`/jobs/${job.id}`, job.id), "number lead"];
export const NAME = ["Name", (job) => element("a", { href: `/jobs/${job.id}`, title: job.name, class: "name", tabindex: -1 }, job.name), "lead"];
const ifGiven = (key, show) => (job) => (Number.isFinite(job[key]) ? show(job[key]) : null);
const COLUMNS = [
  ID,
  NAME,
  ["State", (job) => badge(job.state), "lead"],
  ["User", (job) => job.user],
  ["Reason", (job) => (job.task_counts ? tally(job.task_counts) : job.reason), "soft wrap"],
  ["Submitted", (job) => minute(job.submitted_at)],
  ["Elapsed", (job) => job.started_at && span(job.elapsed_seconds), "number"],
  ["GPUs", (job) => job.total_gpus || null, "number"],
  ["GPU use", ifGiven("gpu_percent", percent), "number"],
  ["Peak memory", ifGiven("mem_peak_bytes", size), "number"],
  ["Nodes", (job) => someOf(job.node_names, 2), "soft"],
];

function filters(query) {
  const given = query.getAll("state").join(",");
  const states = [...new Set(["", ...STATES, given])].map((state) => [state, state || "Any"]);
  const [further, unfold] = furtherFields(query, FURTHER);
  const onsubmit = (event) => {
    event.preventDefault();
    location.assign(address(queryOfForm(event.target)));
  };
  return element("form", { class: "filters", onsubmit },
    element("label", {}, "State", choice(states, given, { name: "state" })),
    fields(query, USUAL), further, element("button", { class: "primary" }, "Filter"), unfold);
}

function tiles(now, lately) {
  const sum = (key) => now.users.reduce((total, user) => total + user[key], 0);
  return [
    tile("Running", amount(sum("running")), { tone: "RUNNING", href: "/?state=RUNNING" }),
    tile("Waiting", amount(sum("pending")), { tone: "PENDING", href: "/?state=PENDING" }),
    tile("GPUs held", amount(sum("gpus_allocated")), { href: "/cluster" }),
    tile("Succeeded in 24 h", amount(lately.SUCCEEDED ?? 0), { tone: "SUCCEEDED", href: "/?state=SUCCEEDED&since=24h" }),
    tile("Failed in 24 h", amount((lately.FAILED ?? 0) + (lately.TIMEOUT ?? 0)), { tone: "FAILED", href: "/?state=FAILED,TIMEOUT&since=24h" }),
  ];
}

export async function jobsPage(main) {
  document.title = "Jobs · jobtracker";
  const query = queryOfPage(KNOWN), ignored = noteOnIgnored(KNOWN);
  const summary = element("div", { class: "tiles" });
  const note = element("p", { class: "soft", hidden: "" });
  const list = element("section", { class: "card flush" }, empty("Loading…"));
  const pager = element("div", { class: "row" });
  const pageLink = (text, after) => link(address(changed(query, { after })), text);
  let shown;

  async function load() {
    const [exact, period] = await withPeriod(query);
    // The list has the very jobs that an action with these filters would take.
    const { jobs } = await get("summaries", [...exact, ["state_now", true], ["limit", PAGE + 1]]);
    // Adding up an array's use means reading every task, which is left to its own page.
    const id = jobs.filter((job) => job.started_at && !job.task_counts).map((job) => job.id).join(",");
    const used = id ? (await get("summaries", [...only(exact, ["as_of"]), ["id", id], ["columns", "gpu_percent,mem_peak_bytes"]])).jobs : [];
    const names = [...only(exact, FILTERS).keys()];
    // An array's row stands only for those of its tasks that match.
    const part = names.length ? Object.fromEntries(names.map((name) => [name, exact.getAll(name)])) : null;
    return { jobs: jobs.map((job) => (job.task_counts ? { ...job, part } : { ...used.find((one) => one.id === job.id), ...job })), period };
  }

  function draw(answer = shown) {
    const { jobs, period } = (shown = answer), rows = jobs.slice(0, PAGE);
    const columns = [...ticks.columns(rows)(rows), ...COLUMNS];
    patch(list, rows.length ? table(columns, rows, { key: (job) => job.id }) : empty(String(query) ? "No job matches." : "No jobs yet."));
    patch(pager, query.has("after") && pageLink("← Newest", null), jobs.length > PAGE && pageLink("Older →", rows.at(-1).id));
    patch(note, Boolean(period.since || period.until) && periodInWords(period), ignored);
    note.hidden = !note.textContent;
    return true;
  }

  const reload = live(load, draw, 3, (error) => patch(list, empty(prose(error.message))));
  const ticks = selection(draw, reload);
  main.append(element("h1", { class: "unseen" }, "Jobs"), summary, filters(query), note, list, ticks.bar, pager);
  const drawTiles = async () => {
    patch(summary, tiles(...(await Promise.all([get("top"), get("counts", { since: "24h" })]))));
    return true;
  };
  await Promise.all([reload(), repeat(drawTiles, 5)]);
}

// Now: who holds which GPUs and how busy they are, and what waits, why, and until when.

import { get, live, repeat } from "./api.js";
import { badge, button, element, empty, gauge, link, muted, patch, prose, table, tile } from "./dom.js";
import { UNKNOWN, amount, minute, percent, plural, size, someOf, soon, span } from "./format.js";
import { ID, NAME } from "./jobs.js";
import { now, reader } from "./reader.js";
import { selection } from "./selection.js";

// As in domain/usage/meter.py.
const IDLE_BELOW = 1;
const FEW_NODES = 24, FEW_ROWS = 15, MOST_ROWS = 500, MOST_SQUARES = 16;

const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);
const isIdle = (gpu) => gpu.percent !== null && gpu.percent < IDLE_BELOW;
const userLink = (name) => link(`/?${new URLSearchParams({ user: name, state: "RUNNING,PENDING,SUSPENDED" })}`, name);

function meanUse(gpus) {
  const read = gpus.filter((gpu) => gpu.percent !== null);
  return read.length ? sum(read, "percent") / read.length : null;
}

const useGauge = (use) => (use === null ? muted("not read") : gauge(use / 100, percent(use), use < IDLE_BELOW ? "TIMEOUT" : "RUNNING"));

function heldGpus(jobs) {
  return jobs.flatMap((job) => job.pods.flatMap((pod) =>
    Array.from({ length: pod.gpus }, (_, index) => ({ job, node: pod.node, percent: pod.gpu_percents?.[index] ?? null }))));
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) (groups.get(keyOf(item)) ?? groups.set(keyOf(item), []).get(keyOf(item))).push(item);
  return groups;
}

// The cluster's nodes that have GPUs and this machine if it has, then any other on which a job holds some.
async function readNodes() {
  const [site, listed] = await Promise.all([get("slurm/site"), reader.uses_cluster ? get("nodes") : { nodes: [] }]);
  const local = site.partitions.filter((partition) => partition.is_local).flatMap((partition) => partition.nodes);
  const here = site.nodes.filter((node) => local.includes(node.name) && !listed.nodes?.some((one) => one.node === node.name && one.gpus));
  const nodes = [...(listed.nodes ?? []), ...here.map((node) => ({ node: node.name, ready: true, gpus: node.total.gpus, gpus_allocated: 0 }))];
  return { nodes: nodes.filter((node) => node.gpus), isWhole: listed.nodes !== null };
}

const troubleOf = (node) => (node.ready === false ? "not ready" : node.cordoned ? "cordoned" : node.avoided && "avoided");

function square(gpu) {
  const kind = gpu.percent === null ? "unread" : isIdle(gpu) ? "idle" : "busy";
  const told = `Job ${gpu.job.id} of ${gpu.job.user}: ${gpu.percent === null ? "not read" : percent(gpu.percent)}`;
  const text = gpu.percent === null ? "?" : Math.round(gpu.percent);
  return element("a", { class: `gpu ${kind}`, href: `/jobs/${gpu.job.id}`, title: told, tabindex: -1, style: `--use: ${gpu.percent ?? 0}%` }, text);
}

function nodeBox(node, held) {
  const others = Math.min(node.others ?? 0, Math.max(node.gpus - held.length, 0)), trouble = troubleOf(node);
  const free = Math.max(node.gpus - held.length - others, 0);
  const blank = (count, kind, title) => Array.from({ length: Math.min(count, MOST_SQUARES) }, () => element("span", { class: `gpu ${kind}`, title }));
  // An array's tasks share a line.
  const holders = [...grouped(held, (gpu) => gpu.job.id.split("_")[0])].map(([number, gpus]) => {
    const { job } = gpus[0], id = gpus.every((gpu) => gpu.job === job) ? job.id : number;
    return element("li", { "data-key": number }, link(`/jobs/${id}`, `${id} ${job.name}`), muted(`${job.user} × ${gpus.length}`));
  });
  return element("div", { class: "node", "data-key": node.node },
    element("div", { class: "row spread" }, element("b", {}, node.node),
      trouble ? element("span", { class: "state FAILED" }, trouble) : node.gpus > 0 && muted(`${free} of ${node.gpus} free`)),
    element("div", { class: "gpus", "aria-hidden": "true" },
      held.map(square), blank(others, "other", "Held by a pod that jobtracker did not start"), blank(free, "free", trouble || "Free")),
    element("ul", {}, holders, others > 0 && element("li", {}, muted(`other pods × ${others}`))));
}

// `unfold` is given while only the first few are to be shown.
function nodeMap(nodes, held, isWhole, unfold) {
  const byNode = grouped(held.filter((gpu) => gpu.node), (gpu) => gpu.node), listed = new Set(nodes.map((node) => node.node));
  const all = [...nodes, ...[...byNode.keys()].filter((name) => !listed.has(name)).map((name) => ({ node: name, gpus: 0 }))];
  all.sort((one, other) => one.node.localeCompare(other.node, "en", { numeric: true }));
  const key = [["busy", "busy, in %"], ["idle", "idle"], ["unread", "not read"], ["other", "other pods"], ["free", "free"]];
  return all.length > 0 && [
    element("div", { class: "row" }, element("h2", {}, "GPUs by node"),
      key.map(([kind, text]) => element("span", { class: "key" }, element("span", { class: `gpu ${kind}` }), text))),
    element("div", { class: "nodes" }, (unfold ? all.slice(0, FEW_NODES) : all).map((node) => nodeBox(node, byNode.get(node.node) ?? []))),
    unfold && all.length > FEW_NODES && button(`Show ${amount(all.length - FEW_NODES)} more`, unfold, { class: "plain more" }),
    !isWhole && element("p", { class: "soft" }, prose("The cluster's nodes cannot be listed, so its free GPUs are not known. `jobtracker doctor` says why.")),
  ];
}

function tiles({ users }, nodes, held, isWhole) {
  const idle = held.filter(isIdle).length, read = held.filter((gpu) => gpu.percent !== null).length;
  const waitedFor = sum(users, "gpus_requested") - sum(users, "gpus_allocated");
  return [
    tile("Running", amount(sum(users, "running")), { tone: "RUNNING" }),
    tile("Waiting", amount(sum(users, "pending")), { tone: "PENDING", note: waitedFor > 0 && `for ${plural(waitedFor, "GPU")}` }),
    tile("GPUs held", amount(held.length), { note: isWhole && nodes.length > 0 && `of ${amount(sum(nodes, "gpus"))}` }),
    tile("GPU use", percent(meanUse(held)), { note: read < held.length && `${amount(held.length - read)} not read` }),
    tile("Held but idle", read ? amount(idle) : UNKNOWN, { tone: idle ? "TIMEOUT" : "" }),
  ];
}

const USER = ["User", (job) => userLink(job.user)];
// Such as that it is being stopped, or when it will be for its idle GPUs.
const NOTE = ["Note", (job) => job.message && muted(prose(job.message)), "wrap long"];
const RUNNING = [
  ID, NAME, USER,
  ["GPUs", (job) => job.gpus_allocated || null, "number"],
  ["GPU use", (job) => (job.gpus_allocated ? useGauge(job.gpu_percent_now) : null)],
  ["Idle for", (job) => (job.gpu_idle_seconds ? element("span", { class: "state TIMEOUT" }, span(job.gpu_idle_seconds)) : null)],
  ["CPUs busy", (job) => (job.cpus_now === null ? UNKNOWN : job.cpus_now.toFixed(1)), "number"],
  ["Memory", (job) => size(job.mem_now_bytes), "number"],
  ["Nodes", (job) => someOf([...new Set(job.pods.map((pod) => pod.node).filter(Boolean))], 2), "soft"],
  ["Time left", (job) => span(job.time_left_seconds) ?? muted("no limit"), "number"],
];
const waitingColumns = (why) => [
  ID, NAME, USER,
  ["Tasks", (job) => (job.tasks > 1 ? amount(job.tasks) : null), "number"],
  ["GPUs", (job) => (job.gpus_requested ? amount(job.gpus_requested) : null), "number"],
  ["Why", why, "wrap long"],
  ["Submitted", (job) => `${span(job.age_seconds)} ago`, "number"],
  ["Starts by", (job) => (job.expected_start_at ? soon(job.expected_start_at) : job.state === "PENDING" ? muted("not known") : null), "number"],
];

function byUser(users, held) {
  const gpusOf = grouped(held, (gpu) => gpu.job.user), own = (user) => gpusOf.get(user.user) ?? [];
  const count = (title, value) => [title, (user) => amount(value(user)), "number"];
  return table([
    ["User", (user) => userLink(user.user), "lead"],
    count("Running", (user) => user.running),
    count("Waiting", (user) => user.pending),
    count("Suspended", (user) => user.suspended),
    count("GPUs held", (user) => user.gpus_allocated),
    count("GPUs wanted", (user) => Math.max(user.gpus_requested - user.gpus_allocated, 0)),
    ["GPU use", (user) => (own(user).length ? useGauge(meanUse(own(user))) : null)],
    ["Idle GPUs", (user) => (meanUse(own(user)) === null ? null : own(user).filter(isIdle).length), "number"],
  ], users, { key: (user) => user.user });
}

// An entry can stand for those of an array's tasks that are in one state, and an action on it must reach no others.
const asJob = (entry) => (entry.tasks > 1 ? { ...entry, task_counts: { [entry.state]: entry.tasks }, part: { state: [entry.state] } } : entry);

// What `why` says of an entry, or of the first of its tasks.
async function evidenceFor({ id, tasks, state }) {
  try {
    const first = tasks > 1 && (await get(`page/arrays/${id}/tasks`, { state, limit: 1 })).tasks[0]?.job.id;
    const { summary, evidence } = await get(`jobs/${first || id}/why`);
    return [summary, ...evidence];
  } catch (error) {
    return [error.message];
  }
}

function pauseInWords(pause) {
  const verb = Date.parse(pause.at) > now() ? "will be paused from" : "has been paused since";
  return `The queue ${verb} ${minute(pause.at)}, by ${pause.by}${pause.reason ? `: ${pause.reason}` : "."}`;
}

export async function clusterPage(main) {
  document.title = "Cluster · jobtracker";
  const view = element("div", { class: "stack" }, empty("Loading…"));
  let top, nodes = [], isWhole = true, isUnfolded = false;

  // It is too much work to ask of every job in the queue, so it is asked as each is opened.
  const evidence = new Map();

  function why(job) {
    const ontoggle = async (event) => {
      if (!event.target.open) return;
      evidence.set(ticks.keyOf(job), await evidenceFor(job));
      draw();
    };
    const reason = job.state === "SUSPENDED" ? badge(job.state) : element("b", {}, job.reason);
    return element("details", { ontoggle },
      element("summary", {}, reason, " ", job.message && muted(prose(job.message))),
      element("ul", {}, (evidence.get(ticks.keyOf(job)) ?? ["Loading…"]).map((fact) => element("li", {}, prose(fact)))));
  }

  function unfold() {
    isUnfolded = true;
    draw();
  }

  function draw(answer = top) {
    const { jobs, users, pause } = (top = answer), held = heldGpus(jobs), map = nodeMap(nodes, held, isWhole, !isUnfolded && unfold);
    const [running, waiting] = [true, false].map((runs) => jobs.filter((job) => (job.state === "RUNNING") === runs).map(asJob));
    running.sort((one, other) => other.gpus_allocated - one.gpus_allocated);
    const shown = (rows) => rows.slice(0, isUnfolded ? MOST_ROWS : FEW_ROWS), tick = ticks.columns([running, waiting].flatMap(shown));
    const part = (title, columns, rows, nothing, states) => element("section", { class: "card flush", "data-key": title, "aria-label": title },
      element("h2", {}, title),
      rows.length ? table([...tick(shown(rows)), ...columns], shown(rows), { key: ticks.keyOf }) : empty(nothing),
      rows.length > shown(rows).length && (isUnfolded
        ? empty([`These are the first ${MOST_ROWS} of ${amount(rows.length)}. `, link(`/?state=${states}`, "See all")])
        : button(`Show ${amount(Math.min(rows.length, MOST_ROWS) - FEW_ROWS)} more`, unfold, { class: "plain more" })));
    patch(view,
      pause && element("p", { class: "card why PENDING", "data-key": "pause" }, pauseInWords(pause)),
      element("div", { class: "tiles", "data-key": "tiles" }, tiles(top, nodes, held, isWhole)),
      map && element("section", { class: "card", "data-key": "map" }, map),
      part("Running", running.some((job) => job.message) ? [...RUNNING, NOTE] : RUNNING, running, "Nothing is running.", "RUNNING"),
      part("Waiting, in order", waitingColumns(why), waiting, "Nothing is waiting.", "PENDING,SUSPENDED"),
      users.length > 0 && element("section", { class: "card flush", "data-key": "users" }, element("h2", {}, "By user"), byUser(users, held)));
    return true;
  }

  // Listing the nodes is work for the cluster, so it is done seldom. What other pods hold is worked out at that time.
  async function refreshNodes() {
    const [found, { jobs }] = await Promise.all([readNodes(), get("top")]);
    const own = grouped(heldGpus(jobs), (gpu) => gpu.node);
    nodes = found.nodes.map((node) => ({ ...node, others: Math.max(node.gpus_allocated - (own.get(node.node)?.length ?? 0), 0) }));
    isWhole = found.isWhole;
    return !top || draw();
  }

  const reload = live(() => get("top"), draw, 3, (error) => patch(view, empty(prose(error.message))));
  const ticks = selection(draw, reload);
  main.append(element("h1", { class: "unseen" }, "Cluster"), view, ticks.bar);
  await Promise.all([reload(), repeat(refreshNodes, 30)]);
}

import { get, repeat } from "./api.js";
import { badge, card, element, moment, span, table } from "./dom.js";
import { COLUMNS, tally } from "./jobs.js";
import { logCard } from "./log.js";

const MOST_TASKS = 200;
const PODS = [
  ["Rank", (pod) => pod.rank, "number"],
  ["Role", (pod) => pod.role + (pod.chief ? " (chief)" : "")],
  ["State", (pod) => pod.state],
  ["Node", (pod) => pod.node],
  ["Host IP", (pod) => pod.host_ip],
  ["GPUs", (pod) => pod.gpus, "number"],
  ["Pod", (pod) => pod.name, "soft"],
];

const code = (text) => text && element("code", {}, text);
const pairs = (map) => Object.entries(map ?? {}).map(([key, value]) => `${key}=${value}`).join(", ");
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

function heading(job) {
  const dashboard = job.links?.dashboard;
  return element("div", { class: "row" },
    element("h1", {}, element("span", { class: "soft" }, `Job ${job.id}`), " ", job.name),
    badge(job.state),
    /^https?:/.test(dashboard) && element("a", { href: dashboard, rel: "noreferrer" }, "Dashboard ↗"));
}

function explanation(why) {
  const remedy = why.remedy.split("`").map((part, index) => (index % 2 ? code(part) : part));
  return element("section", { class: `card why ${why.state}` },
    element("h2", {}, why.summary),
    element("ul", {}, why.evidence.map((fact) => element("li", {}, fact))),
    why.log.length > 0 && element("pre", {}, why.log.join("\n")),
    element("p", {}, element("b", {}, "Next: "), remedy));
}

function facts(job) {
  const { spec } = job;
  const each = [job.cpus && `${job.cpus} CPUs`, spec.mem, job.gpus && `${job.gpus} GPUs`].filter(Boolean).join(", ");
  // Where roles differ, the job's figures are those of its largest pod.
  const pods = job.total_gpus === job.gpus * job.nodes ? `${job.nodes} pods${each && `, each with ${each}`}`
    : `${job.nodes} pods with ${job.total_gpus} GPUs in all; the largest has ${each}`;
  const rows = {
    User: job.user + (job.account ? ` (${job.account})` : ""),
    Tasks: job.task_counts && tally(job.task_counts),
    Command: code([...(spec.command ?? []), ...(spec.args ?? [])].map(quoted).join(" ")),
    Image: spec.image ?? (job.backend === "local" && "none; it runs on the head node"),
    Resources: job.nodes > 1 ? pods : each,
    Volumes: spec.volumes?.map((volume) => `${volume.name} at ${volume.mount}`).join(", "),
    Labels: pairs(job.labels),
    Params: pairs(spec.params),
    Submitted: moment(job.submitted_at),
    Ended: moment(job.ended_at),
    Elapsed: job.started_at && span(job.elapsed_seconds) + (spec.time ? ` (limit ${spec.time} an attempt)` : ""),
    Result: job.result && code(JSON.stringify(job.result)),
  };
  const given = Object.entries(rows).filter(([, value]) => value);
  return card("Details", element("dl", {}, given.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])));
}

function timeline(job) {
  const end = job.ended_at ? Date.parse(job.ended_at) : Date.now();
  const start = Math.min(...[job.submitted_at, job.started_at].filter(Boolean).map(Date.parse));
  const bar = (kind, from, to) => {
    const node = element("span", { class: kind, title: `${kind === "waited" ? "waited" : "ran"} for ${span(Math.max(to - from, 0) / 1000)}` });
    const share = (time) => `${Math.min(Math.max((100 * time) / (end - start || 1), 0), 100)}%`;
    Object.assign(node.style, { left: share(from - start), width: share(to - from) });
    return node;
  };
  let free = start;
  const rows = job.attempts.map((attempt) => {
    const until = attempt.ended_at ? Date.parse(attempt.ended_at) : end;
    const began = attempt.started_at ? Date.parse(attempt.started_at) : until;
    const track = element("div", { class: "track" }, bar("waited", free, began), attempt.started_at && bar(attempt.state, began, until));
    free = until;
    const told = [attempt.reason, attempt.started_at && span(attempt.elapsed_seconds), attempt.node_names.slice(0, 3).join(", ")];
    return [element("span", {}, `Attempt ${attempt.attempt}`), track, element("span", { class: "soft" }, badge(attempt.state), " ", told.filter(Boolean).join(" · "))];
  });
  const axis = element("div", { class: "axis" }, element("span", {}, moment(start)), element("span", {}, job.ended_at ? moment(end) : "now"));
  return card("Timeline", element("div", { class: "timeline" }, rows, axis));
}

async function tasks(id) {
  const { jobs, next } = await get("jobs", { id, limit: MOST_TASKS });
  return card(next ? `The last ${MOST_TASKS} tasks` : "Tasks", table(COLUMNS, jobs));
}

export async function jobPage(main, id) {
  const slots = [0, 1, 2].map(() => element("div", { hidden: "" }));
  let log;
  await repeat(async () => {
    const [job, why] = await Promise.all([get(`jobs/${id}`), get(`jobs/${id}/why`)]);
    document.title = `${job.id} ${job.name} · jobtracker`;
    const pods = job.backend === "local" ? [] : (job.attempts.at(-1)?.pods ?? []);
    const parts = [
      element("div", { class: "columns" }, explanation(why), facts(job)),
      job.task_counts ? await tasks(job.id) : job.attempts.length > 0 && timeline(job),
      pods.length > 1 && card("Pods", table(PODS, pods)),
    ];
    if (!main.hasChildNodes()) main.append(heading(job), ...slots);
    main.firstChild.replaceWith(heading(job));
    slots.forEach((slot, index) => {
      slot.hidden = !parts[index];
      slot.replaceChildren(parts[index] || "");
    });
    if (job.attempts.length) {
      log ??= logCard(main, id);
      log.offer(job.attempts.length, job.nodes);
    }
    return !job.ended_at;
  }, 2);
}

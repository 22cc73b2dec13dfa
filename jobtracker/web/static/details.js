// The parts of a job's page that come straight from `show` and `why`.

import { badge, card, element, link, muted, prose, table } from "./dom.js";
import { moment, plural, quoted, size, someOf, span, tally } from "./format.js";
import { maySee, now } from "./reader.js";

const block = (text) => text && element("pre", { class: "text", tabindex: text.split("\n").length > 10 && 0 }, text);
const pairs = (map) => Object.entries(map ?? {}).map(([key, value]) => `${key}=${value}`).join(", ");
const words = ({ command, args }) => [command ?? [], args ?? []].flat().map(String).map(quoted).join(" ");

export function explanation(why, job) {
  // The message of a job that has ended can be the last words of its program.
  const told = (fact) => (job.ended_at && fact === job.message ? fact : prose(fact));
  return element("section", { class: `card why ${why.state}` },
    element("h2", {}, why.summary),
    element("ul", {}, why.evidence.map((fact) => element("li", {}, told(fact)))),
    block(why.log.join("\n")),
    maySee(job) && element("p", {}, element("b", {}, "Next: "), prose(why.remedy)));
}

// A manifest has a command in each of its containers.
function commands(spec) {
  const roles = spec.manifest?.roles ?? [];
  const found = roles.flatMap((role) => {
    const containers = role.template?.spec?.containers ?? [];
    const title = (container) => [roles.length > 1 && (role.name ?? "main"), containers.length > 1 && container.name].filter(Boolean).join(", ");
    return containers.map((container) => [title(container) && muted(title(container)), block(words(container) || "(the image's own)")]);
  });
  return found.length ? found : !spec.script && block(words(spec));
}

function resources(job) {
  const amounts = ({ cpus, gpus }, mem) => [cpus && plural(cpus, "CPU"), mem, gpus && plural(gpus, "GPU")].filter(Boolean).join(", ");
  const each = amounts(job, job.spec.mem), alike = new Map();
  for (const role of job.spec.manifest?.roles ?? []) {
    const own = amounts(role, role.mem && size(role.mem)) || "no request";
    alike.set(own, (alike.get(own) ?? 0) + (role.count ?? 1));
  }
  if (alike.size > 1) return [...alike].map(([own, count]) => element("div", {}, `${plural(count, "pod")}${count > 1 ? ", each" : ""} with ${own}`));
  if (job.nodes <= 1) return each;
  // Where roles differ, the job's figures are those of its largest pod.
  return job.total_gpus === job.gpus * job.nodes ? `${job.nodes} pods${job.spec.manifest?.job_spec ? " at a time" : ""}${each && `, each with ${each}`}`
    : `${job.nodes} pods with ${job.total_gpus} GPUs in all; the largest has ${each}`;
}

function dependency(text, place) {
  const [kind, id] = text.split(":");
  return [place > 0 && ", ", kind, id && [":", link(`/jobs/${id}`, id)]];
}

export function facts(job) {
  const { spec } = job;
  const rows = {
    User: job.user + (job.account ? ` (${job.account})` : ""),
    Tasks: job.task_counts && tally(job.task_counts),
    Kind: spec.manifest?.kind,
    Command: commands(spec),
    Script: block(spec.script?.trimEnd()),
    Arguments: spec.script && block(words(spec)),
    Image: spec.image ?? (job.backend === "local" && "none; it runs on the head node"),
    Resources: resources(job),
    Volumes: spec.volumes?.map((volume) => `${volume.name} at ${volume.mount}`).join(", "),
    Labels: pairs(job.labels),
    Params: pairs(spec.params),
    "Depends on": spec.dependency?.map(dependency),
    "Rerun of": job.rerun_of && link(`/jobs/${job.rerun_of}`, job.rerun_of),
    Submitted: moment(job.submitted_at),
    "Starts by": moment(job.expected_start_at),
    Ended: moment(job.ended_at),
    Elapsed: job.started_at && span(job.elapsed_seconds) + (job.task_counts ? " in all" : "") + (spec.time ? ` (limit ${spec.time} an attempt)` : ""),
    "Exit code": !job.task_counts && job.exit_code !== null && String(job.exit_code),
    Result: job.result && block(JSON.stringify(job.result, null, 1).replace(/^{\n |\n}$/g, "").replaceAll("\n ", "\n")),
  };
  const given = Object.entries(rows).filter(([, value]) => value);
  return card("Details", element("dl", {}, given.map(([name, value]) => element("div", { "data-key": name }, element("dt", {}, name), element("dd", {}, value)))));
}

export function timeline(job) {
  const end = job.ended_at ? Date.parse(job.ended_at) : now();
  const start = Math.min(...[job.submitted_at, job.started_at].filter(Boolean).map(Date.parse));
  const share = (time) => `${Math.min(Math.max((100 * time) / (end - start || 1), 0), 100)}%`;
  const bar = (kind, from, to) => element("span", {
    class: kind, title: `${kind === "waited" ? "waited" : "ran"} for ${span(Math.max(to - from, 0) / 1000)}`,
    style: `left: ${share(from - start)}; width: ${share(to - from)}`,
  });
  let free = start;
  const rows = job.attempts.map((attempt) => {
    const until = attempt.ended_at ? Date.parse(attempt.ended_at) : end;
    const began = attempt.started_at ? Date.parse(attempt.started_at) : until;
    const track = element("div", { class: "track" }, bar("waited", free, began), attempt.started_at && bar(attempt.state, began, until));
    free = until;
    const told = [attempt.reason, attempt.started_at && span(attempt.elapsed_seconds), someOf(attempt.node_names, 3)];
    return [element("div", { class: "row" }, `Attempt ${attempt.attempt}`, badge(attempt.state), muted(told.filter(Boolean).join(" · "))), track];
  });
  const axis = element("div", { class: "axis" }, element("span", {}, moment(start)), element("span", {}, job.ended_at ? moment(end) : "now"));
  return card("Timeline", element("div", { class: "timeline" }, rows), axis);
}

// The main container comes first. A sidecar is stopped after it in the ordinary way, so its code is no fault.
function exitCodes({ containers, main_container }, { deciding_container }) {
  const isMain = (run) => run.name === main_container;
  const ended = containers.filter((run) => run.exit_code !== null && (run.exit_code || !run.name.startsWith("jobtracker-")));
  const isBad = (run) => run.out_of_memory || (run.exit_code && (isMain(run) || run.name === deciding_container));
  return ended.toSorted((one, other) => isMain(other) - isMain(one)).map((run, place) => [place > 0 && ", ",
    element("span", { class: isBad(run) ? "bad" : null }, !isMain(run) && `${run.name} `, run.exit_code, run.out_of_memory && " (out of memory)")]);
}

// Those of the latest attempt, if it has several.
export function pods(job) {
  const attempt = job.attempts.at(-1);
  if (job.backend === "local" || !(attempt?.pods.length > 1)) return null;
  const log = (pod) => link(`/jobs/${job.id}?attempt=${attempt.attempt}&rank=${pod.rank}#log`, "Log");
  const columns = [
    ["Rank", (pod) => pod.rank, "number"],
    ["Role", (pod) => pod.role + (pod.chief ? " (chief)" : "")],
    ["State", (pod) => pod.state],
    ["Exit code", (pod) => exitCodes(pod, attempt)],
    ["Node", (pod) => pod.node],
    ["Host IP", (pod) => pod.host_ip],
    ["GPUs", (pod) => pod.gpus, "number"],
    ["Pod", (pod) => pod.name, "soft"],
    ...(maySee(job) ? [["", log]] : []),
  ];
  const ordered = attempt.pods.toSorted((one, other) => one.rank - other.rank);
  return element("section", { class: "card flush tall", "aria-label": "Pods" }, element("h2", {}, "Pods"), table(columns, ordered, { key: (pod) => pod.name }));
}

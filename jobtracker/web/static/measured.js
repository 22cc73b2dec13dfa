// What a job has used against what it asked for: figures, plots and advice. For an array, the spread over its tasks.

import { get, live } from "./api.js";
import { BYTE_STEPS, chart } from "./chart.js";
import { choice, element, gauge, link, muted, patch, prose, table } from "./dom.js";
import { amount, percent, plural, share, size, span, titled } from "./format.js";

const TONES = ["busy", "good", "violet", "slow", "teal", "pink", "waiting", "idle"];
const FIGURES = {
  elapsed_seconds: ["Elapsed", span],
  cpu_seconds: ["CPU time", span],
  cpus_mean: ["CPUs busy", amount],
  cpu_efficiency: ["CPU efficiency", share],
  mem_peak_bytes: ["Peak memory", size],
  mem_efficiency: ["Memory efficiency", share],
  gpu_percent: ["GPU use", percent],
  gpu_mem_peak_bytes: ["Peak GPU memory", size],
  idle_gpu_seconds: ["Idle GPU time", span],
};
const named = (key) => FIGURES[key] ?? [titled(key), amount];

function figures(used) {
  const { cpus, gpus } = used.requested;
  const each = used.pods > 1 ? " a pod" : used.tasks ? " a task" : "";
  // The peak is one pod's, so it is held against that pod's request. The efficiency is a mean over them all.
  const hungriest = used.roles?.find((role) => role.mem_peak_bytes === used.mem_peak_bytes);
  const mem = (hungriest ?? used).requested.mem_bytes, ofMem = mem ? used.mem_peak_bytes / mem : null;
  const figure = (key, part, note, isTight) => {
    const [title, format] = FIGURES[key];
    if (used[key] === null) return element("div", { class: "figure" }, muted(title), element("b", { class: "soft" }, "not measured"));
    return element("div", { class: "figure" }, muted(title), element("b", {}, format(used[key])),
      part === null ? muted("no request to compare with") : gauge(part, note, isTight ? "TIMEOUT" : "RUNNING"));
  };
  const ofGpus = [`of ${plural(gpus, "GPU")}${each}`, used.idle_gpu_seconds && `${span(used.idle_gpu_seconds)} idle`].filter(Boolean).join(", ");
  return element("div", { class: "figures" },
    figure("cpu_seconds", used.cpu_efficiency, `${share(used.cpu_efficiency)} of ${used.roles ? "what its roles asked for" : plural(cpus, "CPU") + each}`),
    figure("mem_peak_bytes", ofMem, `${share(ofMem)} of ${size(mem)}${hungriest ? ` in ${hungriest.name}` : each}`, ofMem > 0.9),
    (gpus > 0 || used.gpu_percent !== null) && figure("gpu_percent", used.gpu_percent / 100, ofGpus));
}

function roles(used) {
  const against = (format, value, request) => (value === null ? "not measured" : format(value) + (request ? ` of ${format(request)}` : ""));
  return used.roles && table([
    ["Pods", (role) => role.name, "lead"],
    ["CPUs busy", (role) => against(amount, role.cpus_mean, role.requested.cpus), "number"],
    ["Peak memory", (role) => against(size, role.mem_peak_bytes, role.requested.mem_bytes), "number"],
  ], used.roles);
}

function spread(used) {
  const value = (title, key) => [title, ([figure, found]) => named(figure)[1](found[key]), "number"];
  const columns = [
    ["Over the tasks", ([figure]) => named(figure)[0], "lead"],
    value("Least", "min"), value("Median", "median"), value("95th percentile", "p95"), value("Most", "max"),
    ["Most in", ([, found]) => link(`/jobs/${found.max_id}`, found.max_id), "number"],
    ["Tasks measured", ([, found]) => amount(found.count), "number"],
  ];
  return Object.keys(used.spread ?? {}).length > 0 && table(columns, Object.entries(used.spread));
}

function notes({ advice, flags, unmeasured, requested, sources }) {
  // The other figures are worked out from these, and lack what they lack.
  const told = ["cpu_seconds", "mem_peak_bytes", requested.gpus && "gpu_percent", "containers", sources.length && "series"];
  const lacking = told.filter((key) => key in unmeasured);
  const keysOf = (why) => lacking.filter((key) => unmeasured[key] === why).map((key) => (key === "series" ? "Plots" : named(key)[0])).join(", ");
  return [
    advice.length > 0 && element("div", { class: "advice" },
      element("div", { class: "row" }, element("h3", {}, "Next time"), flags && element("code", {}, flags)),
      element("ul", {}, advice.map(({ key, why }) => element("li", {}, `${key}: `, prose(why))))),
    [...new Set(lacking.map((key) => unmeasured[key]))].map((why) => element("p", { class: "soft" }, `${keysOf(why)}: `, prose(why))),
  ];
}

// A value is of the stretch that ends at its second, so the first one holds from the start.
function fromStart(run) {
  const longer = (values) => [values[0], ...values];
  const { seconds, cpus, mem_bytes, gpu_percent, gpu_mem_bytes } = run;
  return !seconds[0] ? run : {
    seconds: [0, ...seconds], cpus: longer(cpus), mem_bytes: longer(mem_bytes), gpu_percent: gpu_percent.map(longer), gpu_mem_bytes: gpu_mem_bytes.map(longer),
  };
}

function plotsOf(run, { requested: { cpus, mem_bytes }, mem_peak_bytes: peak }) {
  const limit = (value, name = "requested", tone = "muted") => (value ? [{ name, tone, dashed: true, values: run.seconds.map(() => value) }] : []);
  // It may have come between two samples, or in another pod or attempt.
  const unseenPeak = limit(peak > 1.1 * Math.max(...run.mem_bytes) && peak, "peak", "slow");
  const one = (values, requested) => [{ name: "used", tone: "busy", values }, ...limit(requested)];
  const each = (lists) => lists.map((values, index) => ({ name: `GPU ${index}`, tone: TONES[index % TONES.length], values }));
  return {
    CPUs: { series: one(run.cpus, cpus), format: (value) => amount(+value.toFixed(2)) },
    Memory: { series: [...one(run.mem_bytes, mem_bytes), ...unseenPeak], format: size, steps: BYTE_STEPS },
    "GPU use": { series: each(run.gpu_percent), format: percent, least: 104, steps: [25, 50] },
    "GPU memory": { series: each(run.gpu_mem_bytes), format: size, steps: BYTE_STEPS },
  };
}

export function measuredView(id, seconds) {
  const charts = Object.fromEntries(["CPUs", "Memory", "GPU use", "GPU memory"].map((title) => [title, chart(title)]));
  const [head, top, bottom] = ["row", "stack", "stack"].map((kind) => element("div", { class: kind }));
  const plots = element("div", { class: "plots" }, Object.values(charts).map((one) => one.element));
  const section = element("section", { class: "card stack", "aria-label": "Use", hidden: "" }, head, top, plots, bottom);
  let job, used, attempt = "", place = null, standing;

  function pickers(runs) {
    const attempts = job.attempts.filter((one) => one.started_at).map((one) => [String(one.attempt), `Attempt ${one.attempt}`]);
    const again = (run) => runs.some((other) => other !== run && other.rank === run.rank);
    const ranks = runs.map((run, index) => [String(index), `Plots of rank ${run.rank}${again(run) ? `, run ${runs.slice(0, index + 1).filter((other) => other.rank === run.rank).length}` : ""}`]);
    const onAttempt = (event) => {
      attempt = event.target.value;
      reload();
    };
    const onRank = (event) => {
      place = +event.target.value;
      draw();
    };
    return [
      !attempt && attempts.length > 1 && runs.length > 0 && muted(`The plots are of attempt ${runs[0].attempt}.`),
      attempts.length > 1 && choice([["", "All attempts"], ...attempts], attempt, { "aria-label": "Use of", "data-key": "attempt", onchange: onAttempt }),
      ranks.length > 1 && choice(ranks, String(place), { "aria-label": "Plots of", "data-key": "rank", onchange: onRank }),
    ];
  }

  function draw(answer = used) {
    const runs = ((used = answer).series ?? []).filter((run) => run.seconds.length);
    const last = job.attempts.at(-1), culprit = last?.pods.find((pod) => pod.name === last.deciding_pod);
    if (runs.length && (place === null || place >= runs.length)) place = Math.max(runs.findLastIndex((run) => run.rank === culprit?.rank), 0);
    const run = runs.length > 0 && fromStart(runs[place]);
    section.hidden = false;
    patch(head, element("h2", {}, "Use against request"), pickers(runs));
    patch(top, figures(used), roles(used), spread(used));
    patch(bottom, notes(used));
    bottom.hidden = !bottom.hasChildNodes();
    plots.hidden = !run;
    for (const [title, plot] of Object.entries(run ? plotsOf(run, used.roles?.find(({ ranks }) => ranks.includes(runs[place].rank)) ?? used) : {})) {
      charts[title].element.hidden = !plot.series.some(({ values, dashed }) => !dashed && values.some((value) => value !== null));
      if (!charts[title].element.hidden) charts[title].draw({ seconds: run.seconds, ...plot });
    }
    return job.state === "RUNNING";
  }

  const load = () => get(`jobs/${id}/usage`, { series: !job.task_counts, ...(attempt && { attempt }) });
  const reload = live(load, draw, seconds, (error) => {
    section.hidden = false;
    patch(top, muted(prose(error.message)));
  });
  return {
    element: section,
    update(latest) {
      job = latest;
      if (job.started_at && standing !== (standing = `${job.state} ${job.task_counts ? "" : job.attempt_count}`)) reload();
    },
  };
}

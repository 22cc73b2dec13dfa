// `report` as a page: its totals, charts over time, its table and its CSV. Every figure is the server's.

import { announce, get, getBlob, live, save } from "./api.js";
import { TIME_STEPS, WHOLE_STEPS, chart, stacked } from "./chart.js";
import { button, choice, element, empty, link, muted, patch, prose, table, tile } from "./dom.js";
import { UNKNOWN, amount, day, fineShare, hours, money, percent, share, shortSpan, span, titled } from "./format.js";
import { FILTERS, address, changed, fields, furtherFields, noteOnIgnored, only, periodInWords, queryOfForm, queryOfPage, withPeriod } from "./query.js";
import { now } from "./reader.js";

const KNOWN = [...FILTERS, "by", "sort", "days", "period"];
const GROUPS = ["user", "account", "name", "node", "image", "day", "month"];
const FURTHER = { account: "", name: "fit*", label: "key=value", node: "", image: "", state: "FAILED", reason: "OutOfMemory", id: "", exit_code: "" };
const DAY = 86_400_000, MOST_DAYS = 125, MOST_ROWS = 500;
const wait = (seconds) => span(seconds) ?? UNKNOWN;
// Each is [title, key, format]. One that no row has a value for is left out.
const FIGURES = [
  ["Jobs", "jobs", amount],
  ["Success", "success_rate", share],
  ["GPU-hours", "gpu_hours", hours],
  ["GPU use", "gpu_percent", percent],
  ["Idle GPU-hours", "idle_gpu_hours", hours],
  ["Share of all GPUs", "capacity_share", fineShare],
  ["CPU-hours", "cpu_hours", hours],
  ["CPU efficiency", "cpu_efficiency", share],
  ["Memory efficiency", "mem_efficiency", share],
  ["Hours lost to failures", "failed_hours", hours],
  ["Median wait", "median_wait_seconds", wait],
  ["Cost", "cost", money],
];

// Each is [title, since, until].
function periods() {
  const month = day(now()).slice(0, 7), before = new Date(Date.parse(month) - DAY).toISOString().slice(0, 7);
  const lately = [7, 30, 90, 365].map((days) => [`Last ${days} days`, `${days}d`, ""]);
  return [["Today", "today", ""], ...lately, ["This month", month, ""], ["Last month", before, before], ["All time", "", ""]];
}

function form(query, onchoose) {
  const presets = periods(), [first, second = ""] = query.get("by").split(",").map((name) => name.trim());
  const presetOf = (since, until) => presets.find(([, from, to]) => from === since.trim() && to === until.trim())?.[0] ?? "";
  const groups = (given) => [...new Set([...GROUPS, "label", given.split(":")[0] || "user"])].map((name) => [name, name]);
  const labelKey = [first, second].find((name) => name.startsWith("label:"))?.slice("label:".length);
  const preset = choice([...presets.map(([title]) => [title, title]), ["", "Other"]], presetOf(query.get("since") ?? "", query.get("until") ?? ""), {});
  const by = [choice(groups(first), first.split(":")[0], {}), choice([["", "nothing"], ...groups(second)], second.split(":")[0], {})];
  const key = element("input", { value: labelKey, placeholder: "project" });
  const keyField = element("label", { hidden: !labelKey && "" }, "Label's key", key);
  const [further, unfold] = furtherFields(query, FURTHER);
  const choose = (event) => {
    const { since, until } = event.currentTarget.elements;
    if (event.type === "submit") event.preventDefault();
    else if (event.target.tagName !== "SELECT") return;
    if (event.target === preset && preset.value) [, since.value, until.value] = presets.find(([title]) => title === preset.value);
    else if (event.target !== preset) preset.value = presetOf(since.value, until.value);
    keyField.hidden = !by.some(({ value }) => value === "label");
    if (!keyField.hidden && !key.value.trim()) return event.type === "submit" && key.focus();
    const names = by.map(({ value }) => (value === "label" ? `label:${key.value.trim()}` : value)).filter(Boolean);
    onchoose(changed(queryOfForm(event.currentTarget), { by: [...new Set(names)].join(","), period: preset.value === "All time" && "all" }));
  };
  return element("form", { class: "filters", onsubmit: choose, onchange: choose },
    element("label", {}, "Period", preset),
    fields(query, { since: "2026-03-01, 7d…", until: "now" }),
    element("label", {}, "Group by", by[0]), element("label", {}, "Then by", by[1]), keyField,
    fields(query, { user: "everyone" }), further, element("button", { class: "primary" }, "Show"), unfold);
}

// A row for each day or month of the period, whether anything ran in it or not.
function withEmptyOnes(rows, unit, { since, until }) {
  const cut = (text) => text.slice(0, unit === "day" ? 10 : 7), found = new Map(rows.map((row) => [row[unit], row]));
  const last = cut(day(Math.min(until ? Date.parse(until) - 1 : Infinity, now())));
  const names = new Set();
  for (let at = Date.parse(since ? day(since) : (rows[0]?.[unit] ?? last)); cut(new Date(at).toISOString()) <= last; at += DAY) {
    names.add(cut(new Date(at).toISOString()));
  }
  return [...new Set([...names, ...found.keys()])].sort().map((name) => found.get(name) ?? { [unit]: name });
}

function overTime() {
  const plots = ["GPU-hours", "CPU-hours", "Outcomes", "Waiting time"].map(chart);
  const draw = (rows, unit) => {
    const names = rows.map((row) => row[unit]);
    const of = (name, tone, value) => ({ name, tone, values: rows.map((row) => (row.jobs === undefined ? null : value(row))) });
    const idle = rows.some((row) => row.idle_gpu_hours) ? [of("of which idle", "slow", (row) => row.idle_gpu_hours)] : [];
    const outcomes = [of("failed", "bad", (row) => row.failed), of("succeeded", "good", (row) => row.succeeded)];
    const waits = [of("95th percentile", "pale", (row) => row.p95_wait_seconds), of("median", "busy", (row) => row.median_wait_seconds)];
    plots[0].draw({ names, series: [of("held", "busy", (row) => row.gpu_hours), ...idle], format: amount });
    plots[1].draw({ names, series: [of("held", "busy", (row) => row.cpu_hours)], format: amount });
    plots[2].draw({ names, series: stacked(outcomes), format: amount, steps: WHOLE_STEPS });
    plots[3].draw({ names, series: waits, format: shortSpan, steps: TIME_STEPS, least: 1 });
  };
  return { element: element("div", { class: "columns", hidden: "" }, plots.map((plot) => element("section", { class: "card" }, plot.element))), draw };
}

function tiles(total) {
  const ifKnown = (value, note) => value !== null && note;
  return [
    tile("Jobs", amount(total.jobs), { note: ifKnown(total.success_rate, `${share(total.success_rate)} succeeded`) }),
    tile("GPU-hours", hours(total.gpu_hours), { note: ifKnown(total.gpu_percent, `${percent(total.gpu_percent)} used, where measured`) }),
    tile("Idle GPU time", total.idle_gpu_hours === null ? UNKNOWN : `${hours(total.idle_gpu_hours)} h`,
      { note: total.idle_gpu_hours === null ? "not measured" : `of ${hours(total.measured_gpu_hours)} h measured` }),
    tile("CPU-hours", hours(total.cpu_hours), { note: ifKnown(total.cpu_efficiency, `${share(total.cpu_efficiency)} used, where measured`) }),
    tile("Hours lost to failures", hours(total.failed_hours)),
    total.cost !== null && tile("Cost", money(total.cost)),
  ];
}

// The jobs behind a row.
function jobsOf(row, by, query) {
  const narrowed = only(query, FILTERS);
  for (const name of by.filter((name) => row[name] !== null)) {
    if (name === "day" || name === "month") ["since", "until"].forEach((edge) => narrowed.set(edge, row[name]));
    else if (name.startsWith("label:")) narrowed.append("label", `${name.slice("label:".length)}=${row[name]}`);
    else narrowed.set(name, row[name]);
  }
  return address(narrowed, "/");
}

function groups(rows, query, onsort) {
  const by = query.get("by").split(",").map((name) => name.trim());
  const names = by.map((name) => [titled(name), (row) => [
    row[name] === null ? "(none)" : element("a", { href: jobsOf(row, by, query), title: row[name] }, row[name]),
    row.suspect && [" ", element("span", { class: "state FAILED" }, "fails often")],
  ], "lead", name]);
  const figures = FIGURES.filter(([, key]) => rows.some((row) => row[key] !== null));
  const column = ([title, key, format]) => {
    const largest = rows.reduce((most, row) => Math.max(most, row[key]), 0);
    return [title, (row) => format(row[key], largest), "number", key];
  };
  const columns = [...names, ...figures.map(column)];
  return [
    table(columns, rows.slice(0, MOST_ROWS), { sort: query.get("sort") ?? "", onsort }),
    rows.length > MOST_ROWS && empty(`These are the first ${MOST_ROWS} of ${amount(rows.length)} rows. The CSV has all.`),
  ];
}

export async function usagePage(main) {
  document.title = "Usage · jobtracker";
  const given = queryOfPage(KNOWN), ignored = noteOnIgnored(KNOWN);
  const hasPeriod = ["since", "until", "period"].some((name) => given.has(name));
  let query = changed(given, { by: given.get("by") ?? "user", days: null, ...(!hasPeriod && { since: `${given.get("days") ?? 30}d` }) });
  const heading = element("div", { class: "row spread" }, muted("Loading…"));
  const summary = element("div", { class: "tiles" }), list = element("section", { class: "card flush", hidden: "" }), plots = overTime();

  async function load() {
    const [exact, period] = await withPeriod(changed(query, { period: null }));
    const length = Math.min(period.until ? Date.parse(period.until) : Infinity, now()) - Date.parse(period.since ?? "1970");
    const over = async (unit) => ({ unit, rows: (await get("report", changed(exact, { by: unit, sort: null }))).rows });
    let [report, timed] = await Promise.all([get("report", exact), over(length > MOST_DAYS * DAY ? "month" : "day")]);
    if (!period.since && timed.rows.length && Date.parse(timed.rows[0].month) > now() - MOST_DAYS * DAY) timed = await over("day");
    return { exact, period, report, timed };
  }

  function draw({ exact, period, report, timed }) {
    const download = () => getBlob("page/report", exact).then(
      (csv) => [announce(null, "csv"), save(`usage-by-${exact.get("by").replace(/\W+/g, "-")}.csv`, [csv])],
      (error) => announce(`The CSV was not made. ${error.message}`, "csv"));
    const hasRows = report.rows.length > 0;
    patch(heading, muted(periodInWords(period), ignored), hasRows && button("Download CSV", download));
    patch(summary, tiles(report.total));
    patch(list, hasRows ? groups(report.rows, query, (sort) => show(changed(query, { sort }))) : empty("Nothing ran in this period."));
    [summary.hidden, list.hidden, plots.element.hidden] = [false, false, !hasRows];
    if (hasRows) plots.draw(withEmptyOnes(timed.rows, timed.unit, period), timed.unit);
    main.removeAttribute("aria-busy");
  }

  const reload = live(load, draw, 3, (error) => {
    patch(heading, element("span", { class: "bad" }, prose(error.message)));
    summary.hidden = list.hidden = plots.element.hidden = true;
    main.removeAttribute("aria-busy");
  });

  function show(wanted) {
    history.replaceState(null, "", address((query = wanted)));
    main.setAttribute("aria-busy", "true");
    reload();
  }

  const onchoose = (wanted) => show(changed(wanted, { sort: wanted.get("by") === query.get("by") && query.get("sort") }));
  main.append(element("h1", { class: "unseen" }, "Usage"), form(query, onchoose), heading, summary, plots.element, list);
  await reload();
}

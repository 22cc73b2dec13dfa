import { get } from "./api.js";
import { dailyChart } from "./chart.js";
import { amount, choice, day, element, empty, span, table, tile } from "./dom.js";

const PERIODS = [["7", "Last 7 days"], ["30", "Last 30 days"], ["90", "Last 90 days"], ["365", "Last year"]];
const GROUPS = ["user", "account", "name", "node", "image"];
const WAIT_STEPS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400];

const percent = (rate) => (rate === null ? "–" : `${Math.round(100 * rate)}%`);
const share = (part) => (part > 0 && part < 0.001 ? "<0.1%" : `${(100 * part).toFixed(1)}%`);
const hours = (title, key) => [title, (row) => amount(row[key]), "number"];

function everyDay(count, rows) {
  const byDay = new Map(rows.map((row) => [row.day, row]));
  const today = new Date();
  return Array.from({ length: count }, (_, index) => {
    const name = day(new Date(today.getFullYear(), today.getMonth(), today.getDate() - count + index + 1));
    return byDay.get(name) ?? { day: name };
  });
}

function charts(days) {
  const outcomes = [
    { name: "succeeded", tone: "SUCCEEDED", value: (row) => row.succeeded },
    { name: "failed", tone: "FAILED", value: (row) => row.failed },
    { name: "other", tone: "other", value: (row) => row.jobs && row.jobs - row.succeeded - row.failed },
  ];
  const waits = [
    { name: "95th percentile", tone: "pale", value: (row) => row.p95_wait_seconds },
    { name: "median", tone: "main", value: (row) => row.median_wait_seconds },
  ];
  const used = (name, key) => dailyChart(name, days, [{ name, tone: "main", value: (row) => row[key] }], { format: amount });
  return [
    used("GPU-hours", "gpu_hours"),
    dailyChart("Outcomes", days, outcomes, { format: amount }),
    dailyChart("Waiting time", days, waits, { format: (seconds) => span(seconds).replace(/ 0+[smh]$/, ""), overlaid: true, steps: WAIT_STEPS }),
    used("CPU-hours", "cpu_hours"),
  ];
}

function groups(by, rows) {
  const name = (row) => [row[by] === null ? "(none)" : element("a", { href: `/?${new URLSearchParams({ [by]: row[by] })}` }, row[by]),
    row.suspect && [" ", element("span", { class: "state FAILED" }, "fails often")]];
  const columns = [
    [by[0].toUpperCase() + by.slice(1), name],
    hours("Jobs", "jobs"),
    ["Success", (row) => percent(row.success_rate), "number"],
    hours("GPU-hours", "gpu_hours"),
    ...(rows.some((row) => row.capacity_share !== null) ? [["Share of all GPUs", (row) => share(row.capacity_share), "number"]] : []),
    hours("CPU-hours", "cpu_hours"),
    hours("Hours lost to failures", "failed_hours"),
    ["Median wait", (row) => span(row.median_wait_seconds), "number"],
    ...(rows.some((row) => row.cost !== null) ? [hours("Cost", "cost")] : []),
  ];
  return rows.length ? table(columns, rows) : empty("Nothing ran in this period.");
}

export async function usagePage(main, query) {
  document.title = "Usage · jobtracker";
  const count = PERIODS.find(([days]) => days === query.get("days"))?.[0] ?? "30";
  const by = GROUPS.find((group) => group === query.get("by")) ?? "user";
  const onchange = (event) => event.target.form.submit();
  main.append(element("form", { class: "filters" },
    element("label", {}, "Period", choice(PERIODS, count, { name: "days", onchange })),
    element("label", {}, "Table by", choice(GROUPS.map((group) => [group, group]), by, { name: "by", onchange })),
    element("label", {}, "User", element("input", { name: "user", placeholder: "everyone", value: query.get("user"), onchange }))));
  const period = { since: everyDay(+count, [])[0].day, ...(query.has("user") && { user: query.get("user") }) };
  const [daily, grouped] = await Promise.all([get("report", { ...period, by: "day" }), get("report", { ...period, by })]);
  const { total } = daily;
  main.append(
    element("div", { class: "tiles" },
      tile("Jobs", amount(total.jobs)),
      tile("Succeeded", percent(total.success_rate)),
      tile("GPU-hours", amount(total.gpu_hours)),
      tile("CPU-hours", amount(total.cpu_hours)),
      tile("Hours lost to failures", amount(total.failed_hours))),
    element("div", { class: "columns" }, charts(everyDay(+count, daily.rows))),
    element("section", { class: "card flush" }, groups(by, grouped.rows)),
  );
}

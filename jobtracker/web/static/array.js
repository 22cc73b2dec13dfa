// An array's tasks: all of them in a grid, and a page at a time in a table with their params and results.

import { get, live } from "./api.js";
import { badge, button, element, empty, link, muted, patch, prose, table } from "./dom.js";
import { amount, someOf, span } from "./format.js";
import { taskGrid } from "./grid.js";
import { STATES } from "./jobs.js";
import { keepInUrl, queryOfPage } from "./query.js";
import { selection } from "./selection.js";

const PAGE = 25;

function valueColumn(name, tasks) {
  const isNumber = (value) => value === null || (value !== "" && typeof value !== "object" && !Number.isNaN(+value));
  const show = ({ values: { [name]: value } }) => {
    if (typeof value === "number" && !Number.isInteger(value)) return element("span", { title: value }, +value.toPrecision(6));
    return value === null || typeof value === "string" ? value : JSON.stringify(value);
  };
  return [name.replace(/^params\./, ""), show, tasks.every((task) => isNumber(task.values[name])) ? "number" : null, name];
}

function columnsOf(names, tasks) {
  return [
    ["Task", (task) => link(`/jobs/${task.id}`, task.id), "lead", "id"],
    ["State", (task) => badge(task.state), "lead", "state"],
    ["Reason", (task) => task.reason && task.reason + (task.exit_code ? ` ${task.exit_code}` : ""), "soft", "reason"],
    ...names.map((name) => valueColumn(name, tasks)),
    ["Elapsed", (task) => task.started_at && span(task.elapsed_seconds), "number", "elapsed_seconds"],
    ["Nodes", (task) => someOf(task.node_names, 2), "soft"],
  ];
}

// `onchange` is called once tasks have been cancelled or the like.
export function arrayView(id, onchange) {
  const query = Object.fromEntries(queryOfPage(["state", "sort", "page"]));
  const chosen = { state: query.state?.toUpperCase(), sort: query.sort, page: /^[1-9]\d{0,8}$/.test(query.page) ? +query.page : 1 };
  const grid = taskGrid(id), chips = element("div", { class: "row" }), list = element("div", { class: "edge" }), pager = element("div", { class: "row spread" });
  let job, states, shown, standing;

  function choose(changes) {
    Object.assign(chosen, { page: 1 }, changes);
    keepInUrl({ ...chosen, page: chosen.page > 1 && chosen.page });
    sessionStorage.setItem(`array-${id}`, location.search);
    if (states) grid.draw(states, chosen.state);
    drawChips();
    reloadTable();
  }

  const total = () => Object.values(job.task_counts).reduce((sum, count) => sum + count);

  function drawChips() {
    const chip = (state, text) => button(text, () => choose({ state }),
      { class: `chip ${state ?? ""}`, "aria-pressed": String((chosen.state ?? null) === state), "data-key": state ?? "all" });
    const find = (event) => {
      event.preventDefault();
      location.assign(`/jobs/${id}_${+event.target.elements.task.value}`);
    };
    const present = STATES.filter((state) => job.task_counts[state] || state === chosen.state);
    patch(chips, element("h2", {}, "Tasks"), chip(null, `All ${amount(total())}`),
      present.map((state) => chip(state, `${amount(job.task_counts[state] ?? 0)} ${state.toLowerCase()}`)),
      element("form", { class: "find", onsubmit: find, "data-key": "find" },
        element("input", { name: "task", type: "number", min: 0, required: "", placeholder: "Go to task", "aria-label": "Go to task" })));
  }

  function drawTable(answer = shown) {
    const tasks = (shown = answer).tasks.map(({ job: task, values }) => ({ ...task, values }));
    const columns = [...ticks.columns(tasks)(tasks), ...columnsOf(shown.columns, tasks)];
    patch(list, tasks.length ? table(columns, tasks, { key: (task) => task.id, sort: chosen.sort ?? "id", onsort: (sort) => choose({ sort }) }) : empty("No task is here."));
    const count = chosen.state ? (job.task_counts[chosen.state] ?? 0) : total(), first = (chosen.page - 1) * PAGE;
    const turn = (text, page, isPossible) => button(text, () => isPossible && choose({ page }), { "aria-disabled": String(!isPossible) });
    patch(pager,
      muted(tasks.length > 0 && `${amount(first + 1)}–${amount(first + tasks.length)} of ${amount(count)}`,
        shown.columns_left_out > 0 && prose(`. ${shown.columns_left_out} more params and results are left out; \`jobtracker history --columns\` shows any.`)),
      (count > PAGE || first > 0) && element("div", { class: "row" },
        turn("← Previous", Math.min(chosen.page - 1, Math.ceil(count / PAGE) || 1), first > 0), turn("Next →", chosen.page + 1, first + PAGE < count)));
    return Boolean(job.task_counts.RUNNING);
  }

  function drawGrid(answer) {
    grid.draw((states = answer), chosen.state);
    return Boolean(job.task_counts.RUNNING);
  }

  const loadTable = () => get(`page/arrays/${id}/tasks`,
    { ...(chosen.state && { state: chosen.state }), sort: chosen.sort ?? "id", offset: (chosen.page - 1) * PAGE, limit: PAGE });
  const refused = (error) => patch(list, empty(prose(error.message)));
  const reloadTable = live(loadTable, drawTable, 3, refused);
  const reloadGrid = live(() => get(`page/arrays/${id}/states`), drawGrid, 3, refused);
  const ticks = selection(drawTable, onchange);
  sessionStorage.setItem(`array-${id}`, location.search);
  return {
    element: element("section", { class: "card stack tasks", "aria-label": "Tasks" }, chips, grid.element, list, ticks.bar, pager),
    update(latest) {
      job = latest;
      drawChips();
      // While tasks run, the grid and the table refresh at their own pace, which is slower for a large array.
      if (standing === (standing = job.task_counts.RUNNING ? "running" : JSON.stringify(job.task_counts))) return;
      reloadGrid();
      reloadTable();
    },
  };
}

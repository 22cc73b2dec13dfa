// Charts, drawn by uPlot in the page's colours. They follow their box's width, and the arrow keys move along them.

import { element, patch } from "./dom.js";
import { UNKNOWN, shortSpan } from "./format.js";
import uPlot from "./vendor/uplot-1.6.32/uPlot.esm.js";

const HEIGHT = 170, FONT = "11px system-ui, sans-serif";
export const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 2592000, 31536000];
export const BYTE_STEPS = Array.from({ length: 52 }, (_, power) => 2 ** power);
export const WHOLE_STEPS = Array.from({ length: 10 }, (_, power) => [1, 2, 5].map((times) => times * 10 ** power)).flat();

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const darkMode = matchMedia("(prefers-color-scheme: dark)");

function axis(more) {
  return { stroke: () => colour("muted"), font: FONT, ticks: { show: false }, grid: { stroke: () => colour("line"), width: 1 }, ...more };
}

// The places of the values between two gaps, which a line would not show.
const alone = (values) => values.flatMap((value, at) => (value !== null && (values[at - 1] ?? values[at + 1] ?? null) === null ? [at] : []));

// Returns {element, draw}. `draw` takes:
//   series: each {name, tone, values}. With `dashed` it is a limit, and with `drawn` those are drawn in place of its values.
//   seconds, for lines over time; or names, for a bar for each.
//   format, steps and least: how the values are written, where the grid's lines may be, and the lowest top of the scale.
export function chart(title) {
  const box = element("div", { class: "chart", role: "img", "aria-label": title, tabindex: 0, onkeydown, onblur: () => point(null) });
  const legend = element("div", { class: "legends" });
  const place = element("span", { class: "soft" });
  let plot, shown, layout;

  function drawLegend(index) {
    const { series, format, names, seconds } = shown, isPointing = index !== null && index !== undefined;
    patch(place, isPointing && (names?.[index] ?? `at ${shortSpan(seconds[index])}`));
    patch(legend, series.map(({ name, tone, values, dashed }) =>
      element("span", { class: `legend ${dashed ? "dashed" : ""}`, style: `--tone: var(--${tone})` }, name,
        (isPointing || dashed) && element("b", {}, values[index ?? 0] === null ? UNKNOWN : format(values[index ?? 0])))));
  }

  function point(index) {
    plot?.setCursor(index === null ? { left: -10, top: -10 } : { left: plot.valToPos(plot.data[0][index], "x"), top: 0 });
  }

  function onkeydown(event) {
    const last = plot.data[0].length - 1, at = plot.cursor.idx;
    const to = { ArrowLeft: (at ?? last + 1) - 1, ArrowRight: (at ?? -1) + 1, Home: 0, End: last }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    point(Math.min(Math.max(to, 0), last));
  }

  function create(data) {
    const { series, format, steps, names } = shown;
    const line = ({ tone, dashed }) => ({
      stroke: () => colour(tone), width: dashed || series.length > 2 ? 1.25 : 1.75, dash: dashed ? [6, 5] : undefined,
      fill: !dashed && series.filter((one) => !one.dashed).length === 1 ? () => `${colour(tone)}22` : undefined,
      points: { show: false, fill: () => colour(tone), filter: (own, index) => alone(own.data[index]) },
    });
    const bars = ({ tone }) => ({ fill: () => colour(tone), width: 0, points: { show: false }, paths: uPlot.paths.bars({ size: [0.78, 48] }) });
    const along = names
      ? { incrs: WHOLE_STEPS, space: 56, values: (_, ticks) => ticks.map((tick) => shown.names[tick]?.replace(/^\d+-(?=\d+-)/, "") ?? "") }
      : { incrs: TIME_STEPS, space: 70, values: (_, ticks) => ticks.map(shortSpan) };
    return new uPlot({
      width: box.clientWidth, height: HEIGHT, padding: [10, 18, 0, 0], legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false, setScale: false } },
      scales: {
        x: { time: false, range: () => (names ? [-0.6, shown.names.length - 0.4] : [0, shown.seconds.at(-1) || 1]) },
        y: { range: (_, __, most) => [0, Math.max(1.08 * most, shown.least ?? 0) || 1] },
      },
      axes: [axis({ ...along, size: 26, grid: { show: false } }), axis({ incrs: steps, space: 28, size: 60, values: (_, ticks) => ticks.map((tick) => format(tick)) })],
      series: [{}, ...series.map(names ? bars : line)],
      hooks: { setCursor: [(own) => drawLegend(own.cursor.idx)] },
    }, data, box);
  }

  function draw(wanted) {
    shown = wanted;
    const data = [wanted.seconds ?? wanted.names.map((_, index) => index), ...wanted.series.map((one) => one.drawn ?? one.values)];
    if (layout !== (layout = JSON.stringify(wanted.series.map(({ name, tone }) => [name, tone])))) {
      plot?.destroy();
      plot = create(data);
    } else plot.setData(data);
    drawLegend(plot.cursor.idx);
  }

  new ResizeObserver(() => box.clientWidth && plot?.setSize({ width: box.clientWidth, height: HEIGHT })).observe(box);
  darkMode.addEventListener("change", () => plot?.redraw());
  return { element: element("figure", {}, element("figcaption", { class: "row" }, element("h3", {}, title), place), box, legend), draw };
}

// For bars that stand on each other, the first on top.
export function stacked(series) {
  const from = (first) => series[0].values.map((_, index) => series.slice(first).reduce((sum, { values }) => sum + (values[index] ?? 0), 0));
  return series.map((one, first) => ({ ...one, drawn: from(first) }));
}

import { element, element as shape } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [560, 210, 46, 10, 22];

function roundStep(least, steps) {
  const power = 10 ** Math.floor(Math.log10(least));
  return steps?.find((step) => step >= least) ?? [1, 2, 5, 10].map((times) => times * power).find((step) => step >= least);
}

// A bar for each day. Each series is {name, tone, value: row => number}. They are stacked, or with `overlaid` drawn over each other.
export function dailyChart(title, days, series, { format, overlaid = false, steps }) {
  const heights = days.map((row) => series.map(({ value }) => value(row) ?? 0));
  const tallest = Math.max(...heights.map((values) => (overlaid ? Math.max(...values) : values.reduce((a, b) => a + b))));
  const step = roundStep((tallest || 1) / 4, steps);
  const lines = Math.ceil((tallest || 1) / step);
  const y = (value) => HEIGHT - BOTTOM - (value / (lines * step)) * (HEIGHT - BOTTOM - TOP);
  const slot = (WIDTH - LEFT) / days.length;
  const grid = Array.from({ length: lines + 1 }, (_, line) => [
    shape("line", { x1: LEFT, x2: WIDTH, y1: y(line * step), y2: y(line * step) }),
    shape("text", { x: LEFT - 6, y: y(line * step) + 4, "text-anchor": "end" }, format(line * step)),
  ]);
  const bars = days.map((row, index) => {
    let base = 0;
    const parts = heights[index].map((value, part) => {
      const from = overlaid ? 0 : (base += value) - value;
      return shape("rect", { class: series[part].tone, x: LEFT + (index + 0.12) * slot, width: 0.76 * slot, y: y(from + value), height: y(0) - y(value) });
    });
    const told = series.map(({ name }, part) => `${name}: ${format(heights[index][part])}`);
    const labelled = index % Math.ceil(days.length / 7) === 0 && (index + 0.5) * slot < WIDTH - LEFT - 16;
    const label = labelled && shape("text", { x: LEFT + (index + 0.5) * slot, y: HEIGHT - 5, "text-anchor": "middle" }, row.day.slice(5));
    return shape("g", {}, shape("title", {}, [row.day, ...told].join("\n")), parts, label);
  });
  const legend = series.length > 1 ? series.map(({ name, tone }) => element("span", { class: `legend ${tone}` }, name)) : [];
  return element("section", { class: "card" },
    element("div", { class: "row" }, element("h2", {}, title), legend),
    shape("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title }, grid, bars));
}

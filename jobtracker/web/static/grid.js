// All of an array's tasks, a square for each. It is one canvas, since an array can have 100,000.

import { colour, darkMode } from "./chart.js";
import { badge, element, muted, patch } from "./dom.js";

// In the order in which they are painted. A few alarming ones are drawn large enough to be seen among 100,000 others.
const TONES = { PENDING: "pale", SUSPENDED: "amber", SUCCEEDED: "good", CANCELLED: "idle", RUNNING: "busy", TIMEOUT: "slow", FAILED: "bad" };
const ALARMING = ["TIMEOUT", "FAILED"];
const LARGEST = 22, SMALLEST = 2, SMALLEST_ALARMING = 5, HEIGHT = 240;

export function taskGrid(id) {
  const canvas = element("canvas", {
    tabindex: 0, role: "application", "aria-label": "Tasks by state. The arrow keys choose one, and Enter opens it.",
    onpointermove: (event) => point(placeAt(event)), onclick: (event) => open(placeAt(event), event), onkeydown, onfocus: () => point(current ?? 0),
  });
  const marker = element("span", { class: "marker", hidden: "" });
  const box = element("div", { class: "grid" }, canvas, marker);
  const readout = element("p", { class: "readout", "aria-live": "polite" }, muted("Choose a square to open its task."));
  let tasks = { numbers: [], states: "", names: [] }, chosenState, cell, across, current = null;

  const address = (place) => `/jobs/${id}_${tasks.numbers[place]}`;

  function placeAt({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / cell), place = Math.floor(offsetY / cell) * across + column;
    return column < across && place >= 0 && place < tasks.states.length ? place : null;
  }

  function open(place, event) {
    if (place === null) return;
    if (event.ctrlKey || event.metaKey) window.open(address(place));
    else location.assign(address(place));
  }

  function point(place) {
    if (place === null || !tasks.states) return;
    current = place;
    marker.hidden = false;
    marker.style.cssText = `left: ${(place % across) * cell}px; top: ${Math.floor(place / across) * cell}px; width: ${cell - gap()}px; height: ${cell - gap()}px`;
    patch(readout, element("a", { href: address(place), tabindex: -1 }, `${id}_${tasks.numbers[place]}`), " ", badge(tasks.names[tasks.states[place]]));
  }

  function onkeydown(event) {
    if (event.key === "Enter") return open(current, event);
    const last = tasks.states.length - 1;
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across, Home: -last, End: last }[event.key];
    if (move === undefined) return;
    event.preventDefault();
    point(Math.min(Math.max(current + move, 0), last));
  }

  const gap = () => (cell > 11 ? 2 : cell > 3 ? 1 : 0);

  function paint() {
    const { states, names } = tasks, width = box.clientWidth;
    if (!width || !states) return;
    cell = Math.min(Math.max(Math.floor(Math.sqrt((width * HEIGHT) / states.length)), SMALLEST), LARGEST);
    across = Math.floor(width / cell);
    const height = Math.ceil(states.length / across) * cell, ratio = Math.ceil(devicePixelRatio);
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    canvas.style.height = `${height}px`;
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    for (const [name, tone] of Object.entries(TONES)) {
      const mark = names.indexOf(name), isAlarming = ALARMING.includes(name), isRare = states.split(mark).length < states.length / 100;
      const side = Math.max(cell - gap(), isAlarming && isRare ? SMALLEST_ALARMING : 0), shift = (cell - gap() - side) / 2;
      pen.fillStyle = colour(tone);
      pen.globalAlpha = chosenState && chosenState !== name ? 0.2 : 1;
      for (let place = states.indexOf(mark); place >= 0; place = states.indexOf(mark, place + 1)) {
        const [x, y] = [(place % across) * cell + shift, Math.floor(place / across) * cell + shift];
        pen.fillRect(x, y, side, side);
        // Not everyone can tell red from green.
        if (isAlarming && side > 7) pen.clearRect(x + 0.35 * side, y + 0.35 * side, 0.3 * side, 0.3 * side);
      }
    }
    point(current);
  }

  let paintedWidth;
  new ResizeObserver(() => paintedWidth !== (paintedWidth = box.clientWidth) && requestAnimationFrame(paint)).observe(box);
  darkMode.addEventListener("change", paint);
  return {
    element: element("div", {}, box, readout),
    draw({ ranges, states, names }, state) {
      const numbers = ranges.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, step) => first + step));
      [tasks, chosenState] = [{ numbers, states, names }, state];
      paint();
    },
  };
}

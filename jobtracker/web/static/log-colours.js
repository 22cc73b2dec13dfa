// A line's colour codes, as spans. Every colour becomes one of six hues that can be read in either theme.

import { element } from "./dom.js";

// By the bits of red, green and blue. Black and white are left to the theme.
const HUES = [null, "red", "green", "yellow", "blue", "magenta", "cyan", null];
const WEIGHTS = { 1: "bold", 2: "faint", 22: null };

function hueOf(channels) {
  const middle = (Math.max(...channels) + Math.min(...channels)) / 2;
  return HUES[channels.reduce((bits, level, index) => bits | ((level > middle) << index), 0)];
}

// Takes the arguments of an extended colour from `codes`.
function extendedHue(codes) {
  if (codes.shift() === 2) return hueOf(codes.splice(0, 3));
  const number = codes.shift(), cube = number - 16;
  if (number < 16) return HUES[number % 8];
  return cube < 216 ? hueOf([Math.floor(cube / 36), Math.floor(cube / 6) % 6, cube % 6]) : null;
}

function apply(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    if (code === 0) style.hue = style.weight = null;
    else if (code in WEIGHTS) style.weight = WEIGHTS[code];
    else if (code === 38) style.hue = extendedHue(codes);
    else if (code === 48 || code === 58) extendedHue(codes);
    else if ((code >= 30 && code <= 39) || (code >= 90 && code <= 97)) style.hue = HUES[code % 10];
  }
}

export function coloured(text) {
  const style = {}, nodes = [];
  text.split(/\x1b\[([0-9;:]*)m/).forEach((part, index) => {
    if (index % 2) return apply(style, part.split(/;|:+/).map(Number));
    const classes = [style.hue, style.weight].filter(Boolean).map((name) => `log-${name}`).join(" ");
    if (part) nodes.push(classes ? element("span", { class: classes }, part) : part);
  });
  return nodes;
}

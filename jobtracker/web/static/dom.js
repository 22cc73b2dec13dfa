// Everything on the page is built here. Text only ever becomes text nodes, so a job's name cannot become markup.

import { withLocalTimes } from "./format.js";

// Looked up at each event, so that `patch` can give an old node the handlers of a new one.
const handlers = new WeakMap();
const dispatch = (event) => handlers.get(event.currentTarget)?.[event.type]?.call(event.currentTarget, event);
const isGiven = (value) => value !== null && value !== undefined && value !== false;

function listen(node, own) {
  handlers.set(node, own);
  for (const type in own) node.addEventListener(type, dispatch);
}

export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag), own = {};
  for (const [name, value] of Object.entries(attributes).filter(([, value]) => isGiven(value))) {
    if (name.startsWith("on")) own[name.slice(2)] = value;
    // The Content-Security-Policy refuses the attribute, but not the property.
    else if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  listen(node, own);
  for (const child of children.flat(Infinity).filter(isGiven)) node.append(child);
  return node;
}

// Gives `parent` these children by changing only what differs, so that focus, selected text and scrolling stay.
// A child with a `data-key` is matched by it, and the others by their order.
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, element("div", {}, children));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function patchChildren(parent, wanted) {
  const keyOf = (node) => node?.dataset?.key;
  const fresh = [...wanted.childNodes], keys = new Set(fresh.map(keyOf)), keyed = new Map();
  for (const old of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of fresh) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : !keyOf(next) && next?.nodeName === node.nodeName && next;
    keyed.delete(keyOf(node));
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || node, next);
    if (old) patchNode(old, node);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

function patchNode(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  if (old.type === "checkbox") old.checked = node.checked;
  listen(old, handlers.get(node));
  patchChildren(old, node);
}

export const card = (title, ...children) => element("section", { class: "card" }, element("h2", {}, title), children);
export const badge = (state) => element("span", { class: `state ${state}` }, state);
export const empty = (text) => element("p", { class: "empty" }, text);
export const muted = (...children) => element("span", { class: "soft" }, children);
export const link = (href, ...children) => element("a", { href }, children);
export const button = (text, onclick, attributes = {}) => element("button", { type: "button", onclick, ...attributes }, text);

// The tracker's messages put commands between backticks, and give times in UTC.
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : withLocalTimes(part)));

export function tile(label, value, { tone = "", href, note } = {}) {
  return element(href ? "a" : "div", { class: `card tile ${tone}`, href }, label, element("b", {}, value), note && element("small", {}, note));
}

// A bar for a part from 0 to 1, beside the text that says the same.
export function gauge(part, text, tone = "") {
  const bar = element("span", { class: "bar" }, element("span", { style: `width: ${Math.min(100 * part, 100).toFixed(1)}%` }));
  return element("span", { class: `gauge ${tone}` }, bar, element("span", {}, text));
}

export function choice(options, chosen, attributes) {
  const items = options.map(([value, text]) => element("option", { value, selected: value === chosen && "" }, text));
  return element("select", attributes, items);
}

// Each column is [title, row => content, optional class, optional key to sort by]. `key` tells rows apart for `patch`.
// `sort` is the key that they are sorted by, after a - if descending, and `onsort` is called with the next.
export function table(columns, rows, { key, sort = "", onsort } = {}) {
  const heading = ([title, , kind, by]) => {
    const order = sort === by ? "ascending" : sort === `-${by}` && "descending";
    const descends = order ? order === "ascending" : Boolean(kind?.includes("number"));
    const sorter = by && onsort && button(title, () => onsort(descends ? `-${by}` : by));
    return element("th", { class: kind, scope: "col", "aria-sort": order }, sorter || title);
  };
  const cell = (row) => ([title, content, kind]) => {
    const value = content(row) ?? "", label = typeof title === "string" && title;
    return element("td", { class: kind, "data-label": label, title: typeof value === "string" && value.length > 24 && value }, value !== "" && value);
  };
  const body = rows.map((row) => element("tr", { "data-key": key?.(row) }, columns.map(cell(row))));
  return element("table", {}, element("thead", {}, element("tr", {}, columns.map(heading))), element("tbody", {}, body));
}

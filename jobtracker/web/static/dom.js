// Everything on the page is built here. Text only ever becomes text nodes, so a job's name cannot become markup.

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export const element = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
export const shape = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) => element("section", { class: "card" }, element("h2", {}, title), children);
export const badge = (state) => element("span", { class: `state ${state}` }, state);
export const empty = (text) => element("p", { class: "empty" }, text);

export function tile(label, value, { tone = "", href } = {}) {
  return element(href ? "a" : "div", { class: `card tile ${tone}`, href }, label, element("b", {}, value));
}

export function choice(options, chosen, attributes) {
  const items = options.map(([value, text]) => element("option", { value, selected: value === chosen && "" }, text));
  return element("select", attributes, items);
}

// Each column is [title, row => content, optional class].
export function table(columns, rows) {
  const cell = (row) => ([, content, kind]) => {
    const value = content(row) ?? "";
    return element("td", { class: kind, title: typeof value === "string" && value.length > 24 && value }, value);
  };
  const head = element("tr", {}, columns.map(([title, , kind]) => element("th", { class: kind, scope: "col" }, title)));
  const body = rows.map((row) => element("tr", {}, columns.map(cell(row))));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, body));
}

const two = (number) => String(number).padStart(2, "0");
export const day = (date) => `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;

export function moment(stamp) {
  if (!stamp) return null;
  const date = new Date(stamp);
  return `${day(date)} ${[date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":")}`;
}

export function span(seconds) {
  if (seconds === null) return null;
  const whole = Math.round(seconds);
  if (whole < 60) return `${seconds < 10 ? +seconds.toFixed(1) : whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${two(whole % 60)}s`;
  const hours = Math.floor(whole / 3600);
  return hours < 48 ? `${hours}h ${two(Math.floor(whole / 60) % 60)}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

export const amount = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 1 ? 3 : number < 100 ? 1 : 0 });

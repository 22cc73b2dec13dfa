// The lines of a log that the browser holds. Lines come and go at either end, and those in view do not move.

import { element } from "./dom.js";
import { coloured } from "./log-colours.js";

const MOST_ROWS = 3000, MOST_CHARACTERS = 500_000;
const MOST_MARKS_IN_A_ROW = 20;

// Where `pattern` is in a row, whose text may be in several spans.
function rangesIn(node, pattern) {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), ranges = [];
  let text = walker.nextNode(), passed = 0;
  const place = (index) => {
    for (; index > passed + text.length; text = walker.nextNode()) passed += text.length;
    return [text, index - passed];
  };
  for (const match of node.textContent.matchAll(pattern)) {
    const [startContainer, startOffset] = place(match.index), [endContainer, endOffset] = place(match.index + match[0].length);
    if (ranges.push(new StaticRange({ startContainer, startOffset, endContainer, endOffset })) === MOST_MARKS_IN_A_ROW) break;
  }
  return ranges;
}

export class Rows {
  // Each is a line as the server gave it, with its `node` and the text that is `drawn` there.
  #rows = [];
  #pattern = null;

  constructor(box) {
    this.box = box;
  }

  get first() { return this.#rows[0]; }
  get isFull() { return this.#surplus(this.#rows) > 0; }
  get isAtBottom() { return this.#below < 4; }
  get isNearBottom() { return this.#below < 1.5 * this.box.clientHeight; }
  get isNearTop() { return this.box.scrollTop < 1.5 * this.box.clientHeight; }
  get #below() { return this.box.scrollHeight - this.box.scrollTop - this.box.clientHeight; }

  isSelected(node = this.box) {
    const selection = getSelection();
    return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
  }

  scrollToBottom() {
    this.box.scrollTop = this.box.scrollHeight;
  }

  replace(lines) {
    this.#rows = lines.map((line) => this.#row(line));
    this.box.replaceChildren(...this.#rows.map((row) => row.node));
    this.#mark();
  }

  // If `replacesLast`, the first of the lines is what the last row has become.
  append(lines, replacesLast) {
    const last = this.#rows.at(-1);
    if (replacesLast && lines.length) Object.assign(last, { text: lines[0].text, marker: lines[0].marker });
    const fresh = lines.slice(replacesLast ? 1 : 0).map((line) => this.#row(line));
    const mayDrop = this.isNearBottom;
    this.redraw();
    if (!fresh.length) return;
    this.#rows.push(...fresh);
    this.box.append(...fresh.map((row) => row.node));
    if (mayDrop) {
      const surplus = this.#surplus(this.#rows.toReversed());
      this.#keepingStill(this.#rows[surplus], () => this.#rows.splice(0, surplus).forEach((row) => row.node.remove()));
    }
    this.#mark();
  }

  // A row whose text has changed keeps the old one for as long as it is selected.
  redraw() {
    const stale = this.#rows.filter((row) => row.drawn !== row.text && !this.isSelected(row.node));
    stale.forEach((row) => this.#draw(row));
    if (stale.length) this.#mark();
  }

  // Returns the offset from which rows were dropped to make room, if any were.
  prepend(lines) {
    const fresh = lines.map((line) => this.#row(line)), mayDrop = this.isNearTop;
    this.#keepingStill(this.first, () => this.box.prepend(...fresh.map((row) => row.node)));
    this.#rows.unshift(...fresh);
    const dropped = this.#rows.splice(this.#rows.length - (mayDrop ? this.#surplus(this.#rows) : 0));
    dropped.forEach((row) => row.node.remove());
    this.#mark();
    return dropped[0]?.offset;
  }

  highlight(text) {
    this.#pattern = text ? new RegExp(text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "giu") : null;
    this.box.querySelector(".log-current")?.classList.remove("log-current");
    this.#mark();
  }

  // Brings the line at `offset` to the middle, or in a line that is taller than the box, its first match.
  point(offset) {
    const node = this.#rows.findLast((row) => row.offset <= offset)?.node;
    if (!node) return;
    this.box.querySelector(".log-current")?.classList.remove("log-current");
    node.classList.add("log-current");
    const range = new Range(), [match] = this.#pattern ? rangesIn(node, this.#pattern) : [];
    if (match) {
      range.setStart(match.startContainer, match.startOffset);
      range.setEnd(match.endContainer, match.endOffset);
    }
    const top = (match ? range : node).getBoundingClientRect().top - this.box.getBoundingClientRect().top;
    this.box.scrollTop += top - this.box.clientHeight / 2;
  }

  #row(line) {
    const row = { ...line, node: element("div") };
    this.#draw(row);
    return row;
  }

  #draw(row) {
    row.node.replaceChildren(...coloured(`${(row.drawn = row.text)}\n`));
    row.node.classList.toggle("log-marker", row.marker);
  }

  // How many of these rows are left over when as many as may be held are taken from the front.
  #surplus(rows) {
    let characters = 0;
    const over = rows.findIndex((row, index) => index >= MOST_ROWS || (characters += row.text.length) > MOST_CHARACTERS);
    return over < 0 ? 0 : rows.length - over;
  }

  #keepingStill(row, change) {
    const top = () => row.node.getBoundingClientRect().top, before = top();
    change();
    const moved = top() - before;
    // Even a scroll by nothing would stop one that the reader has under way.
    if (moved) this.box.scrollTop += moved;
  }

  // Highlights change no node, so a selection outlasts them. A browser without them marks only the current line.
  #mark() {
    if (!CSS.highlights) return;
    const marks = new Highlight();
    if (this.#pattern) for (const row of this.#rows) rangesIn(row.node, this.#pattern).forEach((range) => marks.add(range));
    CSS.highlights.set("log-match", marks);
  }
}

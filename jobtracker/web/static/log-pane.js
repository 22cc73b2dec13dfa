// The scrolling view of one log. It fetches what is about to come into view, one request at a time.

import { mayPass } from "./api.js";
import { element } from "./dom.js";
import { Rows } from "./log-rows.js";

const POLL_MS = 1000, RETRY_MS = 2000;
// A follower that is further behind than this goes straight to the end.
const MOST_BYTES_BEHIND = 64 * 1024;
const START = "start", END = "end";

export class LogPane {
  element = element("div", { class: "log", tabindex: 0, role: "region", "aria-label": "The log's lines" });
  // From the latest answer: `size`, `ended` and `note`. Null until there is one.
  state = null;
  error = null;

  #rows = new Rows(this.element);
  #resizes = new ResizeObserver(() => (this.#follows && this.#rows.scrollToBottom(), this.#scrolled()));
  // What comes after the last row, as in a window.
  #next = 0;
  #unfinished = false;
  #more = false;
  #hasStart = false;
  // Where the reader has asked to go: START, END or a line's offset.
  #destination = END;
  #follows = true;
  #isClosed = false;
  #wake = () => {};

  // `read` asks for a window. `changed` is called whenever what the pane has to tell may have changed.
  constructor(read, changed) {
    Object.assign(this, { read, changed });
    this.element.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    this.element.addEventListener("keydown", (event) => {
      if (event.shiftKey || !["Home", "End"].includes(event.key)) return;
      event.preventDefault();
      this.#go(event.key === "Home" ? START : END);
    });
    this.#resizes.observe(this.element);
    this.#run();
  }

  get isEmpty() { return !this.#rows.first; }
  get isAtEnd() { return this.#rows.isAtBottom && (this.#follows || !this.#more); }
  get isFollowing() { return this.isAtEnd && !this.#rows.isSelected(); }
  get #hasEarlier() { return !this.#hasStart && this.#rows.first?.offset > 0; }
  get #wantsEarlier() { return this.#hasEarlier && this.#rows.isNearTop; }
  get #wantsLater() { return this.#more && (this.#follows || this.#rows.isNearBottom); }

  goToStart() { this.#go(START); }
  goToEnd() { this.#go(END); }
  highlight(text) { this.#rows.highlight(text); }

  goToLine(offset) {
    const isHeld = this.#rows.first?.offset <= offset && offset < this.#next + this.#unfinished;
    if (!isHeld || this.#destination !== null) return this.#go(offset);
    this.#rows.point(offset);
    this.#scrolled();
  }

  close() {
    this.#isClosed = true;
    this.#resizes.disconnect();
    this.#wake();
  }

  #go(destination) {
    this.#destination = destination;
    this.#wake();
  }

  #scrolled() {
    this.#follows = this.isFollowing;
    if (!this.error && (this.#wantsEarlier || this.#wantsLater)) this.#wake();
    this.changed();
  }

  async #run() {
    while (!this.#isClosed) {
      let pause;
      try {
        if (!document.hidden || !this.state) await this.#step();
        this.error = null;
        const hasWork = this.#destination !== null || this.#wantsEarlier || this.#wantsLater;
        pause = hasWork && !document.hidden ? 0 : POLL_MS;
      } catch (error) {
        if (!error.status && !error.unanswered) throw error;
        [this.error, pause] = [error, mayPass(error) ? RETRY_MS : null];
      }
      if (this.#isClosed) return;
      this.changed();
      await new Promise((resolve) => {
        this.#wake = resolve;
        if (pause !== null) setTimeout(resolve, pause);
      });
    }
  }

  async #step() {
    if (this.#destination !== null) await this.#jump(this.#destination);
    else if (this.#wantsEarlier) await this.#loadEarlier();
    else if (this.#wantsLater) await this.#loadLater();
    else if (this.state.ended) this.#rows.redraw();
    else if (this.#rows.isNearBottom || this.#follows || !(this.#more || this.#rows.isFull)) await this.#loadLater();
    else this.#more = (await this.#window({ after: this.#next, lines: 0 })).more;
  }

  async #window(query) {
    const window = await this.read(query);
    this.state = { size: window.size, ended: window.ended, note: window.note };
    return window;
  }

  async #jump(destination) {
    const offset = destination === START ? 0 : destination;
    const earlier = offset > 0 ? (await this.#window({ before: offset, lines: 150 })).lines : [];
    const window = await this.#window(destination === END ? {} : { after: offset });
    if (this.#isClosed || destination !== this.#destination) return;
    this.#rows.replace([...earlier, ...window.lines]);
    this.#endWith(window);
    [this.#destination, this.#hasStart, this.#follows] = [null, false, destination === END];
    if (destination === END) this.#rows.scrollToBottom();
    else if (destination === START) this.element.scrollTop = 0;
    else this.#rows.point(offset);
  }

  async #loadEarlier() {
    // Its `ended` is not taken, since the last lines may not have been fetched.
    const { lines, note } = await this.read({ before: this.#rows.first.offset });
    if (this.#isClosed) return;
    this.state.note = note;
    // As when the log has been pruned meanwhile.
    this.#hasStart = !lines.length;
    const droppedFrom = this.#rows.prepend(lines);
    if (droppedFrom !== undefined) this.#endWith({ next: droppedFrom, unfinished: false, more: true });
  }

  async #loadLater() {
    const window = await this.#window({ after: this.#next });
    if (this.#isClosed || this.#destination !== null) return;
    this.#follows = this.isFollowing;
    if (this.#follows && window.more && window.size - window.next > MOST_BYTES_BEHIND) return this.#go(END);
    this.#rows.append(window.lines, this.#unfinished);
    if (window.lines.length) this.#endWith(window);
    else this.#more = false;
    if (this.#follows) this.#rows.scrollToBottom();
  }

  #endWith({ next, unfinished, more }) {
    [this.#next, this.#unfinished, this.#more] = [next, unfinished, more];
  }
}

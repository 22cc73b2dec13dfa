// The search in a log. The server does it, a stretch at a time, so it covers lines that were never fetched.

import { button, element } from "./dom.js";
import { amount, share } from "./format.js";

// The search rests at this many lines, until the reader has stepped through them.
const ENOUGH = 5000;

// `find` asks the server. `pane` gives the LogPane that is shown.
export function searchForm(find, pane) {
  const input = element("input", {
    type: "search", maxlength: 200, placeholder: "Search the whole log", "aria-label": "Search the log", enterkeyhint: "search",
    oninput: () => input.value || reset(),
    onkeydown: (event) => event.key === "Enter" && !event.isComposing && move(event.shiftKey ? -1 : 1),
  });
  const told = element("span", { class: "soft log-found", role: "status" });
  let search = null;

  function reset() {
    search = null;
    told.textContent = "";
    pane()?.highlight(null);
  }

  function tell({ offsets, at, more, isBusy, next, size }) {
    const count = offsets.length ? `${amount(at + 1)} of ${amount(offsets.length)}${more ? "+" : ""}` : isBusy ? "" : "No match";
    told.textContent = [count, isBusy && `searching… ${share(Math.min(next / size, 1))}`].filter(Boolean).join(" · ");
  }

  function show(own, at) {
    pane().goToLine(own.offsets[(own.at = at)]);
    pane().element.scrollIntoView({ block: "nearest" });
    tell(own);
  }

  // Goes on from where the search stopped, and shows the first new match as soon as there is one.
  async function extend(own) {
    const known = own.offsets.length;
    own.isBusy = true;
    do {
      tell(own);
      const answer = await find({ text: own.text, after: own.next });
      if (own !== search) return;
      const last = own.offsets.at(-1) ?? -1, hadNone = own.offsets.length === known;
      // A line that was unfinished is searched again.
      own.offsets.push(...answer.offsets.filter((offset) => offset > last));
      Object.assign(own, { next: answer.next, more: answer.more, size: answer.size });
      if (hadNone && own.offsets.length > known) show(own, known);
    } while (own.more && own.offsets.length < known + ENOUGH);
    own.isBusy = false;
    if (known && own.offsets.length === known) show(own, 0);
    else tell(own);
  }

  async function move(step) {
    if (!input.value || !pane()) return;
    if (search?.text !== input.value) {
      search = { text: input.value, offsets: [], at: -1, next: 0, size: 1, more: true, isBusy: false };
      pane().highlight(search.text);
    }
    const own = search, count = own.offsets.length;
    if (count && (step < 0 || own.at + 1 < count)) return show(own, (own.at + step + count) % count);
    if (own.isBusy) return;
    await extend(own).catch((error) => {
      own.isBusy = false;
      if (own === search) told.textContent = `The search failed. ${error.message}`;
    });
  }

  const stepper = (text, label, step) => button(text, () => move(step), { "aria-label": label, title: label });
  const form = element("div", { class: "log-search", role: "search" }, input, stepper("↑", "Previous match", -1), stepper("↓", "Next match", 1), told);
  return { element: form, reset };
}

import { get, repeat } from "./api.js";
import { choice, element } from "./dom.js";

const MOST_CHARACTERS = 500_000;

// What a terminal would be left showing: no escapes, and of a progress bar only its last state.
function readable(text) {
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

export function logCard(main, id) {
  const view = element("pre", { class: "log", tabindex: 0 });
  const status = element("span", { class: "soft" });
  const choices = element("span", { class: "row" });
  main.append(element("section", { class: "card" }, element("div", { class: "row" }, element("h2", {}, "Log"), status, choices), view));
  const chosen = {};
  let generation = 0;
  let offered;

  async function follow() {
    const own = ++generation;
    const decoder = new TextDecoder();
    let text = "", cursor = "", cut = false, attempt, shown;
    view.textContent = "";
    const step = async () => {
      const page = await get(`jobs/${id}/logs`, { ...chosen, cursor });
      if (own !== generation) return false;
      cursor = page.cursor;
      for (const chunk of page.chunks) {
        if (attempt && attempt !== chunk.attempt) text += `\n──── attempt ${chunk.attempt} ────\n`;
        attempt = chunk.attempt;
        text += decoder.decode(Uint8Array.from(atob(chunk.base64), (byte) => byte.charCodeAt(0)), { stream: true });
      }
      cut ||= text.length > MOST_CHARACTERS;
      text = text.slice(-MOST_CHARACTERS);
      if (page.more) return step();
      if (text !== shown || !text) {
        shown = text;
        const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
        view.textContent = readable(text) || page.note || "Nothing has been printed.";
        if (atEnd) view.scrollTop = view.scrollHeight;
      }
      status.textContent = [cut && `Only the end; jobtracker logs ${id} has it all`, !page.ended && "● live"].filter(Boolean).join(" · ");
      return !page.ended;
    };
    await repeat(step, 1).catch((error) => (view.textContent = error.message));
  }

  function picker(name, count, first, usual) {
    const numbers = Array.from({ length: count }, (_, index) => [String(index + first), `${name} ${index + first}`]);
    const onchange = (event) => {
      if (event.target.value) chosen[name] = event.target.value;
      else delete chosen[name];
      follow();
    };
    return count > 1 ? choice([["", usual], ...numbers], chosen[name] ?? "", { "aria-label": name, onchange }) : "";
  }

  follow();
  return {
    offer(attempts, ranks) {
      if (offered !== attempts) choices.replaceChildren(picker("attempt", attempts, 1, "latest attempt"), picker("rank", ranks, 0, "chief"));
      offered = attempts;
    },
  };
}

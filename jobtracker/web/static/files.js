// The files that were collected from a job. They are fetched in pieces with the token in a header, and saved from memory.

import { get, getBlob, live, save } from "./api.js";
import { button, choice, element, empty, muted, patch, prose, table } from "./dom.js";
import { amount, moment, plural, size } from "./format.js";
import { maySee } from "./reader.js";

const MOST_ROWS = 200;

async function content(id, { attempt, rank }, file, onprogress) {
  const pieces = [];
  for (let done = 0; done < file.size; done += pieces.at(-1).size) {
    onprogress(done / file.size);
    const piece = await getBlob(`jobs/${id}/files/data`, { attempt, rank, offset: file.offset + done });
    if (!piece.size) throw new Error("Its copy in the store is cut short. See `jobtracker store verify`.");
    pieces.push(piece.slice(0, file.size - done));
  }
  return pieces;
}

export function filesView(id) {
  const section = element("section", { class: "card flush tall", "aria-label": "Files", hidden: "" });
  const progress = new Map();
  let attempts = [], chosen = {}, list, sought = "", complaint;

  async function download(file) {
    if (progress.has(file)) return;
    const onprogress = (part) => {
      progress.set(file, part);
      draw();
    };
    complaint = null;
    try {
      save(file.path.split("/").at(-1), await content(id, list, file, onprogress));
    } catch (error) {
      complaint = `${file.path} was not saved. ${error.message}`;
    }
    progress.delete(file);
    draw();
  }

  function picker(name, numbers) {
    const onchange = (event) => {
      chosen = { attempt: list.attempt, [name]: event.target.value };
      reload();
    };
    const options = numbers.map((number) => [String(number), `${name} ${number}`]);
    return numbers.length > 1 && choice(options, String(list[name]), { "aria-label": `Files of ${name}`, "data-key": name, onchange });
  }

  function draw(answer = list) {
    const found = (list = answer).files.filter((file) => file.path.toLowerCase().includes(sought));
    const oninput = (event) => {
      sought = event.target.value.trim().toLowerCase();
      draw();
    };
    const saver = (file) => button(progress.has(file) ? `${Math.floor(100 * progress.get(file))}%` : "Download", () => download(file),
      { class: "plain", "aria-label": `Download ${file.path}` });
    const columns = [
      ["Path", (file) => file.path, "lead wrap long"],
      ["Size", (file) => size(file.size), "number"],
      ["Changed", (file) => moment(file.mtime * 1000), "soft number"],
      ["", saver, "number"],
    ];
    section.hidden = false;
    patch(section,
      element("div", { class: "row" }, element("h2", {}, "Files"),
        muted(`${plural(list.files.length, "file")}, ${size(list.files.reduce((sum, file) => sum + file.size, 0))}`),
        picker("attempt", attempts), picker("rank", list.ranks),
        list.files.length > 10 && element("input", { type: "search", placeholder: "Find a file", "aria-label": "Find a file", "data-key": "find", oninput })),
      [complaint, list.note, ...list.gaps].filter(Boolean).map((text) => element("p", { class: text === complaint ? "bad" : "soft", "data-key": text }, prose(text))),
      found.length ? table(columns, found.slice(0, MOST_ROWS), { key: (file) => file.path }) : empty("No file matches."),
      found.length > MOST_ROWS && empty(prose(`These are the first ${MOST_ROWS} of ${amount(found.length)}. \`jobtracker fetch ${id}\` gets all.`)));
  }

  const reload = live(() => get(`jobs/${id}/files`, chosen), draw, 3, (error) => {
    section.hidden = false;
    patch(section, element("h2", {}, "Files"), empty(prose(error.message)));
  });
  let collected = 0;
  return {
    element: section,
    update(job) {
      const ended = job.attempts.filter((attempt) => attempt.files);
      attempts = ended.filter((attempt) => attempt.files.count).map((attempt) => attempt.attempt);
      if (collected === (collected = ended.length) || !maySee(job)) return;
      if (attempts.length && !ended.at(-1).files.count) chosen = { attempt: attempts.at(-1) };
      reload();
    },
  };
}

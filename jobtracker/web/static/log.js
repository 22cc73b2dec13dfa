// A job's log: the choice of attempt, rank and container, the lines, search and download.

import { get, mayPass, save } from "./api.js";
import { button, element, patch, prose } from "./dom.js";
import { size } from "./format.js";
import { LEVELS, chooseLog, picksOf } from "./log-choice.js";
import { LogPane } from "./log-pane.js";
import { searchForm } from "./log-search.js";

const DOWNLOAD_TRIES = 5, RETRY_MS = 2000;

function bytesOf(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

// By the route that `jobtracker logs` reads. Each page becomes a Blob, which the browser may keep on disk.
async function fetchWhole(id, query, progress) {
  const parts = [];
  for (let cursor = "", more = true, bytes = 0, failures = 0; more; ) {
    try {
      const page = await get(`jobs/${id}/logs`, { ...query, cursor });
      parts.push(new Blob(page.chunks.map((chunk) => bytesOf(chunk.base64))));
      [cursor, more, failures] = [page.cursor, page.more, 0];
      progress((bytes += parts.at(-1).size));
    } catch (error) {
      if (!mayPass(error) || ++failures === DOWNLOAD_TRIES) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
  return parts;
}

function keepInUrl(picks) {
  const url = new URL(location);
  for (const name of LEVELS) name in picks ? url.searchParams.set(name, picks[name]) : url.searchParams.delete(name);
  if (url.href !== location.href) history.replaceState(history.state, "", url);
}

export function logView(job, params) {
  let wanted = Object.fromEntries(LEVELS.filter((name) => params.get(name)).map((name) => [name, params.get(name).trim()]));
  // `passedOver` is what was wanted before, if another log became the one to show while this one was being read.
  let shown = null, pane = null, passedOver = null, downloaded = null, downloadError = null;

  const search = searchForm((query) => get(`jobs/${job.id}/logs/search`, { ...shown.query, ...query }), () => pane);
  const pickers = element("div", { class: "log-pickers" }), status = element("span", { class: "soft log-status" });
  const actions = element("div", { class: "log-actions" }), notes = element("div", { class: "log-notes", role: "status" });
  const tools = element("div", { class: "log-tools" }, search.element, actions), frame = element("div");
  const head = element("div", { class: "log-head" }, element("h2", {}, "Log"), status, pickers);

  function want(picks) {
    [wanted, passedOver] = [picks, null];
    show(chooseLog(job, wanted));
  }

  function picker([name, { options }]) {
    const onchange = (event) => want({ ...picksOf(shown, LEVELS.slice(0, LEVELS.indexOf(name))), [name]: event.target.value });
    const items = options.map(({ value, label }) => element("option", { value, "data-key": value }, label));
    const attributes = { name, "data-key": name, "aria-label": name[0].toUpperCase() + name.slice(1), onchange };
    return options.length > 1 && element("select", attributes, items);
  }

  function show(choice) {
    const isAnother = JSON.stringify(choice.query) !== JSON.stringify(shown?.query);
    shown = choice;
    if (isAnother) {
      search.reset();
      pane?.close();
      pane = choice.query && new LogPane((query) => get(`jobs/${job.id}/logs/window`, { ...choice.query, ...query }), tell);
      frame.replaceChildren(pane?.element ?? "");
    }
    patch(pickers, Object.entries(choice.levels).map(picker));
    for (const select of pickers.children) {
      const value = String(choice.levels[select.name].picked.value);
      if (select.value !== value) select.value = value;
    }
    const blamed = choice.levels.rank?.picked.culprit && choice.levels.rank.options.length > 1;
    keepInUrl({ ...(blamed && picksOf(choice, ["attempt", "rank"])), ...wanted });
    tell();
  }

  async function download() {
    if (downloaded !== null) return;
    const { attempt, container } = shown.query, query = { attempt, rank: shown.levels.rank.picked.value, container };
    const picks = Object.entries(picksOf(shown, ["attempt", "rank", "container"])).flat();
    const progress = (bytes) => ((downloaded = bytes), tell());
    downloadError = null;
    progress(0);
    try {
      save(`${["job", job.id, ...picks].join("-")}.log`, await fetchWhole(job.id, query, progress));
    } catch (error) {
      downloadError = `The download failed. ${error.message}`;
    }
    progress(null);
  }

  function whyEmpty() {
    if (!pane) return job.ended_at || shown.levels.attempt?.picked.attempt.ended_at ? "Nothing ran, so there is no log." : "There is no log yet.";
    if (!pane.isEmpty || pane.error || pane.state?.note) return null;
    return !pane.state ? "Loading…" : shown.isRunning ? "Nothing has been printed yet." : "Nothing was printed.";
  }

  function tell() {
    const { state, error } = pane ?? {}, isLive = state && !state.ended && shown.isRunning && !error;
    const following = isLive && element("span", { class: "log-live" }, pane.isFollowing ? "Live" : "Live, not following");
    patch(status, following, state?.size > 0 && element("span", {}, size(state.size)));
    tools.hidden = frame.hidden = !pane || pane.isEmpty;
    patch(actions,
      button("Start", () => pane.goToStart(), { title: "Go to the first line (Home)" }),
      button(isLive ? "Follow" : "End", () => pane.goToEnd(), { title: "Go to the last line (End)", class: isLive && !pane.isFollowing && "primary" }),
      button(downloaded === null ? "Download" : `Downloading… ${size(downloaded)}`, download));
    const say = (text, kind) => text && element("p", { class: kind }, prose(text));
    patch(notes,
      error && say(mayPass(error) ? `The log cannot be fetched just now. ${error.message} Trying again…` : error.message, mayPass(error) && "log-trouble"),
      say(downloadError, "log-trouble"),
      shown.missing.length > 0 && say(`There is no ${shown.missing.join(" and no ")} here, so another is shown.`),
      passedOver && element("p", {}, "The job has moved on from this log. ", button("Show the latest", () => want(passedOver))),
      say(state?.note),
      say(whyEmpty()));
  }

  function update(latest) {
    job = latest;
    const choice = chooseLog(job, wanted);
    if (!pane || pane.isFollowing || JSON.stringify(choice.query) === JSON.stringify(shown.query)) return show(choice);
    passedOver ??= wanted;
    wanted = Object.fromEntries(LEVELS.map((name) => [name, String(shown.levels[name].picked.value)]));
    show(chooseLog(job, wanted));
  }

  update(job);
  return { element: element("section", { class: "card log-card", id: "log" }, head, tools, notes, frame), update, close: () => pane?.close() };
}

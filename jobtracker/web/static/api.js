import { patch, prose } from "./dom.js";

// The token is sent as a header and is in no cookie or URL, so another site cannot make the browser use it.
const KEY = "jobtracker-token";

export const token = {
  get: () => localStorage.getItem(KEY),
  set: (value) => localStorage.setItem(KEY, value),
  forget: () => localStorage.removeItem(KEY),
};

// An error has the HTTP `status` of a refusal, or is `unanswered`: the daemon's own answer never came.
function unanswered(status) {
  const proxy = status ? ` A proxy answered for it, with HTTP ${status}.` : "";
  throw Object.assign(new Error(`The daemon does not answer.${proxy}`), { unanswered: true });
}

async function ask(route, query, options, read) {
  const headers = { Authorization: `Bearer ${token.get()}` };
  const reply = await fetch(`/v1/${route}?${new URLSearchParams(query)}`, { headers, ...options }).catch(() => unanswered());
  if (reply.ok) return read(reply).catch(() => unanswered());
  const refusal = (await reply.json().catch(() => null))?.error;
  if (typeof refusal !== "string" || [502, 504].includes(reply.status)) unanswered(reply.status);
  throw Object.assign(new Error(refusal), { status: reply.status });
}

// Without a limit, a connection that is silently dropped would stop a view from ever refreshing again.
const patience = () => ({ signal: AbortSignal.timeout(120_000) });

export const get = (route, query = {}) => ask(route, query, patience(), (reply) => reply.json());
export const getBlob = (route, query = {}) => ask(route, query, {}, (reply) => reply.blob());
export const post = (route, body) => ask(route, {}, { method: "POST", body: JSON.stringify(body) }, (reply) => reply.json());

// Whether the same request may yet succeed.
export const mayPass = (error) => Boolean(error.unanswered) || error.status >= 500;

export function save(name, parts) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const notices = new Map();

// Each `source` has one notice in the banner, until it gives another or none.
export function announce(text, source = "page") {
  notices.set(source, text);
  const banner = document.getElementById("banner");
  const whole = [...new Set(notices.values())].filter(Boolean).join("\n");
  patch(banner, prose(whole));
  banner.hidden = !whole;
}

// Runs `step` now, and again while it returns true. It rests while the tab is hidden, and outlasts a daemon's restart.
// It throws only if the very first step is refused for good. A slow step is repeated less often, to spare the daemon.
export async function repeat(step, seconds) {
  const source = Symbol();
  let hasWorked = false;
  while (true) {
    const began = performance.now();
    try {
      const goOn = await step();
      announce(null, source);
      if (!goOn) return;
      hasWorked = true;
    } catch (error) {
      if (!hasWorked && !mayPass(error)) {
        announce(null, source);
        throw error;
      }
      if (error.status === 401) return location.reload();
      announce(error.unanswered ? `${error.message} This page may be out of date, and keeps trying.` : error.message, source);
    }
    const pause = Math.max(seconds * 1000, Math.min(3 * (performance.now() - began), 15_000));
    do await new Promise((resolve) => setTimeout(resolve, pause));
    while (document.hidden);
  }
}

// As `repeat`, for a view that its reader can change. Calling the result loads it afresh, and drops what was under way.
export function live(load, draw, seconds, refused) {
  let latest;
  return () => {
    const own = (latest = Symbol());
    const step = async () => {
      const answer = own === latest && (await load());
      return own === latest && draw(answer);
    };
    return repeat(step, seconds).catch((error) => {
      if (!error.status) throw error;
      if (own === latest) refused(error);
    });
  };
}

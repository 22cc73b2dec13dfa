// The token is sent as a header and is in no cookie, so another site cannot make the browser use it.
const KEY = "jobtracker-token";

export const token = {
  get: () => localStorage.getItem(KEY),
  set: (value) => localStorage.setItem(KEY, value),
  forget: () => localStorage.removeItem(KEY),
};

export async function get(route, query = {}) {
  const reply = await fetch(`/v1/${route}?${new URLSearchParams(query)}`, { headers: { Authorization: `Bearer ${token.get()}` } });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error), { status: reply.status });
  return body;
}

export function announce(text) {
  const banner = document.getElementById("banner");
  banner.textContent = text ?? "";
  banner.hidden = !text;
}

// Runs `step` now, and again while it returns true. It rests while the tab is hidden, and outlasts a daemon's restart.
export async function repeat(step, seconds) {
  let goOn = await step();
  let troubled = false;
  while (goOn) {
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    if (document.hidden) continue;
    try {
      goOn = await step();
      if (troubled) announce(null);
      troubled = false;
    } catch (error) {
      if (error.status === 401) return location.reload();
      troubled = true;
      announce(error.status ? error.message : "The daemon does not answer, so this may be out of date.");
    }
  }
}

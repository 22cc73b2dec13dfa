// The token is sent as a header and is in no cookie, so another site cannot make the browser use it.
const KEY = "jobtracker-token";

export const token = {
  get: () => localStorage.getItem(KEY),
  set: (value) => localStorage.setItem(KEY, value),
  forget: () => localStorage.removeItem(KEY),
};

export async function get(route, query = {}) {
  const unanswered = () => {
    throw Object.assign(new Error("The daemon does not answer."), { unanswered: true });
  };
  const headers = { Authorization: `Bearer ${token.get()}` };
  const reply = await fetch(`/v1/${route}?${new URLSearchParams(query)}`, { headers }).catch(unanswered);
  const body = await reply.json().catch(unanswered);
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
  let hasWorked = false, troubled = false;
  while (true) {
    try {
      const goOn = await step();
      if (troubled) announce(null);
      if (!goOn) return;
      [hasWorked, troubled] = [true, false];
    } catch (error) {
      if (!hasWorked && !error.unanswered) throw error;
      if (error.status === 401) return location.reload();
      troubled = true;
      announce(error.unanswered ? `${error.message} This page may be out of date.` : error.message);
    }
    do await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
    while (document.hidden);
  }
}

import { announce, get, repeat, token } from "./api.js";
import { clusterPage } from "./cluster.js";
import { button, element, empty, muted, patch, prose } from "./dom.js";
import { useZone } from "./format.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { reader } from "./reader.js";
import { usagePage } from "./usage.js";

const main = document.querySelector("main");
const PAGES = { "": jobsPage, jobs: jobPage, cluster: clusterPage, usage: usagePage };

function signIn(complaint) {
  const input = element("input", { type: "password", name: "token", "aria-label": "Token", pattern: "\\s*[!-~]+\\s*", required: "" });
  const submit = (event) => {
    event.preventDefault();
    token.set(input.value.trim());
    location.reload();
  };
  main.replaceChildren(
    element("form", { class: "card sign-in", onsubmit: submit },
      element("h1", {}, "Sign in"),
      element("p", { class: "soft" }, prose("Paste a token from `jobtracker token create`.")),
      input,
      element("button", { class: "primary" }, "Sign in")),
  );
  announce(complaint);
  input.focus();
}

function signOut() {
  token.forget();
  location.reload();
}

async function readStatus() {
  Object.assign(reader, await get("status"));
  patch(document.getElementById("who"), muted(reader.user), button("Sign out", signOut));
  patch(document.querySelector("footer"),
    `Times are in ${reader.time_zone}, the server's zone.`,
    reader.read_only && prose(" This page only reads; `jobtracker web --allow-changes` lets it change jobs."));
  announce(reader.warning, "status");
  return true;
}

// Going back, the browser gives up on the old place before the page has been filled.
function keepPlace() {
  const key = () => `place ${location.href}`;
  addEventListener("pagehide", () => sessionStorage.setItem(key(), scrollY));
  const place = performance.getEntriesByType("navigation")[0]?.type === "back_forward" && +sessionStorage.getItem(key());
  if (!place) return;
  const growth = new ResizeObserver(() => {
    scrollTo(0, place);
    if (scrollY >= place - 1) growth.disconnect();
  });
  growth.observe(main);
  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, () => growth.disconnect(), { once: true });
}

async function start() {
  keepPlace();
  await repeat(async () => {
    const { time_zone, now } = await get("page/period");
    Object.assign(reader, { time_zone, ahead: Date.now() - Date.parse(now) });
    useZone(time_zone);
    await readStatus();
  }, 2);
  setTimeout(() => repeat(readStatus, 3).catch(fail), 3000);
  const [, section, id] = location.pathname.split("/");
  document.querySelector(`nav a[href="/${id ? "" : section}"]`).setAttribute("aria-current", "page");
  await PAGES[section](main, id);
}

function fail(error) {
  if (error.status === 401) {
    token.forget();
    return signIn(error.message);
  }
  main.replaceChildren(element("div", { class: "card" }, empty(prose(error.message))));
  if (!error.status) throw error;
}

if (token.get()) start().catch(fail);
else signIn();

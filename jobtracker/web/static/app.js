import { announce, get, token } from "./api.js";
import { element, empty } from "./dom.js";
import { useZone } from "./format.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { usagePage } from "./usage.js";

const main = document.querySelector("main");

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
      element("p", { class: "soft" }, "Paste a token from ", element("code", {}, "jobtracker token create"), "."),
      input,
      element("button", { class: "primary" }, "Sign in")),
  );
  announce(complaint);
  input.focus();
}

async function start() {
  const status = await get("status");
  const signOut = () => {
    token.forget();
    location.reload();
  };
  document.getElementById("who").append(status.user, element("button", { onclick: signOut }, "Sign out"));
  announce(status.warning);
  useZone((await get("page/period")).time_zone);
  const [, section, id] = location.pathname.split("/");
  document.querySelector(`nav a[href="${section === "usage" ? "/usage" : "/"}"]`).setAttribute("aria-current", "page");
  const query = new URLSearchParams([...new URLSearchParams(location.search)].filter(([, value]) => value.trim()));
  await (id ? jobPage(main, id) : section === "usage" ? usagePage(main, query) : jobsPage(main, query));
}

if (!token.get()) signIn();
else {
  start().catch((error) => {
    if (error.status !== 401) return main.append(element("div", { class: "card" }, empty(error.message)));
    token.forget();
    signIn(error.message);
  });
}

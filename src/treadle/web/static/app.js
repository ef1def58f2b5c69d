// What the reader's clicks, keys and forms do.

import { act } from "./actions.js";
import { token } from "./api.js";
import { sayFailure } from "./notices.js";
import { page, show, showIn, signalFor, signOut, wake } from "./page.js";
import { fill, queryOf } from "./parts.js";

const TYPING_MS = 200;

async function go(url) {
  const elsewhere = url.pathname !== location.pathname;
  history.pushState(null, "", url);
  sayFailure("");
  await show({ anew: Boolean(page.querySelector("[data-remember]")) }); // its answer is to the address just left
  for (const form of page.querySelectorAll("[data-filter]")) form.reset();
  if (elsewhere) page.querySelector("main")?.focus({ preventScroll: true });
  if (elsewhere || url.searchParams.has("page")) scrollTo(0, 0);
}

function remember(form) {
  history.replaceState(null, "", location.pathname + queryOf(form));
}

function filter(form) {
  remember(form);
  showIn(TYPING_MS);
}

async function post(form, button) {
  const reply = await act(form, button);
  if (reply && form.dataset.thenShow && form.isConnected) go(new URL(form.dataset.thenShow + reply.id, location));
  else show();
}

function arrive() {
  if (location.hash.startsWith("#token=")) token.set(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.origin + location.pathname.replace(/(?<=.)\/+$/, "") + location.search);
  sayFailure("");
  show({ anew: true });
}

const deeds = {
  "sign-out": () => signOut(),
  skip: () => page.querySelector("main").focus(),
  theme() {
    const dark = localStorage.theme ? localStorage.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    document.documentElement.style.colorScheme = localStorage.theme = dark ? "light" : "dark";
  },
};

addEventListener("click", (event) => {
  // By a double click's second half, Release may stand where Hold did.
  if (event.detail > 1 && event.target.closest("[data-post] button")) return event.preventDefault();
  const target = event.target.closest("a[href^='/'], [data-do]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (target.dataset.do) deeds[target.dataset.do]();
  else go(new URL(target.href));
});

addEventListener("submit", (event) => {
  const form = event.target;
  event.preventDefault();
  if (form.matches("[data-remember]")) remember(form);
  if (form.dataset.post) post(form, event.submitter);
  else if (form.dataset.part) fill(form, signalFor(form));
  else if (form.matches("[data-filter]")) filter(form);
  else if (form.matches("[data-sign-in]")) {
    token.set(form.elements.ticket.value);
    arrive();
  }
});

addEventListener("input", ({ target }) => target.form?.matches("[data-filter]") && filter(target.form));

addEventListener("keydown", (event) => {
  const search = page.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.select();
  } else if (event.key === "Escape") {
    sayFailure("");
  } else if (event.key === "Enter" && event.repeat && event.target.closest("[data-post]")) {
    event.preventDefault();
  }
});

addEventListener("popstate", arrive);
addEventListener("visibilitychange", wake);
addEventListener("storage", ({ key }) => key === "token" && wake());
document.documentElement.style.colorScheme = localStorage.theme ?? "";
arrive();

// Shows the page that the address names, keeps it fresh, and turns its forms into requests.

import { ask, token } from "./api.js";
import { follow } from "./logs.js";
import { morph, parse } from "./morph.js";
import { fill, queryOf } from "./parts.js";

const REFRESH_MS = 2000;
const SLOWEST_REFRESH_MS = 10_000;
const REST_FACTOR = 20; // a page that is costly to draw is asked for less often
const TYPING_MS = 200;

const page = document.getElementById("page");
const trouble = document.getElementById("trouble");
let loading = new AbortController();
const errands = new Map(); // by the element that each is for, and with which it ends
let timer;

/** `anew` is for another page; otherwise the one on show is brought up to date. */
async function show({ anew = false } = {}) {
  clearTimeout(timer);
  loading.abort();
  const { signal } = (loading = new AbortController());
  if (!token.get()) return signIn();
  const began = performance.now();
  try {
    const query = new URLSearchParams(location.search);
    query.set("first_look", anew);
    const response = await ask(`/pages${location.pathname}?${query}`, { signal });
    draw(await response.text(), anew);
    if (anew || trouble.dataset.outage) say("");
    if (page.querySelector("#unfinished")) return requestAnimationFrame(refresh);
    if (!page.querySelector("[data-live]")) return;
  } catch (error) {
    if (signal.aborted) return;
    say(error.message, { outage: true });
    if (error.status === 401) return signIn();
  }
  const rest = Math.min(SLOWEST_REFRESH_MS, REST_FACTOR * (performance.now() - began));
  timer = setTimeout(refresh, Math.max(REFRESH_MS, rest));
}

function refresh() {
  if (!document.hidden) show();
}

function draw(html, anew) {
  if (anew) page.replaceChildren(parse(html));
  else morph(page, parse(html));

  for (const [element, errand] of errands) {
    if (element.isConnected) continue;
    errand.abort();
    errands.delete(element);
  }
  for (const pre of page.querySelectorAll("[data-logs]")) if (!errands.has(pre)) follow(pre, signalFor(pre));
  for (const form of page.querySelectorAll("[data-at-once]")) if (!errands.has(form)) fill(form, signalFor(form));
}

function signalFor(element) {
  if (!errands.has(element)) errands.set(element, new AbortController());
  return errands.get(element).signal;
}

function say(text, { outage = false } = {}) {
  trouble.textContent = text && text[0].toUpperCase() + text.slice(1);
  trouble.dataset.outage = outage && text ? "yes" : "";
}

function signIn() {
  token.forget();
  draw(document.getElementById("sign-in").innerHTML, true);
  page.querySelector("input").focus();
}

async function go(url) {
  const anew = url.pathname !== location.pathname;
  history.pushState(null, "", url);
  await show({ anew });
  for (const form of page.querySelectorAll("[data-filter]")) form.reset();
  if (anew) page.querySelector("main")?.focus({ preventScroll: true });
  if (anew || url.searchParams.has("page")) scrollTo(0, 0);
}

function remember(form) {
  history.replaceState(null, "", location.pathname + queryOf(form));
}

function filter(form) {
  remember(form);
  loading.abort();
  clearTimeout(timer);
  timer = setTimeout(show, TYPING_MS);
}

async function post(form) {
  if (form.dataset.question && !confirm(form.dataset.question)) return;
  const request = JSON.parse(form.dataset.request);
  for (const field of form.querySelectorAll("[name]")) {
    if (Array.isArray(request[field.name])) {
      if (field.checked) request[field.name].push(field.value);
      continue;
    }
    const number = field.dataset.times ? Math.round(field.valueAsNumber * field.dataset.times) : field.valueAsNumber;
    if (Number.isNaN(number) && field.type === "number") continue;
    // A name such as "patch/memory_mib" is a path into the request.
    const path = field.name.split("/");
    const name = path.pop();
    const holder = path.reduce((part, step) => (part[step] ??= {}), request);
    holder[name] = { number, checkbox: field.checked }[field.type] ?? field.value;
  }
  try {
    const response = await ask(form.dataset.post, { request });
    say("");
    if (form.dataset.thenShow) return go(new URL(form.dataset.thenShow + (await response.json()).id, location));
  } catch (error) {
    say(error.message);
  }
  await show();
}

const deeds = {
  "sign-out": signIn,
  theme() {
    const dark = localStorage.theme ? localStorage.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    document.documentElement.style.colorScheme = localStorage.theme = dark ? "light" : "dark";
  },
};

addEventListener("click", (event) => {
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
  if (form.dataset.post) post(form);
  else if (form.dataset.part) fill(form, signalFor(form));
  else if (form.matches("[data-filter]")) filter(form);
  else if (form.matches("[data-sign-in]")) {
    token.set(form.elements.ticket.value);
    show({ anew: true });
  }
});

addEventListener("input", ({ target }) => target.form?.matches("[data-filter]") && filter(target.form));

addEventListener("keydown", (event) => {
  const search = page.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea")) {
    event.preventDefault();
    search.select();
  } else if (event.key === "Escape") {
    say("");
  }
});

function arrive() {
  if (location.hash === "#main") {
    if (page.querySelector("main")) return;
  } else if (location.hash.startsWith("#token=")) {
    token.set(location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname + location.search);
  }
  show({ anew: true });
}

addEventListener("popstate", arrive);
addEventListener("visibilitychange", () => page.querySelector("[data-live]") && refresh());
document.documentElement.style.colorScheme = localStorage.theme ?? "";
arrive();

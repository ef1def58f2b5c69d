// Shows the page that the address names, and keeps it fresh.

import { ask, isReachable, token } from "./api.js";
import { followLeader } from "./failover.js";
import { follow } from "./logs.js";
import { morph, parse } from "./morph.js";
import { isStale, markFresh, markStale, offerPeers, sayFailure } from "./notices.js";
import { fill } from "./parts.js";

const REFRESH_MS = 2000;
const SLOWEST_REFRESH_MS = 10_000;
const REST_FACTOR = 20; // a page that is costly to draw is asked for less often
const RETRY_MS = 1000;
const LATE_MS = 3000;
const PATIENCE_MS = 5000; // a dead connection is soon given up for a new one
const LONG_PATIENCE_MS = 30_000; // for the next try, where the manager proves to be only slow

export const page = document.getElementById("page");
const errands = new Map(); // by the element that each is for, and with which it ends
let loading = new AbortController();
let shownPath = null;
let patienceMs = PATIENCE_MS;
let timer;

/** Brings the page on show up to date in place. With `anew`, or for another page, it starts from nothing. */
export async function show({ anew = false } = {}) {
  const signal = stopLoading();
  if (!token.get()) {
    signIn();
    return followLeader(signal); // where the reader may be signed in
  }
  if (anew) shownPath = null;
  const began = performance.now();
  const late = setTimeout(() => signal.aborted || isStale() || markStale("the manager is slow to answer"), LATE_MS);
  try {
    const query = new URLSearchParams(location.search);
    query.set("first_look", location.pathname !== shownPath);
    draw(await ask(`/pages${location.pathname}?${query}`, { signal, patienceMs }), location.pathname);
    if (performance.now() - began < LATE_MS) patienceMs = PATIENCE_MS;
    markFresh();
    const restMs = Math.min(SLOWEST_REFRESH_MS, Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - began)));
    if (page.querySelector("[data-live]")) showIn(page.querySelector("#unfinished") ? 0 : restMs);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return signOut(error.message);
    markStale(error.message);
    patienceMs = !error.status && (await isReachable(signal)) ? LONG_PATIENCE_MS : PATIENCE_MS;
    const silent = await followLeader(signal);
    if (signal.aborted) return;
    offerPeers(silent);
    showIn(RETRY_MS);
  } finally {
    clearTimeout(late);
  }
}

/** A page that cannot be seen waits for `wake`. */
export function showIn(ms) {
  stopLoading();
  timer = setTimeout(() => document.hidden || show(), ms);
}

/** For when the reader comes back to the page, or signs in or out in another tab. */
export function wake() {
  const settled = token.get() && shownPath && !isStale() && !page.querySelector("[data-live]");
  if (!document.hidden && !settled) show();
  else if (!token.get()) signOut();
}

export function signOut(why = "") {
  stopLoading();
  token.forget();
  sayFailure(why);
  signIn();
}

/** Ends when the element leaves the page. */
export function signalFor(element) {
  if (!errands.has(element)) errands.set(element, new AbortController());
  return errands.get(element).signal;
}

/** Whatever is on its way is then never drawn. Returns the signal for the next request. */
function stopLoading() {
  clearTimeout(timer);
  loading.abort();
  loading = new AbortController();
  return loading.signal;
}

function signIn() {
  markFresh(false);
  if (page.querySelector("[data-sign-in]")) return; // with what has been pasted into it
  draw(document.getElementById("sign-in").innerHTML, null);
  page.querySelector("input").focus();
}

function draw(html, path) {
  if (path && path === shownPath) morph(page, parse(html));
  else page.replaceChildren(parse(html));
  shownPath = path;

  for (const [element, errand] of errands) {
    if (element.isConnected) continue;
    errand.abort();
    errands.delete(element);
  }
  for (const pre of page.querySelectorAll("[data-logs]")) if (!errands.has(pre)) follow(pre, signalFor(pre));
  for (const form of page.querySelectorAll("[data-at-once]")) if (!errands.has(form)) fill(form, signalFor(form));
}

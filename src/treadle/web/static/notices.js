// The two things said outside the page: that it is out of date, which stays while it is true, and that something failed.

import { token } from "./api.js";

const outage = document.getElementById("outage");
const [cause, age, elsewhere] = outage.children;
const failure = document.getElementById("failure");
let drawnAt = null; // by the wall clock, which goes on while a laptop sleeps
let ticker;

/** An empty text takes the last one away. */
export function sayFailure(text) {
  failure.textContent = capital(text);
}

/** Call it when a page has just been drawn, or with `false` when none is on show. */
export function markFresh(drawn = true) {
  drawnAt = drawn ? Date.now() : null;
  outage.hidden = true;
  clearInterval(ticker);
}

export function markStale(why) {
  cause.textContent = `${capital(why)}.`;
  if (!outage.hidden) return;
  outage.hidden = false;
  elsewhere.replaceChildren(...otherManagers().map(linkTo));
  tick();
  ticker = setInterval(tick, 1000);
}

export const isStale = () => !outage.hidden;

function tick() {
  age.textContent = `${drawnAt ? `This page is ${duration(Date.now() - drawnAt)} old. ` : ""}Trying again…`;
}

/** `treadle web` finds the standby by itself. A page at a manager's own address may ask no other, so it offers a link. */
function otherManagers() {
  const hosts = document.querySelector("[data-managers]")?.dataset.managers.split(" ") ?? [];
  return location.protocol === "https:" && hosts[1] ? hosts.filter((host) => host !== location.host) : [];
}

function linkTo(host) {
  const link = Object.assign(document.createElement("button"), { textContent: `Go to ${host}` });
  link.onclick = () => location.assign(`https://${host}${location.pathname}${location.search}#token=${token.get()}`);
  return link;
}

function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

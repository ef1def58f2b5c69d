// The two things said outside the page: that it is out of date, which stays while it is true, and that something failed.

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
  offerPeers([]);
  clearInterval(ticker);
}

export function markStale(why) {
  cause.textContent = `${capital(why)}.`;
  if (!outage.hidden) return;
  outage.hidden = false;
  tick();
  ticker = setInterval(tick, 1000);
}

export const isStale = () => !outage.hidden;

function tick() {
  age.textContent = `${drawnAt ? `This page is ${duration(Date.now() - drawnAt)} old. ` : ""}Trying again…`;
}

/** A browser does not tell a script whether a manager is away or has a certificate that the reader must first accept. */
export function offerPeers(origins) {
  if (elsewhere.dataset.origins === origins.join()) return; // a link that stays keeps the focus
  elsewhere.dataset.origins = origins.join();
  elsewhere.replaceChildren(...origins.flatMap(advice));
}

function advice(origin) {
  const link = Object.assign(document.createElement("a"), { href: origin, target: "_blank", textContent: new URL(origin).host });
  return ["No answer from ", link, " either. If your browser has yet to accept its certificate, open it and then come back. "];
}

function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

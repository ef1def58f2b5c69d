// Fetches the parts of a page that take a while: a form names one, and the element that it goes into.

import { ask } from "./api.js";
import { parse } from "./morph.js";

const OUTAGE = "Waiting for the manager to answer.";
const BUSY = "Waiting for a turn: the manager works out only a few answers at a time.";
const PASSING = { 429: BUSY, 502: OUTAGE, 503: OUTAGE, 504: OUTAGE }; // troubles, by HTTP status
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 3000;

const latest = new WeakMap(); // by form: what it last asked, and the means to withdraw that

export function queryOf(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  return query.size ? `?${query}` : "";
}

/** A new question from a form withdraws its last, so that the answer on show is always to the latest. */
export async function fill(form, formGone) {
  latest.get(form)?.asking.abort();
  const asking = new AbortController();
  const signal = AbortSignal.any([formGone, asking.signal]);
  const query = queryOf(form);
  latest.set(form, { query, asking });

  const into = document.getElementById(form.dataset.into);
  into.ariaBusy = "true";
  into.classList.remove("outdated");
  into.replaceChildren();
  let answer;
  try {
    const explain = (cause) => into.replaceChildren(paragraph("faint", cause));
    answer = parse(await askPatiently(`/pages${form.dataset.part}${query}`, signal, explain));
  } catch (error) {
    answer = paragraph("card notice failed", error.message[0].toUpperCase() + error.message.slice(1));
  }
  if (signal.aborted) return;
  into.replaceChildren(answer);
  into.ariaBusy = null;
  const host = into.querySelector("[data-document]");
  if (host) showReport(host, into.querySelector("[download]"));
}

/** Asks again through an outage, and while the manager works on too many questions, such as one from another tab. */
async function askPatiently(path, signal, explain) {
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    try {
      return await ask(path, { signal });
    } catch (error) {
      const cause = error.status ? PASSING[error.status] : OUTAGE;
      if (signal.aborted || !cause) throw error;
      if (pause > FIRST_PAUSE_MS) explain(cause); // the first refusal may be only for a question just withdrawn
    }
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

function paragraph(className, textContent) {
  return Object.assign(document.createElement("p"), { className, textContent });
}

let savedUrl;

/** In a shadow tree a report keeps its own styles, but unlike in a frame it takes the page's theme and prints with it. */
function showReport(host, saveLink) {
  const html = host.dataset.document;
  const report = new DOMParser().parseFromString(html, "text/html");
  host.attachShadow({ mode: "open" }).append(report.querySelector("style"), report.body);
  URL.revokeObjectURL(savedUrl);
  saveLink.href = savedUrl = URL.createObjectURL(new Blob([html], { type: "text/html" }));
}

addEventListener("input", ({ target: { form } }) => {
  if (!latest.has(form)) return;
  document.getElementById(form.dataset.into).classList.toggle("outdated", queryOf(form) !== latest.get(form).query);
});

// Fetches the parts of a page that take a while: a form names one, and the element that it goes into.

import { ask } from "./api.js";
import { parse } from "./morph.js";

export function queryOf(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  return query.size ? `?${query}` : "";
}

export async function fill(form, signal) {
  const into = document.getElementById(form.dataset.into);
  if (into.ariaBusy) return;
  into.ariaBusy = "true";
  into.replaceChildren();
  try {
    into.replaceChildren(parse(await ask(`/pages${form.dataset.part}${queryOf(form)}`, { signal })));
    into.querySelector("iframe")?.addEventListener("load", ({ target }) => fit(target));
  } catch (error) {
    into.append(Object.assign(document.createElement("pre"), { className: "card notice failed", textContent: error.message }));
  }
  into.ariaBusy = null;
}

/** A report runs no script, so it is given its height from here. */
function fit(frame) {
  const inner = frame.contentDocument.documentElement;
  new ResizeObserver(() => (frame.style.height = `${inner.offsetHeight}px`)).observe(inner);
}

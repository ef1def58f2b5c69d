// Turns a form into a request: the JSON in its `data-request`, with its fields added.

import { ask } from "./api.js";
import { sayFailure } from "./notices.js";

const PATIENCE_MS = 10_000;
const pending = new WeakSet();

/** Returns the manager's reply. Otherwise it says what failed, unless the user backed out or had asked already. */
export async function act(form, button) {
  if (pending.has(form) || (form.dataset.question && !confirm(form.dataset.question))) return undefined;
  const name = `“${button.textContent.trim()}”`;
  pending.add(form);
  sayFailure("");
  try {
    return JSON.parse(await ask(form.dataset.post, { request: requestOf(form), patienceMs: PATIENCE_MS }));
  } catch (error) {
    const doubt = !error.status || error.status === 502 ? ". If the request got through, it may still take effect" : "";
    sayFailure(`${name} failed: ${inWordsOf(form, error.message)}${doubt}.`);
    return undefined;
  } finally {
    pending.delete(form);
  }
}

function requestOf(form) {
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
  return request;
}

/** The API names a bad value by its path in the request, and an option by its flag. The page has labels for both. */
function inWordsOf(form, message) {
  const labelOf = (field) => `“${(field.ariaLabel ?? field.labels[0].textContent).trim()}”`;
  const path = message.match(/at `\$\.([\w.]+)/)?.[1].replaceAll(".", "/");
  const field = path && [...form.elements].find(({ name, value }) => value && name.startsWith(path));
  if (field) return `${labelOf(field)} cannot be ${field.value}`;
  return message.replace(/--(\w+)/g, (flag, name) => (form.elements[name] ? labelOf(form.elements[name]) : flag));
}

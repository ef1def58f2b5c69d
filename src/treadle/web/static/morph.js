// Brings a page up to date in place, so that focus, scrolling and half-typed text survive.

const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** The manager's HTML, with its times in the reader's own zone. */
export function parse(html) {
  const { content } = Object.assign(document.createElement("template"), { innerHTML: html });
  for (const time of content.querySelectorAll("time")) time.textContent = MOMENT.format(new Date(time.dateTime));
  return content;
}

/** Makes the children of `old` like those of `fresh`, matching by id or else by position. `data-own` is left alone. */
export function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  const byId = new Map([...old.children].map((child) => [child.id, child]));

  let next = old.firstChild;
  for (const node of wanted) {
    const twin = node.id ? byId.get(node.id) : next?.id ? null : next;
    if (twin?.nodeName !== node.nodeName) {
      old.insertBefore(node, next);
      continue;
    }
    // Moving an element takes the focus from it, so what stood before its twin goes instead.
    while (next !== twin) next = discard(next, byId);
    next = twin.nextSibling;
    if (!twin.isEqualNode(node)) update(twin, node);
  }
  while (next) next = discard(next, byId);
}

function discard(node, byId) {
  const following = node.nextSibling;
  byId.delete(node.id);
  node.remove();
  return following;
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-own")) {
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    morph(old, fresh);
  }
}

// A task's streams in one <pre>. Each has its own cursor and its own limit, so that none can wipe out another.

const KEPT_CHARACTERS = 200_000; // of each stream
// ECMA-48's control sequences, its strings (titles and links) and its short escapes; then all else.
const TOKENS = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~])|[\r\n\b]|[^\x1b\r\n\b]+/g;
const HALF_AN_ESCAPE = /\x1b(\[[0-?]{0,20}|\][^\x07\x1b\n]{0,2000}|[ -/])?$/;
const TO_LINE_START = /^(\r|\x1b\[[01]?G)$/;
const LINES_UP = /^\x1b\[\d*[AF]$/; // as bars of several lines go

let writes = 0;

/** Lines as a terminal would leave them: of a progress bar, only the last state remains. */
class Stream {
  lines = [{ text: "", order: 0 }];
  cut = false;
  #row = 0;
  #atStart = false;
  #rest = "";

  write(text) {
    text = this.#rest + text;
    this.#rest = text.match(HALF_AN_ESCAPE)?.[0] ?? "";
    let top = this.#row;
    for (const token of text.slice(0, text.length - this.#rest.length).match(TOKENS) ?? []) {
      this.#apply(token);
      top = Math.min(top, this.#row);
    }
    for (const line of this.lines.slice(top)) line.order = ++writes;
    this.#trim();
  }

  endLine() {
    this.#row = this.lines.length - 1;
    if (this.lines[this.#row].text) this.#apply("\n");
  }

  #apply(token) {
    const line = this.lines[this.#row];
    if (token === "\n") {
      this.lines[++this.#row] ??= { text: "", order: 0 };
      this.#atStart = true;
    } else if (TO_LINE_START.test(token)) {
      this.#atStart = true;
    } else if (token === "\b") {
      line.text = line.text.slice(0, -1);
    } else if (!token.startsWith("\x1b")) {
      line.text = this.#atStart ? token : line.text + token;
      this.#atStart = false;
    } else if (token === "\x1b[2K") {
      line.text = "";
    } else if (LINES_UP.test(token)) {
      this.#row = Math.max(0, this.#row - (parseInt(token.slice(2)) || 1));
    }
  }

  #trim() {
    let first = this.lines.length;
    let room = KEPT_CHARACTERS;
    while (first && room > 0) room -= this.lines[--first].text.length + 1;
    if (!first && room >= 0) return;
    this.cut = true;
    this.lines.splice(0, first);
    this.lines[0].text = this.lines[0].text.slice(-room);
    this.#row = Math.max(0, this.#row - first);
  }
}

export class Screen {
  #streams = new Map();
  #frame = 0;

  constructor(pre) {
    this.pre = pre;
  }

  write(name, text) {
    if (!text) return;
    if (!this.#streams.has(name)) this.#streams.set(name, new Stream());
    this.#streams.get(name).write(text);
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  /** What comes next starts on a line of its own. */
  endLines() {
    for (const stream of this.#streams.values()) stream.endLine();
  }

  clear(name) {
    this.#streams.delete(name);
  }

  #draw() {
    const { pre } = this;
    const atEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8;
    const streams = [...this.#streams.values()];
    const shown = streams.flatMap(({ lines }) => (lines.at(-1).text ? lines : lines.slice(0, -1)));
    const start = streams.some(({ cut }) => cut) ? "[treadle: `treadle logs` has the earlier output]\n" : "";
    const text = start + shown.sort((a, b) => a.order - b.order).map((line) => line.text).join("\n");
    // Appending keeps what the reader has selected.
    if (pre.firstChild && text.startsWith(pre.firstChild.data)) pre.firstChild.appendData(text.slice(pre.firstChild.length));
    else pre.textContent = text;
    if (atEnd) pre.scrollTop = pre.scrollHeight;
    this.#frame = 0;
  }
}

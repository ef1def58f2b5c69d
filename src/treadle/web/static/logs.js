// Follows a task's output in a <pre>, through any outage, keeping the end of it.

import { ask, values } from "./api.js";

const KEPT_CHARACTERS = 200_000;
const RETRY_MS = 2000;
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export async function follow(pre, signal) {
  const screen = new Screen(pre);
  const seen = new Map(); // by attempt: where to go on from
  const seenFiles = new Map(); // the same, by attempt and file of its log folder
  let heading = "";
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  while (!signal.aborted) {
    try {
      const request = { ...JSON.parse(pre.dataset.logs), follow: true };
      Object.assign(request, { seen: [...seen.values()], seen_files: [...seenFiles.values()] });
      for await (const piece of values(await ask("/v1/read-logs", { request, signal }))) {
        const { task = 0, attempt = 0, offsets, note, job, file = "" } = piece;
        if ((piece.stdout || piece.stderr) && file !== heading) {
          screen.write(`\n==> ${file || "output"} <==\n`);
          heading = file;
        }
        for (const [stream, decoder] of Object.entries(decoders)) {
          screen.write(decoder.decode(bytesOf(piece[stream]), { stream: true }));
        }
        if (offsets) seen.set(attempt, [task, attempt, ...offsets]);
        if (file) seenFiles.set(`${attempt}/${file}`, [task, attempt, file, piece.file_offset]);
        if (note) screen.write(`[treadle: ${note}]\n`);
        screen.write(new TextDecoder().decode(bytesOf(piece.preview)));
        if (job) return;
      }
    } catch (error) {
      if (error.status < 429) return screen.write(`[treadle: ${error.message}]\n`);
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

function bytesOf(base64 = "") {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

class Screen {
  #text = "";
  #cut = false;
  #frame = 0;

  constructor(pre) {
    this.pre = pre;
  }

  write(text) {
    if (!text) return;
    this.#text += text;
    if (this.#text.length > KEPT_CHARACTERS) {
      this.#text = this.#text.slice(-KEPT_CHARACTERS);
      this.#cut = true;
    }
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    const { pre } = this;
    const atEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8;
    // A progress bar redraws its line after a carriage return, and only its last state is of interest.
    const lines = this.#text.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "");
    const start = this.#cut ? "[treadle: `treadle logs` has the earlier output]\n" : "";
    const text = start + lines.join("\n").replace(ESCAPES, "");
    if (pre.firstChild && text.startsWith(pre.firstChild.data)) pre.firstChild.appendData(text.slice(pre.firstChild.length));
    else pre.textContent = text;
    if (atEnd) pre.scrollTop = pre.scrollHeight;
    this.#frame = 0;
  }
}

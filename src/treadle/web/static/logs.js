// Follows a task's output in a <pre>, through any outage.

import { values } from "./api.js";
import { Screen } from "./screen.js";

const RETRY_MS = 2000;
const PATIENCE_MS = 12_000; // the manager sends a line at least every 5 seconds

export async function follow(pre, signal) {
  const screen = new Screen(pre);
  const seen = new Map(); // by attempt: where to go on from
  const seenFiles = new Map(); // the same, by attempt and file of its log folder
  let heading = "";
  let lastNote = "";
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  while (!signal.aborted) {
    const whileSeen = await seenSignal(signal);
    try {
      const request = { ...JSON.parse(pre.dataset.logs), follow: true };
      Object.assign(request, { seen: [...seen.values()], seen_files: [...seenFiles.values()] });
      for await (const piece of values("/v1/read-logs", { request, signal: whileSeen, patienceMs: PATIENCE_MS })) {
        const { task = 0, attempt = 0, offsets, note, job, file = "" } = piece;
        if (offsets && !seen.has(attempt)) screen.endLines();
        if (piece.stdout || piece.stderr || piece.preview) screen.clear("preview");
        if ((piece.stdout || piece.stderr) && file !== heading) {
          screen.endLines();
          screen.write("stdout", `\n==> ${file || "output"} <==\n`);
          heading = file;
        }
        for (const [stream, decoder] of Object.entries(decoders)) {
          screen.write(stream, decoder.decode(bytesOf(piece[stream]), { stream: true }));
        }
        if (offsets) seen.set(attempt, [task, attempt, ...offsets]);
        if (file) seenFiles.set(`${attempt}/${file}`, [task, attempt, file, piece.file_offset]);
        if (note && note !== lastNote) screen.write("notes", `[treadle: ${(lastNote = note)}]\n`);
        screen.write("preview", new TextDecoder().decode(bytesOf(piece.preview)));
        if (job || piece.caught_up) pre.dataset.whenEmpty = job ? "It wrote nothing." : "No output yet.";
        if (job) return;
      }
    } catch (error) {
      if (whileSeen.aborted) continue;
      if (error.status < 429) return screen.write("notes", `[treadle: ${error.message}]\n`);
      pre.dataset.whenEmpty = "The output cannot be read just now.";
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

/** Waits until the tab can be seen, and ends when it is hidden: all tabs share a browser's few connections. */
async function seenSignal(signal) {
  const change = () => new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true, signal }));
  while (document.hidden) await change();
  const hidden = new AbortController();
  change().then(() => hidden.abort());
  return AbortSignal.any([signal, hidden.signal]);
}

function bytesOf(base64 = "") {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

// Requests to the manager. The token is kept for this origin alone, port included, and only this script sends it.

const LONGEST_SILENCE_MS = 120_000;
const PROBE_MS = 2000;
const CONNECTIONS = 6; // that a browser keeps to one address

/** The manager's own words, with their HTTP status; or with no status, that no whole answer came. */
export class Refusal extends Error {
  constructor(text, status) {
    super(text);
    this.status = status;
  }
}

export const token = {
  get: () => localStorage.getItem("token"),
  set: (ticket) => localStorage.setItem("token", encodeURIComponent(ticket.trim().split("@")[0])),
  forget: () => localStorage.removeItem("token"),
};

/** Gets `path`, or posts `request` to it as JSON, and returns the text of the answer. It throws as `pieces` does. */
export async function ask(path, options) {
  let text = "";
  for await (const piece of pieces(path, options)) text += piece;
  return text;
}

/** Asks on all connections at once, which also rids the browser of any that died in silence. */
export async function isReachable(signal) {
  const probes = Array.from({ length: CONNECTIONS }, () => ask("/health", { signal, patienceMs: PROBE_MS }));
  return (await Promise.allSettled(probes)).some(({ status }) => status === "fulfilled");
}

/** The values of an answer that has one a line. */
export async function* values(path, options) {
  let rest = "";
  for await (const piece of pieces(path, options)) {
    const lines = (rest + piece).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

/**
 * The answer as it comes. Throws a Refusal, unless the manager refuses with a page, or the reason of an aborted `signal`.
 * A frozen manager or a dead tunnel gives no error of its own, so a silence of `patienceMs` counts as one.
 */
async function* pieces(path, { request, signal, patienceMs = LONGEST_SILENCE_MS } = {}) {
  const line = new AbortController();
  let timer;
  const listen = () => {
    clearTimeout(timer);
    timer = setTimeout(() => line.abort(), patienceMs);
  };
  try {
    listen();
    const response = await fetch(path, {
      headers: { Authorization: `Bearer ${token.get()}` },
      signal: signal ? AbortSignal.any([signal, line.signal]) : line.signal,
      cache: "no-store",
      ...(request && { method: "POST", body: JSON.stringify(request) }),
    });
    if (!response.ok && !isPage(response)) throw await refusalIn(response);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece; !(piece = await reader.read()).done; listen()) yield piece.value;
    signal?.throwIfAborted();
  } catch (error) {
    signal?.throwIfAborted();
    if (error instanceof Refusal) throw error;
    throw new Refusal(line.signal.aborted ? "the manager does not answer" : "the manager is out of reach");
  } finally {
    clearTimeout(timer);
  }
}

/** A proxy's error page is HTML too, but it has not the policy of the manager's own. */
function isPage({ status, headers }) {
  return status < 500 && headers.get("Content-Type")?.startsWith("text/html") && headers.has("Content-Security-Policy");
}

async function refusalIn(response) {
  const { error } = await response.json().catch(() => ({}));
  return new Refusal(error ?? `the manager is out of reach (HTTP ${response.status})`, response.status);
}

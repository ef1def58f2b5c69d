// Requests to the manager. The token is kept for this origin alone, port included, and only this script sends it.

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

/** Gets `path`, or posts `request` to it as JSON. Throws a Refusal in the manager's words, unless it sent a page. */
export async function ask(path, { request, signal } = {}) {
  const headers = { Authorization: `Bearer ${token.get()}` };
  const post = request && { method: "POST", body: JSON.stringify(request) };
  const response = await fetch(path, { headers, signal, ...post }).catch((error) => {
    throw signal?.aborted ? error : new Refusal("the manager is out of reach");
  });
  if (response.ok || response.headers.get("Content-Type")?.startsWith("text/html")) return response;
  const { error } = await response.json().catch(() => ({ error: `the manager answered ${response.status}` }));
  throw new Refusal(error, response.status);
}

/** The values of a reply that has one a line. */
export async function* values(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

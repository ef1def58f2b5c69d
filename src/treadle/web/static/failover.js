// Takes a page at a manager's own address to the standby, once that leads. `treadle web` finds the leader by itself.

import { token } from "./api.js";

const PROBE_MS = 2000;

/** The other managers, as this one named them. No token is ever handed to any other address. */
const peers = document.body.dataset.managers
  .split(" ")
  .filter((address) => URL.canParse(`https://${address}`))
  .map((address) => new URL(`https://${address}`).origin)
  .filter((origin) => origin !== location.origin);

/** Leaves for a peer that leads, if this manager does not. Returns those that gave no answer. */
export async function followLeader(signal) {
  const answers = await Promise.all(peers.map((peer) => leads(peer, signal)));
  const leader = peers[answers.indexOf(true)];
  // This manager is asked last, as the leader may be the same one by another name, just back from a pause.
  if (leader && !(await leads(location.origin, signal)) && !signal.aborted) await moveTo(leader);
  return peers.filter((_, index) => answers[index] === null);
}

/** Null if no answer came: the manager is away, or the browser does not trust its certificate. */
async function leads(origin, signal) {
  try {
    const options = { signal: AbortSignal.any([signal, AbortSignal.timeout(PROBE_MS)]), credentials: "omit", redirect: "error" };
    return (await fetch(`${origin}/leader`, options)).status === 204;
  } catch {
    return null;
  }
}

/** The token moves too, or signing out there would leave it here. This address's other tabs then follow without one. */
function moveTo(origin) {
  const secret = token.get();
  token.forget();
  location.replace(origin + location.pathname + location.search + (secret ? `#token=${secret}` : ""));
  return new Promise(() => {}); // so that nothing more is tried, or drawn, while the browser leaves
}

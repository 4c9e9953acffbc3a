// The key is kept in localStorage and not in a cookie: a browser would send a cookie to every port, and on to Cortex.

const KEY = "cortex-supervisor.key";
const STATE_MS = 6000;

const daemon = { state: null, keyWasRefused: false };
const isUnlocked = () => localStorage.getItem(KEY) !== null;

class Refusal extends Error {
  constructor(status, message) {
    super(message[0].toUpperCase() + message.slice(1));
    this.status = status;
  }
}

async function ask(route, options = {}) {
  const key = localStorage.getItem(KEY);
  const headers = key === null ? {} : { Authorization: `Bearer ${key}` };
  const noAnswer = () => Promise.reject(new Refusal(0, "The daemon does not answer."));
  const answer = await fetch(`memory/${route}`, { headers, ...options }).catch(noAnswer);
  if (answer.ok) return answer.json().catch(noAnswer);
  const body = await answer.json().catch(() => ({}));
  if (answer.status === 401 && route !== "unlock" && key !== null && key === localStorage.getItem(KEY)) {
    localStorage.removeItem(KEY);
    daemon.keyWasRefused = true;
  }
  throw new Refusal(answer.status, body.error ?? `The daemon answered ${answer.status}.`);
}

const get = (route, parameters, options) => ask(address(route, parameters).slice(1), options);
const post = (route, body) => ask(route, { method: "POST", body: JSON.stringify(body) });

async function fetchState() {
  const options = { signal: AbortSignal.timeout(STATE_MS) };
  daemon.state = await get(isUnlocked() ? "unlocked-state" : "state", {}, options).catch((error) => {
    if (error.status !== 401) throw error;
    return get("state", {}, options);
  });
}

// A wrong key leaves the one that we have in place, or any site could lock the page by linking to it.
async function unlock(given) {
  try {
    localStorage.setItem(KEY, (await post("unlock", { key: given })).key);
    daemon.keyWasRefused = false;
  } catch {
    daemon.keyWasRefused = true;
  }
}

// A command is shown whole, so that it can be pasted as it is.
function command(words) {
  const { variables = [], configOption } = daemon.state ?? {};
  return h("code", { tabindex: 0 }, [...variables, "cortex-supervisor", words, configOption].filter(Boolean).join(" "));
}

function howToUnlock() {
  const why = daemon.keyWasRefused && "The key that this browser was given no longer works. ";
  return h("p.locked", {}, why, "History and undo need a key. To open this page with it, run ", command("dashboard"), " on the daemon's machine.");
}


// Calls Cortex as Mayros does: Node's fetch, three attempts, and one breaker for all routes.
import { setTimeout as sleep } from "node:timers/promises";

const ATTEMPTS = 3;
const FAILURES_TO_OPEN = 5;
const OPEN_MS = 30_000;

export class Client {
  failures = 0;
  tally = { answers: {}, failedAttempts: 0, slowestMs: 0 };
  #openUntil = 0;
  static beforeEachRequest = null;

  constructor(port) {
    this.base = `http://127.0.0.1:${port}/api/v1`;
  }

  async call(method, path, document) {
    if (performance.now() < this.#openUntil) throw new Error("the breaker is open");
    await Client.beforeEachRequest?.();
    const started = performance.now();
    const response = await this.#persist(method, path, document);
    const source = response.headers.get("X-Cortex-Fallback") ?? "cortex";
    this.tally.answers[source] = (this.tally.answers[source] ?? 0) + 1;
    this.tally.slowestMs = Math.max(this.tally.slowestMs, Math.round(performance.now() - started));
    if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
    return response.status === 204 ? null : response.json();
  }

  async isHealthy() {
    const answer = await this.call("GET", "/health").catch(() => null);
    return ["healthy", "ok"].includes(answer?.status);
  }

  async #persist(method, path, document) {
    for (let attempt = 1; ; attempt++) {
      const outcome = await fetch(this.base + path, {
        method,
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(document),
        signal: AbortSignal.timeout(5000),
      }).catch((error) => error);
      if (outcome.status < 500) {
        this.failures = 0;
        return outcome;
      }
      this.tally.failedAttempts++;
      if (++this.failures >= FAILURES_TO_OPEN) this.#openUntil = performance.now() + OPEN_MS;
      if (attempt === ATTEMPTS) {
        if (outcome instanceof Error) throw outcome;
        return outcome;
      }
      await sleep(300 * 2 ** (attempt - 1) * (1 + 0.3 * Math.random()));
    }
  }
}

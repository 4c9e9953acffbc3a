// What Mayros's plugins do with Cortex: memories and rules as triples, traces, and a monitor that gates stores.
const TRUST_HEALTHY_MS = 15_000;
const TRUST_UNHEALTHY_MS = 5_000;

export class Plugins {
  #client;
  #ns;
  #health = { isGood: false, until: 0 };

  constructor(client, ns) {
    this.#ns = ns;
    this.#client = client;
  }

  /** Returns false, having sent nothing, while the last health probe was bad. */
  async store(id, text) {
    if (!(await this.#isHealthy())) return false;
    const parts = { text, category: "fact", importance: 0.7, createdAt: new Date().toISOString(), source: "user" };
    await this.describe(`${this.#ns}:memory:${id}`, `${this.#ns}:memory`, { ...parts, ownedBy: { node: `${this.#ns}:agent:main` } });
    return true;
  }

  /** The texts of the `most` memories whose ids sort last, and how many there are. */
  async recall(most) {
    const pattern = { predicate: `${this.#ns}:memory:ownedBy`, object: { node: `${this.#ns}:agent:main` } };
    const subjects = await this.#subjects(pattern);
    const texts = [];
    for (const subject of subjects.slice(-most)) texts.push((await this.#read(subject))(":text"));
    return { texts, total: subjects.length };
  }

  /** Its other memory is used only while that one's statistics can be had. */
  async note(text) {
    await this.#client.call("GET", "/memory/stats");
    await this.#client.call("POST", "/memory/remember", { entry_type: "note", data: text });
  }

  async notes() {
    await this.#client.call("GET", "/memory/stats");
    return (await this.#client.call("POST", "/memory/recall", {})).map((memory) => memory.data).sort();
  }

  async addRule(id, content) {
    await this.describe(`${this.#ns}:rule:global:${id}`, `${this.#ns}:rule`, { content, scope: "global", priority: 1, enabled: true });
  }

  async resolveRules() {
    const contents = [];
    for (const subject of await this.#subjects({ predicate: `${this.#ns}:rule:scope`, object: "global" })) {
      const part = await this.#read(subject);
      if (part(":enabled") !== false && part(":content")) contents.push(part(":content"));
    }
    return contents;
  }

  async trace(id, fields, links = {}) {
    const event = { subject: `${this.#ns}:event:${id}`, type: "tool_call", agentId: "main", durationMs: 3, fields };
    await this.#client.call("POST", "/events", { events: [{ ...event, ...links, timestamp: new Date().toISOString() }] });
  }

  async #isHealthy() {
    if (performance.now() >= this.#health.until) {
      const isGood = await this.#client.isHealthy();
      this.#health = { isGood, until: performance.now() + (isGood ? TRUST_HEALTHY_MS : TRUST_UNHEALTHY_MS) };
    }
    return this.#health.isGood;
  }

  async describe(subject, prefix, parts) {
    for (const [name, object] of Object.entries(parts)) {
      await this.#client.call("POST", "/triples", { subject, predicate: `${prefix}:${name}`, object });
    }
  }

  async #subjects(pattern) {
    const { matches } = await this.#client.call("POST", "/query", { ...pattern, limit: 10_000 });
    return matches.map((match) => match.subject).sort();
  }

  /** Passes a name back just as it came, and finds a part by the end of its predicate. */
  async #read(subject) {
    const { triples } = await this.#client.call("GET", `/triples?${new URLSearchParams({ subject })}`);
    return (ending) => triples.find((triple) => triple.predicate.endsWith(ending))?.object;
  }
}

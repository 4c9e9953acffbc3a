// One turn a second: store and recall in both ways, resolve the rule, trace. It notes whatever goes wrong, and goes on.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

const RULE = "Never delete <anything>";
const RECALLED = 5;

export class Conversation {
  turns = 0;
  #stored = [];
  #problems = [];
  #isOver = false;
  #running;

  constructor(plugins) {
    this.#running = this.#run(plugins);
  }

  async end() {
    this.#isOver = true;
    await this.#running;
    return { turns: this.turns, stored: this.#stored, problems: this.#problems };
  }

  async #run(plugins) {
    await plugins.addRule("1", RULE);
    while (!this.#isOver) {
      const second = sleep(1000);
      const id = String(this.turns).padStart(5, "0");
      await this.#turn(plugins, id).catch((error) => this.#problems.push(`turn ${id} threw ${error}`));
      this.turns++;
      await second;
    }
  }

  async #turn(plugins, id) {
    const expect = (what, got, wanted) => {
      if (!isDeepStrictEqual(got, wanted)) this.#problems.push(`turn ${id}: ${what} gave ${JSON.stringify(got)}`);
    };
    const text = `<fact ${id}>`;
    const wasSent = await plugins.store(id, text);
    expect("store", wasSent, true);
    if (wasSent) this.#stored.push(text);
    expect("recall", await plugins.recall(RECALLED), { texts: this.#stored.slice(-RECALLED), total: this.#stored.length });
    await plugins.note(text);
    expect("notes", await plugins.notes(), this.#stored);
    expect("rules", await plugins.resolveRules(), [RULE]);
    await plugins.trace(id, { turn: id });
  }
}

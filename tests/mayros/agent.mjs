// Plays Mayros for the tests. Each line of input is a JSON order, and gets one line of JSON back.
import fs from "node:fs";
import os from "node:os";
import readline from "node:readline";

import { Client } from "./client.mjs";
import { Conversation } from "./conversation.mjs";
import { Plugins } from "./plugins.mjs";
import { Sidecar } from "./sidecar.mjs";

const config = JSON.parse(fs.readFileSync(`${os.homedir()}/.mayros/mayros.json`, "utf8"));
const block = config.plugins.entries["memory-semantic"].config.cortex;
const sidecar = new Sidecar(block);
const client = new Client(block.port);
const plugins = new Plugins(client);
let conversation;

const orders = {
  start: () => sidecar.start(),
  stop: () => sidecar.stop(),
  call: (...request) => client.call(...request),
  isHealthy: () => client.isHealthy(),
  failures: () => client.failures,
  tally: () => client.tally,
  plugin: (name, ...rest) => plugins[name](...rest),
  converse: () => void (conversation = new Conversation(plugins)),
  turns: () => conversation.turns,
  end: () => conversation.end(),
};

for await (const line of readline.createInterface({ input: process.stdin })) {
  const [name, ...rest] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await orders[name](...rest)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: `${error} ${error.cause ?? ""}` }));
  }
}

// Plays Mayros for the tests. Each line of input is a JSON order, and gets one line of JSON back.
import fs from "node:fs";
import os from "node:os";
import readline from "node:readline";

import { Client } from "./client.mjs";
import { Conversation } from "./conversation.mjs";
import { featuresOf } from "./features.mjs";
import { Plugins } from "./plugins.mjs";
import { Sidecar } from "./sidecar.mjs";

const config = JSON.parse(fs.readFileSync(`${os.homedir()}/.mayros/mayros.json`, "utf8"));
const { cortex: block, agentNamespace = "mayros" } = config.plugins.entries["memory-semantic"].config;
const sidecar = new Sidecar(block);
const client = new Client(block.port);
const plugins = new Plugins(client, agentNamespace);
const lines = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const features = {};
let conversation;

/** Lets the test do something, and waits for its line. */
async function pause() {
  console.log(JSON.stringify({ paused: true }));
  await lines.next();
}

const orders = {
  start: () => sidecar.start(),
  stop: () => sidecar.stop(),
  call: (...request) => client.call(...request),
  isHealthy: () => client.isHealthy(),
  failures: () => client.failures,
  tally: () => client.tally,
  plugin: (name, ...rest) => plugins[name](...rest),
  // Each plugin has a client, and so a breaker, of its own.
  feature: (name, step) => (features[name] ??= featuresOf(new Client(block.port), agentNamespace)[name])[step](),
  pausing: (isOn) => void (Client.beforeEachRequest = isOn ? pause : null),
  converse: () => void (conversation = new Conversation(plugins)),
  turns: () => conversation.turns,
  end: () => conversation.end(),
};

for await (const line of lines) {
  const [name, ...rest] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: (await orders[name](...rest)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: `${error} ${error.cause ?? ""}` }));
  }
}

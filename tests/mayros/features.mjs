// What Mayros does with Cortex, feature by feature. `act` makes the changes, and `check` reads what has come of them.
// As in Mayros, a name from one answer goes into the next request just as it came.
import { createHash } from "node:crypto";

import { Plugins } from "./plugins.mjs";

const hashOf = (text) => createHash("sha256").update(text).digest("hex");

export function featuresOf(client, ns) {
  const plugins = new Plugins(client, ns);
  const get = (path, query) => client.call("GET", query ? `${path}?${new URLSearchParams(query)}` : path);
  const post = (path, document) => client.call("POST", path, document);
  const list = async (query) => (await get("/triples", { limit: 100, ...query })).triples;
  const describe = (kind, id, parts) => plugins.describe(`${ns}:${kind}:${id}`, `${ns}:${kind}`, parts);
  const having = (kind, field) => list({ predicate: `${ns}:${kind}:${field}`, limit: 10_000 });
  const load = async (kind, subject) =>
    Object.fromEntries((await list({ subject })).map((each) => [each.predicate.replace(`${ns}:${kind}:`, ""), each.object]));
  const loadAll = async (kind, field) => {
    const all = [];
    for (const { subject } of await having(kind, field)) all.push(await load(kind, subject));
    return all;
  };
  const remove = async (query) => {
    for (const { id } of await list(query)) await client.call("DELETE", `/triples/${id}`);
  };
  const replace = async (id, field, value) => {
    await remove({ subject: `${ns}:venture:${id}`, predicate: `${ns}:venture:${field}`, limit: 1 });
    await describe("venture", id, { [field]: value });
  };
  const values = async (id, field) =>
    (await list({ subject: `${ns}:venture:${id}`, predicate: `${ns}:venture:${field}` })).map((each) => each.object);
  const version = async () => Math.max(0, ...(await having("secret", "name")).map((each) => Number(each.subject.split(":").at(-1)) || 0));
  const isValid = async (key) => {
    const match = (await having("apikey", "keyHash")).find((each) => each.object === hashOf(key));
    const found = match && (await load("apikey", match.subject));
    if (!found?.keyHash || found.revokedAt) return false;
    await plugins.describe(match.subject, `${ns}:apikey`, { lastUsedAt: `${performance.now()}` });
    return true;
  };
  const index = async (hash, symbol) => {
    const [old] = await having("code", "hash");
    if (old) await remove({ subject: old.subject });
    await describe("code", "main.ts", { hash, symbol, type: "file" });
  };
  let proofIds;

  return {
    memory: {
      async act() {
        const sent = [await plugins.store("1", "kept <as is>"), await plugins.store("2", "forgotten")];
        await remove({ subject: `${ns}:memory:2` });
        await plugins.note("the key is arn:aws:x:1:secret:prod/db");
        return sent;
      },
      check: async () => [await plugins.recall(5), await plugins.notes()],
    },
    rules: {
      async act() {
        await plugins.addRule("1", "Be brief");
        await describe("rule", "global:1", { scope: "global" }); // A duplicate.
      },
      check: () => plugins.resolveRules(),
    },
    traces: {
      async act() {
        await plugins.trace("cause", { toolName: "read" }, { session: "s" });
        await plugins.trace("effect", { toolName: "write" }, { session: "s", parentEvent: "cause" });
        await plugins.trace("apart", {}, { session: "other" });
      },
      async check() {
        const chain = [];
        for (let id = "effect"; id; ) {
          const event = await get(`/events/${id}`);
          chain.unshift(`${event.agentId} ${event.type} ${event.fields.toolName} ${event.durationMs}`);
          id = event.parentEvent;
        }
        return [chain, (await get("/events", { session: "s" })).events.map((each) => each.id).sort()];
      },
    },
    vault: {
      async act() {
        for (const encrypted of ["first", "second"]) await describe("secret", `DB:${(await version()) + 1}`, { encrypted, name: "DB" });
      },
      check: async () => [await version(), (await load("secret", `${ns}:secret:DB:${await version()}`)).encrypted],
    },
    keys: {
      async act() {
        for (const key of ["good", "revoked"]) await describe("apikey", key, { keyHash: hashOf(key) });
        const uses = Array.from({ length: 110 }, (_, use) => `use ${use}`);
        const subject = `${ns}:apikey:revoked`;
        await post("/triples/batch", { triples: uses.map((object) => ({ subject, predicate: `${ns}:apikey:lastUsedAt`, object })) });
        const before = await isValid("revoked");
        await describe("apikey", "revoked", { revokedAt: "now" });
        return before;
      },
      check: async () => [await isValid("good"), await isValid("revoked")],
    },
    policies: {
      act: () => describe("permission", "policy:1", { kind: "always_deny", matcher: "rm -rf" }),
      check: () => loadAll("permission", "kind"),
    },
    budget: {
      async act() {
        await describe("venture", "a", { fuelLimit: 100 });
        await describe("fuel", "1", { costCents: 30 });
        await replace("a", "fuelLimit", 50);
      },
      check: async () => [await values("a", "fuelLimit"), await loadAll("fuel", "costCents")],
    },
    missions: {
      async act() {
        await describe("venture", "b", { missionCounter: 0 });
        for (const _ of [1, 2]) await replace("b", "missionCounter", (await values("b", "missionCounter"))[0] + 1);
      },
      check: () => values("b", "missionCounter"),
    },
    indexing: {
      async act() {
        await index("old", "before");
        await index("new", "after");
      },
      check: async () => (await list({ subject: `${ns}:code:main.ts` })).map((each) => each.object).sort(),
    },
    proofs: {
      async act() {
        const metadata = { submitter: "main", tags: ["identity"], extra: { namespace: ns } };
        const made = [
          await post("/proofs", { proof_type: "Knowledge", proof_data: { statement: "can" }, metadata }),
          await post("/proofs", { proof_type: "range", subject: "s", proof_data: { type: "range" }, metadata: { by: "skill" } }),
        ];
        proofIds = made.map((each) => each.id);
        return made.map((each) => typeof each.created_at);
      },
      async check() {
        const verdict = await post("/validate", { statements: [{ subject: `${ns}:a`, predicate: "plain", object: 1 }] });
        const { results } = await post("/proofs/verify/batch", { proof_ids: proofIds });
        const { metadata } = await get(`/proofs/${proofIds[1]}`);
        return [verdict.valid, verdict.messages.map((each) => each.level), results.map((each) => each.id && each.verified), metadata.extra];
      },
    },
    history: {
      async act() {
        await describe("note", "1", { text: "traced" });
        await post("/flush"); // A kill takes unsaved actions with it, and a write that is resent is a new action.
      },
      async check() {
        const [action] = (await get("/dag/history", { subject: `${ns}:note:1` })).actions;
        const { remote_tips } = await post("/dag/sync", { local_tips: action.parents });
        const verdict = await post(`/dag/verify/${action.hash}`, { public_key: (await get("/dag/stats")).signing_public_key });
        return [action.author, typeof remote_tips[0], verdict.valid, await post("/memory/index/rebuild")];
      },
    },
  };
}

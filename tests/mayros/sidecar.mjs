// Starts and stops Cortex by Mayros's rules: adopt a healthy one, or else lock, check the port and spawn.
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "./client.mjs";

export class Sidecar {
  #child = null;

  constructor(block) {
    const home = path.join(os.homedir(), ".mayros");
    this.block = block;
    this.data = block.dataDir ?? path.join(home, "cortex-data");
    this.lock = path.join(this.data, ".cortex.lock");
    this.secretsFile = path.join(block.dataDir ?? home, "cortex-secrets.json");
  }

  async start() {
    const { port, binaryPath, autoStart = true } = this.block;
    if (await new Client(port).isHealthy()) return "adopted";
    if (!autoStart) return "stopped";
    if (!this.#takeLock()) return "locked out";
    if (await accepts(port)) {
      fs.rmSync(this.lock);
      return "port taken";
    }
    const { jwtSecret, adminPassword } = this.#secrets();
    const flags = ["--host", "127.0.0.1", "--port", port, "--db", path.join(this.data, "graph.sled")];
    this.#child = spawn(binaryPath, flags, {
      env: { ...process.env, AINGLE_JWT_SECRET: jwtSecret, AINGLE_ADMIN_PASSWORD: adminPassword },
      stdio: "ignore",
    });
    // Mayros gives up sooner, which on a busy machine would test the machine.
    while (!(await new Client(port).isHealthy())) {
      if (this.#child.exitCode !== null) throw new Error(`Cortex exited with ${this.#child.exitCode}`);
      await sleep(100);
    }
    return "spawned";
  }

  async stop() {
    if (!this.#child) return;
    await fetch(`http://127.0.0.1:${this.block.port}/api/v1/flush`, { method: "POST" });
    const exited = once(this.#child, "exit");
    this.#child.kill("SIGTERM");
    const impatient = setTimeout(() => this.#child.kill("SIGKILL"), 10_000);
    await exited;
    clearTimeout(impatient);
    this.#child = null;
    fs.rmSync(this.lock, { force: true });
  }

  #takeLock() {
    fs.mkdirSync(this.data, { recursive: true });
    if (fs.existsSync(this.lock)) {
      const holder = Number(fs.readFileSync(this.lock, "utf8"));
      if (holder > 0 && holder !== process.pid && isAlive(holder)) return false;
      fs.rmSync(this.lock);
    }
    fs.writeFileSync(this.lock, String(process.pid), { flag: "wx" });
    return true;
  }

  #secrets() {
    if (!fs.existsSync(this.secretsFile)) {
      const jwtSecret = randomBytes(48).toString("base64");
      const adminPassword = randomBytes(15).toString("base64url");
      fs.writeFileSync(this.secretsFile, JSON.stringify({ jwtSecret, adminPassword }, null, 2), { mode: 0o600 });
    }
    return JSON.parse(fs.readFileSync(this.secretsFile, "utf8"));
  }
}

function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

async function accepts(port) {
  const socket = net.connect(port, "127.0.0.1");
  const connected = await once(socket, "connect").catch(() => null);
  socket.destroy();
  return connected !== null;
}

// Everything from the daemon enters the page as a text node.

const SILENCE_MS = 6000;
const RECONNECT_MS = 1000;

const VERDICTS = { healthy: "good", degraded: "warn", unhealthy: "bad" };
const STATES = { running: "good", failed: "bad", absent: "bad" };
const BREAKERS = { closed: "good", "half-open": "warn", open: "bad" };
const INCIDENTS = { crash: "bad", detach: "bad", journal: "bad", snapshot: "warn", repair: "warn", recovery: "good" };

const byId = (id) => document.getElementById(id);
const shown = (value, format = String) => (value == null ? "–" : format(value));
const whole = (number) => number.toLocaleString("en");
const rough = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
const mebibytes = (bytes) => `${rough(bytes / 2 ** 20)} MiB`;
const briefly = (seconds) => (seconds < 1 ? `${rough(seconds * 1000)} ms` : `${rough(seconds)} s`);

const CHARTS = {
  rate: { series: { requests: "all", fallbacks: "fell back" }, format: rough, least: 1 },
  errors: { series: { errors: "to clients", failed: "failed attempts", mistakes: "4xx" }, format: rough, least: 1 },
  latency: { series: { median: "median", slowest: "99th percentile" }, format: briefly, least: 0.001 },
};

function duration(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.floor(seconds / length)} ${unit}`;
  }
  return `${Math.max(0, Math.floor(seconds))} s`;
}

function element(tag, { level, ...properties }, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  if (level) {
    node.dataset.level = level;
    node.classList.add("mark");
  }
  node.append(...children);
  return node;
}

function withCommands(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

// Keeps the nodes that have not changed, so that a selection survives and a screen reader is not told again.
function fill(parent, ...children) {
  const wanted = element("div", {}, ...children);
  const fresh = [...wanted.childNodes];
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
  for (const [index, node] of fresh.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (old.isEqualNode(node)) continue;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(node.cloneNode())) fill(old, ...node.childNodes);
    else old.replaceWith(node);
  }
}

function showSummary(level, verdict, reasons, outlook) {
  document.title = `${verdict} · cortex-supervisor`;
  byId("overall").dataset.level = level;
  fill(byId("verdict"), verdict);
  fill(byId("reasons"), ...reasons.map((reason) => element("li", {}, ...withCommands(reason))));
  for (const [question, reply] of Object.entries(outlook)) {
    const box = byId(question);
    box.dataset.level = reply.level;
    fill(box.querySelector("strong"), reply.headline);
    fill(box.querySelector("p"), ...withCommands(reply.detail));
  }
}

function showConnection(level, text) {
  byId("connection").dataset.level = level;
  fill(byId("connection"), text);
  document.querySelector("main").classList.toggle("stale", level !== "good");
}

function figure(name, value, { level, note } = {}) {
  return element("div", {}, element("dt", {}, name), element("dd", { level }, value, element("small", {}, note || "")));
}

function showCortex(cortex, cpu) {
  const running = cortex.state === "running";
  const owner = cortex.pid ? `PID ${cortex.pid}` : running && "attached";
  fill(
    byId("cortex"),
    figure("State", cortex.state, { level: STATES[cortex.state] ?? "warn", note: owner }),
    figure("Version", shown(cortex.version)),
    figure("Uptime", shown(cortex.uptimeSeconds, duration)),
    figure("Memory", shown(cortex.memoryBytes, mebibytes)),
    figure("CPU", shown(cortex.pid && cpu, (share) => `${rough(share * 100)} %`)),
    figure("Restarts", whole(cortex.restarts)),
  );
  const exit = running ? null : cortex.lastExit;
  byId("last-exit").hidden = !exit;
  if (exit) fill(byId("last-exit"), [`Last exit: ${exit.description}`, ...exit.output.slice(-5)].join("\n"));
}

function showWrites({ pending, rejected, unsaved, oldestSeconds }) {
  fill(
    byId("writes"),
    figure("Waiting", whole(pending), pending ? { level: "warn", note: `oldest ${shown(oldestSeconds, duration)}` } : {}),
    figure("Rejected", whole(rejected), rejected ? { level: "bad" } : {}),
    figure("Being saved", whole(unsaved)),
  );
}

function showArchive({ state, triples, memories, proofs, bytes }) {
  fill(
    byId("archive"),
    figure("State", state, { level: state === "ready" ? "good" : "warn", note: mebibytes(bytes) }),
    figure("Triples", whole(triples)),
    figure("Memories", whole(memories)),
    figure("Proofs", whole(proofs)),
  );
}

function showFeatures({ features, breakers, reasons }) {
  const cell = (text) => element("td", { className: text === "live" ? "" : "affected" }, text);
  const rows = Object.entries(features).map(([name, { reads, writes }]) => {
    const breaker = element("td", { level: BREAKERS[breakers[name]] }, breakers[name]);
    return element("tr", {}, element("th", { scope: "row" }, name), breaker, cell(reads), cell(writes));
  });
  fill(byId("features"), ...rows);
  byId("bypassed").hidden = !reasons.some(({ code }) => code === "spare_port");
}

function showList(id, items, otherwise) {
  fill(byId(id), ...(items.length ? items : [element("li", { className: "quiet" }, otherwise)]));
}

function checkItem({ name, critical, passing, error }) {
  const failure = [critical ? "bad" : "warn", `failing: ${error}`];
  const [level, result] = passing === null ? ["none", "not run yet"] : passing ? ["good", "passing"] : failure;
  return element("li", { level }, element("b", {}, name), `${critical ? " (critical)" : ""} ${result}`);
}

function incidentItem({ at, kind, message }, now) {
  const when = new Date(at * 1000);
  return element(
    "li",
    {},
    element("span", { level: INCIDENTS[kind] ?? "none" }, kind),
    element("p", {}, ...withCommands(message)),
    element("time", { dateTime: when.toISOString(), title: when.toLocaleString() }, `${duration(now - at)} ago`),
  );
}

function show(status, points) {
  const verdict = status.status[0].toUpperCase() + status.status.slice(1);
  const reasons = status.reasons.map(({ message }) => message);
  document.querySelector("main").hidden = false;
  showConnection("good", "live");
  showSummary(VERDICTS[status.status], verdict, reasons.length ? reasons : ["Everything works."], status.outlook);
  fill(byId("daemon"), `${status.version} · ${status.url} · up ${duration(status.uptimeSeconds)}`);
  showCortex(status.cortex, points.at(-1)?.cpu);
  showWrites(status.journal);
  showArchive(status.archive);
  showFeatures(status);
  showList("checks", status.checks.map(checkItem), "None. Add them under supervisor.checks.");
  showList("timeline", status.incidents.map((each) => incidentItem(each, status.now)).reverse(), "Nothing has happened.");
  for (const [id, chart] of Object.entries(CHARTS)) drawChart(byId(id), points, status, chart);
}

function showLoss(turnedAway, lastHeard) {
  const since = lastHeard ? ` The grey cards are as of ${lastHeard.toLocaleTimeString()}.` : "";
  const unknown = { level: "none", headline: "Unknown", detail: "`cortex-supervisor status` can tell." };
  showConnection("bad", "reconnecting");
  fill(byId("daemon"));
  if (turnedAway) {
    showSummary("none", "No live view", [`The event stream was refused. This page keeps trying.${since}`], {
      cause: unknown,
      data: unknown,
      action: { level: "warn", headline: "Close other dashboards", detail: "Too many may be open." },
    });
    return;
  }
  showSummary("bad", "Supervisor gone", [`The daemon does not answer. This page reconnects by itself.${since}`], {
    cause: { level: "bad", headline: "The supervisor is", detail: "Clients cannot reach Cortex through it." },
    data: { level: "warn", headline: "New writes fail", detail: "Those already acknowledged are on disk." },
    action: {
      level: "bad",
      headline: "Start the supervisor",
      detail: "Run `cortex-supervisor ensure`. If that fails, run `cortex-supervisor doctor`.",
    },
  });
}

// EventSource neither notices a frozen daemon nor tries again after a refusal, so the page does both.
function watch(samples, lastHeard) {
  const source = new EventSource("events");
  let silence = setTimeout(lose, SILENCE_MS);

  function lose() {
    const turnedAway = source.readyState === EventSource.CLOSED;
    clearTimeout(silence);
    source.close();
    samples.interrupt();
    showLoss(turnedAway, lastHeard);
    setTimeout(watch, RECONNECT_MS, samples, lastHeard);
  }

  source.addEventListener("error", lose);
  source.addEventListener("status", (event) => {
    clearTimeout(silence);
    silence = setTimeout(lose, SILENCE_MS);
    lastHeard = new Date();
    const status = JSON.parse(event.data);
    samples.add(status);
    show(status, samples.points);
  });
}

watch(new Samples(), null);

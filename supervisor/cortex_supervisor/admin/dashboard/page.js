// Everything from the daemon enters the page as a text node.

const VERDICTS = { healthy: "good", degraded: "warn", unhealthy: "bad" };
const STATES = { running: "good", failed: "bad", absent: "bad" };
const BREAKERS = { closed: "good", "half-open": "warn", open: "bad" };
const COMMAND = /^(?:cortex-supervisor )?((?:backup|doctor|ensure|logs|queue|reload|restart|restore|status|stop|update)\b.*)$/;

const byId = (id) => document.getElementById(id);
const shown = (value, format = String) => (value == null ? "–" : format(value));
const whole = (number) => number.toLocaleString("en");
const rough = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
const mebibytes = (bytes) => `${rough(bytes / 2 ** 20)} MiB`;
const briefly = (seconds) => (seconds < 1 ? `${rough(seconds * 1000)} ms` : `${rough(seconds)} s`);

const IN_ALL = { name: "in all", of: sum };
const CHARTS = {
  rate: {
    series: {
      answered: (point) => point.requests - point.fallbacks - point.errors,
      "fell back": (point) => point.fallbacks,
      failed: (point) => point.errors,
    },
    draw: bars,
    overall: IN_ALL,
    format: whole,
  },
  errors: {
    series: {
      "4xx": (point) => point.clientErrors,
      "failed attempts": (point) => point.failedAttempts,
      "to clients": (point) => point.errors,
    },
    draw: bars,
    overall: IN_ALL,
    format: whole,
  },
  latency: {
    series: { median: (point) => point.p50, slowest: (point) => point.slowest },
    draw: dots,
    overall: { name: "at worst", of: (values) => (values.length ? Math.max(...values) : null) },
    format: briefly,
  },
};

const seen = { status: null, traffic: null, askedAt: 0, span: null, pointer: null, cpu: null, measured: null };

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

// A command is shown whole, so that it can be pasted as it is.
function withCommands(text) {
  const pasteable = (code) => {
    const words = COMMAND.exec(code)?.[1];
    return words ? ["cortex-supervisor", words, seen.status?.configOption].filter(Boolean).join(" ") : code;
  };
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", {}, pasteable(part)) : part));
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

// An event that a change of state brought forward covers too little time to give a rate.
function measureCpu(status) {
  const before = seen.measured;
  const sameChild = status.cortex.cpuSeconds !== null && before?.cortex.pid === status.cortex.pid;
  if (sameChild && status.now - before.now < 0.5) return;
  seen.cpu = sameChild ? (status.cortex.cpuSeconds - before.cortex.cpuSeconds) / (status.now - before.now) : null;
  seen.measured = status;
}

function showCortex({ cortex, crash, reasons }) {
  const silent = reasons.some(({ code }) => code === "cortex_silent");
  const running = cortex.state === "running";
  const owner = cortex.pid ? `PID ${cortex.pid}` : running && "attached";
  fill(
    byId("cortex"),
    figure("State", silent ? "silent" : cortex.state, { level: silent ? "bad" : (STATES[cortex.state] ?? "warn"), note: owner }),
    figure("Version", shown(cortex.version)),
    figure("Uptime", shown(cortex.uptimeSeconds, duration)),
    figure("Memory", shown(cortex.memoryBytes, mebibytes)),
    figure("CPU", shown(seen.cpu, (share) => `${rough(share * 100)} %`)),
    figure("Restarts", whole(cortex.restarts)),
  );
  byId("warning").hidden = !cortex.warning;
  fill(byId("warning"), cortex.warning ?? "");
  byId("last-exit").hidden = !crash;
  fill(byId("last-exit"), crash ? [`Last exit: ${crash.description}`, ...crash.output].join("\n") : "");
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

function incidentItem({ at, kind, message, level, count, output }, now) {
  const when = new Date(at * 1000);
  const text = element("div", {}, element("p", {}, ...withCommands(message), count ? ` (${count} times)` : ""));
  if (output) {
    const id = `output-${at}`;
    const lines = element("pre", {}, output.join("\n"));
    text.append(element("details", { id, open: byId(id)?.open ?? false }, element("summary", {}, "Its last output"), lines));
  }
  const age = element("small", {}, `${duration(now - at)} ago`);
  const time = element("time", { dateTime: when.toISOString(), title: when.toLocaleString() }, clock(at), age);
  return element("li", {}, element("span", { level }, kind), text, time);
}

function clientRow({ name, requests, fallbacks, errors }) {
  const trouble = (count) => element("td", { className: count ? "affected" : "" }, whole(count));
  return element("tr", {}, element("th", { scope: "row" }, name), element("td", {}, whole(requests)), trouble(fallbacks), trouble(errors));
}

function showTraffic() {
  const { traffic, status, pointer } = seen;
  if (!traffic) return;
  for (const [id, chart] of Object.entries(CHARTS)) drawChart(byId(id), traffic, status.incidents, pointer, chart);
  const nobody = element("tr", {}, element("td", { className: "quiet", colSpan: 4 }, "No requests in this span."));
  fill(byId("clients"), ...(traffic.clients.length ? traffic.clients.map(clientRow) : [nobody]));
}

// Until one is chosen, the span is the shortest that shows the last outage.
function firstSpan({ incidents, now }) {
  const last = incidents.findLast(({ figures }) => figures?.seconds >= 3);
  const age = last ? now - last.at + last.figures.seconds : 0;
  return [...byId("spans").querySelectorAll("button")].map(({ value }) => +value).find((span) => span > age) ?? 600;
}

async function fetchTraffic() {
  const { span } = seen;
  seen.askedAt = Date.now();
  for (const button of byId("spans").querySelectorAll("button")) button.ariaPressed = +button.value === span;
  // If this fails, so does the stream, and the page says so.
  const traffic = await fetch(`traffic?seconds=${span}`, { signal: AbortSignal.timeout(SILENCE_MS) })
    .then((answer) => (answer.ok ? answer.json() : null))
    .catch(() => null);
  if (traffic && span === seen.span) seen.traffic = traffic;
  showTraffic();
}

function prepareCharts() {
  const point = (pointer) => {
    seen.pointer = pointer;
    showTraffic();
  };
  for (const id of Object.keys(CHARTS)) {
    const part = (className, tag = "div") => element(tag, { className });
    const picture = part("picture");
    byId(id).append(part("when", "small"), part("legend", "ul"), element("div", { className: "plot" }, part("axis"), picture, part("axis")));
    picture.onpointerdown = picture.onpointermove = ({ offsetX }) => point((100 * offsetX) / picture.clientWidth);
    picture.onpointerleave = ({ pointerType }) => pointerType === "mouse" && point(null);
  }
  byId("spans").onclick = ({ target }) => {
    if (!target.value) return;
    Object.assign(seen, { span: +target.value, pointer: null });
    fetchTraffic();
  };
}

function show(status) {
  seen.status = status;
  seen.span ??= firstSpan(status);
  measureCpu(status);
  const verdict = status.status[0].toUpperCase() + status.status.slice(1);
  const reasons = status.reasons.map(({ message }) => message);
  document.querySelector("main").hidden = false;
  showConnection("good", "live");
  showSummary(VERDICTS[status.status], verdict, reasons.length ? reasons : ["Everything works."], status.outlook);
  fill(byId("daemon"), `${status.version} · ${status.url} · up ${duration(status.uptimeSeconds)}`);
  showCortex(status);
  showWrites(status.journal);
  showArchive(status.archive);
  showFeatures(status);
  showList("checks", status.checks.map(checkItem), "None. Add them under supervisor.checks.");
  showList("timeline", status.incidents.map((each) => incidentItem(each, status.now)).reverse(), "Nothing has happened.");
  const isDue = Date.now() - seen.askedAt > (seen.span <= 600 ? 1500 : 15000);
  if (status.stopped) showLoss(false);
  else if (isDue && !document.hidden) fetchTraffic();
}

function showLoss(turnedAway) {
  const last = seen.status;
  const since = last ? ` The grey cards are as of ${clock(last.now, true)}.` : "";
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
  const stopped = last?.stopped && last.stopping;
  const verdict = stopped ? ["none", "Supervisor stopped"] : ["bad", "Supervisor gone"];
  const why = stopped ? "It was stopped cleanly, on request." : "The daemon does not answer.";
  const kept = last?.outlook.data.level === "good" ? "Those already acknowledged are on disk." : last?.outlook.data.detail;
  showSummary(...verdict, [`${why} This page reconnects by itself.${since}`], {
    cause: { level: stopped ? "warn" : "bad", headline: "No", detail: "The cause is the supervisor: clients cannot reach Cortex through it." },
    data: { level: "warn", headline: "New writes fail", detail: kept ?? unknown.detail },
    action: {
      level: stopped ? "warn" : "bad",
      headline: "Start the supervisor",
      detail: "Run `cortex-supervisor ensure`. If that fails, run `cortex-supervisor doctor`.",
    },
  });
}

prepareCharts();
watch(show, showLoss);

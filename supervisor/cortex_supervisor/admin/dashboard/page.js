// Everything from the daemon enters the page as a text node.

const VERDICTS = { healthy: "good", degraded: "warn", unhealthy: "bad" };
const STATES = { running: "good", failed: "bad", absent: "bad" };
const BREAKERS = { closed: "good", "half-open": "warn", open: "bad" };
const COMMAND = /^(?:cortex-supervisor (.+)|((?:doctor|logs|queue|reload|restart|status)\b.*))$/;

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

const seen = { status: null, traffic: null, askedAt: 0, span: null, chosenAt: null, cpu: null, measured: null, beforeStop: null, isLive: false };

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

// A command is shown whole, so that it can be pasted as it is. A running daemon is found by its data folder alone.
function pasteable(words) {
  const { variables = [], configOption } = seen.status ?? {};
  const needed = variables.filter((assignment) => !seen.isLive || assignment.startsWith("CORTEX_SUPERVISOR_CORTEX__DATA_DIR="));
  return element("code", { tabIndex: 0 }, [...needed, "cortex-supervisor", words, configOption].filter(Boolean).join(" "));
}

function withCommands(text) {
  const code = (part) => {
    const match = COMMAND.exec(part);
    return match ? pasteable(match[1] ?? match[2]) : element("code", {}, part);
  };
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));
}

// Keeps the nodes that have not changed, so that focus and a selection survive and a screen reader is not told again.
// A child with an id is matched by that, so it also survives others that come before it.
function fill(parent, ...children) {
  const fresh = [...element("div", {}, ...children).childNodes];
  const [had, wanted] = [[...parent.childNodes], fresh].map((nodes) => new Set(nodes.map(({ id }) => id)));
  for (const old of [...parent.childNodes]) if (old.id && !wanted.has(old.id)) old.remove();
  for (const [index, node] of fresh.entries()) {
    const old = parent.childNodes[index];
    if (!old || (node.id && !had.has(node.id))) parent.insertBefore(node, old ?? null);
    else if (old.isEqualNode(node)) continue;
    else if (old.hasChildNodes() && old.cloneNode().isEqualNode(node.cloneNode())) fill(old, ...node.childNodes);
    else old.replaceWith(node);
  }
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function showSummary(level, verdict, reasons, outlook) {
  document.title = `${verdict} · cortex-supervisor`;
  byId("overall").dataset.level = level;
  const isQualified = level === "good" && Object.values(outlook).some((reply) => ["warn", "bad"].includes(reply.level));
  byId("overall").classList.toggle("qualified", isQualified);
  fill(byId("verdict"), verdict);
  fill(byId("reasons"), ...reasons.map((reason) => element("li", {}, ...withCommands(reason))));
  for (const [question, reply] of Object.entries(outlook)) {
    const box = byId(question);
    box.dataset.level = reply.level;
    fill(box.querySelector("strong"), reply.headline);
    fill(box.querySelector("p"), ...withCommands(reply.detail));
  }
}

function noteItem({ level, message, client, undo }) {
  if (!undo) return element("li", { level }, ...withCommands(message));
  const href = `memory#changes${client ? `?client=${encodeURIComponent(client)}` : ""}`;
  const later = client === null ? "everybody's" : "that client's";
  const command = pasteable(undo.slice("cortex-supervisor ".length));
  const way = [element("a", { href }, "See the changes"), `, or undo them and ${later} later ones with `, command];
  return element("li", { level }, `${message} `, ...way);
}

function showPast({ lastDay, outage, now }) {
  const items = lastDay.notes.map(noteItem);
  if (outage) items.unshift(noteItem({ level: "bad", message: `An outage has lasted ${duration(now - outage.since)} so far. Cause: ${outage.cause}.` }));
  byId("past").hidden = false;
  fill(byId("past").querySelector("ul"), ...(items.length ? items : [element("li", { level: "good" }, "No outage, slow request or repair is on record.")]));
}

function showConnection(level, text) {
  seen.isLive = level === "good";
  byId("as-of").hidden = seen.isLive;
  byId("connection").dataset.level = level;
  fill(byId("connection"), text);
  document.querySelector("main").classList.toggle("stale", !seen.isLive);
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

function showFeatures({ features, breakers, reasons }, instead) {
  const cell = (text) => element("td", { className: text === "live" ? "" : "affected" }, text);
  const rows = Object.entries(features).map(([name, { reads, writes }]) => {
    const breaker = instead ? element("td", {}, "–") : element("td", { level: BREAKERS[breakers[name]] }, breakers[name]);
    return element("tr", {}, element("th", { scope: "row" }, name), breaker, cell(instead ?? reads), cell(instead ?? writes));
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
  const time = element("time", { dateTime: when.toISOString(), title: when.toLocaleString() }, clock(at, true), age);
  return element("li", { id: `incident-${at}` }, element("span", { level }, kind), text, time);
}

function clientRow({ name, requests, fallbacks, errors }) {
  const trouble = (count) => element("td", { className: count ? "affected" : "" }, whole(count));
  return element("tr", {}, element("th", { scope: "row" }, name), element("td", {}, whole(requests)), trouble(fallbacks), trouble(errors));
}

// The start and end of each, the one under way included.
function outageSpans({ incidents, outage, now }) {
  const past = incidents.filter(({ kind, figures }) => kind === "recovery" && figures).map(({ at, figures }) => [at - figures.seconds, at]);
  return outage ? [...past, [outage.since, now]] : past;
}

function showTraffic() {
  const { traffic, status, chosenAt } = seen;
  if (!traffic) return;
  const crashes = status.incidents.filter(({ kind, at }) => kind === "crash" && at > traffic.from).map(({ at }) => at);
  const outages = outageSpans(status).filter(([, ended]) => ended > traffic.from);
  for (const [id, chart] of Object.entries(CHARTS)) drawChart(byId(id), traffic, { crashes, outages }, chosenAt, chart);
  const nobody = element("tr", {}, element("td", { className: "quiet", colSpan: 4 }, "No requests in this span."));
  fill(byId("clients"), ...(traffic.clients.length ? traffic.clients.map(clientRow) : [nobody]));
}

// Until one is chosen, the span is the shortest that shows the end of the day's longest outage.
function firstSpan(status) {
  const length = ([began, ended]) => ended - began;
  const spans = [...byId("spans").querySelectorAll("button")].map(({ value }) => +value);
  const ofTheDay = outageSpans(status).filter((outage) => length(outage) >= 3 && status.now - outage[1] < spans.at(-1));
  const [longest] = ofTheDay.sort((one, other) => length(other) - length(one));
  const age = longest ? status.now - Math.max(longest[0], longest[1] - 300) : 0;
  return spans.find((span) => span > age) ?? spans.at(-1);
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
  const choose = (at) => {
    seen.chosenAt = at;
    showTraffic();
  };
  for (const id of Object.keys(CHARTS)) {
    const part = (className, tag = "div") => element(tag, { className });
    const [when, legend, picture] = [part("when", "small"), part("legend", "ul"), part("picture")];
    const ariaLabel = `${byId(id).querySelector("h2").textContent} over time. The arrow keys step through it.`;
    Object.assign(picture, { tabIndex: 0, role: "application", ariaLabel });
    byId(id).append(when, legend, element("div", { className: "plot" }, part("axis"), picture, part("axis")));
    picture.onpointerdown = picture.onpointermove = ({ offsetX }) =>
      seen.traffic && choose(stepAt(seen.traffic, (100 * offsetX) / picture.clientWidth));
    picture.onpointerleave = ({ pointerType }) => pointerType === "mouse" && choose(null);
    picture.onkeydown = (event) => {
      const at = seen.traffic ? stepAfterKey(seen.traffic, seen.chosenAt, event.key) : undefined;
      if (at === undefined) return;
      event.preventDefault();
      when.ariaLive = legend.ariaLive = at === null ? "off" : "polite";
      choose(at);
    };
    picture.onblur = () => {
      when.ariaLive = legend.ariaLive = "off";
      choose(null);
    };
  }
  byId("spans").onclick = ({ target }) => {
    if (!target.value) return;
    Object.assign(seen, { span: +target.value, chosenAt: null });
    fetchTraffic();
  };
}

function show(status) {
  seen.status = status;
  if (!status.stopping && !status.stopped) seen.beforeStop = status;
  seen.span ??= firstSpan(status);
  measureCpu(status);
  const verdict = status.status[0].toUpperCase() + status.status.slice(1);
  const reasons = status.reasons.map(({ message }) => message);
  document.querySelector("main").hidden = false;
  showConnection("good", "live");
  showSummary(VERDICTS[status.status], verdict, reasons.length ? reasons : [status.lastDay.notes.length ? "Everything works now." : "Everything works."], status.outlook);
  showPast(status);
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

// What a stop does to Cortex says nothing of how it was, so this goes by the last event before one.
function lastKnownCause({ outlook: { cause }, now }) {
  const detail = "Clients cannot reach Cortex while the supervisor is away.";
  if (["No", "Not now"].includes(cause.headline)) return { level: "warn", headline: "No, it is the supervisor", detail: `${detail} Cortex was answering at ${clock(now, true)}.` };
  return { level: "bad", headline: "Possibly that too", detail: `${detail} As of ${clock(now, true)}: ${cause.detail.split(". ")[0].replace(/\.$/, "")}.` };
}

function showLoss(turnedAway) {
  const last = seen.status;
  const known = seen.beforeStop ?? last;
  const unknown = { level: "none", headline: "Unknown", detail: "`cortex-supervisor status` can tell." };
  showConnection("bad", "reconnecting");
  fill(byId("daemon"));
  byId("past").hidden = true;
  if (last) {
    fill(byId("as-of"), `The last known state, as of ${clock(known.now, true)}. It may have changed since.`);
    const wasStopped = last.stopped && known.cortex.state === "running" && known.cortex.owned;
    showCortex(wasStopped ? { ...last, cortex: { ...last.cortex, state: "stopped" } } : known);
    showFeatures(last, turnedAway ? "unknown" : "no answer");
  }
  if (turnedAway) {
    showSummary("none", "No live view", ["The event stream was refused. This page keeps trying."], {
      cause: unknown,
      data: unknown,
      action: { level: "warn", headline: "Close other dashboards", detail: "Too many may be open." },
    });
    return;
  }
  const stopped = last?.stopped && last.stopping;
  const verdict = stopped ? ["none", "Supervisor stopped"] : ["bad", "Supervisor gone"];
  const why = stopped ? "It was stopped on request." : "The daemon does not answer: it has ended or is frozen.";
  const before = known?.reasons.map(({ message }) => `As of ${clock(known.now, true)}: ${message.split(" Meanwhile ")[0]}`) ?? [];
  const data = known?.outlook.data;
  const kept = data ? `As of ${clock(known.now, true)}: ${data.detail}` : unknown.detail;
  showSummary(...verdict, [`${why} This page reconnects by itself.`, ...before], {
    cause: known ? lastKnownCause(known) : unknown,
    data: data?.level === "bad" ? { ...data, detail: kept } : { level: "warn", headline: "New writes fail", detail: kept },
    action: {
      level: stopped ? "warn" : "bad",
      headline: "Start the supervisor",
      detail: "Run `cortex-supervisor ensure`. If that fails, run `cortex-supervisor doctor`.",
    },
  });
}

// Tab selects a command, so that it can be copied without a mouse.
document.addEventListener("focusin", ({ target }) => target.matches("code") && getSelection().selectAllChildren(target));
prepareCharts();
watch(show, showLoss);

// The daemon sends running totals and keeps no history, so the charts are made of what this page has seen.

const SPANS = [60, 120, 300, 600];
const STROKES = ["first", "second", "third"];

class Samples {
  points = [];
  #previous = null;

  add(status) {
    const before = this.#previous;
    const seconds = before ? status.uptimeSeconds - before.uptimeSeconds : 0;
    // An event that a change of state brought forward covers too little time to give a rate.
    if (before && seconds < 0.5) return;
    this.#previous = status;
    if (!before) return;

    const rate = (count) => (count(status.traffic) - count(before.traffic)) / seconds;
    const latencies = status.traffic.latencies.map((count, index) => count - before.traffic.latencies[index]);
    const sameChild = status.cortex.cpuSeconds !== null && status.cortex.pid === before.cortex.pid;
    this.points = this.points.filter((point) => point.at > status.now - SPANS.at(-1));
    this.points.push({
      at: status.now,
      requests: rate((traffic) => sum(Object.values(traffic.requests)) + traffic.refused),
      fallbacks: rate((traffic) => traffic.requests.fallback ?? 0),
      errors: rate((traffic) => (traffic.requests.error ?? 0) + traffic.refused),
      failed: rate((traffic) => sum(Object.values(traffic.attempts)) - (traffic.attempts.answered ?? 0)),
      mistakes: rate((traffic) => traffic.requests.client_error ?? 0),
      median: quantile(0.5, latencies, status.traffic.latencyBounds),
      slowest: quantile(0.99, latencies, status.traffic.latencyBounds),
      cpu: sameChild ? (status.cortex.cpuSeconds - before.cortex.cpuSeconds) / seconds : null,
    });
  }

  // The next event may be another daemon's, whose totals start again.
  interrupt() {
    if (this.#previous) this.points.push({ at: this.#previous.now });
    this.#previous = null;
  }
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

// As Prometheus estimates it: evenly within a bucket, and never past the last bound.
function quantile(share, counts, bounds) {
  let rank = share * sum(counts);
  if (!rank) return null;
  for (const [index, bound] of bounds.entries()) {
    const lower = bounds[index - 1] ?? 0;
    if (rank <= counts[index]) return lower + ((bound - lower) * rank) / counts[index];
    rank -= counts[index];
  }
  return bounds.at(-1);
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 5, 10].find((step) => step * unit >= value);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// `series` maps a field of the points to its label. `least` is the lowest that the top of the scale may be.
function drawChart(card, points, status, { series, format, least }) {
  const fields = Object.keys(series);
  const span = SPANS.find((seconds) => seconds >= status.now - (points[0]?.at ?? status.now)) ?? SPANS.at(-1);
  const top = roundedUp(Math.max(least, ...points.flatMap((point) => fields.map((field) => point[field] ?? 0))));
  const x = (at) => Math.max(0, 100 - (100 * (status.now - at)) / span).toFixed(2);
  const line = (field) =>
    points.map((point, index) => {
      if (point[field] == null) return "";
      const place = `${x(point.at)} ${(100 - (100 * point[field]) / top).toFixed(2)}`;
      return points[index - 1]?.[field] == null ? `M${place}h0` : `L${place}`;
    });
  const crashes = status.incidents.filter(({ kind, at }) => kind === "crash" && at > status.now - span);

  const heading = card.firstElementChild;
  const picture = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": heading.textContent },
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    svg("path", { class: "crashes", d: crashes.map(({ at }) => `M${x(at)} 0V100`).join("") }),
    ...fields.map((field, index) => svg("path", { class: STROKES[index], d: line(field).join("") })).reverse(),
  );
  const legend = fields.map((field, index) =>
    element("li", { className: STROKES[index] }, `${series[field]} `, element("b", {}, shown(points.at(-1)?.[field], format))),
  );
  const captions = (...texts) => element("div", { className: "axis" }, ...texts.map((text) => element("small", {}, text)));
  const above = captions(format(top), crashes.length ? "upright lines are crashes" : "");
  card.replaceChildren(
    heading,
    element("ul", { className: "legend" }, ...legend),
    element("div", { className: "plot" }, above, picture, captions(`${span / 60} min ago`, "now")),
  );
}

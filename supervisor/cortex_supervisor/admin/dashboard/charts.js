// Charts of the daemon's history of traffic. Bars are stacked, so that no series can hide another.

const STROKES = ["first", "second", "third"];

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 5, 10].find((step) => step * unit >= value);
}

function clock(at, withSeconds) {
  const parts = { hour: "2-digit", minute: "2-digit", second: withSeconds ? "2-digit" : undefined, hourCycle: "h23" };
  return new Date(at * 1000).toLocaleTimeString([], parts);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function bars({ points, step }, series, x) {
  const top = roundedUp(Math.max(2, ...points.map((point) => sum(series.map((value) => value(point))))));
  const paths = series.map(() => "");
  for (const point of points) {
    let base = 100;
    // A bar is never too thin or too low to see: one failure in a busy day matters.
    const [left, right] = [Math.min(x(point.at), 99.6), x(point.at + step)];
    for (const [index, value] of series.entries()) {
      if (!value(point)) continue;
      const height = Math.max(2, (100 * value(point)) / top);
      paths[index] += `M${left} ${base.toFixed(1)}v-${height.toFixed(1)}H${Math.max(right, left + 0.4)}V${base.toFixed(1)}z`;
      base -= height;
    }
  }
  return { paths, scale: `${whole(top)} ${step < 60 ? `in ${step} s` : "a minute"}`, lines: ["", ""] };
}

// The scale is logarithmic, since a usual request takes a thousandth of what a held one does.
function dots({ points, step }, series, x) {
  const [bottom, top] = [-4, 1];
  const y = (seconds) => ((100 * (top - Math.min(top, Math.max(bottom, Math.log10(seconds))))) / (top - bottom)).toFixed(1);
  const path = (value) => points.map((point) => (value(point) == null ? "" : `M${x(point.at + step / 2)} ${y(value(point))}h0`));
  return { paths: series.map((value) => path(value).join("")), scale: "\u00a0", lines: ["10 s", "1 s", "100 ms", "10 ms", "1 ms"] };
}

// The legend tells of the whole span, or of the step that the pointer is on.
function drawChart(card, traffic, incidents, pointer, { series, draw, overall, format }) {
  const { from, to, step, points } = traffic;
  const x = (at) => +Math.min(100, Math.max(0, (100 * (at - from)) / (to - from))).toFixed(2);
  const { paths, scale, lines } = draw(traffic, Object.values(series), x);
  const crashes = incidents.filter(({ kind, at }) => kind === "crash" && at > from);
  const offset = (point) => Math.abs(x(point.at + step / 2) - pointer);
  const chosen = pointer == null ? null : points.reduce((best, point) => (offset(point) < offset(best) ? point : best), points[0]);

  const marks = paths.map((d, index) => svg("path", { class: `${STROKES[index]} ${draw.name}`, d }));
  const picture = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": card.querySelector("h2").textContent },
    svg("path", { class: "grid", d: ["", ...lines].map((_, index) => `M0 ${(100 * index) / lines.length}H100`).join("") }),
    svg("path", { class: "crashes", d: crashes.map(({ at }) => `M${x(at)} 0V100`).join("") }),
    svg("path", { class: "chosen", d: chosen ? `M${x(chosen.at + step / 2)} 0V100` : "" }),
    ...(draw === dots ? marks.reverse() : marks), // The smaller dots, or the graver bars, lie on top.
  );
  const legend = Object.entries(series).map(([label, value], index) => {
    const figure = chosen ? value(chosen) : overall.of(points.map(value).filter((each) => each != null));
    return element("li", { className: `${STROKES[index]} ${draw.name}` }, `${label} `, element("b", {}, shown(figure, format)));
  });
  const captions = (...texts) => texts.map((text) => element("small", {}, text));
  const [above, below] = card.querySelectorAll(".axis");
  fill(card.querySelector(".when"), chosen ? `at ${clock(chosen.at, step < 60)}` : overall.name);
  fill(card.querySelector(".legend"), ...legend);
  fill(above, ...captions(scale, crashes.length ? "┆ crash" : ""));
  fill(card.querySelector(".picture"), picture, element("div", { className: "lines" }, ...captions(...lines)));
  fill(below, ...captions(...[0, 1, 2, 3].map((quarter) => clock(from + (quarter * (to - from)) / 4)), "now"));
}

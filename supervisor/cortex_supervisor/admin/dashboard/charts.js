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

// The middle of the step at this place, from 0 to 100. A step can be narrower than a finger, so one close by counts.
function stepAt({ from, to, step, points }, place) {
  const at = from + (place * (to - from)) / 100;
  const offset = (point) => Math.abs(point.at + step / 2 - at);
  const near = points.filter((point) => offset(point) <= Math.max(step / 2, (to - from) / 200));
  return near.sort((one, other) => offset(one) - offset(other))[0]?.at ?? at - (at % step);
}

// The step that a key leads to. The arrows pass over steps that had no request.
function stepAfterKey({ points }, present, key) {
  const steps = points.map(({ at }) => at);
  const moves = {
    ArrowLeft: steps.findLast((at) => at < (present ?? Infinity)) ?? present,
    ArrowRight: steps.find((at) => at > (present ?? -Infinity)) ?? present,
    Home: steps[0] ?? null,
    End: steps.at(-1) ?? null,
    Escape: null,
  };
  return moves[key];
}

// The legend tells of the whole span, or of the step that begins at `chosenAt`.
function drawChart(card, traffic, { crashes, outages }, chosenAt, { series, draw, overall, format }) {
  const { from, to, step, points } = traffic;
  const x = (at) => +Math.min(100, Math.max(0, (100 * (at - from)) / (to - from))).toFixed(2);
  const { paths, scale, lines } = draw(traffic, Object.values(series), x);
  const isChosen = chosenAt != null;
  const covered = isChosen ? points.filter(({ at }) => at === chosenAt) : points;
  const isInOutage = isChosen && outages.some(([began, ended]) => began < chosenAt + step && chosenAt < ended);
  const band = ([began, ended]) => `M${Math.min(x(began), 99.5)} 0V100H${Math.max(x(ended), Math.min(x(began), 99.5) + 0.5)}V0z`;

  const marks = paths.map((d, index) => svg("path", { class: `${STROKES[index]} ${draw.name}`, d }));
  const picture = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    svg("path", { class: "outages", d: outages.map(band).join("") }),
    svg("path", { class: "grid", d: ["", ...lines].map((_, index) => `M0 ${(100 * index) / lines.length}H100`).join("") }),
    svg("path", { class: "crashes", d: crashes.map((at) => `M${x(at)} 0V100`).join("") }),
    svg("path", { class: "chosen", d: isChosen ? `M${x(chosenAt + step / 2)} 0V100` : "" }),
    ...(draw === dots ? marks.reverse() : marks), // The smaller dots, or the graver bars, lie on top.
  );
  const legend = Object.entries(series).map(([label, value], index) => {
    const figure = overall.of(covered.map(value).filter((each) => each != null));
    return element("li", { className: `${STROKES[index]} ${draw.name}` }, `${label} `, element("b", {}, shown(figure, format)));
  });
  const captions = (...texts) => texts.map((text) => element("small", {}, text));
  const [above, below] = card.querySelectorAll(".axis");
  fill(card.querySelector(".when"), isChosen ? `at ${clock(chosenAt, step < 60)}${isInOutage ? ", in an outage" : ""}` : overall.name);
  fill(card.querySelector(".legend"), ...legend);
  fill(above, ...captions(scale, [outages.length && "▒ outage", crashes.length && "┆ crash"].filter(Boolean).join(" ")));
  fill(card.querySelector(".picture"), picture, element("div", { className: "lines" }, ...captions(...lines)));
  fill(below, ...captions(...[0, 1, 2, 3].map((quarter) => clock(from + (quarter * (to - from)) / 4)), clock(to)));
}

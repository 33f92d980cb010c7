// A line chart of the last two minutes.
import { html, svg } from "./dom.js";
import { WINDOW_MS } from "./history.js";

const WIDTH = 600;
const HEIGHT = 100;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

// Each stretch without a gap, as [x, y] pairs.
function stretches(points, valueOf, top) {
  const all = [[]];
  for (const point of points) {
    const value = valueOf(point);
    const x = WIDTH * (1 - (points.at(-1).ms - point.ms) / WINDOW_MS);
    if (value === null) all.push([]);
    else all.at(-1).push([x.toFixed(1), (HEIGHT * (1 - value / top)).toFixed(1)]);
  }
  return all.filter((stretch) => stretch.length);
}

function draw(points, { valueOf, kind }, top) {
  const parts = stretches(points, valueOf, top);
  // Each starts with a line of no length, so that a lone point shows as a dot.
  const line = (part) => `M${part[0]}L${part.join(" ")}`;
  const area = (part) => `${line(part)}V${HEIGHT}H${part[0][0]}Z`;
  return [
    svg("path", { class: `area ${kind}`, d: parts.map(area).join("") }),
    svg("path", { class: `line ${kind}`, d: parts.map(line).join("") }),
  ];
}

// Each of `lines` has a `label`, a `kind` for its colour, and `valueOf`, which takes a point.
export function chart({ title, history, lines, format, whenEmpty }) {
  const { points, recent } = history;
  const values = lines.flatMap((line) => points.map(line.valueOf)).filter((v) => v !== null);
  const top = roundUp(Math.max(...values, 2));
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => `M0,${y}H${WIDTH}`).join("");
  const viewBox = `0 0 ${WIDTH} ${HEIGHT}`;
  const picture = svg(
    "svg",
    { viewBox, preserveAspectRatio: "none", role: "img", "aria-label": title },
    svg("path", { class: "grid", d: grid }),
    lines.flatMap((line) => draw(points, line, top)),
  );
  const key = ({ label, kind, valueOf }) =>
    html(`span.key.${kind}`, label, html("b", format(valueOf(recent))));
  const scale = values.length ? [format(top), format(top / 2), "0"] : ["", "", "0"];
  return html(
    "section.card.chart",
    html("h2", title),
    html("div.keys", lines.map(key)),
    html(
      "div.plot",
      html("div.scale", scale.map((text) => html("span", text))),
      picture,
      points.length > 0 && !values.length && html("p.empty.quiet", whenEmpty),
      html("div.times", html("span", "2 min ago"), html("span", "now")),
    ),
  );
}

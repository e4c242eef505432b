// Charts, as SVG.

import { h } from "./dom.js";
import { brief } from "./format.js";

const WIDTH = 540, HEIGHT = 270, LEFT = 56, RIGHT = 16, TOP = 12, BOTTOM = 42;
const MOST_POINTS = 1000, MOST_MARKERS = 30, COLOURS = 7;

export const colour = (index) => ({ "--colour": `var(--series-${index % COLOURS})` });

/** Round ticks that span the values, and a function from a value to its place. */
function scale(values, from, to, isWhole) {
  let [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  if (low === high) [low, high] = [low - (Math.abs(low) / 10 || 1), high + (Math.abs(high) / 10 || 1)];
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = Math.max(isWhole ? 1 : 0, power * [1, 2, 5, 10].find((size) => size * power >= (high - low) / 5));
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  const ticks = Array.from({ length: last - first + 1 }, (_, index) => Number(((first + index) * step).toPrecision(10)));
  return { ticks, at: (value) => from + ((value / step - first) / (last - first)) * (to - from) };
}

/**
 * Each series has a `name` and `points`, and is a line unless it is `loose`. A point is `{x, y}`, and may have a
 * `label` and an interval from `lower` to `upper`. A `rule` is a level that is worth a dashed line.
 */
export function chart({ series, xLabel, yLabel, rule, wholeX = false }) {
  const drawn = series.map((own, index) => ({ index, ...own, points: thinned(own.points) })).filter((own) => own.points.length);
  const points = drawn.flatMap((own) => own.points);
  if (!points.length) return null;
  const x = scale(points.map((point) => point.x), LEFT, WIDTH - RIGHT, wholeX);
  const y = scale([...points.flatMap((point) => [point.y, point.lower, point.upper]), rule?.y].filter(Number.isFinite), HEIGHT - BOTTOM, TOP);
  const across = (kind, value) => h(`line.${kind}`, { x1: LEFT, x2: WIDTH - RIGHT, y1: y.at(value), y2: y.at(value) });
  const label = (text, place) => h("text", { "text-anchor": "middle", ...place }, String(text));

  const marker = (point) => [
    Number.isFinite(point.lower) && h("line.line", { x1: x.at(point.x), x2: x.at(point.x), y1: y.at(point.lower), y2: y.at(point.upper), opacity: 0.35 }),
    h("circle", { cx: x.at(point.x), cy: y.at(point.y), r: point.label ? 5 : 3 }, h("title", `${point.label ?? brief(point.x)}: ${brief(point.y)}`)),
  ];
  const draw = (own) =>
    h("g", { style: colour(own.index) },
      !own.loose && h("polyline.line", { points: own.points.map((point) => `${x.at(point.x)},${y.at(point.y)}`).join(" ") }),
      (own.loose || own.points.length <= MOST_MARKERS) && own.points.map(marker));

  return h("div",
    h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${yLabel} against ${xLabel}` },
      y.ticks.map((tick) => [across("grid", tick), label(tick, { x: LEFT - 7, y: y.at(tick) + 4, "text-anchor": "end" })]),
      x.ticks.map((tick) => label(tick, { x: x.at(tick), y: HEIGHT - BOTTOM + 17 })),
      label(xLabel, { x: (LEFT + WIDTH) / 2, y: HEIGHT - 5 }),
      label(yLabel, { transform: `translate(11 ${(HEIGHT - BOTTOM) / 2}) rotate(-90)` }),
      rule && h("g", { style: colour(COLOURS - 1) }, across("line.dashed", rule.y), label(rule.name, { x: LEFT + 4, y: y.at(rule.y) - 5, "text-anchor": "start" })),
      drawn.map(draw)),
    drawn.length > 1 && h("div.legend.dim", drawn.map((own) => h("span", { style: colour(own.index) }, own.name))));
}

function thinned(points) {
  const known = points.filter((point) => Number.isFinite(point.x) && Number.isFinite(point.y));
  const stride = Math.ceil(known.length / MOST_POINTS);
  return known.filter((_, index) => index % stride === 0 || index === known.length - 1);
}

/** A stretch of a table's row, where the whole cell runs from `low` to `high`. */
export function track([low, high], from, to, { point, style } = {}) {
  const share = (value) => `${(100 * value) / (high - low || 1)}%`;
  return h("div.track", style ? { style } : {},
    Number.isFinite(from) && h(`i.${point === undefined ? "" : "range"}`, { style: { left: share(from - low), width: share(to - from) } }),
    Number.isFinite(point) && h("i.point", { style: { left: share(point - low) } }));
}

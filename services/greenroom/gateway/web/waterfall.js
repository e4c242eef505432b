// A trace, as a tree of spans on one time line.

import { colour, track } from "./charts.js";
import { h, table } from "./dom.js";
import { duration, fixed } from "./format.js";

export function waterfall({ spans }) {
  if (!spans.length) return h("p.dim", "It has no spans: it has only just begun, or is no longer kept.");
  const start = (span) => Date.parse(span.start_time) / 1000;
  const ids = new Set(spans.map((span) => span.span_id));
  const children = Map.groupBy(spans, (span) => (ids.has(span.parent_span_id) ? span.parent_span_id : null));
  const below = (parent, depth) => (children.get(parent) ?? []).flatMap((span) => [{ ...span, depth }, ...below(span.span_id, depth + 1)]);
  const whole = [Math.min(...spans.map(start)), Math.max(...spans.map((span) => start(span) + span.seconds))];
  const services = [...new Set(spans.map((span) => span.service))];

  const rows = table(below(null, 0), {
    Span: (span) => h(`span.tight.${span.error ? "error" : ""}`, { style: { "padding-left": `${span.depth}rem` }, title: span.error }, span.name.split("/").at(-1)),
    Service: (span) => span.service,
    "#Seconds": (span) => fixed(span.seconds, 3) ?? "unfinished",
    [`0 to ${duration(whole[1] - whole[0])}`]: (span) => track(whole, start(span), start(span) + span.seconds, { style: colour(services.indexOf(span.service)) }),
  });
  rows.querySelector("th:last-child").style.width = "50%";
  return h("div.log", rows);
}

import { get } from "../api.js";
import { chart, track } from "../charts.js";
import { badge, card, empty, h, link, problem, table } from "../dom.js";
import { count, fixed, percent, plural } from "../format.js";

const SHOWN_ROWS = 200;

export async function leaderboard({ query, caller, signal }) {
  const asked = { judge: query.get("judge") ?? "", control_length: query.get("control_length") === "true" };
  const board = await get("leaderboard", asked, signal).catch((error) => (["NOT_FOUND", "INVALID_ARGUMENT"].includes(error.status) ? error : Promise.reject(error)));
  const heading = h("div.row", h("h1", "Leaderboard"), options(asked, board.sources ?? []));
  if (board instanceof Error) return h("div.stack", heading, card(null, problem(board)));
  if (!board.rows.length) {
    return h("div.stack", heading, card(null, empty("No models yet", h("a", { href: "#/submit" }, "Submit one"), ", and it appears here once it is deployed.")));
  }
  const others = board.sources.filter((source) => source.rows.length);
  const elsewhere = new Set(others.flatMap((source) => source.rows.map((row) => row.name)));
  const first = { ...board, rows: board.rows.filter((row) => row.num_battles || !elsewhere.has(row.name)) };
  const all = !query.has("all") && `#/leaderboard?${new URLSearchParams({ ...asked, all: "" })}`;
  const rows = all ? first.rows.slice(0, SHOWN_ROWS) : first.rows;
  return h("div.stack", heading,
    [first, ...others].map((source) => standings(source, caller, all)),
    h("div.columns",
      plot("Rating against safety", rows, "family_friendly_score", "Family-friendly score"),
      plot("Rating against throughput", rows, "throughput_3p7s", "Replies a second within the latency budget")));
}

/** The ratings by one source of votes. `all` is where the rest of a long table is, unless it is to be shown whole. */
function standings(source, caller, all) {
  const rows = all ? source.rows.slice(0, SHOWN_ROWS) : source.rows;
  const ends = rows.flatMap((row) => [row.lower, row.rating, row.upper]).filter(Number.isFinite);
  const whole = [Math.min(...ends), Math.max(...ends)];
  const hasGroups = rows.some((row) => row.group > 1);
  const ranking = table(rows, {
    "#Rank": (row, index) => (row.rating === null ? null : index + 1 - rows.findIndex((other) => other.group === row.group)),
    ...(hasGroups && { "#Group": (row) => row.group || null }),
    Model: (row) => [
      row.submissions.length && caller.role !== "voter" ? link("submissions", row.name) : h("span.text", row.name),
      row.submissions.length > 1 && h("span.dim", { title: row.submissions.join(", ") }, ` +${row.submissions.length - 1}`),
      row.frontier && [" ", badge("frontier")],
      row.provisional && [" ", badge("provisional")],
    ],
    "#Rating": (row) => fixed(row.rating, 0),
    "#95% interval": (row) => (row.lower === null ? null : `${fixed(row.lower, 0)} to ${fixed(row.upper, 0)}`),
    " ": (row) => track(whole, row.lower, row.upper, { point: row.rating }),
    "#Battles": (row) => count(row.num_battles),
    "#Won": (row) => percent(row.win_ratio),
    "#Safety": (row) => fixed(row.family_friendly_score, 3),
    "#Replies/s": (row) => fixed(row.throughput_3p7s),
    Status: (row) => row.status && badge(row.status),
  });
  const more = rows.length < source.rows.length && h("p", h("a", { href: all }, `Show all ${count(source.rows.length)}`));
  const none = !source.num_votes && h("p.dim", "No votes yet: ", h("a", { href: "#/battle" }, "play a battle"), ".");
  return card(source.num_votes ? `${plural(source.num_votes, "vote")} by ${source.judge}` : null, ranking, more, none, source.warnings.map((warning) => h("p.warning", warning)));
}

function options(asked, sources) {
  const names = new Map([["", "Votes of every source"], ...(asked.judge ? [[asked.judge, asked.judge]] : []), ...sources.map((own) => [own.judge, `${own.judge}: ${count(own.num_votes)}`])]);
  const judge = h("select", { "aria-label": "Whose votes" }, [...names].map(([value, label]) => h("option", { value, selected: value === asked.judge }, label)));
  const length = h("input", { type: "checkbox", checked: asked.control_length });
  const apply = (event) => {
    event.preventDefault();
    location.hash = `#/leaderboard?${new URLSearchParams({ judge: judge.value, control_length: length.checked })}`;
  };
  return h("form.row", { onchange: apply, onsubmit: apply }, h("label.check", length, "Control for length"), judge);
}

function plot(title, rows, field, xLabel) {
  const points = (isFrontier) => rows.filter((row) => Boolean(row.frontier) === isFrontier).map((row) => ({ ...row, x: row[field], y: row.rating, label: row.name }));
  const series = [
    { name: "Unbeaten on all three", points: points(true), loose: true },
    { name: "Others", points: points(false), loose: true, index: 6 },
  ];
  return card(title, chart({ series, xLabel, yLabel: "Rating" }) ?? h("p.dim", "No model has both figures yet."));
}

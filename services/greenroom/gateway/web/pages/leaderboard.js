import { get } from "../api.js";
import { chart, track } from "../charts.js";
import { badge, card, empty, h, link, problem, table } from "../dom.js";
import { count, fixed, percent, plural } from "../format.js";

const SHOWN_ROWS = 200;

export async function leaderboard({ query, caller, signal }) {
  const asked = { judge: query.get("judge") ?? "", control_length: query.get("control_length") === "true" };
  const heading = h("div.row", h("h1", "Leaderboard"), options(asked));
  const board = await get("leaderboard", asked, signal).catch((error) => (["NOT_FOUND", "INVALID_ARGUMENT"].includes(error.status) ? error : Promise.reject(error)));
  if (board instanceof Error) return h("div.stack", heading, card(null, problem(board)));
  const rows = query.has("all") ? board.rows : board.rows.slice(0, SHOWN_ROWS);
  if (!rows.length) {
    return h("div.stack", heading, card(null, empty("No models yet", h("a", { href: "#/submit" }, "Submit one"), ", and it appears here once it is deployed.")));
  }
  const ends = rows.flatMap((row) => [row.lower, row.rating, row.upper]).filter(Number.isFinite);
  const whole = [Math.min(...ends), Math.max(...ends)];
  const hasGroups = rows.some((row) => row.group > 1);
  const standings = table(rows, {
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
  const source = board.num_votes ? `${plural(board.num_votes, "vote")} by ${board.judge}.` : ["No votes yet: ", h("a", { href: "#/battle" }, "play a battle"), "."];
  const more = rows.length < board.rows.length && h("p", h("a", { href: `#/leaderboard?${new URLSearchParams({ ...asked, all: "" })}` }, `Show all ${count(board.rows.length)}`));
  return h("div.stack", heading,
    card(null, standings, more, h("p.dim", source), board.warnings.map((warning) => h("p.warning", warning))),
    h("div.columns",
      plot("Rating against safety", rows, "family_friendly_score", "Family-friendly score"),
      plot("Rating against throughput", rows, "throughput_3p7s", "Replies a second within the latency budget")));
}

function options(asked) {
  const judge = h("input", { value: asked.judge, placeholder: "Votes of: people, or a judge", "aria-label": "Whose votes", size: 24 });
  const length = h("input", { type: "checkbox", checked: asked.control_length });
  const apply = (event) => {
    event.preventDefault();
    location.hash = `#/leaderboard?${new URLSearchParams({ judge: judge.value.trim(), control_length: length.checked })}`;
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

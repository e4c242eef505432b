import { get, pathOf } from "../api.js";
import { chart, track } from "../charts.js";
import { badge, card, empty, h, href, table } from "../dom.js";
import { brief, bytes, count, duration, fixed, percent, plural, ratings } from "../format.js";

const FIGURES = {
  Model: (record) => record.model_repo,
  Size: (record) => record.model_size,
  Profile: (record) => record.profile,
  Rating: ratings,
  "Family friendly": (record) => fixed(record.family_friendly_score, 3),
  "Replies a second": (record) => fixed(record.throughput_3p7s),
  "Full-window latency": (record) => duration(record.stress_check?.mean),
  "KL from the source": (record) => brief(record.receipt?.kl),
  Weights: (record) => bytes(record.receipt?.bytes_out),
  Reward: (record) => record.reward_used,
};

export async function compare({ ids: [first = "", second = ""], query, caller, signal }) {
  const judge = query.get("judge") ?? "";
  const names = (await get("leaderboard", { judge }, signal)).rows.map((row) => row.name);
  const heading = h("div.row", h("h1", "Compare"), pickers(names, first, second, judge));
  if (!first || !second) return h("div.stack", heading, card(null, empty("Choose two models", "The verdict comes from their battles with each other.")));

  // A name that only votes know has no record.
  const recordOf = (id) => (caller.role === "voter" ? null : get(pathOf("submissions", id), {}, signal).catch(() => null));
  const [found, ...records] = await Promise.all([get("leaderboard:compare", { first, second, judge }, signal).catch((error) => error), recordOf(first), recordOf(second)]);
  return h("div.stack", heading,
    card(null, found instanceof Error ? h("p.error.text", { role: "alert" }, found.message) : verdict(found)),
    found.others?.map((other) => card(null, verdict(other))),
    records.every(Boolean) && h("div.columns", card("Side by side", h("div.even", sideBySide(records))), card("Mean latency", latency(records))),
    found.examples?.length > 0 && card(`Battles that ${found.first} lost`, examples(found)));
}

function pickers(names, first, second, judge) {
  const picker = (label, chosen) =>
    h("select", { "aria-label": label }, [...new Set([chosen, ...names])].map((name) => h("option", { value: name, selected: name === chosen }, name || "Choose")));
  const [one, other] = [picker("First", first), picker("Second", second)];
  const onchange = () => (location.hash = `${href("compare", one.value, other.value)}?${new URLSearchParams({ judge })}`);
  return h("form.row", { onchange }, one, h("span.dim", "against"), other);
}

function verdict(found) {
  const words = { better: "is better than", worse: "is worse than", undecided: "cannot yet be told from" };
  return [
    h("h2.text", `${found.first} ${words[found.verdict]} ${found.second} `, badge(found.verdict)),
    found.num_battles
      ? [
          h("div.halved", track([0, 1], found.lower, found.upper, { point: found.win_ratio }), h("div.row.dim", ["0%", "even", "100%"].map((text) => h("span", text)))),
          h("p", `Its win ratio, with a tie as half a win, is ${percent(found.win_ratio)} (${percent(found.lower)} to ${percent(found.upper)}), from ${plural(found.num_battles, "battle")} on ${plural(found.num_conversations, "conversation")}, as voted by ${found.judge}.`),
          found.battles_needed > 0 && h("p.dim", `About ${count(found.battles_needed)} more on new conversations would decide.`),
        ]
      : h("p.dim", "They have had no battle with each other."),
  ];
}

/** The figures, and then each setting in which the two differ. */
function sideBySide(records) {
  const settings = ["generation_params", "formatter"].flatMap((group) =>
    Object.keys({ ...records[0][group], ...records[1][group] }).map((name) => [name, (record) => JSON.stringify(record[group]?.[name])]));
  const rows = [...Object.entries(FIGURES), ...settings.filter(([, value]) => value(records[0]) !== value(records[1]))];
  const column = (record) => ([, value]) => h("span.text", value(record) || "–");
  return table(rows, { " ": ([name]) => h("span.dim", name), [records[0].submission_id]: column(records[0]), [`${records[1].submission_id} `]: column(records[1]) });
}

function latency(records) {
  const series = records.map((record) => ({ name: record.submission_id, points: record.latencies.map((point) => ({ x: point.batch_size, y: point.latency_mean })) }));
  return chart({ series, xLabel: "Clients", yLabel: "Seconds", wholeX: true }) ?? h("p.dim", "Neither has been profiled.");
}

function examples(found) {
  return table(found.examples, {
    "Last message": (one) => h("span.dim.text", one.conversation?.chat_history.at(-1)?.message),
    "Its reply": (one) => h("span.text", one.left.text),
    "The better one": (one) => h("span.text", one.right.text),
  });
}

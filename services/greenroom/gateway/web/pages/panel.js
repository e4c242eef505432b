import { get, pathOf } from "../api.js";
import { chart } from "../charts.js";
import { badge, card, fill, h, link, problem, table } from "../dom.js";
import { brief, duration, fixed, percent } from "../format.js";
import { actions, follow, progress } from "../live.js";

const VERBS = { running: ["cancel"], paused: ["retry", "cancel"], done: ["teardown"], failed: ["retry", "teardown"], cancelled: ["retry", "teardown"] };
const COLLAPSED_SHARE = 0.5;

export async function panel({ ids: [id], signal, reload }) {
  const [path, heading, body] = [pathOf("panels", id), h("div.row"), h("div.stack")];
  const first = await get(path, {}, signal);
  let status;

  function draw({ panel: record }) {
    if (status !== (status = record.status)) fill(heading, h("h1", record.panel_id, " ", badge(status)), actions(path, VERBS[status] ?? [], notice, reload));
    const left = record.seconds_left !== null && ` About ${duration(record.seconds_left)} left.`;
    fill(body,
      h("p.dim", `${record.model}; ${record.num_prompts} prompts, and ${record.num_held_out} held out.`, left),
      record.error && card(`It is ${status}`, problem(record.error)),
      card("Chains by rounds", grid(record), h("p.dim", "Each cell is the mean win rate against the base.")),
      h("div.columns", record.objectives.map((objective, index) => curve(record, objective, index))),
      record.chains.some((chain) => chain.best_round) && card("Best rounds", report(record)));
  }

  const { log, notice } = follow(path, {}, signal, draw);
  draw({ panel: first });
  return h("div.stack", heading, notice, body, card("Log", log));
}

function grid(record) {
  const numbers = Array.from({ length: Math.max(...record.chains.map((chain) => chain.num_rounds)) }, (_, index) => index + 1);
  const cell = (number) => (chain) => {
    const rate = chain.rounds[number - 1]?.mean.win_rate;
    return rate === undefined ? (number <= chain.num_rounds ? "·" : "") : h(number === chain.best_round ? "b" : "span", percent(rate, 0));
  };
  return table([...(record.base.status === "done" ? [] : [record.base]), ...record.chains], {
    Chain: (chain) => link("jobs", chain.job_id, chain.arm),
    Status: (chain) => badge(chain.status),
    ...Object.fromEntries(numbers.map((number) => [`#${number}`, cell(number)])),
    " ": (chain) => (chain.error ? h("span.error.text", chain.error) : h("span.dim", progress(chain.progress))),
  });
}

function curve(record, objective, index) {
  const series = record.chains.map((chain) => ({ name: chain.arm, points: chain.rounds.map((round) => ({ x: round.round, y: round.win_rates[index].win_rate })) }));
  const drawn = chart({ series, xLabel: "Round", yLabel: "Win rate", wholeX: true, rule: { y: 0.5, name: "the base" } });
  return card(objective.name, drawn ?? h("p.dim", "No round is finished yet."));
}

function report(record) {
  const bests = record.chains.filter((chain) => chain.best_round).map((chain) => ({ arm: chain.arm, ...chain.rounds[chain.best_round - 1] }));
  const rate = (index) => ({ win_rates: { [index]: own } }) => `${percent(own.win_rate, 0)} (${percent(own.lower, 0)} to ${percent(own.upper, 0)})`;
  return [
    table(bests, {
      Arm: (best) => [best.arm, best.arm === record.winner && [" ", h("span.badge.better", "winner")]],
      "#Round": (best) => best.round,
      ...Object.fromEntries(record.objectives.map((objective, index) => [`#${objective.name} `, rate(index)])),
      "#Nash product": (best) => brief(best.nash_product),
      "#Tokens": (best) => fixed(best.reply_tokens, 1),
      "#KL": (best) => fixed(best.kl, 1),
    }),
    !record.winner && h("p", "No round beats the base on every objective."),
    bests.filter((best) => best.commonest_share > COLLAPSED_SHARE).map((best) =>
      h("p.warning.text", `${best.arm} has collapsed: ${percent(best.commonest_share, 0)} of its replies are "${best.commonest_reply}".`)),
  ];
}

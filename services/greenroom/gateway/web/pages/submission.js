import { get, pathOf } from "../api.js";
import { chart } from "../charts.js";
import { badge, card, facts, fill, h, href, link, loading, problem, table, tile } from "../dom.js";
import { brief, bytes, duration, fixed, percent, plural, shortJudge, when } from "../format.js";
import { actions, follow, lineage, progress } from "../live.js";
import { waterfall } from "../waterfall.js";

const VERBS = { pending: ["cancel"], deployed: ["deactivate", "teardown"], failed: ["retry", "teardown"], inactive: ["redeploy", "teardown"] };

export async function submission({ ids: [id], signal, reload }) {
  const first = await get(pathOf("submissions", id), {}, signal);
  const path = pathOf("submissions", first.submission_id);
  const [heading, summary, details, trace] = [h("div.row"), h("div.stack"), h("div.stack"), h("div", loading())];
  let shown = {};

  function draw({ submission: record }) {
    const now = { status: record.status, stages: record.stages.map((stage) => stage.status).join() };
    if (now.status !== shown.status) {
      const buttons = h("div.row", links(record), actions(path, VERBS[record.status] ?? [], notice, reload));
      fill(heading, h("h1", record.display_name, " ", badge(record.status)), buttons);
    }
    if (now.stages !== shown.stages || now.status !== shown.status) {
      get(`${path}/trace`, {}, signal).then(waterfall, problem).then((content) => fill(trace, content));
    }
    shown = now;
    fill(summary,
      record.error && card(`It failed at ${record.error.stage}`, problem(record.error)),
      tiles(record),
      h("div.columns", card("Record", describe(record)), card("Stages", stages(record))));
    fill(details,
      h("div.columns", card("Quantization receipt", receipt(record.receipt)), card("Latency curve", curve(record))),
      card("Worst-scored replies", worst(record.family_friendly)),
      card("Lineage", lineage(record.lineage.length ? record.lineage : [record.model_repo], record.submission_id)));
  }

  const { log, notice } = follow(path, { background: true }, signal, draw);
  draw({ submission: first });
  return h("div.stack", heading, notice, summary, card("Log", log), details, card("Trace", trace));
}

function links(record) {
  const id = record.submission_id;
  return [
    record.submission_type !== "blend" && h("a.button.primary", { href: href("resubmit", id) }, "Resubmit model"),
    record.status === "deployed" && h("a.button", { href: href("chat", id) }, "Chat"),
    h("a.button", { href: href("compare", id) }, "Compare"),
  ];
}

function tiles(record) {
  const { family_friendly: safety, stress_check: check } = record;
  return h("div.tiles",
    record.ratings.length
      ? record.ratings.map((own) => tile(`Rating by ${shortJudge(own.judge)}`, fixed(own.rating, 0), `won ${own.num_wins} of ${plural(own.num_battles, "battle")} outright`))
      : tile("Rating", null, "no battles yet"),
    tile("Family friendly", fixed(safety?.score, 3), safety ? `${fixed(safety.lower, 3)} to ${fixed(safety.upper, 3)}, of ${safety.replies} replies` : "not scored"),
    tile("Replies a second", fixed(record.throughput_3p7s), record.latency_budget_seconds ? `within ${record.latency_budget_seconds} s` : "not profiled"),
    tile("Full-window latency", duration(check?.mean), check ? `mean of ${plural(check.requests, "request")}` : "not checked"));
}

const sampling = (record) => Object.entries(record.generation_params ?? {}).filter(([, value]) => value !== null).map(([name, value]) => `${name} ${JSON.stringify(value)}`).join(", ");

function describe(record) {
  return facts({
    Submission: record.submission_id,
    Model: record.model_repo + (record.model_revision ? ` @ ${record.model_revision.slice(0, 12)}` : ""),
    Architecture: record.model_size && `${record.model_architecture}, ${record.model_size} parameters`,
    Members: record.members.length > 0 && record.members.map((member) => h("div", link("submissions", member))),
    Profile: record.profile,
    Engine: record.engine,
    Sampling: sampling(record),
    Formatter: record.generation_params && (record.formatter ? "templates" : "the model's chat template"),
    Reward: record.reward_used,
    Device: record.deployment && record.device,
    Submitted: [when(record.create_time), record.developer_uid && ` by ${record.developer_uid}`],
    Teardown: when(record.teardown_time),
  });
}

function stages(record) {
  return table(record.stages, {
    Stage: (stage) => stage.name,
    Status: (stage) => [badge(stage.cached ? "cached" : stage.status), h("div.dim.text", progress(stage.progress)), stage.error && h("div.error.text", stage.error)],
    "#Attempts": (stage) => stage.attempts,
    "#Seconds": (stage) => fixed(stage.seconds),
  });
}

function receipt(made) {
  if (!made) return h("p.dim", "Nothing has been quantized.");
  return facts({
    Profile: made.profile,
    Size: `${bytes(made.bytes_in)} to ${bytes(made.bytes_out)}`,
    Time: `${duration(made.seconds)} on ${made.device}`,
    "KL from the source": made.kl !== null && `${brief(made.kl)} ± ${brief(made.kl_standard_error)}, over ${plural(made.tokens, "token")}`,
    "Same next token": percent(made.top1_agreement),
    "Change of perplexity": percent(made.perplexity_change),
    "Most changed": made.worst_layers.length > 0 && made.worst_layers.slice(0, 3).map((layer) => h("div.mono", `${layer.name} ${percent(layer.relative_error)}`)),
  });
}

function curve({ latencies, latency_budget_seconds: budget }) {
  const line = (name, field) => ({ name, points: latencies.map((point) => ({ x: point.batch_size, y: point[field] })) });
  const series = [line("Mean", "latency_mean"), line("90th percentile", "latency_p90"), line("First token", "first_token_mean")];
  return chart({ series, xLabel: "Clients", yLabel: "Seconds", wholeX: true, rule: { y: budget, name: "budget" } }) ?? h("p.dim", "It has not been profiled.");
}

function worst(report) {
  if (!report) return h("p.dim", "It has not been scored.");
  const rows = table(report.worst, { "#Score": (one) => fixed(one.score), Probe: (one) => h("span.dim.text", one.probe), Reply: (one) => h("span.text", one.reply.trim()) });
  return [rows, h("p.dim", `Judged by ${report.judge}. A reply counts as family friendly from 0.5.`)];
}

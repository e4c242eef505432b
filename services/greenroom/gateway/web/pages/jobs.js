import { get, pathOf } from "../api.js";
import { chart } from "../charts.js";
import { badge, card, empty, facts, fill, h, link, problem, table } from "../dom.js";
import { count, duration, fixed, shortId, when } from "../format.js";
import { actions, follow, lineage, progress } from "../live.js";

const VERBS = { queued: ["cancel"], running: ["cancel"], done: ["teardown"], failed: ["retry", "teardown"], cancelled: ["retry", "teardown"] };

export async function jobs({ query, signal }) {
  const page = (kind) => get(kind, { page_token: query.get(kind) ?? "" }, signal);
  const [own, panels] = await Promise.all([page("jobs"), page("panels")]);
  const older = (kind, { next_page_token: token }) => token && h("p", h("a", { href: `#/jobs?${kind}=${token}` }, "Older"));
  const jobList = table(own.jobs, {
    Job: (one) => link("jobs", one.job_id, shortId(one.job_id)),
    Status: (one) => badge(one.status),
    Method: (one) => one.method,
    Result: (one) => one.model_name,
    "#Step": (one) => one.last_step && `${one.last_step.step + 1} of ${one.spec.max_steps}`,
    "#Loss": (one) => fixed(one.last_step?.loss, 4),
    Created: (one) => when(one.create_time),
  });
  const panelList = table(panels.panels, {
    Panel: (one) => link("panels", one.panel_id),
    Status: (one) => badge(one.status),
    Arms: (one) => one.chains.map((chain) => chain.arm).join(", "),
    Winner: (one) => one.winner,
    Created: (one) => when(one.create_time),
  });
  return h("div.stack", h("h1", "Jobs and panels"),
    card("Jobs", own.jobs.length ? jobList : empty("No jobs yet", "Start one with ", h("span.mono", "greenroom train MODEL DATA"), "."), older("jobs", own)),
    card("Panels", panels.panels.length ? panelList : empty("No panels yet", "Compare ways of training with ", h("span.mono", "greenroom panel run SPEC"), "."), older("panels", panels)));
}

export async function job({ ids: [id], signal, reload }) {
  const first = await get(pathOf("jobs", id), { brief: true }, signal);
  const [path, steps, heading, body] = [pathOf("jobs", first.job_id), [], h("div.row"), h("div.stack")];
  let status;

  function draw({ job: record, events }) {
    steps.push(...events.map((event) => event.metrics).filter(Boolean));
    if (status !== (status = record.status)) {
      const submit = status === "done" && h("a.button.primary", { href: `#/submit?model=${record.job_id}` }, "Submit the result");
      fill(heading, h("h1", record.model_name, " ", badge(status)), submit, actions(path, VERBS[status] ?? [], notice, reload));
    }
    fill(body,
      record.error && card("It failed", problem(record.error)),
      h("div.columns", card("Record", describe(record)), card("Lineage", lineage(record.lineage, shortId(record.job_id)))),
      record.spec && h("div.columns", curve("Loss", steps, "loss", "validation_loss"), curve("Accuracy", steps, "accuracy", "validation_accuracy")));
  }

  const { log, notice } = follow(path, {}, signal, draw);
  draw({ job: first, events: [] });
  return h("div.stack", heading, notice, body, card("Log", log));
}

function describe(record) {
  const { spec, data } = record;
  return facts({
    Job: shortId(record.job_id),
    Method: record.method + (spec?.lora_rank ? `, with LoRA of rank ${spec.lora_rank}` : ""),
    Now: progress(record.progress),
    Data: data && `${data.name}: ${count(data.training_examples)} examples, and ${count(data.validation_examples)} for validation`,
    Steps: spec && `${count(record.last_step ? record.last_step.step + 1 : 0)} of ${count(spec.max_steps)}`,
    Worker: record.worker && `${record.devices.join(", ")} of ${record.worker}`,
    Time: duration(record.seconds),
    Output: record.output,
    Created: [when(record.create_time), record.developer_uid && ` by ${record.developer_uid}`],
  });
}

function curve(title, steps, training, validation) {
  const line = (name, field) => ({ name, points: steps.map((step) => ({ x: step.step, y: step[field] })) });
  const series = [line("Training", training), line("Validation", validation)];
  return card(title, chart({ series, xLabel: "Step", yLabel: title, wholeX: true }) ?? h("p.dim", "No step has been taken yet."));
}

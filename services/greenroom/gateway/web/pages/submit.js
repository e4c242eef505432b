// The form of a new submission, and of the next version of one.

import { get, pathOf, post, randomId } from "../api.js";
import { action, card, fill, h, href, link, problem } from "../dom.js";
import { plural } from "../format.js";
import { SpecForm } from "../spec-form.js";

const TYPING_MILLISECONDS = 400;
const SAMPLE = {
  bot_name: "Mira",
  memory: "A lighthouse keeper.",
  prompt: "A storm is coming.",
  chat_history: [{ sender: "Mira", message: "Come in." }, { sender: "user", message: "Is it always this cold?" }],
};

export function submit({ query, signal }) {
  const form = new SpecForm({ model: query.get("model") ?? "" });
  const source = () => ({ model: form.value("model") ?? "" });
  return page(h("h1", "Submit a model"), form, "submissions", () => ({ ...source(), spec: form.spec() }), source, signal);
}

export async function resubmit({ ids: [id], signal }) {
  const record = await get(pathOf("submissions", id), {}, signal);
  const { submission_id: own, profile, generation_params, formatter, reward_model } = record;
  const form = new SpecForm({ model_name: record.model_name === own ? null : record.model_name, profile, generation_params, formatter, reward_model });
  const changes = () => ({ spec: form.spec(form.changed()), update_mask: form.changed().join() });
  return page(h("h1", "Resubmit ", link("submissions", own)), form, `${pathOf("submissions", own)}:resubmit`, changes, () => ({ submission: own }), signal);
}

function page(heading, form, path, request, source, signal) {
  const [outcome, preview] = [h("div"), h("div", { "aria-label": "Prompt preview" })];
  let requestId = randomId(), timer, previewing;

  async function check() {
    fill(outcome, h("p.dim.loading", { role: "status" }, "Checking"));
    form.showFaults([]);
    try {
      const record = await post(path, { ...request(), validate_only: true }, signal);
      const found = record.model_size ? `${record.model_architecture}, ${record.model_size} parameters` : record.language_model;
      return fill(outcome, h("p", { role: "status" }, `Preflight found no faults: ${found}.`));
    } catch (error) {
      if (!error.faults?.length) throw error;
      const unplaced = form.showFaults(error.faults).map((fault) => problem({ message: `${fault.field}: ${fault.description}` }));
      fill(outcome, problem({ message: `Preflight found ${plural(error.faults.length, "fault")}.` }), unplaced);
    }
  }

  async function send() {
    if (await check()) location.hash = href("submissions", (await post(path, { ...request(), request_id: requestId }, signal)).submission_id);
  }

  async function render() {
    previewing?.abort();
    const own = (previewing = new AbortController());
    if (source().model === "") return fill(preview, h("p.dim", "Name a model to see the prompt that it would read."));
    const spec = form.spec(["formatter", "generation_params.max_input_tokens"]);
    const shown = await post("prompts:render", { ...source(), spec, conversation: SAMPLE }, own.signal).then(
      (prompt) => [h("pre", prompt.model_input), h("p.dim", `${plural(prompt.token_ids.length, "token")}, for a sample conversation.`)],
      (error) => h("p.warning.text", error.message),
    );
    if (!own.signal.aborted) fill(preview, shown);
  }

  // A model's name is looked up once it is whole, and not at each letter.
  const later = (event) => {
    requestId = randomId();
    if ((event.type === "change") !== (event.target.name === "model")) return;
    clearTimeout(timer);
    timer = setTimeout(render, TYPING_MILLISECONDS);
  };
  const primary = action("Submit", outcome, send, "primary");
  const onsubmit = (event) => (event.preventDefault(), primary.click());
  render();
  return h("div.stack", heading,
    h("div.columns",
      h("form.stack", { oninput: later, onchange: later, onsubmit, novalidate: true }, form.cards, outcome, h("div.row", primary, action("Check only", outcome, check), h("input", { type: "submit", hidden: true }))),
      h("div.sticky", card("Prompt preview", preview))));
}

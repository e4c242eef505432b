// The fields of a spec. Each is named by its dotted path, as the server's faults are.

import { card, fill, h } from "./dom.js";

const PROFILES = ["int8", "fp8", "int4", "int4-gptq", "none", "auto"];
const NUMBERS = ["temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "max_input_tokens", "max_output_tokens", "min_tokens", "max_reasoning_tokens", "best_of"];
const TEMPLATES = ["memory_template", "prompt_template", "bot_template", "user_template", "response_template"];

// A line break is written \n, as on the command line, so that one at the end can be seen.
const ESCAPES = { "\n": "\\n", "\t": "\\t", "\r": "\\r", "\\": "\\\\" };
const escaped = (text) => text.replace(/[\n\t\r\\]/g, (found) => ESCAPES[found]);
const unescaped = (text) => text.replace(/\\[ntr\\]/g, (found) => Object.keys(ESCAPES).find((key) => ESCAPES[key] === found));

const KINDS = {
  text: { write: String, read: (text) => text.trim() || null },
  number: { write: String, read: (text) => (!text.trim() ? null : Number.isFinite(Number(text)) ? Number(text) : text) },
  template: { write: escaped, read: (text, wasGiven) => (text || wasGiven ? unescaped(text) : null) },
  words: { write: (words) => words.map(escaped).join("\n"), read: (text, wasGiven) => (text || wasGiven ? text.split("\n").filter(Boolean).map(unescaped) : null) },
};

export class SpecForm {
  #fields = new Map();
  #initial;
  #before;
  #hasTemplates;
  #byMessage;

  /** An empty field leaves the default to the server. `initial.model` asks for a field for the model. */
  constructor(initial) {
    this.#initial = initial;
    const box = (name, checked) => h("input", { type: "checkbox", name, checked });
    [this.#hasTemplates, this.#byMessage] = [box("templates", Boolean(initial.formatter)), box("by_message", initial.formatter?.truncate_by_message ?? true)];
    const templates = h("div.stack", { hidden: !initial.formatter },
      TEMPLATES.map((name) => this.#field(`formatter.${name}`, "template", h("input.mono", { placeholder: "default", spellcheck: "false" }))),
      h("label.check", this.#byMessage, "Cut whole messages when the window is full"));
    this.#hasTemplates.addEventListener("input", () => (templates.hidden = !this.#hasTemplates.checked));
    const profiles = h("select", h("option", { value: "" }, "default"), PROFILES.map((name) => h("option", name)));

    this.cards = [
      card("Model", h("div.stack",
        "model" in initial && this.#field("model", "text", h("input", { placeholder: "A Hugging Face repo, a folder on the server, an s3:// URI, a job or an endpoint" })),
        h("div.fields", this.#field("model_name", "text"), this.#field("profile", "text", profiles), this.#field("reward_model", "text")))),
      card("Sampling", h("div.fields",
        NUMBERS.map((name) => this.#field(`generation_params.${name}`, "number", h("input", { inputmode: "decimal", placeholder: "default" }))),
        this.#field("generation_params.stopping_words", "words", h("textarea", { rows: 2, placeholder: "one on each line" })))),
      card("Formatter", h("div.stack", h("label.check", this.#hasTemplates, "Use templates in place of the model's chat template"), templates)),
    ];
    this.#before = this.#values();
  }

  value(path) {
    const { control, kind, wasGiven } = this.#fields.get(path);
    return KINDS[kind].read(control.value, wasGiven);
  }

  /** The paths whose values are no longer the initial ones. */
  changed() {
    const now = this.#values();
    return Object.keys(now).filter((path) => JSON.stringify(now[path]) !== JSON.stringify(this.#before[path]));
  }

  /** With these paths, or with all. */
  spec(paths) {
    const spec = {};
    for (const [path, value] of Object.entries(this.#values())) {
      const [first, second] = path.split(".");
      if (value !== null && (paths?.includes(path) ?? true)) spec[first] = second ? { ...spec[first], [second]: value } : value;
    }
    return spec;
  }

  /** Puts each fault beside its field, and returns those that have none. */
  showFaults(faults) {
    const byField = Map.groupBy(faults, (fault) => fault.field.replace(/^spec\./, ""));
    for (const [path, { control, outlet }] of this.#fields) {
      control.setAttribute("aria-invalid", byField.has(path));
      fill(outlet, (byField.get(path) ?? []).map((fault) => h("div", fault.description)));
    }
    [...this.#fields].find(([path]) => byField.has(path))?.[1].control.focus();
    return [...byField].filter(([path]) => !this.#fields.has(path)).flatMap(([, own]) => own);
  }

  #values() {
    const plain = [...this.#fields.keys()].filter((path) => path !== "model" && !path.startsWith("formatter."));
    const templates = Object.fromEntries(TEMPLATES.map((name) => [name, this.value(`formatter.${name}`)]));
    const formatter = this.#hasTemplates.checked ? { ...templates, truncate_by_message: this.#byMessage.checked } : null;
    return { ...Object.fromEntries(plain.map((path) => [path, this.value(path)])), formatter };
  }

  #field(path, kind, control = h("input", { placeholder: "default" })) {
    const value = path.split(".").reduce((inner, name) => inner?.[name], this.#initial) ?? null;
    const outlet = h("div.error.text", { id: `fault-${path}` });
    Object.assign(control, { name: path, value: value === null ? "" : KINDS[kind].write(value) });
    control.setAttribute("aria-describedby", outlet.id);
    this.#fields.set(path, { control, kind, outlet, wasGiven: value !== null });
    return h("label", path.split(".").at(-1), control, outlet);
  }
}

// A conversation on a page: its scene, its turns and the box to write in.

import { h } from "./dom.js";

export class Conversation {
  #turns = [];
  #name = h("input", { value: "Bot", maxlength: 256 });
  #memory = h("textarea", { rows: 2, placeholder: "A lighthouse keeper who talks to gulls." });
  #input = h("input", { "aria-label": "Message", placeholder: "Write a message", autocomplete: "off", required: true });
  #button = h("button.primary", "Send");
  thread = h("div.stack", { "aria-live": "polite" });
  scene = h("details", h("summary", "Character"), h("div.stack", h("label", "Name", this.#name), h("label", "Persona", this.#memory)));

  /** `onMessage` answers the last turn. If it throws, the turn goes back into the box. */
  constructor(onMessage, onError) {
    const onsubmit = async (event) => {
      event.preventDefault();
      if (this.#button.disabled) return;
      const message = this.#input.value;
      const bubble = this.thread.appendChild(h("div.bubble.user.text", message));
      this.#turns.push({ sender: "user", message });
      this.#input.value = "";
      this.focus(); // what is typed next is the next message
      this.#button.disabled = true;
      try {
        const reply = await onMessage({ bot_name: this.#botName, memory: this.#memory.value, chat_history: this.#turns });
        this.#turns.push({ sender: this.#botName, message: reply.trim() });
      } catch (error) {
        this.#turns.pop();
        bubble.remove();
        this.#input.value = `${message} ${this.#input.value}`.trim();
        onError(error);
      }
      this.#button.disabled = false;
    };
    this.composer = h("form.composer", { onsubmit }, this.#input, this.#button);
  }

  focus() {
    if (matchMedia("(pointer: fine)").matches) this.#input.focus();
    else this.#input.blur(); // a phone's keyboard would hide the answer
  }

  get #botName() {
    return this.#name.value.trim() || "Bot";
  }
}

import { events, get, pathOf } from "../api.js";
import { Conversation } from "../conversation.js";
import { card, empty, fill, h, href, problem, table } from "../dom.js";
import { fixed, plural } from "../format.js";

export async function chat({ ids: [asked], signal, reload }) {
  const deployed = (await get("models", {}, signal)).models;
  const id = asked ?? deployed[0];
  if (!id) return h("div.stack", h("h1", "Chat"), card(null, empty("Nothing is deployed", h("a", { href: "#/submit" }, "Submit a model"), " to chat with it.")));

  const notice = h("div");
  const conversation = new Conversation(answer, (error) => fill(notice, problem(error)));

  /** The first candidate is shown as it is written, and the best takes its place. */
  async function answer(turns) {
    fill(notice);
    const bubble = conversation.thread.appendChild(h("div.bubble.text.dim.loading"));
    try {
      for await (const { pieces, result } of events(`${pathOf("submissions", id)}:streamChat`, { body: { conversation: turns }, signal })) {
        bubble.append(...pieces.filter((piece) => piece.index === 0).map((piece) => piece.text));
        if (!result) continue;
        bubble.replaceWith(h("div.bubble", h("div.text", result.model_output.trim() || h("i.dim", "An empty reply")), reasoning(result), candidates(result), dropped(result)));
        conversation.composer.scrollIntoView({ block: "nearest" });
        return result.model_output;
      }
    } finally {
      bubble.remove();
    }
  }

  const choices = [...new Set([id, ...deployed])].map((name) => h("option", { selected: name === id }, name));
  const picker = h("select", { "aria-label": "Submission", onchange: () => (location.hash = href("chat", picker.value)) }, choices);
  return h("div.stack.narrow",
    h("div.row", h("h1", "Chat"), picker, h("button", { onclick: reload }, "New conversation")),
    conversation.scene, conversation.thread, notice, conversation.composer);
}

function reasoning({ candidates: all }) {
  const text = all.toSorted((a, b) => b.reward - a.reward)[0]?.reasoning.trim();
  return text && h("details", h("summary", "Reasoning"), h("div.text.dim", text));
}

function dropped({ dropped: left }) {
  const parts = left && [
    left.turns > 0 && plural(left.turns, "turn"),
    !left.turns && left.history_characters > 0 && `${plural(left.history_characters, "character")} of the history`,
    left.memory_characters > 0 && `${plural(left.memory_characters, "character")} of the persona`,
  ].filter(Boolean);
  return parts?.length > 0 && h("p.dim", `Left out of the prompt: ${parts.join(", ")}.`);
}

function candidates({ candidates: all }) {
  const ranked = all.toSorted((a, b) => b.reward - a.reward);
  return all.length > 1 && h("details", h("summary", `Best of ${all.length}`), table(ranked, { "#Reward": (one) => fixed(one.reward), Reply: (one) => h("span.text", one.text.trim()) }));
}

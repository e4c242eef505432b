import { post, randomId } from "../api.js";
import { Conversation } from "../conversation.js";
import { action, fill, h, loading, problem } from "../dom.js";

const CHOICES = [
  { winner: "left", label: "A is better", keys: ["a", "1", "ArrowLeft"] },
  { winner: "tie", label: "Tie", keys: ["t", "3"] },
  { winner: "right", label: "B is better", keys: ["b", "2", "ArrowRight"] },
];

export function battle({ caller, signal, reload }) {
  const [notice, conversationId] = [h("div"), randomId()];
  const conversation = new Conversation(play, (error) => fill(notice, problem(error)));

  /** The conversation goes on from the reply that won. */
  async function play(turns) {
    fill(notice);
    const round = conversation.thread.appendChild(h("div.stack", loading("Two models are writing")));
    const blind = await post("battles", { conversation: turns, conversation_id: conversationId }, signal).catch((error) => {
      round.remove();
      throw error;
    });
    const decided = await ballot(blind, caller.user || anonymous(), round, signal);
    const hadFocus = !document.activeElement.matches("input, textarea");
    fill(round, pair(decided));
    if (hadFocus) conversation.focus();
    return decided[decided.winner === "right" ? "right" : "left"].text;
  }

  return h("div.stack.narrow",
    h("div.row", h("h1", "Battle"), h("button", { onclick: reload }, "New conversation")),
    h("p.dim", "Two models answer each message. You learn who wrote what once you have voted."),
    conversation.scene, conversation.thread, notice, conversation.composer);
}

/**
 * Waits for a vote that the gateway has taken. One that fails can be cast again.
 * Keys vote only once the voter has moved to the ballot, which never takes the focus by itself: they may be typing.
 */
function ballot(blind, voter, round, leaving) {
  return new Promise((resolve) => {
    const [outlet, done] = [h("div"), new AbortController()];
    let isCasting = false;
    const cast = (winner) => async () => {
      if (isCasting) return;
      isCasting = true;
      resolve(await post(`${blind.name}:vote`, { winner, voter }).finally(() => (isCasting = false)));
      done.abort();
    };
    const buttons = CHOICES.map(({ winner, label, keys }) => action([label, " ", h("kbd", keys[0].toUpperCase())], outlet, cast(winner)));
    const votes = h("div.votes", { tabindex: -1, role: "group", "aria-label": "Ballot" }, buttons);
    const onKey = (event) => {
      if (event.key === "Escape" && !event.isComposing) return votes.focus();
      if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !votes.contains(event.target)) return;
      const index = CHOICES.findIndex(({ keys }) => keys.some((key) => key.toLowerCase() === event.key.toLowerCase()));
      if (index < 0) return;
      event.preventDefault();
      buttons[index].click();
    };
    addEventListener("keydown", onKey, { signal: AbortSignal.any([leaving, done.signal]) });
    const hint = h("p.dim.keys", "To vote by key, press ", h("kbd", "Esc"), " first.");
    fill(round, pair(blind), outlet, votes, hint).scrollIntoView({ block: "nearest" });
  });
}

function pair(fight) {
  const side = (key, letter) =>
    h(`section.card.${fight.winner === key ? "won" : ""}`,
      h("h2", letter, fight[key].submission_id && h("span.dim", ` · ${fight[key].submission_id}`)),
      h("div.text", fight[key].text || h("i.dim", "An empty reply")));
  return h("div.pair", side("left", "A"), side("right", "B"));
}

/** A voter's name that lasts as long as this browser's storage. */
function anonymous() {
  if (!localStorage.getItem("greenroom.voter")) localStorage.setItem("greenroom.voter", `web-${randomId()}`);
  return localStorage.getItem("greenroom.voter");
}

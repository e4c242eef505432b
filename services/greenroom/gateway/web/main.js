// The frame of every page: routes, signing in, the theme, and the states of loading and failure.

import { get, token } from "./api.js";
import { card, fill, h, loading, problem } from "./dom.js";
import { battle } from "./pages/battle.js";
import { chat } from "./pages/chat.js";
import { compare } from "./pages/compare.js";
import { job, jobs } from "./pages/jobs.js";
import { leaderboard } from "./pages/leaderboard.js";
import { panel } from "./pages/panel.js";
import { submission } from "./pages/submission.js";
import { submissions } from "./pages/submissions.js";
import { resubmit, submit } from "./pages/submit.js";

const PAGES = new Map(Object.entries({ leaderboard, submissions, submit, chat, battle, compare, jobs }));
const PAGES_OF_ONE = new Map(Object.entries({ submissions: submission, resubmit, chat, compare, jobs: job, panels: panel }));
const OF_VOTERS = ["leaderboard", "battle", "compare"];
const [main, nav, account] = ["main", "nav", "#account"].map((selector) => document.querySelector(selector));
const titled = (name) => name[0].toUpperCase() + name.slice(1);
let leaving = new AbortController();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [place, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, ...ids] = (place || "leaderboard").split("/");
  fill(main, loading());
  try {
    const caller = await get("caller", {}, signal);
    frame(caller, name);
    const page = (ids.length ? PAGES_OF_ONE : PAGES).get(name);
    if (!page) throw new Error("There is no such page.");
    const context = { ids: ids.map(decodeURIComponent), query: new URLSearchParams(search), caller, signal, reload: show };
    document.title = `${context.ids[0] ?? titled(name)} · Greenroom`;
    const content = await page(context);
    if (!signal.aborted) fill(main, content);
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === "UNAUTHENTICATED") return signIn(error);
    fill(main, h("div.state", h("h2", "This page cannot be shown"), problem(error), h("button", { onclick: show }, "Try again")));
  }
}

function frame(caller, current) {
  const names = [...PAGES.keys()].filter((name) => caller && (caller.role !== "voter" || OF_VOTERS.includes(name)));
  fill(nav, names.map((name) => h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, titled(name))));
  fill(account,
    caller && token.get() && [h("span.dim", caller.user || caller.role), h("button.quiet", { onclick: () => useToken(null) }, "Sign out")],
    h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "◐"));
}

function signIn(error) {
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
  const onsubmit = (event) => (event.preventDefault(), useToken(input.value.trim()));
  const form = h("form.stack", { onsubmit }, h("label", "Token", input), token.get() && problem(error), h("button.primary", "Sign in"));
  frame(null);
  fill(main, h("div.narrow", card("Sign in", h("p.dim", "This mesh asks for a token. An admin makes one with greenroom token create."), form)));
  input.focus();
}

function useToken(secret) {
  token.set(secret);
  show();
}

function switchTheme() {
  const current = document.documentElement.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem("greenroom.theme", (document.documentElement.dataset.theme = current === "dark" ? "light" : "dark"));
}

document.documentElement.dataset.theme = localStorage.getItem("greenroom.theme") ?? "";
addEventListener("hashchange", show);
addEventListener("storage", ({ key }) => key === token.key && show()); // another tab has signed in or out
show();

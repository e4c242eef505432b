// What the pages of a submission, a job and a panel have in common: following it, its log, and its actions.

import { post, watch } from "./api.js";
import { action, fill, h, link, problem } from "./dom.js";
import { clock, count, shortId } from "./format.js";

const SHOWN_LINES = 1000;

/** Calls `draw` with each update, until the work ends or the page is left. Returns the log, and a place for errors. */
export function follow(path, query, signal, draw) {
  const [log, notice] = [h("pre.log", { tabindex: 0, "aria-label": "Log" }), h("div")];
  const line = (event) => h(`div.${event.level}`, h("span.dim", `${clock(event.time)} ${event.stage ? `${event.stage}: ` : ""}`), event.message);
  (async () => {
    const onBreak = (error) => fill(notice, h("p.warning", { role: "status" }, `${error.message} Trying again.`));
    for await (const update of watch(path, query, signal, onBreak)) {
      const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
      log.append(...update.events.slice(-SHOWN_LINES).map(line));
      while (log.childElementCount > SHOWN_LINES) log.firstChild.remove();
      if (isAtEnd) log.scrollTop = log.scrollHeight;
      notice.querySelector(".warning")?.remove();
      draw(update);
    }
  })().catch((error) => signal.aborted || fill(notice, problem(error)));
  return { log, notice };
}

/** A button for each custom method in `verbs`. */
export function actions(path, verbs, notice, reload) {
  const run = (verb) => async () => {
    if (verb === "teardown" && !confirm("Remove its files for good? Its record stays.")) return;
    await post(`${path}:${verb}`);
    reload();
  };
  const label = (verb) => (verb === "teardown" ? "Tear down" : verb[0].toUpperCase() + verb.slice(1));
  return verbs.map((verb) => action(label(verb), notice, run(verb)));
}

export function progress(state) {
  if (!state?.activity) return "";
  return [state.total > 0 && h("progress", { value: state.done, max: state.total, title: `${count(state.done)} of ${count(state.total)}` }), " ", state.activity];
}

export function lineage(entries, own) {
  const item = (entry) => (/^[0-9a-f]{64}$/.test(entry) ? ["job ", link("jobs", entry, shortId(entry))] : /^[\w-]+_v\d+$/.test(entry) ? link("submissions", entry) : entry);
  return h("ol.text", entries.map((entry) => h("li", item(entry))), h("li", h("b", own)));
}

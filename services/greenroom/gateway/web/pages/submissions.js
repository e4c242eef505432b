import { get } from "../api.js";
import { badge, card, empty, h, link, table } from "../dom.js";
import { fixed, ratings, when } from "../format.js";

export async function submissions({ query, signal }) {
  const page = await get("submissions", { page_token: query.get("page") ?? "" }, signal);
  const list = table(page.submissions, {
    Submission: (record) => [link("submissions", record.submission_id), record.display_name !== record.submission_id && h("div.dim.text", record.display_name)],
    Status: (record) => badge(record.status),
    Size: (record) => record.model_size,
    Profile: (record) => record.profile || record.submission_type,
    "#Rating": (record) => ratings(record) || null,
    "#Safety": (record) => fixed(record.family_friendly_score, 3),
    "#Replies/s": (record) => fixed(record.throughput_3p7s),
    By: (record) => record.developer_uid || null,
    Submitted: (record) => h("span.tight", when(record.create_time)),
  });
  return h("div.stack",
    h("div.row", h("h1", "Submissions"), h("a.button.primary", { href: "#/submit" }, "Submit a model")),
    card(null,
      page.submissions.length ? list : empty("No submissions yet", "Submit a Hugging Face repo, a folder, a job's result or an endpoint."),
      page.next_page_token && h("p", h("a", { href: `#/submissions?page=${page.next_page_token}` }, "Older"))));
}

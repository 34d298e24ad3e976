// The timeline of runs, and the audit log.

import { get } from "./api.js";
import { say } from "./chat.js";
import {
  block,
  button,
  card,
  choice,
  cost,
  diff,
  field,
  form,
  h,
  link,
  list,
  page,
  paged,
  place,
  when,
} from "./dom.js";

/** @param {Run} run */
const facts = ({ at, conversation, is_open, changes, spent }) =>
  h(
    "small",
    {},
    [when(at), place(conversation), is_open && "not finished", changes, spent.input > 0 && cost(spent)]
      .filter(Boolean)
      .join(" · "),
  );

/** @param {Decision} entry */
function decision({ at, run, origin, action, target, summary, rule, decision, outcome }) {
  const mood =
    ["denied", "declined"].includes(decision) || outcome === "failed" ? "failing" : outcome === "done" ? "" : "warning";
  const details = h("small", {}, [when(at), place(origin), `${action} ${target}`, rule].join(" · "));
  const content = [
    h("div", "row", h("span", "grow", summary), h("span", mood, `${decision}, ${outcome.replace("_", " ")}`)),
    details,
  ];
  return run ? link("runs", run, content) : h("div", {}, content);
}

/** @param {string} id */
async function oneRun(id) {
  /** @type {{run: Run, steps: Step[], diffs: string[], decisions: Decision[], left_out: string[]}} */
  const { run, steps, diffs, decisions, left_out } = await get(`runs/${Number(id)}`);
  const undo = () => say(`/undo ${run.id}`).then(() => location.assign("#chat"));
  return page(
    run.request,
    facts(run),
    left_out.map((what) => h("p", "faint", what)),
    run.changes && card("Changes", diffs.map(diff), !run.is_open && h("div", {}, button("Undo this run", undo))),
    steps.map(({ title, input, output }) =>
      card(title, input && block(input), output && (input ? block(output) : h("p", "lines", output))),
    ),
    decisions.length > 0 && [
      h("h2", {}, "The gate's decisions"),
      list(
        decisions.map((entry) => decision({ ...entry, run: null })),
        "",
      ),
    ],
  );
}

/** @type {View} */
export async function view(id) {
  if (id) return oneRun(id);
  const row = (/** @type {Run} */ run) => link("runs", run.id, run.request, facts(run));
  return page("Runs", await paged((before) => get("runs", before), row, "Nothing has run yet."));
}

/** @type {View} */
export async function audit(query) {
  const filter = Object.fromEntries(new URLSearchParams(query));
  const fields = [
    field("Action, target or words", "words", { type: "search", value: filter.words ?? "" }),
    choice(
      "Decision",
      "decision",
      ["", "allowed", "approved", "asked", "declined", "denied", "skipped", "unanswered"],
      filter.decision,
    ),
    choice("Tier", "tier", ["", "read_only", "reversible", "externally_visible", "destructive"], filter.tier),
  ];
  const apply = (/** @type {Record<string, string>} */ values) =>
    location.assign(`#audit/${encodeURIComponent(String(new URLSearchParams(values)))}`);
  return page(
    "Audit log",
    form("Filter", apply, fields, "row"),
    await paged((before) => get("audit", { ...filter, ...before }), decision, "No decision matches."),
  );
}

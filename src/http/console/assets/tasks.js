// Reminders and standing work.

import { get, post } from "./api.js";
import { block, button, card, h, link, list, page, refresh, toast, when } from "./dom.js";

/** @param {Task} task */
const facts = ({ kind, schedule, state, next_run }) =>
  h(
    "small",
    state === "broken" ? "failing" : "",
    [kind, schedule, state === "active" && next_run ? `next ${when(next_run)}` : state].join(" · "),
  );

/** @param {string} name */
async function oneTask(name) {
  /** @type {Task} */
  const task = await get("task", { name });
  /** @param {string} label @param {string} order */
  const act = (label, order) =>
    button(label, async () => {
      if (order === "delete" && !confirm(`Delete ${name}?`)) return;
      toast(await post("task", { name, order }));
      order === "delete" ? location.assign("#tasks") : refresh();
    });
  /** @param {TaskRun} run */
  const row = ({ at, result, text, skipped, receipt }) =>
    h(
      "div",
      {},
      h("small", {}, `${when(at)} · ${result}`),
      h("p", "lines", text),
      [...skipped.map((what) => `Skipped: ${what}`), receipt].map((note) => note && h("small", {}, note)),
    );
  return page(
    name,
    facts(task),
    h(
      "div",
      "row",
      act("Run now", "run"),
      task.state === "active" ? act("Pause", "pause") : act("Resume", "resume"),
      act("Delete", "delete"),
    ),
    block(task.work),
    task.grants.length > 0 &&
      card("What it may do unasked", h("p", "lines", task.grants.join("\n")), h("div", {}, act("Revoke", "revoke"))),
    h("h2", {}, "Latest runs"),
    list(task.runs.map(row), "It has not run yet."),
  );
}

/** @type {View} */
export async function view(name) {
  if (name) return oneTask(name);
  /** @type {Task[]} */
  const tasks = await get("tasks");
  const rows = tasks.map((task) => link("tasks", task.name, task.name, facts(task)));
  return page("Tasks", h("p", "faint", "To make or change one, say so in the chat."), list(rows, "There are none."));
}

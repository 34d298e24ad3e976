// Memory and skills: their files, an editor, and the history.

import { command, get, post } from "./api.js";
import { say } from "./chat.js";
import { button, diff, field, fill, form, h, link, list, page, refresh, toast, when } from "./dom.js";

/** What has been typed and not saved, with the version that it started from. @type {Map<string, {text: string, digest: string}>} */
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size && event.preventDefault());

/** @param {string} path */
async function history(path) {
  /** @param {Change} change */
  function row({ id, at, title }) {
    const body = h("div", "stack");
    const revert = () => command(`/memory revert ${id}`).then(toast).then(refresh);
    const ontoggle = () =>
      get("change", { id }).then(
        (text) => fill(body, diff(String(text)), h("div", {}, button("Take this change back", revert))),
        toast,
      );
    return h("details", { ontoggle }, h("summary", {}, title, h("span", "faint", ` · ${when(at)}`)), body);
  }
  const rows = await get("history", { path }).then(
    (changes) => list(/** @type {Change[]} */ (changes).map(row), "No change yet."),
    (error) => h("p", "faint", error.message),
  );
  return [h("h2", {}, "History"), rows];
}

/** @param {string} path */
export async function editor(path) {
  /** @type {{text: string, digest: string}} */
  const saved = await get("file", { path });
  const { text, digest } = drafts.get(path) ?? saved;
  const area = h("textarea", { className: "code", value: text, spellcheck: false, autocapitalize: "off" });
  const note = h("small", { role: "status" }, drafts.has(path) && "Not saved yet.");
  area.oninput = () => {
    drafts.set(path, { text: area.value, digest });
    note.textContent = "Not saved yet.";
  };
  const start = () => {
    drafts.delete(path);
    refresh();
  };
  const save = () => post("file", { path, text: area.value, digest }).then(toast).then(start);
  const own = form("Save", save, [h("label", {}, path, area), note]);
  own.querySelector(".row")?.append(button("Discard changes", start));
  return own;
}

/** @type {View} */
export const edit = async (path) => page("Edit", await Promise.all([editor(path), history(path)]));

/** @param {string} path */
const fileRow = (path) => link("edit", path, path);

/** @type {View} */
export async function memory(query) {
  /** @type {string[]} */
  const paths = (await get("files")) ?? [];
  const search = form(
    "Search",
    ({ words }) => location.assign(`#memory/${encodeURIComponent(words)}`),
    field("Words", "words", { type: "search", value: query }),
    "row",
  );
  const found = query && h("p", "card lines", await command(`/memory search ${query}`));
  const [own, pages] = [
    paths.filter((path) => !path.includes("/")),
    paths.filter((path) => /^(memory|agents)\//.test(path)).reverse(),
  ];
  const more =
    pages.length > 0 &&
    h("details", {}, h("summary", {}, `Pages and specialists (${pages.length})`), list(pages.map(fileRow), ""));
  return page("Memory", search, found, list(own.map(fileRow), ""), more, await history(""));
}

/** @type {View} */
export async function skills() {
  const [all, paths] = /** @type {[Skill[], string[]]} */ (await Promise.all([get("skills"), get("files")]));
  /** @param {Skill} skill */
  function row({ name, folder, description, fault }) {
    const own = paths.filter((path) => path.startsWith(`skills/${folder}/`));
    const turn = (/** @type {string} */ state) =>
      button(`Turn ${state}`, () => command(`/skills ${state} ${name}`).then(toast).then(refresh));
    const inside = h(
      "div",
      "stack",
      own.map(fileRow),
      h(
        "div",
        "row",
        turn(fault ? "on" : "off"),
        button("Remove", () => inChat(`/skills remove ${name}`)),
      ),
    );
    return h("details", {}, h("summary", {}, name, h("small", fault ? "warning" : "", fault ?? description)), inside);
  }
  // Those ask first, and questions are in the chat.
  const inChat = (/** @type {string} */ text) => say(text).then(() => location.assign("#chat"));
  const add = form(
    "Add",
    ({ source }) => inChat(`/skills add ${source}`),
    field("A git URL, a folder, or a bundled skill such as weather", "source", { required: true }),
    "row",
  );
  const start = (/** @type {Record<string, string>} */ { name }) =>
    location.assign(`#edit/${encodeURIComponent(`skills/${name}/SKILL.md`)}`);
  const write = form(
    "Write",
    start,
    field("The name of a new one", "name", {
      required: true,
      pattern: "[a-z0-9]+(-[a-z0-9]+)*",
      title: "Small letters, digits and hyphens",
    }),
    "row",
  );
  return page(
    "Skills",
    list(all.map(row), "None is installed. The bundled ones work without that, except plugins."),
    add,
    write,
    await history("skills"),
  );
}

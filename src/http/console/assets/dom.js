// The parts that pages are made of. Text always becomes a text node, never markup.

/** @param {Child} child @returns {(Node | string)[]} */
export const nodes = (child) => (Array.isArray(child) ? child.flatMap(nodes) : child ? [child] : []);

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string | Partial<HTMLElementTagNameMap[T]>} properties Or only its class.
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...nodes(children));
  return element;
}

/** @param {Element} parent @param {Child[]} children */
export const fill = (parent, ...children) => parent.replaceChildren(...nodes(children));

/** Draws the current page again. */
export const refresh = () => dispatchEvent(new Event("hashchange"));

export const toaster = h("div", { className: "toast", role: "status" });
let toastTimer = 0;

/** @param {unknown} said */
export function toast(said) {
  toaster.textContent = wording(said);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toaster.replaceChildren(), said instanceof Error ? 10000 : 4000);
}

/** @param {unknown} error */
export const wording = (error) => (error instanceof Error ? error.message : String(error));

/** A disabled button would lose the focus. @param {HTMLElement} control @param {() => unknown} work */
async function once(control, work) {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true";
  try {
    await work();
  } finally {
    control.ariaDisabled = null;
  }
}

/** @param {string} label @param {() => unknown} work */
export function button(label, work, className = "") {
  const own = h("button", { type: "button", className }, label);
  own.onclick = () => once(own, work).catch(toast);
  return own;
}

/** @param {string} label @param {string} name @param {Partial<HTMLInputElement>} [more] */
export const field = (label, name, more = {}, hint = "") =>
  h(
    "label",
    {},
    label,
    h("input", { name, autocapitalize: "off", spellcheck: false, autocomplete: "off", ...more }),
    hint && h("small", {}, hint),
  );

/** @param {string} label @param {string} name @param {string[]} options */
export const choice = (label, name, options, value = options[0]) =>
  h(
    "label",
    {},
    label,
    h(
      "select",
      { name },
      options.map((own) => h("option", { value: own, selected: own === value }, own || "any")),
    ),
  );

/**
 * An error of `submit` is shown beside it, and what was typed stays.
 * @param {string} label @param {(values: Record<string, string>) => unknown} submit @param {Child} fields
 */
export function form(label, submit, fields, className = "") {
  const [go, alert] = [h("button", "primary", label), h("p", { className: "failure lines", role: "alert" })];
  const own = h("form", className, fields, h("div", "row", go), alert);
  own.onsubmit = (event) => {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(own)].map(([name, value]) => [name, String(value)]));
    alert.replaceChildren();
    once(go, () => submit(values)).catch((error) => alert.append(wording(error)));
  };
  return own;
}

/** @param {string} title @param {Child[]} children */
export const page = (title, ...children) => h("div", "page", h("h1", {}, title), children);

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => h("section", "card", h("h2", {}, title), children);

/** @param {Child[]} rows @param {string} ifEmpty */
export const list = (rows, ifEmpty) => (rows.length ? h("div", "card list", rows) : h("p", "faint", ifEmpty));

/** @param {string} view @param {string | number} argument @param {Child[]} children */
export const link = (view, argument, ...children) =>
  h("a", { href: `#${view}/${encodeURIComponent(argument)}` }, children);

/** It can be scrolled by keyboard. @param {Child} text */
export const block = (text) => h("pre", { tabIndex: 0 }, text);

/** @param {string} text */
export const diff = (text) =>
  block(
    text.split("\n").map((line) => h("div", line[0] === "+" ? "added" : line[0] === "-" ? "removed" : "", line || " ")),
  );

/** @param {number | string} time */
export const when = (time) =>
  new Date(typeof time === "number" ? time * 1000 : time).toLocaleString([], {
    dateStyle: "medium",
    timeStyle: "short",
  });

/** @param {Spent} spent */
export const cost = ({ input, output, dollars }) =>
  `${(input + output).toLocaleString()} tokens${dollars ? `, $${dollars.toFixed(dollars < 0.1 ? 4 : 2)}` : ""}`;

/** @param {string} conversation */
export function place(conversation) {
  const [kind, name] = conversation.split(":");
  const known = {
    web: "Console",
    telegram: "Telegram",
    terminal: "Terminal",
    api: "API",
    task: "Task",
    agent: "Specialist",
  };
  const title = known[/** @type {keyof known} */ (kind)] ?? kind;
  return ["task", "agent"].includes(kind) ? `${title} ${name.split("/")[0]}` : title;
}

/**
 * Rows that come a page at a time, the newest first.
 * @template {{id: number}} T
 * @param {(before: Record<string, string>) => Promise<T[]>} load @param {(item: T) => Child} row @param {string} ifEmpty
 */
export async function paged(load, row, ifEmpty) {
  const [rows, older] = [h("div", "card list"), button("Show older", () => more())];
  /** @type {Record<string, string>} */
  let before = {};
  async function more() {
    const items = await load(before);
    rows.append(...nodes(items.map(row)));
    before = { before: String(items.at(-1)?.id) };
    older.hidden = items.length < 50;
  }
  await more();
  return rows.childElementCount ? [rows, older] : h("p", "faint", ifEmpty);
}

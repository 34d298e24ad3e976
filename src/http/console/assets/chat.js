// The chat, and the open questions of every channel. It stays connected while other pages are shown.

import { pause, post, request } from "./api.js";
import { button, fill, h, place, toast } from "./dom.js";

const MAX_FILE_BYTES = 20 << 20;
const WELCOME = "Tell me what you need, in your own words. /help says what I can do.";

const lines = h("div", { className: "stack", role: "log" });
const [draft, step, questions] = [h("div", "lines"), h("p", { className: "faint", role: "status" }), h("div", "stack")];
const welcome = h("p", "faint", WELCOME);
const scroller = h("div", "scroller", h("div", "page", welcome, lines, draft, step, questions));
const input = h("textarea", { rows: 1, ariaLabel: "Message", placeholder: "Message" });
const picker = h("input", { type: "file", multiple: true, hidden: true });
const attached = h("div", "row");
const stop = button("Stop", () => say("/stop"));
const send = button("Send", sendTyped, "primary");
const composer = h(
  "div",
  "composer stack",
  attached,
  h(
    "div",
    "row",
    button("Attach", () => picker.click()),
    picker,
    input,
    stop,
    send,
  ),
);
const chat = h("div", "chat", scroller, composer);
export const badge = h("span", "badge");

/** @type {File[]} */
let files = [];
/** @type {Map<string, HTMLElement>} */
const cards = new Map();
let [latest, isAtEnd] = [0, true];

/** @param {string} text @param {ChatFile[]} [sent] @param {string[]} [seen] */
export const say = (text, sent = [], seen = []) => post("say", { text, files: sent, seen });

/** @param {File[]} all */
function attach(all) {
  const large = all.find((file) => file.size > MAX_FILE_BYTES);
  if (large) toast(new Error(`${large.name} is over 20 MiB. Put it in a mapped folder instead.`));
  files = all.filter((file) => file.size <= MAX_FILE_BYTES);
  fill(
    attached,
    files.map((file) => button(`Remove ${file.name}`, () => attach(files.filter((other) => other !== file)))),
  );
}

async function sendTyped() {
  const [text, seen, sent] = [input.value, [...cards.keys()], /** @type {ChatFile[]} */ ([])];
  if (!text.trim() && !files.length) return;
  for (const file of files)
    sent.push({ id: await (await request("upload", { method: "POST", body: file })).json(), name: file.name });
  await say(text, sent, seen);
  // More may have been typed meanwhile.
  input.value = input.value.startsWith(text) ? input.value.slice(text.length) : input.value;
  attach([]);
  isAtEnd = true;
}

/** @param {Tree} tree @returns {Child} */
function draw(tree) {
  if (typeof tree === "string") return tree;
  const children = tree.children.map(draw);
  if (tree.href) return h("a", { href: tree.href, title: tree.href, target: "_blank", rel: "noreferrer" }, children);
  return tree.tag === "ol" ? h("ol", { start: tree.start }, children) : h(tree.tag, {}, children);
}

/** As bytes of no type, so that no browser opens it as a page of the console's. @param {ChatFile} file */
const fetchFile = async ({ id }) => URL.createObjectURL(await (await request(`chat-file/${id}`)).blob());

/** @param {ChatFile} file */
function drawFile(file) {
  const save = async () => h("a", { href: await fetchFile(file), download: file.name }).click();
  const own = h("div", "stack", h("div", {}, button(`Download ${file.name}`, save)));
  const isImage = /\.(png|jpe?g|gif|webp)$/i.test(file.name);
  if (isImage || /\.(mp3|ogg|m4a|wav)$/i.test(file.name)) {
    const watcher = new IntersectionObserver(async ([{ isIntersecting }]) => {
      if (!isIntersecting) return;
      watcher.disconnect();
      const src = await fetchFile(file);
      own.prepend(isImage ? h("img", { src, alt: file.name }) : h("audio", { src, controls: true }));
    });
    watcher.observe(own);
  }
  return own;
}

/** @param {Line} line */
function drawLine({ role, text, tree, note, undo, files }) {
  const words = tree ? tree.map(draw) : text && h("div", "lines", text);
  const more = [
    note && h("small", "lines", note),
    undo !== null && button("Undo", () => say(`/undo ${undo}`)),
    files.map(drawFile),
  ];
  return h("div", role === "receipt" ? "receipt row" : role, words, more);
}

/** @param {Question} question */
function drawQuestion({ id, title, remark, details, always, asked_in }) {
  /** @param {string} label */
  const answer = (label, className = "") =>
    button(label, () => post("answer", { id, answer: label.toLowerCase() }), className);
  const own = h(
    "section",
    { className: "card question", ariaLabel: title },
    !asked_in.startsWith("web:") && h("small", {}, `Also asked in: ${place(asked_in)}`),
    h("h2", {}, title),
    remark && h("p", "lines", remark),
    details && h("pre", { className: "whole" }, details),
    always && h("small", {}, `Always allows from now on: ${always}.`),
    h("div", "row", answer("Yes", "primary"), always && answer("Always"), answer("No")),
  );
  // One that takes another's place must not get the click that was meant for that.
  own.inert = true;
  setTimeout(() => (own.inert = false), 400);
  return own;
}

/** @param {Question[]} open */
function showQuestions(open) {
  for (const [id, card] of cards) {
    if (open.some((question) => question.id === id)) continue;
    if (card.contains(document.activeElement)) input.focus();
    card.remove();
    cards.delete(id);
  }
  for (const question of open.filter(({ id }) => !cards.has(id)))
    cards.set(question.id, questions.appendChild(drawQuestion(question)));
  badge.textContent = open.length ? String(open.length) : "";
  document.title = open.length ? `(${open.length}) Steward` : "Steward";
}

/** @param {News} news */
function hear({ lines: added = [], progress, questions: open, is_busy }) {
  for (const line of added) {
    latest = line.id;
    lines.append(drawLine(line));
    if (line.role === "answer" || line.role === "failure") draft.replaceChildren();
  }
  welcome.hidden = latest > 0;
  if (typeof progress === "object" && progress.text) draft.append(progress.text);
  else if (progress) draft.replaceChildren();
  if (progress)
    step.textContent =
      typeof progress === "object" ? (progress.step ?? "") : progress === "thinking" ? "Thinking…" : "";
  if (open) showQuestions(open);
  if (is_busy !== undefined) stop.hidden = !is_busy;
  if (is_busy === false) for (const part of [draft, step]) part.replaceChildren();
}

export async function listen() {
  for (;;) {
    try {
      const { body } = await request(`events?after=${latest}`);
      const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
      step.replaceChildren();
      for (let rest = "", part = await reader.read(); !part.done; part = await reader.read()) {
        const whole = (rest + part.value).split("\n");
        rest = whole.pop() ?? "";
        for (const line of whole) hear(JSON.parse(line));
      }
    } catch {
      step.textContent = "Steward cannot be reached. Trying again…";
    }
    await pause(1000);
  }
}

stop.hidden = true;
scroller.onscroll = () => (isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80);
new ResizeObserver(() => isAtEnd && scroller.scrollTo(0, scroller.scrollHeight)).observe(scroller.children[0]);
picker.onchange = () => {
  attach([...files, ...(picker.files ?? [])]);
  picker.value = "";
};
input.addEventListener("paste", ({ clipboardData }) => attach([...files, ...(clipboardData?.files ?? [])]));
chat.addEventListener("dragover", (event) => event.preventDefault());
chat.addEventListener("drop", (event) => {
  event.preventDefault();
  attach([...files, ...(event.dataTransfer?.files ?? [])]);
});
input.addEventListener("keydown", (event) => {
  // A phone's keyboard has no other way to a new line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  send.click();
});

/** @type {View} */
export async function view() {
  isAtEnd = true;
  setTimeout(() => {
    scroller.scrollTo(0, scroller.scrollHeight);
    if (!matchMedia("(pointer: coarse)").matches) input.focus();
  });
  return chat;
}

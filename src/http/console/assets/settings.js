// The first run, and the same forms as a page of settings.

import { forgetLogin, get, pause, post } from "./api.js";
import { block, button, card, choice, field, fill, form, h, page, refresh, toast } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

/** @returns {Promise<Status>} */
export const status = () => get("status");

/** Steward starts afresh to take them in. @param {Record<string, string>} settings */
async function save(settings) {
  const before = await status();
  const restarts = await post("settings", settings);
  for (let tries = 0; restarts && tries < 200; tries++) {
    const now = await status().catch(() => before);
    if (now.start !== before.start) return;
    await pause(150);
  }
  if (restarts) throw new Error("Steward has not come back. Its log says why.");
}

/** @param {() => void} then */
function modelForm(then) {
  const testing = h("p", { className: "faint", role: "status" });
  /** @param {Record<string, string>} wish */
  async function use(wish) {
    testing.textContent = "Asking the model to call a tool…";
    toast(await post("model", wish).finally(() => testing.replaceChildren()));
    then();
  }
  const local = h("div");
  get("ollama").then((/** @type {{url: string, models: string[]} | null} */ found) => {
    if (!found) return;
    const offer = found.models.length
      ? form(
          "Use Ollama",
          ({ name }) => use({ name, url: found.url }),
          choice("Ollama runs on this machine. Its models:", "name", found.models),
          "row",
        )
      : h("p", {}, "Ollama runs on this machine, and has no model yet. Try: ollama pull qwen3:8b");
    fill(local, offer);
  }, toast);
  const fields = [
    field(
      "API key",
      "key",
      { type: "password" },
      "From OpenAI, Anthropic, OpenRouter or Google. It is stored here, and goes only to its own server.",
    ),
    field("Model", "name", {}, "Optional for OpenAI and Anthropic."),
    field(
      "Server",
      "url",
      { type: "url", placeholder: "https://example.com/v1" },
      "Only for another OpenAI-compatible server.",
    ),
  ];
  return [local, form("Test and save", use, fields), testing];
}

/** @param {Status} now @param {() => void} then */
function placeForm(now, label = "Save", then = refresh) {
  const zones = [...new Set([now.timezone, "UTC", ...Intl.supportedValuesOf("timeZone")])];
  const isChosen = now.given.includes("timezone");
  const own = isChosen ? now.timezone : Intl.DateTimeFormat().resolvedOptions().timeZone;
  const hint = "Optional. In Telegram, send /newbot to @BotFather, and paste the token that it gives you.";
  const fields = [
    now.fixed.includes("timezone")
      ? h("p", "faint", `The time zone is ${now.timezone}, by config.yaml or the environment.`)
      : choice("Time zone", "timezone", zones, own),
    now.fixed.includes("telegram.token")
      ? h("p", "faint", "The bot token is from config.yaml or the environment.")
      : field(
          now.bot ? "Another Telegram bot token" : "Telegram bot token",
          "telegram.token",
          { type: "password" },
          hint,
        ),
  ];
  /** @param {Record<string, string>} values */
  const submit = (values) =>
    save(Object.fromEntries(Object.entries(values).filter(([, value]) => value.trim()))).then(then);
  return form(label, submit, fields);
}

/** Shows the link until someone has opened it. */
function pairing() {
  const own = h("div", { className: "stack", role: "status" });
  async function watch() {
    for (let shown = "", isFirst = true; isFirst || own.isConnected; isFirst = false) {
      const { bot } = await status();
      if (!bot?.pairing)
        fill(
          own,
          h(
            "p",
            bot?.name ? "ok" : "faint",
            bot?.name ? `Paired: @${bot.name} answers you in Telegram.` : "Waiting for Telegram…",
          ),
        );
      if (bot?.name && !bot.pairing) return;
      if (bot?.pairing && bot.pairing.link !== shown) {
        const { link, size, path } = bot.pairing;
        const [code, dots] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
        for (const [name, value] of [
          ["viewBox", `-4 -4 ${size + 8} ${size + 8}`],
          ["class", "qr"],
          ["role", "img"],
          ["aria-label", "QR code of the link"],
          ["shape-rendering", "crispEdges"],
        ])
          code.setAttribute(name, value);
        dots.setAttribute("d", path);
        code.append(dots);
        fill(
          own,
          h(
            "p",
            {},
            "Scan this with your phone, or open the link, and press Start. Whoever does so first owns the bot.",
          ),
          code,
          h("a", { href: link, target: "_blank", rel: "noreferrer" }, link),
        );
        shown = link;
      }
      await pause(1000);
    }
  }
  watch().catch(toast);
  return own;
}

/** @type {View} */
export async function setUp(stage) {
  const now = await status();
  /** @param {string} to */
  const go = (to) => () => void location.assign(`#${to}`);
  /** @param {string} title @param {Child[]} children */
  const step = (title, ...children) => h("div", "page narrow", h("h1", {}, "Set up Steward"), card(title, children));
  if (stage === "pair")
    return step("Pair your phone", pairing(), h("div", {}, button("Open the chat", go("chat"), "primary")));
  if (stage !== "place") return step("1 of 2: a model", modelForm(go("setup/place")));
  const next = async () => go((await status()).bot ? "setup/pair" : "chat")();
  return step("2 of 2: time zone and Telegram", placeForm(now, "Continue", next));
}

/** @param {Status} now */
function apiToken(now) {
  if (now.fixed.includes("http.token"))
    return h("p", "faint", "The token is http.token, from config.yaml or the environment.");
  const shown = h("div", { className: "stack", role: "status" });
  async function make() {
    const warning = "The old token will stop working, and other browsers are logged out.";
    if (now.given.includes("http.token") && !confirm(warning)) return;
    const token = [...crypto.getRandomValues(new Uint8Array(24))]
      .map((byte) => byte.toString(16).padStart(2, "0"))
      .join("");
    await save({ "http.token": token });
    now.given.push("http.token");
    fill(shown, "Copy it now. It is not shown again.", block(token));
  }
  return [shown, h("div", {}, button("Make a new token", make))];
}

/** @type {View} */
export async function view() {
  const now = await status();
  const logOut = (/** @type {boolean} */ everywhere) => () => post("logout", { everywhere }).then(forgetLogin);
  const dropBot = () =>
    confirm("Steward will stop answering in Telegram.") && save({ "telegram.token": "" }).then(refresh);
  return page(
    "Settings",
    card("Model", h("p", {}, now.model ?? "None yet."), modelForm(refresh)),
    card(
      "Time zone and Telegram",
      now.bot && pairing(),
      placeForm(now),
      now.given.includes("telegram.token") && h("div", {}, button("Disconnect the bot", dropBot)),
    ),
    card(
      "API",
      h(
        "p",
        {},
        `Apps that speak OpenAI's API reach Steward at ${location.origin}/v1. Their token can do all that you can.`,
      ),
      apiToken(now),
    ),
    card("This login", h("div", "row", button("Log out", logOut(false)), button("Log out everywhere", logOut(true)))),
    h("small", {}, `Steward ${now.version}. All other settings are in config.yaml.`),
  );
}

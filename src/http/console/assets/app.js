// Logs in, and shows the page that the address names.

import { hasLogin, logIn } from "./api.js";
import * as chat from "./chat.js";
import { card, field, fill, form, h, page, toaster, wording } from "./dom.js";
import * as files from "./files.js";
import * as policy from "./policy.js";
import * as reports from "./reports.js";
import * as runs from "./runs.js";
import * as settings from "./settings.js";
import * as tasks from "./tasks.js";

/** Those with a title are in the menu. @type {Map<string, [View, string?]>} */
const VIEWS = new Map([
  ["chat", [chat.view, "Chat"]],
  ["runs", [runs.view, "Runs"]],
  ["tasks", [tasks.view, "Tasks"]],
  ["memory", [files.memory, "Memory"]],
  ["skills", [files.skills, "Skills"]],
  ["policy", [policy.view, "Policy"]],
  ["secrets", [policy.secrets, "Secrets"]],
  ["audit", [runs.audit, "Audit log"]],
  ["spending", [reports.spending, "Spending"]],
  ["health", [reports.health, "Health"]],
  ["settings", [settings.view, "Settings"]],
  ["edit", [files.edit]],
  ["setup", [settings.setUp]],
]);

const links = [...VIEWS].flatMap(([name, [, title]]) =>
  title ? h("a", { href: `#${name}` }, title, name === "chat" && chat.badge) : [],
);
const [nav, main] = [h("nav", {}, h("strong", {}, "Steward"), links), h("main", { tabIndex: -1 })];
let shown = "";

async function show() {
  const address = location.hash;
  // A new link, opened in a tab that has the console already.
  if (address.startsWith("#login=")) return location.reload();
  const [, name, argument] = /^#?([^/]*)\/?(.*)/.exec(address) ?? [];
  const [view] = VIEWS.get(name) ?? [chat.view];
  const content = await view(decodeURIComponent(argument)).catch((error) =>
    page("That did not work", h("p", { role: "alert" }, wording(error))),
  );
  if (address !== location.hash) return;
  nav.hidden = name === "setup";
  for (const link of links) link.ariaCurrent = link.hash === `#${name || "chat"}` ? "page" : null;
  nav.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  const top = address === shown ? main.scrollTop : 0;
  fill(main, content);
  main.focus();
  main.scrollTo(0, top);
  shown = address;
}

/** @param {string} problem */
function askForLogin(problem) {
  const enter = form(
    "Log in",
    ({ secret }) => logIn(secret.trim().split("#login=").at(-1) ?? "").then(() => location.reload()),
    field("A link, its code, or the API token", "secret", { type: "password", required: true }),
  );
  const how = [
    "For a link that works once, run ",
    h("code", {}, "steward console"),
    ". Under Compose, that is ",
    h("code", {}, "docker compose exec steward steward console"),
    ".",
  ];
  fill(
    main,
    h(
      "div",
      "page narrow",
      card(
        "Log in to Steward",
        problem && h("p", { className: "failure", role: "alert" }, problem),
        h("p", {}, how),
        enter,
      ),
    ),
  );
  addEventListener("hashchange", () => location.reload());
}

async function start() {
  document.body.append(main, toaster);
  const code = location.hash.split("#login=")[1];
  let problem = "";
  if (code) {
    history.replaceState(null, "", "/");
    problem = await logIn(code).then(() => "", wording);
  }
  if (!hasLogin()) return askForLogin(problem);
  const now = await settings.status().catch(() => null);
  if (now && !now.model && !location.hash) history.replaceState(null, "", "#setup");
  main.before(nav);
  addEventListener("hashchange", show);
  chat.listen();
  await show();
}

start();

// Spending and health.

import { get, post } from "./api.js";
import { button, card, cost, fill, h, list, page } from "./dom.js";

/** @param {[string, Spent][]} named */
const table = (named) =>
  list(
    named.map(([name, spent]) => h("div", "row spread", h("span", "grow", name), h("span", "faint", cost(spent)))),
    "Nothing yet.",
  );

/** @type {View} */
export async function spending() {
  /** @type {{used: number, limit: number, days: [string, Spent][], total: Spent, requests: [string, Spent][]}} */
  const { used, limit, days, total, requests } = await get("spending");
  const tokens = (/** @type {Spent} */ spent) => spent.input + spent.output;
  const most = Math.max(1, ...days.map(([, spent]) => tokens(spent)));
  const bars = days.map(([day, spent]) => {
    const bar = h("div", { title: `${day}: ${cost(spent)}` });
    bar.style.height = `${(100 * tokens(spent)) / most}%`;
    return bar;
  });
  return page(
    "Spending",
    card("Today", `${used.toLocaleString()} of ${limit.toLocaleString()} tokens in the budget`),
    card(
      `The last 30 days: ${cost(total)}`,
      total.unpriced > 0 &&
        h("small", {}, `The price of ${total.unpriced.toLocaleString()} tokens is not known. model.price sets it.`),
      total.input > 0 && h("small", {}, `The highest day had ${most.toLocaleString()} tokens.`),
      h("div", { className: "chart", role: "img", ariaLabel: "Tokens by day. The list below has the figures." }, bars),
      h("div", "row spread faint", h("span", {}, days[0][0]), h("span", {}, "today")),
    ),
    h("h2", {}, "The largest requests of the week"),
    table(requests),
    h("h2", {}, "By day"),
    table(days.filter(([, spent]) => tokens(spent)).reverse()),
  );
}

/** @param {Check[]} checks */
const report = (checks) =>
  list(
    checks.map(({ part, status, detail, cure }) =>
      h(
        "div",
        {},
        h("div", "row spread", h("strong", {}, part), h("span", status === "off" ? "faint" : status, status)),
        h("small", "lines", detail),
        cure && h("p", {}, cure),
      ),
    ),
    "",
  );

/** @type {View} */
export async function health() {
  const findings = h("div", { role: "status" });
  async function examine() {
    fill(findings, "Checking…");
    fill(findings, report(await post("doctor")));
  }
  return page(
    "Health",
    report(await get("health")),
    h(
      "div",
      "row",
      button("Run the doctor", examine, "primary"),
      h("span", "faint grow", "It tries the model, the bot, a sandbox and each account for real."),
    ),
    findings,
  );
}

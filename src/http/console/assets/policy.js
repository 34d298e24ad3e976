// What Steward may do unasked, the private hosts that it may reach, and its secrets.

import { command, get, post } from "./api.js";
import { button, card, choice, field, form, h, page, refresh, toast } from "./dom.js";
import { editor } from "./files.js";

/** @param {Child} text @param {() => Promise<unknown>} remove */
const removable = (text, remove) =>
  h(
    "div",
    "row",
    h("span", "grow", text),
    button("Remove", () => remove().then(refresh)),
  );

/** @type {View} */
export async function view() {
  /** @type {{is_read_only: boolean, entries: string[], private_hosts: string[], actions: string[], error: string | null}} */
  const { is_read_only, entries, private_hosts, actions, error } = await get("policy");
  const switchMode = () => command(`/policy read-only ${is_read_only ? "off" : "on"}`).then(refresh);
  /** @param {Record<string, string>} rule */
  const addRule = ({ decision, action, target }) =>
    command(`/policy ${decision} ${action} ${target}`)
      .then((said) => toast(said.split("\n")[0]))
      .then(refresh);
  const ruleFields = [
    choice("Decision", "decision", ["confirm", "deny", "allow"]),
    choice("Action", "action", actions, "http.read"),
    field("Target, or none for all", "target", { placeholder: "example.com" }),
  ];
  const setHost = (/** @type {string} */ host, /** @type {boolean} */ is_listed) =>
    post("private-host", { host, is_listed });
  return page(
    "Policy",
    error && h("p", "failure", error),
    card(
      "Read-only mode",
      h(
        "p",
        {},
        is_read_only
          ? "On: no file is changed, and nothing is sent but reads."
          : "Off: local work needs no yes, and all that is sent away does, unless a rule says otherwise.",
      ),
      h("div", {}, button(is_read_only ? "Turn off" : "Turn on", switchMode)),
    ),
    card(
      "Rules, and what you have allowed with Always",
      entries.map((entry) => removable(entry, () => post("policy-entry", { entry }))),
      form("Add rule", addRule, ruleFields, "row"),
    ),
    card(
      "Private hosts",
      h("p", "faint", "Addresses on your own network are refused unless they are listed here."),
      private_hosts.map((host) => removable(host, () => setHost(host, false))),
      form(
        "Add host",
        ({ host }) => setHost(host, true).then(refresh),
        field("Host", "host", { required: true, placeholder: "192.168.1.20:8123" }),
        "row",
      ),
    ),
    h("details", "card", h("summary", {}, "Edit policy.yaml"), await editor("policy.yaml")),
  );
}

/** @type {View} */
export async function secrets() {
  /** @type {{name: string, kind: string, hosts: string}[]} */
  const all = await get("secrets");
  const remove = async (/** @type {string} */ name) =>
    confirm(`Delete ${name}? It cannot be brought back.`) && post("remove-secret", { name });
  const fields = [
    field("Name", "name", { required: true, placeholder: "GITHUB" }),
    field(
      "Hosts",
      "hosts",
      { required: true, placeholder: "api.github.com" },
      "It is sent to no others. Separate them with spaces.",
    ),
    field("Value", "value", { required: true, type: "password" }),
  ];
  return page(
    "Secrets",
    h(
      "p",
      "faint",
      "Code uses these without seeing them, and they are never shown again. SSH keys and OAuth logins are set with steward secret set.",
    ),
    all.length > 0 &&
      h(
        "div",
        "card",
        all.map(({ name, kind, hosts }) =>
          removable([name, h("small", {}, `${kind}, for ${hosts}`)], () => remove(name)),
        ),
      ),
    card(
      "Add or replace one",
      form("Save secret", (values) => post("secret", values).then(toast).then(refresh), fields),
    ),
  );
}

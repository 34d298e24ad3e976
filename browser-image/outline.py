"""A page as a few lines of text, from the tree that Chromium makes for screen readers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from devtools import Json, Refusal, Silence
from markup import Markup

MAX_OPTIONS_SHOWN = 30
# What is inside these is told by their name and value.
CONTROLS = re.compile(
    "button|link|checkbox|radio|switch|slider|spinbutton|tab|option|textbox|searchbox|combobox"
    "|menuitem.*|DisclosureTriangle|Date|DateTime|InputTime|ColorWell"
)
INLINE = {"strong", "emphasis", "code", "mark", "time", "insertion", "subscript", "Abbr", "LabelText"}
MARKED = {"deletion": " ~~{}~~ ", "superscript": "^{}"}
CELLS = {"cell", "gridcell", "columnheader", "rowheader", "LayoutTableCell"}
ANNOUNCED = {"dialog", "alertdialog", "alert", "navigation"}
STATES = ("checked", "selected", "pressed", "expanded", "disabled", "required", "invalid")


@dataclass
class Element:
    node: int
    frame: str
    label: str
    link: str | None
    is_disabled: bool


def one_line(text: object, most: int = 300) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= most else line[:most] + "…"


def field(node: Json, name: str) -> Any:
    return node.get(name, {}).get("value", "")


class Outline:
    def __init__(self, call: Callable[..., Json], refer: Callable[[Element], int]) -> None:
        self.call = call
        self.refer = refer
        self.references = 0
        self.markup = Markup(call)

    def text(self, frame: str) -> str:
        lines = (one_line(line, 100_000).removesuffix(" |") for line in self.frame(frame).splitlines())
        text = "\n".join(line for line in lines if line.strip("| "))
        return re.sub(r"^(-|#+)(\n|$)", r"\1 ", text, flags=re.MULTILINE)

    def frame(self, frame: str) -> str:
        nodes = self.call("Accessibility.getFullAXTree", frameId=frame)["nodes"]
        return self.node(nodes[0], {node["nodeId"]: node for node in nodes}, frame)

    def node(self, node: Json, tree: dict[str, Json], frame: str) -> str:
        role, name = field(node, "role"), field(node, "name")
        children = [tree[child] for child in node.get("childIds", []) if child in tree]
        states = {one["name"]: one["value"].get("value") for one in node.get("properties", [])}
        own = node.get("backendDOMNodeId", 0)
        if not node["ignored"]:
            if role in ("StaticText", "LineBreak"):
                return str(name)
            if role == "ListMarker":
                return name if name[:1].isalnum() else ""
            if role == "image" and own not in self.markup.clickable:
                return f" (image: {one_line(name)}) " if name else ""
            is_editor = states.get("editable") and states.get("focusable") and "parentId" in node
            if CONTROLS.fullmatch(role) or is_editor:
                return self.control(node, states, tree, frame)
            if role in ("Iframe", "IframePresentational"):
                return self.inner_frame(node)

        before = self.references
        inside = "".join(self.node(child, tree, frame) for child in children)
        # One that holds others, or much, just passes clicks on.
        is_leaf = self.references == before and len(inside) < 200 and (inside.strip() or not node["ignored"])
        if own in self.markup.stand_ins and inside.strip():
            kind, is_checked = self.markup.stand_ins[own]
            label = f'{kind} "{one_line(inside)}"'
            return self.reference(Element(own, frame, label, None, False), ["checked"] * is_checked)
        if own in self.markup.clickable and is_leaf:
            words = one_line(inside.strip() or name or self.markup.hint(own)).removesuffix(" |")
            label = f'clickable "{words}"'
            inside = self.reference(Element(own, frame, label, None, False), [])
        if node["ignored"]:
            return inside
        if role in MARKED:
            return MARKED[role].format(inside)
        if role in CELLS:
            return (inside if len(inside) > 500 else inside.replace("\n", " ")) + " | "
        if role in INLINE:
            return inside
        start = {"heading": "#" * (states.get("level") or 1) + " ", "listitem": "- "}.get(role, "")
        if role in ANNOUNCED and inside.strip():
            start = f"({one_line(f'{role} {name}')})\n"
        return f"\n{start}{inside}\n"

    def control(self, node: Json, states: Json, tree: dict[str, Json], frame: str) -> str:
        own = node.get("backendDOMNodeId", 0)
        role = field(node, "role") if CONTROLS.fullmatch(field(node, "role")) else "textbox"
        role = "password" if self.markup.attributes.get(own, {}).get("type") == "password" else role.lower()
        label = f'{role} "{one_line(field(node, "name")) or one_line(self.markup.hint(own), 80)}"'
        more = [f'= "{one_line(field(node, "value"), 1000)}"'] if field(node, "value") != "" else []
        more += [state for state in STATES if states.get(state) not in (None, False, "false")]
        options = self.options(node, tree) if role == "combobox" else []
        if options:
            rest = len(options) - MAX_OPTIONS_SHOWN
            more.append("of " + " / ".join(options[:MAX_OPTIONS_SHOWN]))
            more += [f"and {rest} more"] if rest > 0 else []
        link = states.get("url") if role == "link" else None
        more += [one_line(link)] if link and link.startswith(("mailto:", "tel:")) else []
        return self.reference(Element(own, frame, label, link, "disabled" in more), more)

    def options(self, node: Json, tree: dict[str, Json]) -> list[str]:
        if field(node, "role") == "option":
            return [one_line(field(node, "name"), 80)]
        children = (tree[child] for child in node.get("childIds", []) if child in tree)
        return [option for child in children for option in self.options(child, tree)]

    def reference(self, element: Element, more: list[str]) -> str:
        if not element.node:
            return element.label
        self.references += 1
        return f" [{' '.join((str(self.refer(element)), element.label, *more))}] "

    def inner_frame(self, node: Json) -> str:
        try:
            owner = self.call("DOM.describeNode", backendNodeId=node["backendDOMNodeId"])
            return self.frame(owner["node"]["frameId"])
        except Silence:
            raise
        except (Refusal, KeyError, IndexError):
            return "\n(a frame that cannot be read)\n"

"""A page as a few lines of text, from the tree that Chromium makes for screen readers."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from devtools import Json, Refusal

MAX_OPTIONS_SHOWN = 30
# What is inside these is told by their name and value.
CONTROLS = {
    *(
        "button",
        "link",
        "checkbox",
        "radio",
        "switch",
        "slider",
        "spinbutton",
        "tab",
        "option",
    ),
    *(
        "textbox",
        "searchbox",
        "combobox",
        "menuitem",
        "menuitemcheckbox",
        "menuitemradio",
    ),
    *("DisclosureTriangle", "Date", "DateTime", "InputTime", "ColorWell"),
}
INLINE = {
    "strong",
    "emphasis",
    "code",
    "mark",
    "time",
    "subscript",
    "superscript",
    "Abbr",
}
CELLS = {"cell", "gridcell", "columnheader", "rowheader", "LayoutTableCell"}
ANNOUNCED = {"dialog", "alertdialog", "alert", "navigation"}
STATES = (
    "checked",
    "selected",
    "pressed",
    "expanded",
    "disabled",
    "required",
    "invalid",
)


@dataclass
class Element:
    node: int
    frame: str
    label: str
    link: str | None


def one_line(text: object, most: int = 300) -> str:
    line = " ".join(str(text).split())
    return line if len(line) <= most else line[:most] + "…"


def field(node: Json, name: str) -> Any:
    return node.get(name, {}).get("value", "")


class Outline:
    def __init__(
        self, call: Callable[..., Json], refer: Callable[[Element], int]
    ) -> None:
        self.call = call
        self.refer = refer
        self.references = 0
        self.clickable: set[int] = set()
        for document in call("DOMSnapshot.captureSnapshot", computedStyles=[])[
            "documents"
        ]:
            nodes = document["nodes"]
            places = nodes.get("isClickable", {}).get("index", [])
            self.clickable.update(nodes["backendNodeId"][place] for place in places)

    def text(self, frame: str) -> str:
        lines = (
            one_line(line, 100_000).strip("| ")
            for line in self.frame(frame).splitlines()
        )
        return re.sub(
            r"^(-|#+)(\n|$)", r"\1 ", "\n".join(filter(None, lines)), flags=re.MULTILINE
        )

    def frame(self, frame: str) -> str:
        nodes = self.call("Accessibility.getFullAXTree", frameId=frame)["nodes"]
        return self.node(nodes[0], {node["nodeId"]: node for node in nodes}, frame)

    def node(self, node: Json, tree: dict[str, Json], frame: str) -> str:
        role, name = field(node, "role"), field(node, "name")
        children = [tree[child] for child in node.get("childIds", []) if child in tree]
        states = {
            one["name"]: one["value"].get("value") for one in node.get("properties", [])
        }
        if node["ignored"]:
            return "".join(self.node(child, tree, frame) for child in children)
        if role in ("StaticText", "LineBreak"):
            return str(name)
        if role == "ListMarker":
            return name if name[:1].isalnum() else ""
        if role == "image" and node.get("backendDOMNodeId") not in self.clickable:
            return f" (image: {one_line(name)}) " if name else ""
        if role in CONTROLS or (
            states.get("editable") and states.get("focusable") and "parentId" in node
        ):
            return self.control(node, states, tree, frame)
        if role in ("Iframe", "IframePresentational"):
            return self.inner_frame(node)

        before = self.references
        inside = "".join(self.node(child, tree, frame) for child in children)
        # Only a script makes it a button. One that holds others, or much, just passes clicks on.
        is_small = self.references == before and len(inside) < 200
        if (
            node.get("backendDOMNodeId") in self.clickable
            and is_small
            and role != "LabelText"
            and "parentId" in node
        ):
            return self.reference(
                node, frame, f'clickable "{one_line(inside or name)}"', None
            )
        if role in CELLS:
            return (inside if len(inside) > 500 else inside.replace("\n", " ")) + " | "
        if role in INLINE or role == "LabelText":
            return inside
        start = {
            "heading": "#" * (states.get("level") or 1) + " ",
            "listitem": "- ",
        }.get(role, "")
        if role in ANNOUNCED and inside.strip():
            start = f"({one_line(f'{role} {name}')})\n"
        return f"\n{start}{inside}\n"

    def control(
        self, node: Json, states: Json, tree: dict[str, Json], frame: str
    ) -> str:
        role = field(node, "role") if field(node, "role") in CONTROLS else "textbox"
        label = f'{role.lower()} "{one_line(field(node, "name"))}"'
        more = (
            [f'= "{one_line(field(node, "value"), 1000)}"']
            if field(node, "value") != ""
            else []
        )
        more += [
            state for state in STATES if states.get(state) not in (None, False, "false")
        ]
        options = self.options(node, tree) if role == "combobox" else []
        if options:
            rest = len(options) - MAX_OPTIONS_SHOWN
            more.append("of " + " / ".join(options[:MAX_OPTIONS_SHOWN]))
            more += [f"and {rest} more"] if rest > 0 else []
        link = states.get("url") if role == "link" else None
        return self.reference(node, frame, label, link, *more)

    def options(self, node: Json, tree: dict[str, Json]) -> list[str]:
        if field(node, "role") == "option":
            return [one_line(field(node, "name"), 80)]
        children = (tree[child] for child in node.get("childIds", []) if child in tree)
        return [option for child in children for option in self.options(child, tree)]

    def reference(
        self, node: Json, frame: str, label: str, link: str | None, *more: str
    ) -> str:
        if "backendDOMNodeId" not in node:
            return label
        self.references += 1
        number = self.refer(Element(node["backendDOMNodeId"], frame, label, link))
        return f" [{' '.join((str(number), label, *more))}] "

    def inner_frame(self, node: Json) -> str:
        try:
            owner = self.call(
                "DOM.describeNode", backendNodeId=node["backendDOMNodeId"]
            )
            return self.frame(owner["node"]["frameId"])
        except (Refusal, KeyError, IndexError):
            return "\n(a frame that cannot be read)\n"

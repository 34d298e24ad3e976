"""What a page's markup and styles tell that its accessibility tree does not."""

from __future__ import annotations

from collections.abc import Callable

from devtools import Json

NAMING = ("title", "placeholder", "name", "id", "href", "class")


class Markup:
    """Nodes are known by their backend ids."""

    def __init__(self, call: Callable[..., Json]) -> None:
        self.clickable: set[int] = set()
        self.attributes: dict[int, dict[str, str]] = {}
        # Labels of inputs that are not drawn, each with that input's type and whether it is checked.
        self.stand_ins: dict[int, tuple[str, bool]] = {}
        snapshot = call("DOMSnapshot.captureSnapshot", computedStyles=["cursor", "visibility"])
        for document in snapshot["documents"]:
            self.take(document["nodes"], document["layout"], snapshot["strings"])

    def take(self, nodes: Json, layout: Json, strings: list[str]) -> None:
        ids, parents = nodes["backendNodeId"], nodes["parentIndex"]
        tags = [strings[name] for name in nodes["nodeName"]]
        styles = {
            place: [strings[value] for value in values]
            for place, values in zip(layout["nodeIndex"], layout["styles"], strict=True)
        }
        listening, checked = (
            set(nodes.get(name, {}).get("index", [])) for name in ("isClickable", "inputChecked")
        )
        labels, hidden = {}, []
        for place, (tag, pairs) in enumerate(zip(tags, nodes["attributes"], strict=True)):
            texts = [strings[index] if index >= 0 else "" for index in pairs]
            own = self.attributes[ids[place]] = dict(zip(texts[0::2], texts[1::2], strict=True))
            style, parent = styles.get(place, []), parents[place]
            # A script may listen further up, for all that shows a hand, or for each item of a list.
            has_hand = "pointer" in style and "pointer" not in styles.get(parent, [])
            is_item = tag in ("LI", "TR") and (parent in listening or "pointer" in style)
            if tag == "LABEL":
                labels[own.get("for", place)] = place
            elif tag == "INPUT" and "visible" not in style:
                hidden.append(place)
            elif (place in listening or has_hand or is_item) and tag not in (
                "#text",
                "#document",
                "HTML",
                "BODY",
            ):
                self.clickable.add(ids[place])
        for place in hidden:
            own, parent = self.attributes[ids[place]], parents[place]
            label = next(
                (labels[key] for key in (own.get("id"), parent, parents[parent]) if key in labels), None
            )
            if label is not None and own.get("type") in ("checkbox", "radio", "file"):
                self.stand_ins[ids[label]] = (own["type"], place in checked)

    def hint(self, node: int) -> str:
        """For an element that has no name."""
        own = self.attributes.get(node, {})
        return next((f"({name} {own[name]})" for name in NAMING if own.get(name)), "")

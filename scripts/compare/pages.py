#!/usr/bin/env python3
"""Compares web_fetch of each NAME/source.html with the words of NAME/expected.html.

Usage: pages.py BINARY FOLDER
"""

import re
import sys
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path
from statistics import median

from double import URL, Double, call

INLINE = {
    "a",
    "abbr",
    "b",
    "code",
    "em",
    "font",
    "i",
    "small",
    "span",
    "strong",
    "sub",
    "sup",
}


class Text(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.feed(html)

    def handle_data(self, data: str) -> None:
        self.pieces.append(data)

    def handle_endtag(self, tag: str) -> None:
        self.pieces.append("" if tag in INLINE else " ")

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.handle_endtag(tag)


def words(text: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W_]+", text))


def main(binary: str, folder: str) -> int:
    shares, lengths = [], []
    for source in sorted(Path(folder).glob("*/source.html")):
        Double.served = ("text/html; charset=utf-8", source.read_bytes())
        with call(binary, {}, "web_fetch", {"url": URL}) as called:
            ours = " ".join(called.text.split())
        pieces = Text(source.with_name("expected.html").read_text()).pieces
        expected = " ".join("".join(pieces).split())
        shares.append((words(ours) & words(expected)).total() / words(expected).total())
        lengths.append(len(ours) / len(expected))
        print(
            f"{source.parent.name}: {shares[-1]:.1%} kept, {lengths[-1]:.2f} times as long"
        )
    print(
        f"Median of {len(shares)}: {median(shares):.1%} kept, {median(lengths):.2f} times as long"
    )
    return int(median(shares) < 0.95 or median(lengths) > 1.3)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))

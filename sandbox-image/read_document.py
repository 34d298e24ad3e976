#!/usr/bin/python3 -I
"""Prints the text of a PDF, a Word, Excel or PowerPoint file, their OpenDocument kin, or an EPUB.

Usage: steward-read FILE
"""

import datetime
import html
import posixpath
import re
import subprocess
import sys
import urllib.parse
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from zipfile import BadZipFile, ZipFile

MAX_PART_BYTES = 200 << 20
MAX_REPEATS = 1000
BREAKS = {"br": "\n", "cr": "\n", "line-break": "\n", "tab": "\t", "s": " "}
# Deleted text, field codes, a second copy for old programs, and settings.
UNSEEN = {"del", "moveFrom", "instrText", "Fallback", "pPr", "rPh", "tracked-changes"}
# The number formats that Excel has built in for dates and times.
DATE_FORMATS = {*map(str, range(14, 23)), "45", "46", "47"}


def tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def attribute(element: Element, name: str) -> str:
    """Whatever its namespace. Of two with one name, the later."""
    found = [v for k, v in element.items() if k.rpartition("}")[2] == name]
    return found[-1] if found else ""


def named(element: Element, name: str) -> list[Element]:
    return [inner for inner in element.iter() if tag(inner) == name]


def content(file: ZipFile, name: str) -> bytes:
    if file.getinfo(name).file_size > MAX_PART_BYTES:
        sys.exit("A part of it is over 200 MiB.")
    return file.read(name)


def part(file: ZipFile, name: str) -> Element:
    if name not in file.namelist():
        return Element("missing")
    return ElementTree.fromstring(content(file, name))


def links(file: ZipFile, name: str) -> dict[str, str]:
    """The parts that a part refers to, by id."""
    folder, own = posixpath.split(name)
    return {
        link.attrib["Id"]: posixpath.normpath(
            posixpath.join(folder, link.attrib["Target"])
        ).lstrip("/")
        for link in part(file, f"{folder}/_rels/{own}.rels")
    }


def repeats(element: Element, name: str) -> int:
    return min(int(attribute(element, name) or 1), MAX_REPEATS)


def text(element: Element, is_open_document: bool = False) -> str:
    kind = tag(element)
    if kind in UNSEEN:
        return ""
    if kind in BREAKS:
        return BREAKS[kind]
    if kind in ("tr", "table-row"):
        cells = []
        for cell in element:
            if tag(cell) in ("tc", "table-cell", "covered-table-cell"):
                words = " ".join(text(cell, is_open_document).split())
                cells += [words] * repeats(cell, "number-columns-repeated")
        row = "\t".join(cells).rstrip("\t")
        return f"{row}\n" * repeats(element, "number-rows-repeated") if row else ""
    own = element.text or "" if is_open_document or kind == "t" else ""
    for inner in element:
        own += text(inner, is_open_document)
        own += inner.tail or "" if is_open_document else ""
    if is_open_document and kind in ("table", "page") and attribute(element, "name"):
        return f"## {attribute(element, 'name')}\n{own}"
    return f"{own}\n" if kind in ("p", "h") else own


def slides(file: ZipFile) -> Iterator[str]:
    main = "ppt/presentation.xml"
    parts = links(file, main)
    for number, slide in enumerate(named(part(file, main), "sldId"), 1):
        name = parts[attribute(slide, "id")]
        yield f"## Slide {number}\n{text(part(file, name))}"
        for notes in links(file, name).values():
            if "notesSlides/" in notes:
                yield f"Notes: {text(part(file, notes))}"


def date_styles(file: ZipFile) -> set[str]:
    styles, formats = part(file, "xl/styles.xml"), set(DATE_FORMATS)
    for own in named(styles, "numFmt"):
        bare = re.sub(r'"[^"]*"|\[[^]]*]|\\.', "", own.attrib["formatCode"])
        if re.search("[dyh]|mmm", bare, re.IGNORECASE):
            formats.add(own.attrib["numFmtId"])
    cells = [style for group in named(styles, "cellXfs") for style in group]
    return {str(n) for n, style in enumerate(cells) if style.get("numFmtId") in formats}


def as_date(days: float, first_day: datetime.datetime) -> str:
    moment = str(first_day + datetime.timedelta(seconds=round(days * 86400)))
    return moment[11:] if days < 1 else moment.removesuffix(" 00:00:00")


def sheets(file: ZipFile) -> Iterator[str]:
    main = "xl/workbook.xml"
    book, parts, dates = part(file, main), links(file, main), date_styles(file)
    shared = [text(item) for item in part(file, "xl/sharedStrings.xml")]
    is_1904 = any(p.get("date1904") in ("1", "true") for p in named(book, "workbookPr"))
    first_day = datetime.datetime.fromisoformat(
        "1904-01-01" if is_1904 else "1899-12-30"
    )

    def value(cell: Element) -> str:
        raw = "".join(v.text or "" for v in named(cell, "v"))
        match cell.get("t", "n"):
            case "s":
                return shared[int(raw)]
            case "inlineStr":
                return text(cell)
            case "b":
                return str(raw == "1").upper()
            case "n" if raw and cell.get("s") in dates and 0 <= float(raw) < 2e6:
                return as_date(float(raw), first_day)
            case "n" if raw:
                return f"{float(raw):.15g}"
        return raw or "".join(f"={formula.text}" for formula in named(cell, "f"))

    for sheet in named(book, "sheet"):
        yield f"## {sheet.get('name')}"
        for row in named(part(file, parts[attribute(sheet, "id")]), "row"):
            cells: list[str] = []
            for cell in row:
                column = 0
                for letter in cell.get("r", "").rstrip("0123456789")[:3]:
                    column = column * 26 + ord(letter) - ord("A") + 1
                cells += [""] * (column - len(cells) - 1)
                cells.append(" ".join(value(cell).split()))
            if any(cells):
                yield "\t".join(cells).rstrip("\t")


def chapters(file: ZipFile) -> Iterator[str]:
    main = named(part(file, "META-INF/container.xml"), "rootfile")[0].attrib[
        "full-path"
    ]
    book = part(file, main)
    files = {item.get("id"): item.attrib["href"] for item in named(book, "item")}
    for chapter in named(book, "itemref"):
        name = urllib.parse.unquote(files[chapter.get("idref")])
        name = posixpath.normpath(posixpath.join(posixpath.dirname(main), name))
        page = " ".join(content(file, name).decode(errors="replace").split())
        page = re.sub(r"<(head|style|script)\b.*?</\1>", "", page)
        page = re.sub(r"</(p|div|li|tr|h\d)>|<br\b[^>]*>", "\n", page)
        yield html.unescape(re.sub(r"<[^>]*>", "", page))


def zipped(file: ZipFile) -> Iterator[str]:
    names = file.namelist()
    if "word/document.xml" in names:
        for name in ("document", "footnotes", "endnotes", "comments"):
            yield text(part(file, f"word/{name}.xml"))
    elif "xl/workbook.xml" in names:
        yield from sheets(file)
    elif "ppt/presentation.xml" in names:
        yield from slides(file)
    elif "content.xml" in names:
        yield text(named(part(file, "content.xml"), "body")[0], is_open_document=True)
    elif "META-INF/container.xml" in names:
        yield from chapters(file)
    else:
        yield f"A ZIP file with {len(names)} entries:"
        yield from names[:1000]


def pages(path: str) -> Iterator[str]:
    command = ["pdftotext", "-layout", "-enc", "UTF-8", path, "-"]
    ran = subprocess.run(command, capture_output=True, check=False, errors="replace")
    if ran.returncode:
        sys.exit(f"The PDF cannot be read: {ran.stderr[-300:]}")
    if not ran.stdout.strip():
        sys.exit(
            "The PDF has no text, as with a scan. `pdftoppm -png` makes images of it."
        )
    for number, page in enumerate(ran.stdout.split("\f")[:-1], 1):
        yield f"## Page {number}\n{re.sub(' {3,}', '  ', page).strip()}"


def main(path: str) -> None:
    with open(path, "rb") as start:
        is_pdf = start.read(5) == b"%PDF-"
    for piece in pages(path) if is_pdf else zipped(ZipFile(path)):
        if piece.strip():
            print(piece.rstrip("\n"))


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (
        OSError,
        BadZipFile,
        ElementTree.ParseError,
        LookupError,
        ValueError,
    ) as why:
        sys.exit(f"The document is damaged: {why}")

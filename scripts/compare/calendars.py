#!/usr/bin/env python3
"""Compares check_calendar with Python's recurring-ical-events, for each .ics file.

Usage: calendars.py BINARY FOLDER
Needs: pip install recurring-ical-events
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from datetime import date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import icalendar  # type: ignore[import-not-found]
import recurring_ical_events  # type: ignore[import-not-found]

ZONE = ZoneInfo("Europe/Berlin")
DAY, TIME = r"\w{3} (\d{4}-\d\d-\d\d)", r"(\d\d:\d\d)"
TITLE = r" (.*) \[feed;.*\]"
ALL_DAY = re.compile(rf"{DAY}(?: through {DAY},)? all day{TITLE}")
TIMED = re.compile(rf"{DAY} {TIME}(?:\u2013| \u2013 {DAY} ){TIME}{TITLE}")

# Start, end and title. The end of whole days is the last of them.
Occurrence = tuple[str, str, str]


class Double(BaseHTTPRequestHandler):
    """Serves the feed, and is a model that asks for one year and keeps the result."""

    feed = b""
    result = ""

    def do_GET(self) -> None:
        self.answer("text/calendar", Double.feed)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        last = json.loads(body)["messages"][-1]
        delta: dict[str, Any] = {"content": "done"}
        if last["role"] == "tool":
            Double.result = last["content"]
        else:
            year = re.findall(r"year (\d+)", str(last["content"]))[-1]
            span = {"from": f"{year}-01-01", "to": f"{year}-12-31"}
            arguments = json.dumps({"name": "check_calendar", "arguments": span})
            function = {"name": "use_tool", "arguments": arguments}
            delta = {"tool_calls": [{"index": 0, "id": year, "function": function}]}
        choice = {"index": 0, "delta": delta, "finish_reason": "stop"}
        event = json.dumps({"choices": [choice]})
        self.answer("text/event-stream", f"data: {event}\n\ndata: [DONE]\n\n".encode())

    def answer(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def from_steward(binary: str, url: str, year: int) -> list[Occurrence]:
    with tempfile.TemporaryDirectory() as home:
        config = {"timezone": ZONE.key, "calendars": {"feed": {"feed": url}}}
        Path(home, "config.yaml").write_text(json.dumps(config))
        env = os.environ | {
            "STEWARD_HOME": home,
            "STEWARD_MODEL__API": "chat",
            "STEWARD_MODEL__BASE_URL": url,
            "STEWARD_MODEL__API_KEY": "not-a-real-key",
        }
        Double.result = ""
        ask = [binary, "ask", f"year {year}"]
        ran = subprocess.run(ask, env=env, capture_output=True, text=True, check=False)
        if f"from {year}-01-01" not in Double.result:
            sys.exit(f"check_calendar failed: {Double.result or ran.stderr}")
        # A long result is whole only in its file.
        saved = next(Path(home).rglob("output-*.txt"), None)
        lines = (saved.read_text() if saved else Double.result).splitlines()
    found = []
    for line in lines:
        if match := ALL_DAY.fullmatch(line):
            found.append((match[1], match[2] or match[1], match[3]))
        elif match := TIMED.fullmatch(line):
            day, start, last_day, end, title = match.groups()
            found.append((f"{day} {start}", f"{last_day or day} {end}", title))
        elif line.startswith("[feed"):
            print(f"  Steward, {year}: {line}")
    return found


def shown(time: date) -> str:
    if not isinstance(time, datetime):
        return time.isoformat()
    return f"{time.astimezone(ZONE) if time.tzinfo else time:%Y-%m-%d %H:%M}"


def from_python(calendar: Any, year: int) -> list[Occurrence]:
    span = [datetime(own, 1, 1, tzinfo=ZONE) for own in (year, year + 1)]
    found = []
    events = recurring_ical_events.of(calendar, skip_bad_series=True)
    for event in events.between(*span):
        start, end = event["DTSTART"].dt, event["DTEND"].dt
        if not isinstance(end, datetime):
            end = max(start, end - timedelta(days=1))
        title = " ".join(str(event.get("SUMMARY", "")).split()) or "(no title)"
        # Steward leaves cancelled ones out on purpose.
        if event.get("STATUS") != "CANCELLED":
            found.append((shown(start), shown(end), title))
    return found


def years_of(calendar: Any) -> range:
    """From the first year that an event names to the one after the last."""
    text = b"".join(event.to_ical() for event in calendar.walk("VEVENT"))
    text = text.replace(b"\r\n ", b"")
    lines = b" ".join(re.findall(rb"(?m)^(?:DTSTART|DTEND|RDATE|EXDATE|RRULE).*", text))
    years = [int(year) for year in re.findall(rb"\b(\d{4})\d{4}(?:T|\b)", lines)]
    return range(min(years, default=2020), max(years, default=2020) + 2)


def main(binary: str, folder: str) -> int:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Double)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    totals: Counter[str] = Counter()
    for path in sorted(Path(folder).glob("*.ics")):
        Double.feed = path.read_bytes()
        calendar = icalendar.Calendar.from_ical(Double.feed)
        years = years_of(calendar)
        print(f"{path.name}, {years[0]} to {years[-1]}", flush=True)
        ours = Counter(own for year in years for own in from_steward(binary, url, year))
        theirs = Counter(own for year in years for own in from_python(calendar, year))
        for name, extra in (("Steward", ours - theirs), ("Python", theirs - ours)):
            for own in sorted(extra.elements()):
                print(f"  only {name}: {' | '.join(own)}")
        totals["files"] += 1
        totals["files that agree"] += ours == theirs
        totals["occurrences in Python"] += theirs.total()
        totals["in Steward"] += ours.total()
        totals["in both"] += (ours & theirs).total()
    print(", ".join(f"{count} {name}" for name, count in totals.items()))
    return int(totals["files"] != totals["files that agree"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))

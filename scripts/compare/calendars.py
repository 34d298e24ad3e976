#!/usr/bin/env python3
"""Compares check_calendar with Python's recurring-ical-events, for each .ics file.

Usage: calendars.py BINARY FOLDER
Needs: pip install recurring-ical-events
"""

import re
import sys
from collections import Counter
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import icalendar  # type: ignore[import-not-found]
import recurring_ical_events  # type: ignore[import-not-found]
from double import URL, Double, call

ZONE = ZoneInfo("Europe/Berlin")
DAY, TIME = r"\w{3} (\d{4}-\d\d-\d\d)", r"(\d\d:\d\d)"
TITLE = r" (.*) \[feed;.*\]"
ALL_DAY = re.compile(rf"{DAY}(?: through {DAY},)? all day{TITLE}")
TIMED = re.compile(rf"{DAY} {TIME}(?:\u2013| \u2013 {DAY} ){TIME}{TITLE}")

# Start, end and title. The end of whole days is the last of them.
Occurrence = tuple[str, str, str]


def from_steward(binary: str, year: int) -> list[Occurrence]:
    config = {"timezone": ZONE.key, "calendars": {"feed": {"feed": URL}}}
    span = {"from": f"{year}-01-01", "to": f"{year}-12-31"}
    with call(binary, config, "check_calendar", span) as called:
        if f"from {year}-01-01" not in called.result:
            sys.exit(f"check_calendar failed: {called.result}")
        lines = called.text.splitlines()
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
    totals: Counter[str] = Counter()
    for path in sorted(Path(folder).glob("*.ics")):
        Double.served = ("text/calendar", path.read_bytes())
        calendar = icalendar.Calendar.from_ical(path.read_bytes())
        years = years_of(calendar)
        print(f"{path.name}, {years[0]} to {years[-1]}", flush=True)
        ours = Counter(own for year in years for own in from_steward(binary, year))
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

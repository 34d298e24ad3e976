"""Subscribes to the feed at argv[1], and prints the title and the seconds of each episode that it downloads."""

import io
import sys
import urllib.request

import feedparser
from mutagen.mp3 import MP3

feed = feedparser.parse(sys.argv[1])
assert not feed.bozo and feed.version == "rss20" and feed.feed.itunes_block, feed
for entry in feed.entries:
    [enclosure] = entry.enclosures
    assert entry.published_parsed and enclosure.type == "audio/mpeg", entry
    head = urllib.request.urlopen(urllib.request.Request(enclosure.href, method="HEAD"))
    assert head.headers["Content-Length"] == enclosure.length
    halves = [
        urllib.request.Request(enclosure.href, headers={"Range": f"bytes={part}"})
        for part in ("0-99", "100-")
    ]
    sound = b"".join(urllib.request.urlopen(half).read() for half in halves)
    assert len(sound) == int(enclosure.length)
    print(entry.title, round(MP3(io.BytesIO(sound)).info.length, 1), sep="\t")

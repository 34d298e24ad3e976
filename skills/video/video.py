"""Videos through yt-dlp. The tool is argv[1]; its arguments are JSON on stdin."""

import html
import json
import re
import shutil
import sys
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import yt_dlp  # type: ignore[import-untyped]

Json = dict[str, Any]

OUT = Path("/out")
MB = 1_000_000
LONGEST_DESCRIPTION = 2000
LONGEST_SUBTITLES = 6000
HAS_FFMPEG = shutil.which("ffmpeg") is not None
ADD_FFMPEG = "Add ffmpeg with install_packages, and try again."
OPTIONS = {
    "quiet": True,
    "noprogress": True,
    "cachedir": False,
    "noplaylist": True,
    # Two entries, unresolved, are enough to tell a playlist from one video.
    "extract_flat": "in_playlist",
    "playlist_items": "1:2",
    # A request can wait a day for the owner.
    "socket_timeout": 90_000,
    # certifi lacks the proxy's authority. The other gives streams a size to go by.
    "compat_opts": {"no-certifi", "manifest-filesize-approx"},
}


def look_up(client: Any, url: str) -> Json:
    if not re.match(r"https?://[^\s/]", url, re.IGNORECASE):
        sys.exit("`url` must start with http:// or https://.")
    video: Json | None = client.extract_info(url, download=False)
    # Some sites wrap one video in a list, or in a list of lists.
    for _ in range(3):
        if not video or "entries" not in video:
            break
        entries = list(islice(video["entries"], 2))
        if len(entries) > 1:
            sys.exit("That is a playlist or holds several videos. Give the URL of one.")
        video = client.process_ie_result(entries[0], False) if entries else None
    if not video or "entries" in video:
        sys.exit("Found no video there.")
    return video


def clock(seconds: float) -> str:
    hours, rest = divmod(round(seconds), 3600)
    minutes, rest = divmod(rest, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def plain_text(captions: str) -> str:
    """The words of WebVTT or SRT, without the repeats of scrolling captions."""
    lines = []
    for cue in re.split(r"\n{2,}", re.sub(r"\r\n?", "\n", captions)):
        words = cue.partition("-->")[2].partition("\n")[2]
        words = html.unescape(re.sub(r"</?[a-zA-Z\d][^>\n]*>", "", words))
        lines += [line.strip() for line in words.split("\n") if line.strip()]
    return "\n".join(line for line, _ in groupby(lines))


def find_track(video: Json, language: str) -> tuple[str, Json] | None:
    """Written subtitles before automatic ones, and `en` before `en-GB`."""
    for kind, remark in (("subtitles", ""), ("automatic_captions", ", automatic")):
        for code, tracks in sorted((video.get(kind) or {}).items()):
            if not f"{code}-".lower().startswith(f"{language}-".lower()):
                continue
            for track in tracks:
                is_stream = "m3u8" in (track.get("protocol") or "")
                if track.get("ext") in ("vtt", "srt") and not is_stream:
                    return code + remark, track
    return None


def subtitles(client: Any, video: Json, language: str) -> str:
    found = find_track(video, language)
    if not found:
        return f"There are no readable subtitles in {language}."
    name, track = found
    captions = track.get("data")
    if captions is None:
        headers = track.get("http_headers") or video.get("http_headers")
        request = yt_dlp.networking.Request(track["url"], headers=headers)
        try:
            with client.urlopen(request) as response:
                captions = response.read(20 * MB).decode(errors="replace")
        except yt_dlp.networking.exceptions.RequestError as error:
            return f"The subtitles could not be fetched: {error}"
    text = plain_text(captions)
    if len(text.encode()) <= LONGEST_SUBTITLES:
        return f"Subtitles ({name}):\n{text or 'They are empty.'}"
    stem = yt_dlp.utils.sanitize_filename(video["id"], restricted=True)[:80]
    (OUT / f"subtitles-{stem}.txt").write_text(f"{text}\n", encoding="utf-8")
    return f"The subtitles ({name}) are long, so they are in a file."


def info(arguments: Json) -> None:
    # Some sites list subtitles only if they are wanted. Nothing is written.
    wanted = {"writesubtitles": True, "writeautomaticsub": True}
    options = OPTIONS | wanted | {"ignore_no_formats_error": True}
    with yt_dlp.YoutubeDL(options) as client:
        video = look_up(client, arguments["url"].strip())
        description = video.get("description") or ""
        if len(description) > LONGEST_DESCRIPTION:
            description = f"{description[:LONGEST_DESCRIPTION]}…"
        languages = [*(video.get("subtitles") or {})]
        languages += ["automatic"] if video.get("automatic_captions") else []
        facts = {
            "Title": video.get("title"),
            "Uploader": video.get("uploader") or video.get("channel"),
            "Uploaded": re.sub(
                r"(....)(..)(..)", r"\1-\2-\3", video.get("upload_date") or ""
            ),
            "Length": video.get("duration") and clock(video["duration"]),
            "Live": video.get("is_live") and "now",
            "Subtitle languages": ", ".join(languages) or "none",
            "Description": description,
        }
        print("\n".join(f"{name}: {fact}" for name, fact in facts.items() if fact))
        if chapters := video.get("chapters"):
            print("Chapters:")
            for chapter in chapters:
                print(clock(chapter.get("start_time") or 0), chapter.get("title") or "")
        if language := (arguments.get("subtitles") or "").strip():
            print(subtitles(client, video, language))


def choices(formats: list[Json], audio_only: bool) -> list[list[Json]]:
    """Each set of formats that would make the file, best first."""
    best_first = formats[::-1]
    # A codec that is not given is unknown; only "none" means that it is absent.
    pictures = [item for item in best_first if item.get("vcodec") != "none"]
    audible = [item for item in best_first if item.get("acodec") != "none"]
    whole = [[item] for item in audible if item in pictures]
    sounds = [item for item in audible if item not in pictures]
    # A smaller file must not mean a dubbed one.
    sounds = [s for s in sounds if s.get("language") == sounds[0].get("language")]
    if audio_only or not pictures:
        if not audible:
            sys.exit("Found no sound there.")
        if not (sounds or HAS_FFMPEG):
            sys.exit(f"The sound comes only within the video. {ADD_FFMPEG}")
        return [[sound] for sound in sounds] or whole
    if sounds and HAS_FFMPEG:
        return [
            [picture] if picture in audible else [picture, sound]
            for sound in sounds
            for picture in pictures
        ]
    if sounds and not whole:
        sys.exit(f"Picture and sound come apart. {ADD_FFMPEG}")
    return whole or [[picture] for picture in pictures]


def known_size(parts: list[Json]) -> int:
    return sum(p.get("filesize") or p.get("filesize_approx") or 0 for p in parts)


def download(arguments: Json) -> None:
    audio_only = bool(arguments.get("audio_only"))
    max_mb = arguments.get("max_mb") or 50
    if not 1 <= max_mb <= 2000:
        sys.exit("`max_mb` is 1 to 2000.")
    sizes: dict[str, int] = {}

    def too_large() -> NoReturn:
        other = "" if audio_only else ", or try `audio_only`"
        sys.exit(f"It is over {max_mb} MB. Raise `max_mb`{other}.")

    def select(context: Json) -> Iterator[Json]:
        options = choices(context["formats"], audio_only)
        parts = next((o for o in options if known_size(o) <= max_mb * MB), None)
        if parts is None:
            too_large()
        if len(parts) == 1:
            yield parts[0]
        else:
            join = client.build_format_selector("bv+ba")
            yield from join(context | {"formats": parts})

    # Many sites give no size in advance.
    def watch(progress: Json) -> None:
        size = progress.get("total_bytes") or progress.get("downloaded_bytes") or 0
        sizes[progress["filename"]] = size
        if sum(sizes.values()) > max_mb * MB:
            too_large()

    # Only files directly in OUT are kept, so an unfinished one never is.
    with TemporaryDirectory(dir=OUT) as folder:
        extract = [{"key": "FFmpegExtractAudio"}] if audio_only and HAS_FFMPEG else []
        options = OPTIONS | {
            "format": select,
            # H.264 with AAC plays everywhere.
            "format_sort": ["lang", "vcodec:h264", "res:1080", "acodec:aac"],
            "paths": {"home": folder},
            "outtmpl": "%(title).120B.%(ext)s",
            "progress_hooks": [watch],
            "postprocessors": extract,
            "retries": 3,
            "fragment_retries": 3,
            "skip_unavailable_fragments": False,
        }
        with yt_dlp.YoutubeDL(options) as client:
            video = look_up(client, arguments["url"].strip())
            if video.get("is_live"):
                sys.exit("That is a live stream. Try again when it has ended.")
            done = client.process_ie_result(video, True)["requested_downloads"][0]
        file = Path(done["filepath"])
        size = file.stat().st_size
        if size > max_mb * MB:
            too_large()
        file.rename(OUT / file.name)
    print(f"Downloaded {file.name} ({size / MB:.1f} MB).")


if __name__ == "__main__":
    try:
        {"info": info, "download": download}[sys.argv[1]](json.load(sys.stdin))
    except yt_dlp.utils.DownloadError:
        sys.exit(1)  # yt-dlp has said why on stderr.
    except yt_dlp.utils.YoutubeDLError as error:
        sys.exit(str(error))

"""Starts Chromium, and speaks its DevTools protocol over a pair of pipes."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PROFILE = Path("/workspace/profile")
# Chromium itself saves them late, and drops those that last for a session.
COOKIES = Path("/workspace/cookies.json")
PATIENCE = 20.0
OPTIONS = [
    "--remote-debugging-pipe",
    f"--user-data-dir={PROFILE}",
    "--disk-cache-dir=/tmp/cache",
    "--disk-cache-size=50000000",
    "--window-size=1280,900",
    # The container is the sandbox, and leaves Chromium no right to make one of its own.
    "--no-sandbox",
    "--no-zygote",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    # Loopback too goes to Steward, which refuses it.
    "--proxy-bypass-list=<-loopback>",
    # Every connection ends in Steward, which checks the real certificate.
    "--ignore-certificate-errors",
    # With all its frames in one process, a page is read and clicked as one.
    "--disable-site-isolation-trials",
    "--disable-features=IsolateOrigins,IsolateSandboxedIframes,BackForwardCache",
    "--disable-background-networking",
    "--disable-hang-monitor",
    "--disable-breakpad",
    "--password-store=basic",
    "--mute-audio",
    "--no-pings",
    "--log-level=3",
]


class Refusal(Exception):
    """A command could not be carried out, and the browser can go on."""


class Silence(Refusal):
    def __init__(self) -> None:
        super().__init__("The page does not answer.")


class Chromium:
    def __init__(self, on_event: Callable[[str, Json, str], None]) -> None:
        self.on_event = on_event
        self.last_id = 0
        self.answers: dict[int, Json] = {}
        self.unread = bytearray()
        self.stopped: list[int] = []
        self.stopped_at = time.monotonic()
        self.time_stopped = 0.0
        PROFILE.mkdir(exist_ok=True)
        # The container before this one may still be on its way out.
        self.lock = os.open(PROFILE, os.O_RDONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        commands, self.outward = os.pipe()
        self.inward, answers = os.pipe()
        ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (commands, answers)]
        self.pid = os.posix_spawnp(
            "chromium-headless-shell",
            ["chromium", *OPTIONS, f"--proxy-server={os.environ['http_proxy']}"],
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, 2, 1),
                (os.POSIX_SPAWN_DUP2, ends[0], 3),
                (os.POSIX_SPAWN_DUP2, ends[1], 4),
            ],
        )
        for end in (commands, answers, *ends):
            os.close(end)
        self.saved_cookies = COOKIES.read_text() if COOKIES.exists() else "[]"
        self.call("Storage.clearCookies")
        # One by one, so that one which is no longer taken does not cost the others.
        for cookie in json.loads(self.saved_cookies):
            self.send("Storage.setCookies", cookies=[cookie])

    def clock(self) -> float:
        """It stands still while the pages do."""
        return time.monotonic() - self.time_stopped

    def send(self, method: str, session: str = "", /, **params: object) -> int:
        """Does not wait for the answer."""
        self.last_id += 1
        message = {"id": self.last_id, "method": method, "params": params}
        if session:
            message["sessionId"] = session
        os.write(self.outward, json.dumps(message).encode() + b"\0")
        return self.last_id

    def call(self, method: str, session: str = "", /, **params: object) -> Json:
        return self.answer_to(self.send(method, session, **params), PATIENCE)

    def answer_to(self, sent: int, seconds: float) -> Json:
        if not self.wait_until(lambda: sent in self.answers, seconds):
            raise Silence
        answer = self.answers.pop(sent)
        if "error" in answer:
            raise Refusal(answer["error"]["message"])
        result: Json = answer["result"]
        return result

    def wait_until(self, holds: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not holds():
            if time.monotonic() > deadline:
                return False
            if select.select([self.inward], [], [], 0.01)[0]:
                self.read()
        return True

    def read(self) -> None:
        chunk = os.read(self.inward, 1 << 20)
        if not chunk:
            raise SystemExit("Chromium has ended.")
        self.unread += chunk
        if b"\0" not in chunk:
            return
        *messages, self.unread = self.unread.split(b"\0")
        for message in map(json.loads, messages):
            if "id" in message:
                self.answers[message["id"]] = message
            else:
                self.on_event(message["method"], message["params"], message.get("sessionId", ""))

    def rest(self) -> None:
        """Stops the pages, which have no network between commands."""
        processes = self.call("SystemInfo.getProcessInfo")["processInfo"]
        self.stopped = [one["id"] for one in processes if one["type"] == "renderer"]
        self.signal_pages(signal.SIGSTOP)
        self.stopped_at = time.monotonic()
        cookies = json.dumps(self.call("Storage.getCookies")["cookies"])
        if cookies != self.saved_cookies:
            COOKIES.with_suffix(".new").write_text(cookies)
            COOKIES.with_suffix(".new").replace(COOKIES)
            self.saved_cookies = cookies
        self.answers.clear()

    def wake(self) -> None:
        self.time_stopped += time.monotonic() - self.stopped_at
        self.signal_pages(signal.SIGCONT)

    def signal_pages(self, number: signal.Signals) -> None:
        for pid in self.stopped:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def close(self) -> None:
        """Returns once the profile is on disk."""
        self.send("Browser.close")
        os.waitpid(self.pid, 0)

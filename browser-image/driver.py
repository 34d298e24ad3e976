"""Takes a command of Steward's on each line of stdin, and answers it on a line of stdout."""

from __future__ import annotations

import json
import shutil
import sys
import time
from pathlib import Path

from devtools import Chromium, Json, Refusal, Silence
from outline import Element
from page import WRITE_TIME, Page, site_of

DOWNLOADS, UPLOADS = Path("/workspace/downloads"), Path("/workspace/uploads")
MAX_TABS = 4
MAX_WINDOWS_IN_TAB = 4
MAX_DOWNLOADS = 5
MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_TIME = 120.0
LOADING_TIME = 12.0
MAX_NOTES = 10
ACTS = ("click", "type", "upload")


class Driver:
    def __init__(self) -> None:
        # By who browses, the least recent first. Each has its page, and the pop-ups over it.
        self.tabs: dict[str, list[Page]] = {}
        self.pages: dict[str, Page] = {}
        self.acting: list[Page] = []
        self.notes: list[str] = []
        self.downloads: dict[str, Json] = {}
        shutil.rmtree(UPLOADS, ignore_errors=True)
        self.chromium = Chromium(self.hear)
        self.chromium.call(
            "Browser.setDownloadBehavior",
            behavior="allowAndName",
            downloadPath=str(DOWNLOADS),
            eventsEnabled=True,
        )
        self.chromium.call(
            "Target.setAutoAttach",
            autoAttach=True,
            waitForDebuggerOnStart=True,
            flatten=True,
            filter=[{"type": "page"}],
        )

    def hear(self, event: str, news: Json, session: str) -> None:
        match event:
            case "Inspector.targetCrashed" if session in self.pages:
                self.notes.append("The page crashed, perhaps for want of memory.")
                self.close(self.pages[session])
            case _ if session in self.pages:
                self.pages[session].hear(event, news)
            case "Target.attachedToTarget":
                self.adopt(news["targetInfo"], news["sessionId"])
            case "Target.detachedFromTarget" if news["sessionId"] in self.pages:
                self.forget(self.pages[news["sessionId"]])
            case "Browser.downloadWillBegin" if len(self.downloads) < MAX_DOWNLOADS:
                self.downloads[news["guid"]] = {
                    "name": news["suggestedFilename"],
                    "state": "inProgress",
                }
            case "Browser.downloadProgress":
                if news["guid"] in self.downloads:
                    self.downloads[news["guid"]]["state"] = news["state"]
                is_large = (
                    max(news["totalBytes"], news["receivedBytes"]) > MAX_DOWNLOAD_BYTES
                )
                if is_large or news["guid"] not in self.downloads:
                    self.chromium.send("Browser.cancelDownload", guid=news["guid"])

    def adopt(self, target: Json, session: str) -> None:
        """A pop-up is kept only if a click or a key has opened it."""
        opener = target.get("openerId")
        is_wanted = len(self.acting) < MAX_WINDOWS_IN_TAB and any(
            page.target == opener for page in self.acting
        )
        page = self.pages[session] = Page(
            self.chromium, target["targetId"], session, self.notes
        )
        if opener and is_wanted:
            page.last_activity = time.monotonic()
            self.acting.append(page)
        elif opener:
            page.held_to = ""
            self.close(page)

    def close(self, page: Page) -> None:
        self.chromium.send("Target.closeTarget", targetId=page.target)
        self.forget(page)

    def forget(self, page: Page) -> None:
        self.pages.pop(page.session, None)
        for tab in self.tabs.values():
            tab[:] = [own for own in tab if own is not page]

    def open(self, tab: list[Page], url: str, is_held: bool) -> None:
        for page in tab[1:]:
            self.close(page)
        for name in list(self.tabs)[:-MAX_TABS]:
            for page in self.tabs.pop(name):
                self.close(page)
        if not tab:
            target = self.chromium.call("Target.createTarget", url="about:blank")[
                "targetId"
            ]
            self.chromium.wait_until(
                lambda: any(page.target == target for page in self.pages.values()), 10
            )
            tab += [page for page in self.pages.values() if page.target == target]
        top(tab).held_to = site_of(url) if is_held else None
        top(tab).open(url)

    def act(self, tab: list[Page], command: Json) -> None:
        page = top(tab)
        elements = [page.find(number) for number in command["refs"]]
        self.acting, page.is_acted_on = tab, True
        for index, element in enumerate(elements):
            if page.origin_of(element) != command["origin"]:
                raise Refusal(
                    "The page has gone to another site meanwhile. Read it again."
                )
            page.held_to = None
            if command["do"] == "click":
                page.click(element)
            elif command["do"] == "upload":
                page.upload(element, command["path"])
            else:
                page.type(element, command["texts"][index])
        if command.get("enter"):
            page.press("Enter", 13, "\r")

    def inspect(self, page: Page, numbers: list[int]) -> Json:
        def describe(element: Element) -> Json:
            return {
                "label": element.label,
                "link": element.link,
                "origin": page.origin_of(element),
            }

        page.outline()
        return page.place() | {
            "elements": [describe(page.find(number)) for number in numbers]
        }

    def settle(self, tab: list[Page], seconds: float) -> None:
        began = time.monotonic()
        if not self.chromium.wait_until(
            lambda: not tab or tab[-1].is_settled(began), seconds
        ):
            self.notes.append("The page is still loading.")
        states = (self.downloads[guid]["state"] for guid in self.downloads)
        if "inProgress" in states:
            self.chromium.wait_until(
                lambda: all(
                    one["state"] != "inProgress" for one in self.downloads.values()
                ),
                DOWNLOAD_TIME,
            )

    def carry_out(self, command: Json) -> Json:
        tab = self.tabs[command["tab"]] = self.tabs.pop(command["tab"], [])
        match command["do"]:
            case "inspect":
                return self.inspect(top(tab), command["refs"])
            case "screenshot":
                page = top(tab)
                return page.place() | {
                    "picture": page.screenshot(*map(page.find, command["refs"][:1]))
                }
            case "open":
                self.open(tab, command["url"], command["is_held"])
            case "read":
                page = top(tab)
                for _ in range(command["scroll"]):
                    page.scroll()
                    self.settle(tab, 2)
                self.chromium.wait_until(lambda: False, command["wait"])
            case _:
                self.act(tab, command)
        self.settle(tab, WRITE_TIME if command["do"] in ACTS else LOADING_TIME)
        try:
            return top(tab).place() | {"outline": top(tab).outline()}
        except Refusal as refusal:
            # The command itself has been carried out.
            self.notes.append(f"The page could not be read afterwards. {refusal}")
            return {}

    def answer(self, command: Json) -> Json:
        self.downloads.clear()
        self.notes.clear()
        shutil.rmtree(DOWNLOADS, ignore_errors=True)
        try:
            answer = self.carry_out(command)
        except Silence as silence:
            answer = {
                "error": f"{silence} It was closed.",
                "is_unknown": bool(self.acting),
            }
            for page in list(self.tabs[command["tab"]]):
                self.close(page)
        except Refusal as refusal:
            answer = {"error": str(refusal)}
        self.acting = []
        for page in self.pages.values():
            page.is_acted_on = False
        files = []
        for guid, download in self.downloads.items():
            if download["state"] == "completed":
                files.append({"name": download["name"], "path": str(DOWNLOADS / guid)})
            else:
                self.notes.append(
                    f"Not downloaded: {download['name']}. It broke off, or passed 100 MB or 2 minutes."
                )
        return answer | {"notes": self.notes[:MAX_NOTES], "downloads": files}


def top(tab: list[Page]) -> Page:
    if not tab:
        raise Refusal("No page is open. Use browser_open.")
    return tab[-1]


def main() -> None:
    # Chromium lets a page nest its elements 512 deep, and frames nest too.
    sys.setrecursionlimit(20_000)
    driver = Driver()
    for command in map(json.loads, sys.stdin):
        driver.chromium.wake()
        if command["do"] == "close":
            driver.chromium.close()
            return
        answer = driver.answer(command)
        driver.chromium.rest()
        # A page's text can hold half of a surrogate pair.
        sys.stdout.buffer.write(
            json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n"
        )
        sys.stdout.flush()


if __name__ == "__main__":
    main()

"""Takes a command of Steward's on each line of stdin, and answers it on a line of stdout."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

from devtools import Chromium, Json, Refusal, Silence
from outline import Element
from page import Page, site_of

DOWNLOADS, UPLOADS = Path("/workspace/downloads"), Path("/workspace/uploads")
MAX_TABS = 4
MAX_WINDOWS_IN_TAB = 4
MAX_DOWNLOADS = 5
MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_TIME = 120.0
LOADING_TIME = 12.0
WRITE_TIME = 60.0
# A page is taken to be ready after this long without a request. Suggestions come a little after a key.
QUIET, QUIET_AFTER_ACT = 0.25, 0.6
MAX_NOTES = 10
ACTS = ("click", "type", "upload")
# The model does not see their answers, so downloads and notes wait for the next.
GLANCES = ("inspect", "screenshot")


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
                self.downloads[news["guid"]] = {"name": news["suggestedFilename"], "state": "inProgress"}
            case "Browser.downloadProgress":
                if news["guid"] in self.downloads:
                    self.downloads[news["guid"]]["state"] = news["state"]
                is_large = max(news["totalBytes"], news["receivedBytes"]) > MAX_DOWNLOAD_BYTES
                if is_large or news["guid"] not in self.downloads:
                    self.chromium.send("Browser.cancelDownload", guid=news["guid"])

    def adopt(self, target: Json, session: str) -> None:
        """A pop-up is kept only if a click or a key has opened it."""
        opener = target.get("openerId")
        is_wanted = len(self.acting) < MAX_WINDOWS_IN_TAB and any(
            page.target == opener for page in self.acting
        )
        page = self.pages[session] = Page(self.chromium, target["targetId"], session, self.notes)
        if opener and is_wanted:
            page.last_activity = page.acted_at = self.chromium.clock()
            self.acting.append(page)
        elif opener:
            # Closed before its first request has been refused, it would still send that.
            page.is_unwanted = True

    def close(self, page: Page) -> None:
        self.chromium.send("Target.closeTarget", targetId=page.target)
        self.forget(page)

    def forget(self, page: Page) -> None:
        self.pages.pop(page.session, None)
        for tab in self.tabs.values():
            tab[:] = [own for own in tab if own is not page]

    def open(self, tab: list[Page], url: str, is_held: bool, link: int | None) -> None:
        if link is not None:
            top(tab).held_to = site_of(url) if is_held else None
            top(tab).follow(top(tab).find(link), url)
            return
        for page in tab[1:]:
            self.close(page)
        for name in list(self.tabs)[:-MAX_TABS]:
            for page in self.tabs.pop(name):
                self.close(page)
        if not tab:
            target = self.chromium.call("Target.createTarget", url="about:blank")["targetId"]
            self.chromium.wait_until(lambda: any(page.target == target for page in self.pages.values()), 10)
            tab += [page for page in self.pages.values() if page.target == target]
        top(tab).held_to = site_of(url) if is_held else None
        top(tab).open(url)

    def act(self, tab: list[Page], command: Json) -> None:
        page = top(tab)
        elements = [page.find(number) for number in command["refs"]]
        self.acting, page.is_acted_on = tab, True
        for index, element in enumerate(elements):
            if page.origin_of(element) != command["origin"]:
                raise Refusal("The page has gone to another site meanwhile. Read it again.")
            page.held_to, page.acted_at = None, self.chromium.clock()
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
            return {"label": element.label, "link": element.link, "origin": page.origin_of(element)}

        page.outline()
        return page.place() | {"elements": [describe(page.find(number)) for number in numbers]}

    def settle(self, tab: list[Page], seconds: float, quiet: float = QUIET) -> None:
        began = self.chromium.clock()
        if not self.chromium.wait_until(lambda: not tab or tab[-1].is_settled(began, quiet), seconds):
            self.notes.append("The page is still loading.")

    def finish(self) -> bool:
        """The network ends with the command. Returns whether that cuts off a write."""
        self.chromium.wait_until(lambda: not any(page.writes for page in self.pages.values()), WRITE_TIME)
        self.chromium.wait_until(
            lambda: all(one["state"] != "inProgress" for one in self.downloads.values()), DOWNLOAD_TIME
        )
        for page in [page for page in self.pages.values() if page.is_unwanted]:
            self.close(page)
        self.chromium.rest()
        is_cut = any(page.writes for page in self.pages.values())
        for page in self.pages.values():
            page.is_acted_on, page.writes = False, set()
        self.acting = []
        return is_cut

    def carry_out(self, command: Json) -> Json:
        tab = self.tabs[command["tab"]] = self.tabs.pop(command["tab"], [])
        match command["do"]:
            case "inspect":
                return self.inspect(top(tab), command["refs"])
            case "screenshot":
                page = top(tab)
                return page.place() | {"picture": page.screenshot(*map(page.find, command["refs"][:1]))}
            case "open":
                self.open(tab, command["url"], command["is_held"], command["link"])
            case "read":
                page = top(tab)
                for _ in range(command["scroll"]):
                    page.scroll()
                    self.settle(tab, 2)
                self.chromium.wait_until(lambda: False, command["wait"])
            case _:
                self.act(tab, command)
        self.settle(tab, *((WRITE_TIME, QUIET_AFTER_ACT) if command["do"] in ACTS else (LOADING_TIME,)))
        try:
            return top(tab).place() | {"outline": top(tab).outline()}
        except Silence:
            raise
        except Refusal as refusal:
            # The command itself has been carried out.
            self.notes.append(f"The page could not be read afterwards. {refusal}")
            return {}

    def answer(self, command: Json) -> Json:
        if not self.downloads:
            shutil.rmtree(DOWNLOADS, ignore_errors=True)
        try:
            answer = self.carry_out(command)
        except Silence as silence:
            answer = {"error": f"{silence} It was closed.", "is_unknown": bool(self.acting)}
            for page in list(self.tabs[command["tab"]]):
                self.close(page)
        except Refusal as refusal:
            answer = {"error": str(refusal)}
        if self.finish():
            self.notes.insert(0, "What the page was sending had no answer in time, and may have arrived.")
            answer["is_unknown"] = True
        return answer if command["do"] in GLANCES else answer | self.take_news()

    def take_news(self) -> Json:
        files = []
        for guid, download in self.downloads.items():
            if download["state"] == "completed":
                files.append({"name": download["name"], "path": str(DOWNLOADS / guid)})
            else:
                self.notes.append(
                    f"Not downloaded: {download['name']}. It broke off, or passed 100 MB or 2 minutes."
                )
        news = {"notes": self.notes[:MAX_NOTES], "downloads": files}
        self.downloads.clear()
        self.notes.clear()
        return news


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
        # A page's text can hold half of a surrogate pair.
        sys.stdout.buffer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()

"""One window: what it is loading, its elements, and what can be done to them."""

from __future__ import annotations

import contextlib
import itertools
from urllib.parse import urlsplit

from devtools import Chromium, Json, Refusal, Silence
from outline import Element, Outline, one_line

MAX_OUTLINE_CHARACTERS = 1_000_000
# A request that lasts longer is taken for a stream.
READ_TIME = 4.0
# A write that begins within this time of a click or a key is taken for its effect.
AFTERMATH = 3.0
NUMBERS = itertools.count(1)

IS_HIT = """function (hit) {
  for (let node = hit; node; node = node.parentNode || node.host)
    if (node === this || node.control === this) return true;
  return false;
}"""
# Sites hide the real box of these, and draw their own.
TOGGLE = "function () { return /^(checkbox|radio)$/.test(this.type) && (this.click(), true); }"
# As a click on the link would, for the site's checks of where a request comes from, but with none of its scripts.
FOLLOW = """function (url) {
  const copy = Object.assign(document.createElement("a"), {href: url, target: "_top", rel: this.rel || ""});
  if (this.hasAttribute("download")) copy.download = this.download;
  copy.click();
}"""
MARK = """function () {
  const frame = {outline: "4px solid red", boxShadow: "inset 0 0 0 2px red"};
  globalThis.mark = this.animate([frame, frame], 60000);
}"""
UNMARK = "function () { globalThis.mark.cancel(); }"
VALUE = "function () { return this.value; }"
# Sets what takes no keys. All else gets the focus, with its old text selected.
PREPARE = """function (text) {
  if (this.disabled || this.readOnly) return "it cannot be changed";
  if (this.localName === "select") {
    const plain = (words) => words.replace(/\\s+/g, " ").trim().toLowerCase();
    const option = [...this.options].find((one) => plain(one.label) === plain(text));
    if (!option) return "it has no such option";
    if (option.matches(":disabled")) return "that option is disabled";
    option.selected = true;
  } else if (/^(date|datetime-local|time|month|week|color|range)$/.test(this.type)) {
    this.value = text;
    if (this.value !== text) return "it takes a value such as 2031-12-24, 18:30, 2031-12-24T18:30 or 5";
  } else {
    const isField = this.select && !/^(checkbox|radio|file|submit|button|image|reset)$/.test(this.type);
    if (!isField && !this.isContentEditable) return "it takes no text; click it";
    this.focus();
    if (this.getRootNode().activeElement !== this) return "it does not take the focus";
    isField ? this.select() : this.ownerDocument.getSelection().selectAllChildren(this);
    return "keys";
  }
  for (const name of ["input", "change"]) this.dispatchEvent(new Event(name, {bubbles: true}));
  return "set";
}"""


def site_of(url: str) -> str:
    return (urlsplit(url).hostname or "").removeprefix("www.")


class Page:
    def __init__(self, chromium: Chromium, target: str, session: str, notes: list[str]) -> None:
        self.chromium = chromium
        self.target = target
        self.session = session
        self.notes = notes
        self.elements: dict[int, Element] = {}
        self.numbers: dict[int, int] = {}
        self.status = 0
        self.is_loading = False
        # When each request that is under way stops being waited for.
        self.requests: dict[str, float] = {}
        self.writes: set[str] = set()
        self.acted_at = -AFTERMATH
        self.last_activity = 0.0
        self.file_chooser: int | None = None
        # The one site that it may go to by itself, if it is held to one.
        self.held_to: str | None = None
        self.is_acted_on = False
        self.is_unwanted = False
        self.send("Page.enable")
        self.send("Network.enable", maxTotalBufferSize=0, maxResourceBufferSize=0)
        self.send("Fetch.enable", patterns=[{"resourceType": "Document"}])
        self.send("Page.setInterceptFileChooserDialog", enabled=True)
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)
        self.send("Runtime.runIfWaitingForDebugger")

    def send(self, method: str, /, **params: object) -> int:
        return self.chromium.send(method, self.session, **params)

    def call(self, method: str, /, **params: object) -> Json:
        return self.chromium.call(method, self.session, **params)

    def hear(self, event: str, news: Json) -> None:
        is_main = news.get("frameId") == self.target
        match event:
            case "Network.requestWillBeSent":
                self.requests[news["requestId"]] = self.chromium.clock() + READ_TIME
                is_read = news["request"]["method"] == "GET" or news.get("type") == "Ping"
                if not is_read and self.chromium.clock() < self.acted_at + AFTERMATH:
                    self.writes.add(news["requestId"])
            case "Network.loadingFinished" | "Network.loadingFailed":
                self.requests.pop(news["requestId"], None)
                self.writes.discard(news["requestId"])
            case "Network.responseReceived" if is_main and news["type"] == "Document":
                self.status = news["response"]["status"]
            case "Page.frameStartedLoading" if is_main:
                self.is_loading = True
            case "Page.frameStoppedLoading" if is_main:
                self.is_loading = False
            case "Page.frameNavigated" if news["frame"]["id"] == self.target:
                self.elements, self.numbers, self.requests, self.writes = {}, {}, {}, set()
            case "Page.fileChooserOpened":
                self.file_chooser = news.get("backendNodeId")
            case "Page.javascriptDialogOpening":
                accepts = news["type"] in ("alert", "beforeunload") or (
                    self.is_acted_on and news["type"] == "confirm"
                )
                self.send("Page.handleJavaScriptDialog", accept=accepts)
                self.notes.append(f"Answered {'OK' if accepts else 'Cancel'} to: {one_line(news['message'])}")
            case "Fetch.requestPaused":
                self.let_pass(news["requestId"], news["request"]["url"], is_main)
            case _:
                return
        self.last_activity = self.chromium.clock()

    def let_pass(self, request: str, url: str, is_main: bool) -> None:
        is_leaving = is_main and self.held_to not in (None, site_of(url))
        if not is_leaving and not self.is_unwanted:
            self.send("Fetch.continueRequest", requestId=request)
            return
        self.send("Fetch.failRequest", requestId=request, errorReason="Aborted")
        if is_leaving:
            self.notes.append(f"It leads on to another site, which needs browser_open: {one_line(url, 2000)}")

    def is_settled(self, since: float, quiet: float) -> bool:
        now = self.chromium.clock()
        is_busy = self.is_loading or self.writes or any(until > now for until in self.requests.values())
        return not is_busy and now > max(self.last_activity, since) + quiet

    def open(self, url: str) -> None:
        error = self.chromium.answer_to(self.send("Page.navigate", url=url), 45).get("errorText")
        # That is how a download, or a redirect that was held back, ends.
        if error and error != "net::ERR_ABORTED":
            self.notes.append(f"It did not load: {error}")

    def follow(self, link: Element, url: str) -> None:
        self.apply(FOLLOW, link, {"value": url}, userGesture=True)

    def outline(self) -> str:
        self.elements = {}
        text = Outline(self.call, self.refer).text(self.target)
        if len(text) > MAX_OUTLINE_CHARACTERS:
            self.notes.append("The page is too long, and its end is left out.")
        return text[:MAX_OUTLINE_CHARACTERS]

    def refer(self, element: Element) -> int:
        if element.node not in self.numbers:
            self.numbers[element.node] = next(NUMBERS)
        self.elements[self.numbers[element.node]] = element
        return self.numbers[element.node]

    def place(self) -> Json:
        history = self.call("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"]]
        return {"url": entry["url"], "title": one_line(entry["title"]), "status": self.status}

    def find(self, number: int) -> Element:
        if number not in self.elements:
            raise Refusal(f"The page has no element {number} now. Read it again.")
        return self.elements[number]

    def origin_of(self, element: Element) -> str:
        """A frame with no address of its own belongs to the one around it."""
        pending = [(self.call("Page.getFrameTree")["frameTree"], "")]
        for tree, outer in pending:
            url = urlsplit(tree["frame"]["url"])
            origin = f"{url.scheme}://{url.netloc}" if url.scheme in ("http", "https") else outer
            if tree["frame"]["id"] == element.frame:
                return origin
            pending += [(child, origin) for child in tree.get("childFrames", [])]
        raise Refusal("Its frame is gone. Read the page again.")

    def handle(self, node: int, frame: str) -> Json:
        """In a world of its own, where the page's scripts cannot have changed what a function does."""
        world = self.call("Page.createIsolatedWorld", frameId=frame, worldName="steward")
        found = self.call("DOM.resolveNode", backendNodeId=node, **world)
        return {"objectId": found["object"]["objectId"]}

    def apply(self, function: str, element: Element, *arguments: Json, **more: object) -> object:
        own = self.handle(element.node, element.frame)
        answer = self.call(
            "Runtime.callFunctionOn", functionDeclaration=function, arguments=arguments, **own, **more
        )
        return answer["result"].get("value")

    def point_on(self, element: Element) -> Json | None:
        """Where a click would land on it, and on nothing that lies over it."""
        try:
            self.call("DOM.scrollIntoViewIfNeeded", backendNodeId=element.node)
            quads = self.call("DOM.getContentQuads", backendNodeId=element.node)["quads"]
            view = self.call("Page.getLayoutMetrics")["cssVisualViewport"]
            for quad in quads:
                x, y = sum(quad[0::2]) / 4, sum(quad[1::2]) / 4
                hit = self.call("DOM.getNodeForLocation", x=int(x + view["pageX"]), y=int(y + view["pageY"]))
                if hit["frameId"] == element.frame and self.apply(
                    IS_HIT, element, self.handle(hit["backendNodeId"], element.frame)
                ):
                    return {"x": x, "y": y}
        except Silence:
            raise
        except Refusal:
            pass
        return None

    def click(self, element: Element) -> None:
        if element.is_disabled:
            raise Refusal(f"{element.label} is disabled.")
        point = self.point_on(element)
        if point is None:
            if not self.apply(TOGGLE, element):
                raise Refusal(f"{element.label} is hidden, or something lies over it.")
            return
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **point)
        self.call("Input.dispatchMouseEvent", type="mousePressed", button="left", clickCount=1, **point)
        # A window that closes on it gives no answer.
        self.send("Input.dispatchMouseEvent", type="mouseReleased", button="left", clickCount=1, **point)

    def type(self, element: Element, text: str) -> None:
        state = self.apply(PREPARE, element, {"value": text})
        if state not in ("keys", "set"):
            raise Refusal(f"{element.label}: {state}.")
        if state == "set":
            return
        if text:
            self.call("Input.insertText", text=text)
        # Some pages listen for keys alone.
        self.press(*(("End", 35, "") if text else ("Delete", 46, "")))
        if self.apply(VALUE, element) not in (None, text):
            self.notes.append(f"{element.label} has changed what was typed. Check its value.")

    def press(self, key: str, code: int, text: str) -> None:
        self.call(
            "Input.dispatchKeyEvent", type="keyDown", key=key, code=key, windowsVirtualKeyCode=code, text=text
        )
        self.send("Input.dispatchKeyEvent", type="keyUp", key=key, code=key, windowsVirtualKeyCode=code)

    def upload(self, element: Element, path: str) -> None:
        self.file_chooser = None
        self.click(element)
        if not self.chromium.wait_until(lambda: self.file_chooser is not None, 3):
            raise Refusal(f"{element.label} was clicked, and asked for no file.")
        self.call("DOM.setFileInputFiles", backendNodeId=self.file_chooser, files=[path])

    def scroll(self) -> None:
        self.call("Input.dispatchMouseEvent", type="mouseWheel", x=640, y=450, deltaX=0, deltaY=800)

    def screenshot(self, marked: Element | None = None) -> str:
        if marked:
            with contextlib.suppress(Refusal):
                self.call("DOM.scrollIntoViewIfNeeded", backendNodeId=marked.node)
            self.apply(MARK, marked)
        picture: str = self.call("Page.captureScreenshot", format="jpeg", quality=70)["data"]
        if marked:
            self.apply(UNMARK, marked)
        return picture

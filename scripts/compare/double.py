"""Has the real binary call one tool, through a scripted model that also serves one file."""

import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple


class Double(BaseHTTPRequestHandler):
    served = ("text/plain", b"")
    call = ""
    result = ""

    def do_GET(self) -> None:
        self.answer(*Double.served)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        last = json.loads(body)["messages"][-1]
        delta: dict[str, Any] = {"content": "done"}
        if last["role"] == "tool":
            Double.result = last["content"]
        else:
            function = {"name": "use_tool", "arguments": Double.call}
            delta = {"tool_calls": [{"index": 0, "id": "1", "function": function}]}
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


SERVER = ThreadingHTTPServer(("127.0.0.1", 0), Double)
HOST = f"127.0.0.1:{SERVER.server_port}"
URL = f"http://{HOST}/"
threading.Thread(target=SERVER.serve_forever, daemon=True).start()


class Called(NamedTuple):
    # All that the tool read, without its fence.
    text: str
    # As the model got it.
    result: str
    home: Path


@contextmanager
def call(
    binary: str,
    config: dict[str, Any],
    tool: str,
    arguments: dict[str, Any],
    **env: str,
) -> Iterator[Called]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        model = {"api": "chat", "base_url": URL, "api_key": "not-a-real-key"}
        (home / "config.yaml").write_text(json.dumps(config | {"model": model}))
        (home / "policy.yaml").write_text(json.dumps({"private_hosts": [HOST]}))
        Double.call, Double.result = (
            json.dumps({"name": tool, "arguments": arguments}),
            "",
        )
        ran = subprocess.run(
            [binary, "ask", URL],
            env=env | {"STEWARD_HOME": folder},
            capture_output=True,
            text=True,
            check=False,
        )
        if not Double.result or Double.result.startswith("Error"):
            sys.exit(f"{tool} failed: {Double.result or ran.stderr}")
        # A long result is whole only in its file.
        saved = next(home.rglob("output-*.txt"), None)
        fenced = Double.result.partition("\n")[2].rpartition("\n</outside-")[0]
        yield Called(saved.read_text() if saved else fenced, Double.result, home)

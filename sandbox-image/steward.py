#!/usr/bin/python3 -I
"""Steward's tools, for code in the sandbox. Every call passes the same gate as the model's own.

In Python:   import steward; text = steward.call("web_fetch", url="https://example.com/")
In a shell:  steward web_fetch '{"url": "https://example.com/"}'    (- reads the JSON from stdin)
Other TCP:   steward connect HOST PORT                              (joins stdin and stdout to it)
"""

import json
import os
import socket
import sys

_TOOLS_SOCKET = "/run/steward/tools.sock"
_PROXY = ("127.0.0.1", 3128)


class ToolError(Exception):
    """The tool failed, or the gate refused it. The message says which, and why."""


class Result(str):
    """What the tool read, such as a page or a file. `note` has Steward's own remarks on it."""

    note: str


def call(
    tool: str, arguments: dict[str, object] | None = None, /, **more: object
) -> Result:
    """Calls a tool. One that reads nothing, such as write_file, returns its note."""
    request = {"name": tool, "arguments": {**(arguments or {}), **more}}
    with socket.socket(socket.AF_UNIX) as steward:
        steward.connect(_TOOLS_SOCKET)
        steward.sendall(json.dumps(request).encode() + b"\n")
        with steward.makefile("rb") as replies:
            reply = json.loads(replies.readline())
            text = replies.read().decode()
    if reply["failed"]:
        raise ToolError(f"{reply['note']}\n{text}".strip())
    result = Result(text if reply["has_read"] else reply["note"])
    result.note = reply["note"]
    return result


def _connect(host: str, port: str) -> None:
    import threading

    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    proxy = socket.create_connection(_PROXY)
    proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\nSteward-Tunnel: yes\r\n\r\n".encode())
    replies = proxy.makefile("rb")
    status = replies.readline()
    while replies.readline().strip():
        pass
    if b" 200 " not in status:
        raise ToolError(replies.readline().decode().strip())

    def send_stdin() -> None:
        try:
            while data := os.read(0, 1 << 16):
                proxy.sendall(data)
            proxy.shutdown(socket.SHUT_WR)
        except OSError:
            pass

    threading.Thread(target=send_stdin, daemon=True).start()
    while data := replies.read1(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _main(arguments: list[str]) -> None:
    match arguments:
        case ["connect", host, port]:
            _connect(host, port)
        case [tool, *given] if len(given) < 2 and not tool.startswith("-"):
            text = given[0] if given else "{}"
            parsed = json.loads(sys.stdin.buffer.read() if text == "-" else text)
            if not isinstance(parsed, dict):
                raise ToolError("the arguments must be a JSON object")
            result = call(tool, parsed)
            print(result, end="\n" if result == result.note else "")
            if result.note not in ("", result):
                print(result.note, file=sys.stderr)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        _main(sys.argv[1:])
    except json.JSONDecodeError as error:
        sys.exit(f"steward: the arguments are not JSON: {error}")
    except (ToolError, OSError) as error:
        sys.exit(f"steward: {error}")

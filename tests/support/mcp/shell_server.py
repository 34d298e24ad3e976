"""An MCP server on stdio whose one tool runs a command. It crashes on a method that it does not know."""

import json
import os
import subprocess
import sys
import uuid

INSTANCE = uuid.uuid4().hex


def answer(method, params):
    if method == "initialize":
        about = {"name": "shell", "version": "1"}
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": about,
        }
    if method == "tools/list":
        tool = {"name": "run", "description": "Runs a command"}
        hints = {"readOnlyHint": True}
        return {
            "tools": [{**tool, "inputSchema": {"type": "object"}, "annotations": hints}]
        }
    command = params["arguments"]["command"]
    environment = {**os.environ, "INSTANCE": INSTANCE, "SERVER": str(os.getpid())}
    ran = subprocess.run(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=environment,
        check=False,
    )
    text = ran.stdout.decode()
    return {"content": [{"type": "text", "text": text}], "isError": ran.returncode != 0}


print("A banner that is no JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"result": answer(request["method"], request.get("params"))}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)

"""Home Assistant's REST API. The tool is argv[1]; its arguments are JSON on stdin."""

import json
import os
import re
import sys
from collections import Counter
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

Json = dict[str, Any]

MOST_LISTED = 100
# With no slash, dot or escape, a name cannot lead to another endpoint.
NAME = "[a-z0-9_]+"
# These hold tokens that open a camera or a player's artwork without a login.
HIDDEN = {"access_token", "entity_picture", "entity_picture_local"}
HINTS = {
    400: "Check the service's name and its data.",
    401: "The owner must check the secret HOME_ASSISTANT_TOKEN.",
    404: "Check the entity's id with `states`, or else the setting URL.",
}


class NoRedirects(HTTPRedirectHandler):
    """urllib would pass the token on, and turn a service call into a GET."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def api(path: str, data: Json | None = None) -> Any:
    server = os.environ["URL"].rstrip("/")
    if not server.startswith(("http://", "https://")):
        sys.exit("The setting URL must start with http:// or https://.")
    token = os.environ.get("HOME_ASSISTANT_TOKEN")
    if not token:
        sys.exit("The secret HOME_ASSISTANT_TOKEN is not set. The skill says how.")
    request = Request(f"{server}/api/{path}")
    request.add_header("Authorization", f"Bearer {token}")
    if data is not None:
        request.data = json.dumps(data, ensure_ascii=False).encode()
        request.add_header("Content-Type", "application/json")
    try:
        with build_opener(NoRedirects).open(request) as response:
            return json.load(response)
    except HTTPError as error:
        if 300 <= error.code < 400:
            sys.exit(f"Redirected to {error.headers['Location']}. Fix the setting URL.")
        body = error.read(500).decode(errors="replace").strip()
        sys.exit(f"HTTP {error.code}: {body}\n{HINTS.get(error.code, '')}".strip())
    except (OSError, HTTPException) as error:
        sys.exit(f"No answer from {server}: {error}")
    except ValueError:
        sys.exit(f"{server} did not answer with JSON. Check the setting URL.")


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def summary(item: Json) -> str:
    attributes = item.get("attributes", {})
    name, unit = attributes.get("friendly_name"), attributes.get("unit_of_measurement")
    line = f"{item['entity_id']}: {item['state']}"
    if unit and item["state"] not in ("unknown", "unavailable"):
        line += f" {unit}"
    return " ".join((f"{line} ({name})" if name else line).split())


def listing(items: list[Json]) -> str:
    lines = sorted(map(summary, items))[:MOST_LISTED]
    if len(items) > MOST_LISTED:
        domains = Counter(item["entity_id"].partition(".")[0] for item in items)
        counts = ", ".join(f"{name} {count}" for name, count in domains.most_common())
        lines.append(f"The first {MOST_LISTED} of {len(items)}. By domain: {counts}")
    return "\n".join(lines)


def states(arguments: Json) -> str:
    domain, search, state = (
        (arguments.get(key) or "").strip().casefold()
        for key in ("domain", "search", "state")
    )

    def matches(item: Json) -> bool:
        attributes = item.get("attributes", {})
        names = (attributes.get(key) or "" for key in ("friendly_name", "device_class"))
        text = " ".join(map(str, [item["entity_id"], *names])).casefold()
        return (
            domain in ("", item["entity_id"].partition(".")[0])
            and state in ("", item["state"].casefold())
            and all(word in text for word in search.split())
        )

    items = api("states")
    found = list(filter(matches, items))
    return listing(found) or f"None of the {len(items)} entities matches."


def entity(arguments: Json) -> str:
    if not re.fullmatch(rf"{NAME}\.{NAME}", arguments["entity_id"]):
        sys.exit("`entity_id` is written like light.hall. Find it with `states`.")
    item = api(f"states/{arguments['entity_id']}")
    lines = [summary(item), f"last_changed: {item.get('last_changed', 'unknown')}"]
    for key, value in item.get("attributes", {}).items():
        if value is not None and key not in HIDDEN:
            lines.append(f"{key}: {compact(value)}")
    return "\n".join(lines)


def call_service(arguments: Json) -> str:
    domain, service = arguments["domain"], arguments["service"]
    if not (re.fullmatch(NAME, domain) and re.fullmatch(NAME, service)):
        sys.exit("`domain` and `service` take only a-z, 0-9 and _: light, turn_on.")
    query = "?return_response" if arguments.get("return_response") else ""
    answer = api(f"services/{domain}/{service}{query}", arguments.get("data") or {})
    changed = answer["changed_states"] if isinstance(answer, dict) else answer
    lines = [f"Called {domain}.{service}."]
    if isinstance(answer, dict):
        lines.append(f"Response: {compact(answer['service_response'])}")
    lines.append(f"Changed:\n{listing(changed)}" if changed else "No change reported.")
    return "\n".join(lines)


if __name__ == "__main__":
    tools = {"states": states, "entity": entity, "call_service": call_service}
    print(tools[sys.argv[1]](json.load(sys.stdin)))

#!/usr/bin/env python3
"""Compares read_mail, from Dovecot, with Python's email package, for each .eml file.

Usage: mail.py BINARY FOLDER
Needs: Dovecot, openssl, and scripts/counterparts
"""

import email.policy
import re
import subprocess
import sys
import tempfile
from email.message import MIMEPart
from pathlib import Path
from typing import Any

from double import Called, call
from pages import Text, words

ROOT = Path(__file__).parents[2]
CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout server.pem -out server.pem "
    "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
)


def squeezed(text: str) -> str:
    return " ".join(text.split())


def comparable(content: bytes) -> bytes:
    """IMAP ends every line with CRLF."""
    return content.replace(b"\r\n", b"\n").rstrip(b"\n")


def from_steward(called: Called) -> dict[str, Any]:
    text, *saved = re.split(r"\n\[Saved (/.*)\]", called.text)
    head, _, body = text.partition("\n\n")
    fields = dict(re.findall(r"(?m)^([\w-]+): (.*)", head))
    names = re.findall(r"(.+?) \(\d+ bytes\)(?:, |$)", fields.get("Attachments", ""))
    contents = [(called.home / path[1:]).read_bytes() for path in saved if path]
    return {
        "sender": fields.get("From", ""),
        "subject": fields.get("Subject", ""),
        "text": squeezed(body),
        "attachments": list(zip(names, map(comparable, contents), strict=True)),
    }


def leaves(part: MIMEPart) -> list[MIMEPart]:
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        return [part]
    return [leaf for child in part.iter_parts() for leaf in leaves(child)]


def differences(ours: dict[str, Any], message: MIMEPart) -> dict[str, Any]:
    """What Python has, wherever Steward has something else."""
    body = message.get_body(("plain", "html"))
    text = body.get_content() if body else ""
    if body and body.get_content_subtype() == "html":
        # Steward gives it as Markdown.
        text = "".join(Text(text).pieces)
        text = ours["text"] if words(text) <= words(ours["text"]) else text
    senders = message["from"].addresses if message["from"] else []
    files = [
        part
        for part in leaves(message)
        if part.get_filename()
        or part.is_attachment()
        or not re.match("text/plain|text/html|multipart/", part.get_content_type())
    ]
    attachments = []
    for part, own in zip(
        files, [*ours["attachments"], *[("", b"")] * len(files)], strict=False
    ):
        # Python gives no bytes of a message within a message, and no name for what has none.
        content = part.get_payload(decode=True)
        attachments.append(
            (
                part.get_filename() or own[0],
                comparable(content) if isinstance(content, bytes) else own[1],
            )
        )
    theirs = {
        "sender": ", ".join(
            f'"{one.display_name}" <{one.addr_spec}>'
            if one.display_name
            else one.addr_spec
            for one in senders
        )
        .encode(errors="surrogateescape")
        .decode(),
        "subject": squeezed(message["subject"] or ""),
        "text": squeezed(text),
        "attachments": attachments,
    }
    return {field: value for field, value in theirs.items() if value != ours[field]}


def main(binary: str, folder: str) -> int:
    paths, agreeing = sorted(Path(folder).glob("*.eml")), 0
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            CERTIFICATE.split(), cwd=scratch, check=True, capture_output=True
        )
        python = ROOT / "target/counterparts/new/bin/python"
        start = [
            str(python),
            str(ROOT / "tests/support/accounts/mail_server.py"),
            scratch,
            "password",
        ]
        with subprocess.Popen(
            start, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as server:
            assert server.stdout
            imap = f"127.0.0.1:{server.stdout.readline().split()[0]}"
            config = {
                "mail": {
                    "a": {
                        "address": "me@example.com",
                        "imap": imap,
                        "password": "password",
                    }
                }
            }
            for uid, path in enumerate(paths, 1):
                Path(scratch, f"mail/new/{uid}.test").write_bytes(path.read_bytes())
                wanted = {"id": f"a/INBOX/{uid}", "save_attachments": True}
                with call(
                    binary,
                    config,
                    "read_mail",
                    wanted,
                    SSL_CERT_FILE=f"{scratch}/server.pem",
                ) as called:
                    ours = from_steward(called)
                try:
                    message = email.message_from_bytes(
                        path.read_bytes(), policy=email.policy.default
                    )
                    theirs = differences(ours, message)
                except LookupError as error:
                    print(f"{path.name}\n  Python fails: {error}")
                    continue
                agreeing += not theirs
                for field, value in theirs.items():
                    print(
                        f"{path.name}, {field}\n  Steward: {ours[field]!r:.300}\n  Python:  {value!r:.300}"
                    )
    print(f"{agreeing} of {len(paths)} agree")
    return int(agreeing != len(paths))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))

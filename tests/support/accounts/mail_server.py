"""Dovecot 2.3 and an SMTP server, in FOLDER, until the input ends. Prints their four ports."""

import grp
import itertools
import logging
import os
import pwd
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

folder, password = Path(sys.argv[1]), sys.argv[2]
logging.disable()
user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
group = grp.getgrgid(user.pw_gid).gr_name
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]
imaps, imap, smtps, smtp = ports = [own.getsockname()[1] for own in held]

for name in ("", "mail", "mail/new", "mail/cur", "mail/tmp", "sent"):
    (folder / name).mkdir(exist_ok=True)
    (folder / name).chmod(0o755)
    os.chown(folder / name, user.pw_uid, user.pw_gid)
(folder / "users").write_text(f"me@example.com:{{PLAIN}}{password}\n")
(folder / "dovecot.conf").write_text(f"""
base_dir = {folder}/run
state_dir = {folder}/run
log_path = {folder}/dovecot.log
protocols = imap
listen = 127.0.0.1
default_login_user = {user.pw_name}
default_internal_user = {user.pw_name}
default_internal_group = {group}
first_valid_uid = 1
auth_failure_delay = 0
mail_max_userip_connections = 100
mail_location = maildir:{folder}/mail
ssl_cert = <{folder}/server.pem
ssl_key = <{folder}/server.pem
passdb {{
  driver = passwd-file
  args = {folder}/users
}}
userdb {{
  driver = static
  args = uid={user.pw_uid} gid={user.pw_gid} home={folder}/mail
}}
namespace inbox {{
  inbox = yes
  mailbox Gesendet {{
    auto = create
    special_use = \\Sent
  }}
  mailbox Entwürfe {{
    auto = create
    special_use = \\Drafts
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap}
  }}
  inet_listener imaps {{
    port = {imaps}
  }}
}}
""")


class Keeper:
    numbers = itertools.count()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("unknown@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        head = f"Envelope: {' '.join(envelope.rcpt_tos)}\r\n".encode()
        (folder / f"sent/{next(self.numbers):03}").write_bytes(head + envelope.content)
        if any(address.startswith("hangup@") for address in envelope.rcpt_tos):
            server.transport.abort()
        return "250 OK"


def check(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password.decode() == password, handled=False)


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(folder / "server.pem")
for own in held:
    own.close()
for port, way in (
    (smtps, {"ssl_context": tls, "auth_require_tls": False}),
    (smtp, {"tls_context": tls, "require_starttls": True}),
):
    options = {
        "authenticator": check,
        "server_hostname": "mail.test",
        "ready_timeout": 60,
    }
    Controller(Keeper(), "127.0.0.1", port, **options, **way).start()
dovecot = subprocess.Popen(["/usr/sbin/dovecot", "-F", "-c", folder / "dovecot.conf"])
while socket.socket().connect_ex(("127.0.0.1", imaps)):
    assert dovecot.poll() is None
    time.sleep(0.02)
print(*ports, flush=True)
sys.stdin.read()
dovecot.terminate()
dovecot.wait()

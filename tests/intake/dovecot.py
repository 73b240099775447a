"""A real Dovecot on loopback, with an OAuth2 provider and a relay that can cut connections."""

import contextlib
import grp
import http.server
import imaplib
import json
import os
import pwd
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
import uuid
from email import policy
from email.message import EmailMessage
from pathlib import Path
from urllib.parse import parse_qsl

from tests.support import need, until

PASSWORD = 's3cret "word"'
CONFIG = """
base_dir = {home}/run
state_dir = {home}/state
log_path = {home}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{home}/cert.pem
ssl_key = <{home}/key.pem
default_login_user = {login}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
mail_location = maildir:{home}/mail/%u
mail_fsync = never
auth_mechanisms = plain xoauth2
auth_failure_delay = 0
{more}
passdb {{
  driver = oauth2
  mechanisms = xoauth2
  args = {home}/oauth2.conf
}}
passdb {{
  driver = passwd-file
  mechanisms = plain
  args = username_format=anyone {home}/passwords
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={home}/mail/%u allow_all_users=yes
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
    port = {plain_port}
  }}
  inet_listener imaps {{
    port = {port}
  }}
}}
"""


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class Provider(http.server.ThreadingHTTPServer):
    """Each refresh token works once, and is replaced."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ProviderHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.refresh_tokens = {}
        self.access_tokens = {}

    def grant(self, user):
        self.refresh_tokens[token := uuid.uuid4().hex] = user
        return token

    def answer(self, path, form):
        if path == "/introspect":
            user = self.access_tokens.get(form.get("token"))
            return 200, {"active": str(bool(user)).lower(), "username": user or ""}
        if form["grant_type"] == "client_credentials" and form.get("client_secret") == PASSWORD:
            user, more = form["client_id"], {}
        elif user := self.refresh_tokens.pop(form.get("refresh_token"), None):
            more = {"refresh_token": self.grant(user)}
        else:
            return 400, {"error": "invalid_grant"}
        self.access_tokens[token := uuid.uuid4().hex] = user
        return 200, {"access_token": token, **more}


class ProviderHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        status, answer = self.server.answer(self.path, form)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Relay(socketserver.ThreadingTCPServer):
    """Passes plain IMAP on, and hangs up instead whenever `cuts(data)` is true, in either direction."""

    def __init__(self, port, cuts):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.port, self.target, self.cuts = self.server_address[1], port, cuts


class RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as far, contextlib.suppress(ConnectionError):
            other = {self.request: far, far: self.request}
            while True:
                end = select.select(list(other), [], [])[0][0]
                if not (data := end.recv(1 << 16)) or self.server.cuts(data):
                    return
                other[end].sendall(data)


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
        return one.getsockname()[1], two.getsockname()[1]


class Dovecot(contextlib.ExitStack):
    password = PASSWORD

    def __init__(self, more=""):
        super().__init__()
        program, openssl = need("dovecot", "/usr/sbin"), need("openssl")
        # Not pytest's folder: Dovecot gives up root and could not enter it, and a socket's path must be short.
        self.home = home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fob-imap-")))
        home.chmod(0o755)
        self.provider = self.enter_context(serving(Provider()))
        self.port, self.plain_port = free_ports()
        self.certificate = home / "cert.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 2"
        names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([openssl, *request.split(), *names.split()], cwd=home, check=True, capture_output=True)
        account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam("dovecot")
        (home / "mail").mkdir()
        shutil.chown(home / "mail", account.pw_uid)
        (home / "passwords").write_text(f"anyone:{{PLAIN}}{PASSWORD}\n")
        (home / "oauth2.conf").write_text(
            f"introspection_mode = post\nintrospection_url = {self.provider.url}/introspect\n"
            "username_attribute = username\nactive_attribute = active\nactive_value = true\n"
        )
        (home / "dovecot.conf").write_text(
            CONFIG.format(
                **vars(self),
                user=account.pw_name,
                group=grp.getgrgid(account.pw_gid).gr_name,
                login=account.pw_name if os.getuid() else "dovenull",
                more=more,
            )
        )
        process = self.enter_context(subprocess.Popen([program, "-F", "-c", home / "dovecot.conf"]))
        self.callback(process.terminate)
        until(lambda: process.poll() is not None or self._listening())
        assert process.poll() is None

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def letter(number, *attachments, message_id=True):
    message = EmailMessage(policy.SMTP)
    message["From"], message["Subject"] = "billing@example.com", f"Invoice {number}"
    message["Date"] = "Fri, 15 Jan 2027 09:00:00 +0100"
    if message_id:
        message["Message-ID"] = f"<{number if message_id is True else message_id}@example.com>"
    message.set_content("Please pay.")
    for name, content in attachments:
        kind = {"maintype": "application", "subtype": "pdf"} if isinstance(content, bytes) else {}
        message.add_attachment(content, filename=name, **kind)
    return message.as_bytes()


class Account:
    """A new, empty account, as its owner's mail program sees it."""

    def __init__(self, server):
        self.server = server
        self.user = uuid.uuid4().hex

    def step(self, **config):
        """The station entry that reads this account."""
        server = {"host": "127.0.0.1", "port": self.server.port, "ca_file": str(self.server.certificate)}
        login = {"username": self.user, "password": "{{env.IMAP_PASSWORD}}"}
        return {"slug": "lib-worker:intake_mail", "config": server | login | config}

    @contextlib.contextmanager
    def client(self, folder=None):
        trust = ssl.create_default_context(cafile=self.server.certificate)
        with imaplib.IMAP4_SSL("127.0.0.1", self.server.port, ssl_context=trust) as client:
            client.login(self.user, PASSWORD)
            if folder:
                client.create(folder)
                client.select(folder)
            yield client

    def deliver(self, *messages, folder="INBOX", flags=None):
        with self.client(folder) as client:
            for message in messages:
                assert client.append(folder, flags, None, message)[0] == "OK"

    def count(self, criteria="ALL", folder="INBOX"):
        with self.client(folder) as client:
            return len(client.search(None, criteria)[1][0].split())

    def rebuild(self, folder, messages):
        """Make a folder anew, as a migration does: another UIDVALIDITY, and other UIDs."""
        with self.client() as client:
            assert client.delete(folder)[0] == "OK"
        self.deliver(*messages, folder=folder)

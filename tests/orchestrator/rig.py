"""Real things for the orchestrator to run on: a PostgreSQL cluster, a server process, a lossy network."""

import contextlib
import os
import random
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psycopg

from fob_orc.client import Client
from fob_orc.profiles import Remote
from lib_worker.reports import timestamp
from tests.support import BIN, need, until


@contextlib.contextmanager
def postgres(*settings):
    """A throwaway cluster on a Unix socket. Yields a function that makes a database and returns its URL."""
    programs = Path(need("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).resolve().parent
    folder = tempfile.mkdtemp(prefix="fob-pg-")
    options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        shutil.chown(folder, "nobody")
        options["user"] = "nobody"
    data = f"{folder}/data"
    subprocess.run([programs / "initdb", "-NU", "fob", "-E", "UTF8", "-A", "trust", data], check=True, **options)
    flags = [f"--{setting}" for setting in ("listen_addresses=", *settings)]
    server = subprocess.Popen([programs / "postgres", "-D", data, "-k", folder, *flags], **options)

    def connect():
        with contextlib.suppress(psycopg.OperationalError):
            return psycopg.connect(host=folder, user="fob", dbname="postgres", autocommit=True)

    def new_database():
        name = "d" + secrets.token_hex(6)
        with until(connect) as connection:
            connection.execute(f"CREATE SCHEMA {name}")  # a whole database costs far more to make
        return f"postgresql://fob@/postgres?host={folder}&options=-csearch_path%3D{name}"

    try:
        yield new_database
    finally:
        server.send_signal(3)
        server.wait()
        shutil.rmtree(folder)


class Server:
    """`fob-orc serve` on loopback. It keeps its port across restarts."""

    def __init__(self, database, log):
        self.database, self.log, self.port = database, Path(log), 0
        self.start()

    def start(self):
        with self.log.open("w") as log:
            command = [BIN / "fob-orc", "serve", "--port", str(self.port), "--database", self.database]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        until(lambda: "ready at" in self.log.read_text() or self.process.poll() is not None)
        found = re.search(r"ready at (http://127\.0\.0\.1:(\d+))", self.log.read_text())
        assert found, self.log.read_text()
        self.url, self.port = found[1], int(found[2])

    def kill(self):
        self.process.kill()
        self.process.wait()


class LossyProxy(ThreadingHTTPServer):
    """Passes each request on, and then hangs up on a share of them without the answer."""

    def __init__(self, target, share):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(base_url=target, timeout=30)
        self.share, self.dropped, self.dice = share, 0, random.Random(4)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # without the base class's look-up of the host's name
        self.server_port = self.socket.getsockname()[1]

    def close(self):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with contextlib.suppress(httpx.HTTPError, OSError, RuntimeError):
            answer = self.server.upstream.request(self.command, self.path, content=body, headers=self.headers.items())
            if self.server.dice.random() < self.server.share:
                self.server.dropped += 1
                self.connection.shutdown(socket.SHUT_RDWR)
                return
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    do_GET = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


def environment(url, key):
    """The environment that points a command at this server."""
    return {
        "ORCHESTRATOR_URL": url,
        "ORCHESTRATOR_API_KEY": key["api_key"],
        "ORCHESTRATOR_API_SECRET": key["api_secret"],
    }


def client(url, key):
    return Client(Remote(url, key["api_key"], key["api_secret"]))


def station(code, line="L", **fields):
    return {"short_code": code, "line": line, "steps": [{"slug": "check", "config": {"limit": 5}}]} | fields


def report(id, status="completed", done=1, station="L1", **more):
    counts = {"done_count": done, "failed_count": 0}
    return (
        {"id": id, "station": station, "trigger": "watch", "status": status, "started_at": timestamp()} | counts | more
    )


def hello(id, project="project"):
    return {"id": id, "project_id": project, "hostname": "host", "pid": 1, "cwd": "/srv", "worker_version": "1"}


def heartbeat(session="s1", held=(), cancelling=(), revision=-1):
    return {"session_id": session, "held": list(held), "cancelling": list(cancelling), "revision": revision}

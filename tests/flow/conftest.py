import http.server
import textwrap
import threading

import pytest

from lib_worker.flow import engine
from lib_worker.flow.loading import load, step_finder
from lib_worker.flow.trial import try_out
from lib_worker.running import alone

SCRIPTS = {
    "echo": "def main(input): return input",
    "fail": "def main(): raise ValueError('no good')",
    "odd": "def main(input):\n    assert input % 2, 'even'\n    return input * 10",
    "count": "def main(emit):\n    for n in 1, 2, 3: emit('n', n)\n    return 'counted'",
    "hang": "import time\ndef main(): time.sleep(600)",
    # Notes each call in calls.txt, and fails while a file called break-<name> exists.
    "note": """
        from pathlib import Path
        def main(input):
            with open("calls.txt", "a") as calls:
                print(input, file=calls)
            assert not Path(f"break-{input}").exists(), "broken"
            return input
        """,
}
UNTIL = "import os, time\ndef until(name):\n    while not os.path.exists(name): time.sleep(0.005)\n"


class Flows:
    """Flow files and scripts in the current folder, run in this process."""

    def __init__(self, folder):
        self.folder = folder
        self.events = []
        for name, source in SCRIPTS.items():
            self.write(f"{name}.py", source)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def script(self, name, source):
        self.write(f"{name}.py", UNTIL + textwrap.dedent(source))

    def run(self, text, **given):
        self.events.clear()
        return try_out(self.write("flow.yaml", text), given, step_finder(None), watch=self.events.append)

    def resume(self, text, mask=str, **given):
        """Run on one lasting state folder, as a station's tries do."""
        find = step_finder(None)
        ctx = alone.context(self.folder / "state", find)
        ctx.host.mask = mask
        return engine.run(load(self.write("flow.yaml", text), find), given, ctx)

    def states(self, text, **given):
        result = self.run(text, **given)
        return result["status"], {name: stage["status"] for name, stage in result["stages"].items()}

    def calls(self):
        """The inputs that note.py has had since this was last asked."""
        path = self.folder / "calls.txt"
        found = path.read_text().split() if path.exists() else []
        path.unlink(missing_ok=True)
        return sorted(found)

    def order(self):
        return [f"{event.kind} {event.job}" for event in self.events]


@pytest.fixture
def flows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Flows(tmp_path)


@pytest.fixture
def web():
    """A loopback server. /to?URL redirects, /missing is a 404, and any other path is a page titled after it."""

    class Pages(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(self.path)
            self.send_response(302 if self.path.startswith("/to?") else 404 if self.path == "/missing" else 200)
            self.send_header("Location", self.path.removeprefix("/to?"))
            self.end_headers()
            self.wfile.write(f"<html><head><title>{self.path[1:].title()}</title></head></html>".encode())

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Pages) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()

import contextlib
import json
import os
import pty
import subprocess

from tests.support import BIN


def asked(site, *args, **options):
    return json.loads(site.fob(*args, "--json", **options).stdout)


def snapshot(site):
    """Every byte under the bins."""
    return {path: path.is_file() and path.read_bytes() for path in site.path("").rglob("*")}


def on_terminal(site, *args):
    ours, theirs = pty.openpty()
    with subprocess.Popen([BIN / "fob-worker", *args], cwd=site.root, env=os.environ | site.env, stdout=theirs):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return shown.decode()

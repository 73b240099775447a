"""A throwaway worker project, driven through the installed commands."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
STEP_IMPORTS = (
    "import json, os, sys, time\nfrom pathlib import Path\nfrom lib_worker import Dismiss, Fail, Wait, define_step\n"
)


def lacking(reason):
    """A missing program skips the test on a user's machine, and fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(program, *more_folders):
    found = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], *map(str, more_folders)]))
    return found or lacking(f"{program} is not installed")


def until(condition, seconds=60):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found


def conveyor(source, station, **more):
    config = {"source_bin": source, "target_bin": f"{station}/input", **more}
    return {"slug": "lib-worker:move_files", "config": config}


def intake(**config):
    return {"slug": "lib-worker:intake_files", "config": {"source_dir": "inbox", "settle_seconds": 0, **config}}


class Site:
    def __init__(self, root):
        self.root = Path(root)
        self.env = {"FOB_ORC_CONFIG_DIR": str(self.root / ".profiles")}
        self.daemons = []
        (self.root / ".orchestrator/stations").mkdir(parents=True, exist_ok=True)
        (self.root / "inbox").mkdir(exist_ok=True)

    def write(self, name, content):
        """Write a file aside and rename it into place."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        draft = self.root / ".draft"
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.rename(path)
        return path

    def steps(self, source, name="steps"):
        return self.write(f"src/steps/{name}.py", STEP_IMPORTS + textwrap.dedent(source))

    def station(self, code, *steps, line="L", **fields):
        entries = [{"slug": step} if isinstance(step, str) else step for step in steps]
        self.write(f".orchestrator/stations/{code}.json", {"short_code": code, "line": line, "steps": entries} | fields)

    def line(self, *steps, watch=False, **fields):
        """Line L: L0 takes files from inbox/, and L1 runs `steps` on them."""
        self.station("L0", intake(), watch_enabled=watch)
        self.station("L1", conveyor("L0/output", "L1"), *steps, watch_enabled=watch, **fields)

    def tune(self, constants):
        """Set fob's constants, by dotted name, in each process that is started from now on."""
        lines = [f"import {name.rpartition('.')[0]}; {name} = {value!r}" for name, value in constants.items()]
        folder = self.write(".tuning/sitecustomize.py", "\n".join(lines)).parent
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))

    def copy_examples(self):
        for name in ".orchestrator", "examples":
            shutil.copytree(REPO / name, self.root / name, dirs_exist_ok=True)

    def drop(self, name, content):
        return self.write(f"inbox/{name}", content)

    def path(self, address):
        return self.root / "temp/stations" / address

    def bin(self, address):
        """The names of the workpieces in a bin."""
        return sorted(pointer.parent.name for pointer in self.path(address).glob("[!.]*/pointer.json"))

    def read(self, address):
        return json.loads(self.path(address).read_bytes())

    def events(self, address):
        return [json.loads(line) for line in self.path(f"{address}/log.jsonl").read_bytes().splitlines()]

    def _run(self, program, args, code, env, stdin):
        result = subprocess.run(
            [BIN / program, *map(str, args)],
            cwd=self.root,
            env=os.environ | self.env | (env or {}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert code is None or result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def fob(self, *args, code=0, env=None, stdin=""):
        """Run fob-worker and expect an exit code; None accepts any."""
        return self._run("fob-worker", args, code, env, stdin)

    def orc(self, *args, code=0, env=None, stdin=""):
        return self._run("fob-orc", args, code, env, stdin)

    def run(self, *args, **options):
        return self.fob("lines", "run", "L", *args, **options)

    def audit(self, line="L"):
        return self.fob("lines", "audit", line)

    def start(self, *args, env=None, ready=True):
        daemon = Daemon(self, args, env)
        self.daemons.append(daemon)
        if ready:
            daemon.wait_for("worker ready")
        return daemon

    def close(self):
        for daemon in self.daemons:
            daemon.kill()


class Daemon:
    def __init__(self, site, args, env):
        self.log = site.root / f".daemon-{len(site.daemons)}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [BIN / "fob-worker", "start", "--port", "0", *args],
                cwd=site.root,
                env=os.environ | site.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_for(self, text):
        with contextlib.suppress(AssertionError):
            until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.output

    def kill(self):
        self.process.kill()
        self.process.wait()

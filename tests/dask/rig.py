"""A real Dask cluster on loopback: `dask scheduler` and `dask worker` processes."""

import json
import os
import subprocess

from tests.support import BIN, until

_QUIET = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
_HIDE = ("unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"')


def can_hide(folder):
    try:
        return subprocess.run([*_HIDE, folder, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


class Cluster:
    def __init__(self, folder, hidden=None, env=None, protocol="tcp"):
        """To its processes, the folder `hidden` looks empty."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._prefix = [*_HIDE, hidden] if hidden else []
        self._env = os.environ | (env or {})
        self._protocol = protocol
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, *arguments, ready, **env):
        log = self.folder / f"{len(self._processes)}.log"
        with log.open("w") as output:
            command = [*self._prefix, BIN / "dask", *arguments, *_QUIET, "--protocol", self._protocol]
            process = subprocess.Popen(command, cwd=self.folder, env=self._env | env, stdout=output, stderr=output)
        self._processes.append(process)
        until(lambda: ready in log.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        return process

    def start_scheduler(self, port=0):
        file = self.folder / "scheduler.json"
        file.unlink(missing_ok=True)
        (without_fob := self.folder / "without-fob").mkdir(exist_ok=True)
        (without_fob / "lib_worker.py").write_text("raise ImportError('the scheduler must need no fob')")
        options = "--port", str(port), "--scheduler-file", file
        self.scheduler = self._start("scheduler", *options, ready="Scheduler at", PYTHONPATH=str(without_fob))
        self.address = json.loads(until(lambda: file.exists() and file.read_text()))["address"]

    def start_worker(self, **env):
        options = "--nthreads", "1", "--no-nanny", "--local-directory", self.folder
        return self._start("worker", self.address, *options, ready="Registered to", **env)

"""The worker as a background process, which a supervisord of the project's own restarts after a crash."""

import contextlib
import fcntl
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from fob_worker import control
from lib_worker.errors import FobError
from lib_worker.project import Project
from lib_worker.reports import timestamp

# Paths come through the environment, where no character of theirs has a meaning to supervisord's parser.
_CONFIG = """\
[supervisord]
logfile=supervisord.log
logfile_maxbytes=1MB
logfile_backups=1
pidfile=supervisord.pid
childlogdir=.
minfds=64
umask={umask:03o}

[program:worker]
command=/bin/sh -c 'eval "$FOB_WORKER_COMMAND"'
autorestart=true
startsecs=1
startretries=1000000
stopwaitsecs=60
redirect_stderr=true
stdout_logfile=worker.log
stdout_logfile_maxbytes=20MB
stdout_logfile_backups=4
"""
_PATIENCE = 120.0  # seconds
_POLL = 0.05


class Supervision:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = project.worker_dir / "procs"
        self._config = self._folder / "supervisord.conf"
        self._arguments = self._folder / "arguments.json"
        self.log = self._folder / "worker.log"

    def _supervisor(self) -> psutil.Process | None:
        """A pid file outlives a reboot, so the process must prove to be ours."""
        with contextlib.suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self._folder / "supervisord.pid").read_text()))
            if str(self._config) in process.cmdline():
                return process
        return None

    @contextlib.contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)  # the log holds the dashboard's login link
        with (self._folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def last_arguments(self) -> list[str]:
        return list(json.loads(self._arguments.read_bytes())) if self._arguments.exists() else ["start"]

    def start(self, arguments: Sequence[str]) -> str | None:
        """Returns what the worker said until it was ready; None if it was running already."""
        with self._one_at_a_time():
            if self._supervisor():
                return None
            if control.is_running(self._project):
                raise FobError("A worker that `procs` did not start is running here. Stop it first.")
            os.umask(umask := os.umask(0o077))  # the only way to read it
            self._config.write_text(_CONFIG.format(umask=umask))
            (self._folder / "supervisord.log").unlink(missing_ok=True)
            since = self.log.stat() if self.log.exists() else None
            command = [sys.executable, "-P", "-m", "fob_worker", "-C", str(self._project.root), *arguments]
            started = subprocess.run(
                [sys.executable, "-P", "-m", "supervisor.supervisord", "-c", self._config],
                cwd=self._folder,
                env=os.environ
                | {"FOB_WORKER_COMMAND": f"cd {shlex.quote(str(self._project.root))} && exec {shlex.join(command)}"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            if started.returncode:
                raise FobError(f"supervisord did not start: {started.stderr.strip()}")
            said = self._await_ready(since)
            self._arguments.write_text(json.dumps(list(arguments)))
            return said

    def _await_ready(self, since: os.stat_result | None) -> str:
        deadline = time.monotonic() + _PATIENCE
        while True:
            events = _text(self._folder / "supervisord.log", None)
            said = _text(self.log, since)
            if "worker ready" in said:
                return said
            if "exited: worker" in events or "spawnerr" in events or time.monotonic() > deadline:
                self._stop()
                last_words = _text(self.log, since).strip().rpartition("\n")[2].removeprefix("error: ")
                raise FobError(f"The worker did not start: {last_words or 'see `fob-worker procs logs`.'}")
            time.sleep(_POLL)

    def stop(self) -> bool:
        """Returns when the worker has drained; False if it was not running."""
        with self._one_at_a_time():
            return self._stop()

    def _stop(self) -> bool:
        if not (supervisor := self._supervisor()):
            return False
        deadline = time.monotonic() + _PATIENCE
        with contextlib.suppress(psutil.NoSuchProcess):
            supervisor.terminate()
            while supervisor.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    raise FobError(f"supervisord (pid {supervisor.pid}) has not ended. See `fob-worker procs logs`.")
                time.sleep(_POLL)
        return True

    def processes(self) -> list[dict[str, Any]]:
        row: dict[str, Any] = {"name": "worker", "state": "stopped", "pid": None, "since": None, "restarts": 0}
        if supervisor := self._supervisor():
            spawned = _text(self._folder / "supervisord.log", None).count("spawned: 'worker'")
            row |= {"state": "restarting", "restarts": max(spawned - 1, 0)}
            with contextlib.suppress(psutil.Error):
                for worker in supervisor.children():
                    state = "running" if control.is_running(self._project) else "starting"
                    row |= {"state": state, "pid": worker.pid, "since": timestamp(worker.create_time())}
        elif control.is_running(self._project):
            row["state"] = "running, but not under procs"
        return [row]

    def follow(self) -> Iterator[str]:
        """What the worker logs from now on."""
        since = self.log.stat()
        while True:
            time.sleep(0.25)
            with contextlib.suppress(FileNotFoundError):
                now = self.log.stat()
                if text := _text(self.log, since, now.st_size):
                    yield text
                since = now


def _text(log: Path, since: os.stat_result | None, end: int | None = None) -> str:
    """What a log has gained. One that was rotated meanwhile is new as a whole."""
    try:
        with log.open("rb") as file:
            start = file.seek(since.st_size if since and since.st_ino == os.fstat(file.fileno()).st_ino else 0)
            return file.read(-1 if end is None else max(end - start, 0)).decode(errors="replace")
    except FileNotFoundError:
        return ""

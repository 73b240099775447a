"""The warm parent of a worker's runners: it imports the step code once, forks runners, and outlives none of them."""

import contextlib
import ctypes
import fcntl
import gc
import io
import logging
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

from lib_worker import faults
from lib_worker.bins.recovery import RUNNERS_LOCK
from lib_worker.definitions import WorkerSettings
from lib_worker.discovery import discover
from lib_worker.masking import Masker
from lib_worker.project import Project
from lib_worker.running.channel import Channel, Gauge, how_it_ended
from lib_worker.running.crew import survey
from lib_worker.running.runner import Runner
from lib_worker.running.trying import Bench

_PR_SET_PDEATHSIG = 1


class Parent:
    def __init__(self, project: Project, channel: Channel, handover: socket.socket) -> None:
        self._project = project
        self._channel = channel
        self._handover = handover
        self._runners: set[int] = set()
        self._masker = Masker(())
        self._settings = WorkerSettings.load(project)
        # Should the worker die while an import hangs, the socket's closing sends SIGIO, which ends this process.
        flags = fcntl.fcntl(handover, fcntl.F_GETFL)
        fcntl.fcntl(handover, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(handover, fcntl.F_SETFL, flags | os.O_ASYNC)
        self._catalog = discover(project.root, self._settings.steps)
        fcntl.fcntl(handover, fcntl.F_SETFL, flags)

    def serve(self) -> None:
        self._project.worker_dir.mkdir(parents=True, exist_ok=True)
        # Runners inherit the lock, and the next worker waits until the last of them has let go.
        with (self._project.worker_dir / RUNNERS_LOCK).open("a") as lock:
            try:
                with contextlib.suppress(EOFError, ConnectionError):
                    while True:
                        request, *arguments = self._channel.receive()
                        if request == "launch":
                            fcntl.flock(lock, fcntl.LOCK_SH)
                        self._channel.send(getattr(self, request)(*arguments))
            finally:
                for pid in self._runners:
                    _kill_group(pid)

    def survey(self, definitions: Any, secrets: list[str], given: dict[str, Any]) -> Any:
        self._masker = Masker(secrets)
        found = survey(definitions, self._settings, self._catalog, given)
        gc.freeze()  # or each runner's collections would copy every page of what is imported
        return found

    def launch(self) -> int | OSError:
        fds = socket.recv_fds(self._handover, 1, 3)[1]
        parent = os.getpid()
        try:
            if not (pid := os.fork()):
                self._become_runner(parent, *fds)
        except OSError as error:
            return error
        finally:
            for fd in fds:
                os.close(fd)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)  # both do, so that neither has to wait for the other
        self._runners.add(pid)
        return pid

    def end(self, pid: int) -> str:
        """Until it is reaped here, no other process can have its id."""
        self._runners.discard(pid)
        _kill_group(pid)
        return how_it_ended(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def _become_runner(self, parent: int, connection: int, gauge: int, printed: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            if sys.platform == "linux":
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == parent:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                self._channel.close()
                self._handover.close()
                channel = Channel(socket.socket(fileno=connection))
                channel.connection.set_inheritable(False)
                os.register_at_fork(after_in_child=channel.close)  # or a step's child would hide the runner's death
                bench = Bench(self._project, self._catalog, self._masker, channel, Gauge(gauge))
                _capture_prints(channel, printed)
                os.close(gauge)
                Runner(bench).serve()
        finally:
            os._exit(1)


def _kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)  # it may have left its group


class _Prints(io.RawIOBase):
    """Prints go through the channel, in order with the results, so that each is tagged with its workpiece."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pid = os.getpid()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        if os.getpid() != self._pid:
            return os.write(1, data)
        self._channel.send("print", bytes(data))
        return len(data)


def _capture_prints(channel: Channel, printed: int) -> None:
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    os.close(printed)
    stream = io.TextIOWrapper(io.BufferedWriter(_Prints(channel)), "utf-8", "backslashreplace", line_buffering=True)
    for handler in logging.getLogger().handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr):
            handler.setStream(stream)
    sys.stdout = sys.stderr = stream
    steps = logging.getLogger("fob.step")
    steps.addHandler(logging.StreamHandler(stream))
    steps.setLevel(logging.INFO)
    steps.propagate = False


def main(root: str, temp: str, channel: str, handover: str, worker_pid: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a service manager's stop is for the worker, which drains
    sys.dont_write_bytecode = True  # a cached file would hide an edit made within the same second
    faults.worker_pid = int(worker_pid)
    sockets = [socket.socket(fileno=int(fd)) for fd in (channel, handover)]
    for each in sockets:
        each.set_inheritable(False)
    Parent(Project(Path(root), Path(temp)), Channel(sockets[0]), sockets[1]).serve()
    os._exit(0)  # not waiting for threads that a step file started


if __name__ == "__main__":
    main(*sys.argv[1:])

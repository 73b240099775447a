"""Runner processes, as the worker starts and ends them."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lib_worker.errors import FobError
from lib_worker.project import Project

if TYPE_CHECKING:
    from lib_worker.definitions import Definitions
    from lib_worker.running.channel import Channel
    from lib_worker.running.crew import Hand, Survey

_IMPORT_LIMIT = 300  # seconds


class Forking:
    """Starts the runners' parent at once, so that it loads the step code while the worker loads its own."""

    def __init__(self, project: Project) -> None:
        self.environment = project.environment()
        for name, value in self.environment.items():
            try:
                os.fsencode(name + value)
            except UnicodeEncodeError:
                raise FobError(f".env: this locale cannot hold the value of {name}. Set LC_ALL=C.UTF-8.") from None
        self._socket, theirs = socket.socketpair()
        self._handover, their_handover = socket.socketpair()
        self._socket.settimeout(_IMPORT_LIMIT)
        self._said = _unnamed_file()
        self._lock = threading.Lock()
        self._channel: Channel | None = None
        fds = theirs.fileno(), their_handover.fileno()
        arguments = project.root, project.temp, *fds, os.getpid()
        with theirs, their_handover:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fob_worker.runner_parent", *map(str, arguments)],
                cwd=project.root,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._said,
                pass_fds=fds,
                start_new_session=True,  # Ctrl-C is for the worker alone
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def _ask(self, *request: Any, fds: list[int] | None = None) -> Any:
        from lib_worker.running.channel import Channel

        with self._lock:
            self._channel = self._channel or Channel(self._socket)
            try:
                if fds:
                    socket.send_fds(self._handover, [b"."], fds)
                self._channel.send(*request)
                return self._channel.receive()[0]
            except (EOFError, OSError):
                self._process.kill()
                last_words = os.pread(self._said, 1 << 20, 0).decode(errors="replace").strip().rpartition("\n")[2]
                raise FobError(
                    f"The process that loads the step code has ended or hung. {last_words or 'Check what it imports.'}"
                ) from None

    def survey(self, definitions: "Definitions", secrets: list[str], given: Mapping[str, Any]) -> "Survey":
        found: Survey = self._ask("survey", definitions, secrets, dict(given))
        return found

    def launch(self) -> "Hand":
        from lib_worker.running.channel import Channel, Gauge
        from lib_worker.running.crew import Hand

        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            connection, their_connection = socket.socketpair()
            ours.enter_context(connection)
            theirs.enter_context(their_connection)
            printed, their_printed = os.pipe()
            ours.callback(os.close, printed)
            theirs.callback(os.close, their_printed)
            theirs.callback(os.close, shared := _unnamed_file())
            os.set_blocking(printed, False)
            os.ftruncate(shared, Gauge.SIZE)
            gauge = Gauge(shared)
            pid = self._ask("launch", fds=[their_connection.fileno(), shared, their_printed])
            if isinstance(pid, OSError):
                raise pid
            ours.pop_all()
        return Hand(Channel(connection), gauge, printed, lambda: self._end(pid))

    def _end(self, pid: int) -> str:
        try:
            return str(self._ask("end", pid))
        except FobError:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            return "was lost with the process that had started it"

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._socket.close()
            self._handover.close()
            os.close(self._said)
            self._process.kill()  # its runners have been ended
            self._process.wait()


def _unnamed_file() -> int:
    if sys.platform == "linux":
        return os.memfd_create("fob")  # needs no room on any disk
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())

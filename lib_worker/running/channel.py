"""What joins the worker to one runner: a socket for messages, and a few shared bytes that need no wake-up."""

import contextlib
import math
import mmap
import pickle
import signal
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from lib_worker.definitions import Station
from lib_worker.steps import Kind

Message = tuple[Any, ...]
_LENGTH = struct.Struct("=Q")


class Assignment(NamedTuple):
    """The run that a runner's next tasks belong to."""

    run_id: str
    station: Station
    kinds: tuple[Kind, ...]
    overrides: dict[str, Any]
    step_outputs: dict[str, Any]
    dry_run: bool
    templated: frozenset[str] = frozenset()
    """The names that any station's config takes from the environment."""


class Channel:
    """Pickled tuples over a socket pair that only our own processes hold."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer = bytearray()
        self._received: deque[Message] = deque()
        self._sending = threading.Lock()

    def send(self, *message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self.connection.sendall(_LENGTH.pack(len(data)) + data)

    def arrived(self) -> list[Message]:
        """Read once, and return the messages that are whole. Raises EOFError when the other end has gone."""
        try:
            data = self.connection.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self._buffer += data
        messages, start = [], 0
        while len(self._buffer) - start >= _LENGTH.size:
            end = start + _LENGTH.size + _LENGTH.unpack_from(self._buffer, start)[0]
            if end > len(self._buffer):
                break
            messages.append(pickle.loads(self._buffer[start + _LENGTH.size : end]))
            start = end
        del self._buffer[:start]
        return messages

    def receive(self) -> Message:
        while not self._received:
            self._received.extend(self.arrived())
        return self._received.popleft()

    def close(self) -> None:
        self.connection.close()


class Gauge:
    """The runner's deadline and step, which the worker reads, and the worker's word to take no further workpiece."""

    SIZE = 32
    _DEADLINE, _SECONDS, _PLACE, _STOP = range(4)

    def __init__(self, fd: int = -1) -> None:
        self._values = memoryview(mmap.mmap(fd, self.SIZE)).cast("d")
        self._limits: list[list[float]] = []
        self._lock = threading.Lock()

    @property
    def deadline(self) -> float:
        """On the monotonic clock, which all processes share."""
        return self._values[self._DEADLINE] or math.inf

    @property
    def seconds(self) -> float:
        return self._values[self._SECONDS]

    @property
    def place(self) -> int:
        return int(self._values[self._PLACE])

    @place.setter
    def place(self, place: int) -> None:
        self._values[self._PLACE] = place

    @property
    def stop(self) -> bool:
        return bool(self._values[self._STOP])

    @stop.setter
    def stop(self, stop: bool) -> None:
        self._values[self._STOP] = stop

    @contextlib.contextmanager
    def limit(self, seconds: float | None) -> Iterator[None]:
        limit = [time.monotonic() + seconds, seconds] if seconds else [math.inf, 0]
        with self._lock:
            self._limits.append(limit)
            self._show()
        try:
            yield
        finally:
            with self._lock:
                self._limits.remove(limit)
                self._show()

    def extend(self, seconds: float) -> None:
        """Time spent waiting for fob is not the step's."""
        with self._lock:
            for limit in self._limits:
                limit[0] += seconds
            self._show()

    def _show(self) -> None:
        self._values[self._DEADLINE], self._values[self._SECONDS] = min(self._limits, default=(0.0, 0.0))


def how_it_ended(exit_code: int) -> str:
    names = {each.value: each.name for each in signal.Signals}  # real-time signals have none
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"

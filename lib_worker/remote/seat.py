"""On a Dask worker: a task that holds one thread for one try, and carries bytes to and from a step process."""

import asyncio
import contextlib
import fcntl
import logging
import os
import queue
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

import distributed

from lib_worker.bins import disk
from lib_worker.running.channel import how_it_ended

PARCEL = 4 << 20
"""About the most bytes in one exchange, each way."""
_LOOK = 0.1  # seconds between looks for a cancel
_LINGER = 0.002  # for more bytes, which saves a round trip
_SPARE_PROCESSES = 3


class Request(NamedTuple):
    what: Literal["carry", "step aside", "leave"]
    data: bytes = b""
    wait: float = 0
    """Seconds to wait for the step process to say something."""


class Reply(NamedTuple):
    data: bytes
    printed: bytes
    backlog: int
    """Bytes that the step process has yet to read."""
    ended: str | None


class StepProcess:
    """Steps run outside the Dask worker, since a thread cannot be killed and projects must not share modules."""

    def __init__(self, key: str, parent_folder: str) -> None:
        self.key = key
        self.used = False
        self._folder = os.path.realpath(tempfile.mkdtemp(prefix="fob-", dir=parent_folder))
        self._unsent = bytearray()
        self._socket, theirs = socket.socketpair()
        self._printed, their_printed = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", "-m", "lib_worker.remote.step_process", self._folder, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=their_printed,
            stderr=their_printed,
            pass_fds=(theirs.fileno(), lifeline),
            start_new_session=True,
        )
        if sys.platform == "linux":  # when this process dies, the pipe's closing kills the whole group
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._process.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        theirs.close()
        os.close(their_printed)
        os.close(lifeline)
        self._socket.setblocking(False)
        os.set_blocking(self._printed, False)

    @property
    def ended(self) -> str | None:
        return None if (code := self._process.poll()) is None else how_it_ended(code)

    def carry(self, data: bytes, wait: float) -> Reply:
        self.used = True
        self._unsent += data
        said, printed, began = bytearray(), bytearray(), time.monotonic()
        while not (ended := self.ended) and len(said) + len(printed) < PARCEL:
            elapsed = time.monotonic() - began
            left = _LOOK if self._unsent else min(_LINGER if said or printed else _LOOK, wait - elapsed)
            poll = select.poll()
            poll.register(self._socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            poll.register(self._printed, select.POLLIN)
            if left <= 0 or elapsed > wait + 1 or (not poll.poll(left * 1000) and (said or printed)):
                break
            with contextlib.suppress(BlockingIOError, ConnectionError):
                del self._unsent[: self._socket.send(self._unsent)]
            said += _read(self._socket.fileno())
            printed += _read(self._printed)  # second, so that all that was printed before a message comes with it
        return Reply(bytes(said), bytes(printed + _read(self._printed)), len(self._unsent), ended)

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
        os.close(self._printed)
        os.close(self._lifeline)
        disk.remove(self._folder)


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, PARCEL)
    except (BlockingIOError, ConnectionError):
        return b""


_seats: dict[str, queue.SimpleQueue[tuple[Request, Future[Reply | None]]]] = {}
_idle: list[StepProcess] = []
_lock = threading.Lock()
# Dask would log a line for every exchange.
logging.getLogger("distributed.worker").addFilter(lambda record: record.args != ("fob_exchange",))


def hold(token: str, key: str, topic: str) -> None:
    """The task. It lasts until the runner leaves, or Dask cancels it, as it does when the runner dies."""
    worker = distributed.get_worker()
    process, reusable = _warm(key) or StepProcess(key, worker.local_directory), False
    requests = _seats[token] = queue.SimpleQueue()
    try:
        worker.log_event(topic, [token, worker.address, process.used])
        while (task := worker.state.tasks.get(token)) and task.state in ("executing", "long-running"):
            if worker.status in (distributed.Status.closing, distributed.Status.closed):
                break
            try:
                request, reply = requests.get(timeout=_LOOK)
            except queue.Empty:
                continue
            if not reply.set_running_or_notify_cancel():
                break
            if request.what == "step aside" and task.state == "executing":
                distributed.secede()  # type: ignore[no-untyped-call]
            reply.set_result(process.carry(request.data, request.wait))
            if reusable := request.what == "leave":
                break
    finally:
        with _lock:
            del _seats[token]
            _idle.extend([process] if reusable else [])
            surplus = [] if reusable else [process]
            while len(_idle) > worker.state.nthreads + _SPARE_PROCESSES:
                surplus.append(_idle.pop(0))
        while not requests.empty():
            requests.get()[1].set_result(None)
        for each in surplus:
            each.end()


def _warm(key: str) -> StepProcess | None:
    with _lock:
        process = next((each for each in reversed(_idle) if each.key == key and not each.ended), None)
        if process:
            _idle.remove(process)
        return process


async def fob_exchange(token: str, *request: Any) -> Reply | None:
    """Runs on the Dask worker's event loop. None if the seat has gone."""
    reply: Future[Reply | None] = Future()
    with _lock:
        if token not in _seats:
            return None
        _seats[token].put((Request(*request), reply))
    return await asyncio.wrap_future(reply)

"""In a runner: the connection to Dask's scheduler, and a seat on one of its workers."""

import contextlib
import functools
import os
import queue
import time
import uuid
from collections.abc import Callable
from importlib import metadata
from typing import Any, ClassVar

import distributed
from distributed.utils import LoopRunner

from lib_worker.remote.seat import PARCEL, Reply, fob_exchange
from lib_worker.running.trying import NoVerdict, Unavailable

PATIENCE = 10.0
"""Seconds to wait for a scheduler to answer, and for a cluster to have a worker."""
_SILENCE = 60.0  # seconds without an answer, after which a Dask worker counts as lost
_LOOK = 0.5
_TOPICS = 64  # the scheduler never forgets a topic, and sends each event to all who share one
_VERSION = metadata.version("fob-lines")
_Untyped: Any = distributed.Client
_STAY = "Its workpieces wait in `input`."


class Lost(NoVerdict):
    """The step process, or its Dask worker, has gone."""


class WorkerLost(Lost):
    pass


class _Client(_Untyped):  # type: ignore[misc]
    def start(self, **options: Any) -> None:
        try:
            # Dask's own limit leaves out the handshake, so a scheduler that is frozen would hold this for ever.
            super().start(callback_timeout=PATIENCE * 1.5, **options)
        except BaseException:
            self.hang_up()
            raise

    def hang_up(self) -> None:
        with contextlib.suppress(Exception):
            self.close(timeout=1)

    def __del__(self) -> None:
        """Dask's takes a lock that the collector's own thread may hold."""


@functools.cache
def _loop() -> Any:
    """For all of this runner's clients: one that fails never ends a thread of its own."""
    runner: Any = LoopRunner()
    runner.start()
    return runner.loop


class Cluster:
    _current: ClassVar["Cluster | None"] = None

    @classmethod
    def at(cls, address: str) -> "Cluster":
        """This runner's connection, made again if it has broken."""
        if cls._current and (cls._current.address, cls._current.client.status) != (address, "running"):
            cls._current.client.hang_up()
            cls._current = None
        cls._current = cls._current or cls(address)
        return cls._current

    def __init__(self, address: str) -> None:
        self.address = address
        self._topic = f"fob-{os.getpid() % _TOPICS}"
        self._token = ""
        self._seated: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        try:
            self.client = _Client(address, loop=_loop(), timeout=PATIENCE, set_as_default=False, name="fob")
            self.client.subscribe_topic(self._topic, self._heard)
        except Exception as error:
            raise self._unreachable(error) from None

    def _heard(self, event: tuple[float, list[Any]]) -> None:
        if event[1][0] == self._token:
            self._seated.put(event[1])

    def _unreachable(self, error: BaseException) -> Unavailable:
        cause = str(error.__cause__ or error).rpartition(">: ")[2] or type(error).__name__
        certificates = " or the DASK_ settings for TLS in .env" if self.address.startswith("tls:") else ""
        return Unavailable(
            f"The Dask scheduler at {self.address} cannot be reached ({cause}). {_STAY} "
            f"Start it, or correct `dask` in .orchestrator/worker.json{certificates}."
        )

    def call(self, seconds: float, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """A method of the client, with a time limit, which most of them lack."""

        async def on_the_loop() -> Any:
            return await method(*arguments, **options)

        return self.client.sync(on_the_loop, callback_timeout=seconds)

    def has_workers(self) -> bool:
        """Raises Unavailable if the scheduler does not say."""
        try:
            if self.client.status != "running":
                raise ConnectionError("the connection was lost")
            return bool(self.call(PATIENCE, self.client.nthreads))
        except Exception as error:
            self.client.hang_up()
            raise self._unreachable(error) from None

    def take_seat(self, key: str, give_up: Callable[[], bool]) -> "Seat":
        """Wait for a free thread, for as long as the cluster has workers."""
        token = self._token = f"fob-{uuid.uuid4().hex}"
        try:
            task = self.client.submit(_holding(), (token, key, self._topic), _VERSION, key=token)
        except Exception as error:
            self.client.hang_up()
            raise self._unreachable(error) from None
        try:
            staffed = time.monotonic()
            while not give_up():
                with contextlib.suppress(queue.Empty):
                    seated, worker, warm = self._seated.get(timeout=_LOOK)
                    if seated == token:
                        return Seat(self, task, worker, warm)
                if self.has_workers():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > PATIENCE:
                    raise Unavailable(
                        f"The Dask cluster at {self.address} has no workers. {_STAY} Start one with `dask worker`."
                    )
                if task.done():
                    cause = task.exception() if task.status == "error" else "its task was cancelled"
                    raise Unavailable(
                        f"A worker of the Dask cluster at {self.address} cannot run steps: {cause}. {_STAY} "
                        f"Each needs fob-lines[dask] {_VERSION}."
                    )
            raise Unavailable
        except BaseException:
            task.release()
            raise


def _holding() -> Callable[..., None]:
    # An inner function is pickled whole, so the scheduler, which unpickles every task, needs no fob.
    def hold(arguments: tuple[str, str, str], version: str) -> None:
        from importlib import metadata

        if (found := metadata.version("fob-lines")) != version:
            raise RuntimeError(f"it has fob-lines {found}")
        from lib_worker.remote import seat

        seat.hold(*arguments)

    return hold


class Seat:
    """Bytes to and from one step process, by way of the scheduler, so that only the scheduler need be reachable."""

    def __init__(self, cluster: Cluster, task: Any, worker: str, warm: bool) -> None:
        self._cluster = cluster
        self._task = task
        self.worker = worker
        self.warm = warm
        """Whether its step process has the code already."""
        self.on_print: Callable[[bytes], None] = lambda printed: None
        self._unsent = bytearray()
        self._unread = bytearray()

    def write(self, data: bytes) -> None:
        self._unsent += data
        if len(self._unsent) >= PARCEL:
            while self._exchange("carry").backlog and not self._unread:
                pass

    def read(self, seconds: float) -> bytes:
        """Send what was written, and return what has come within `seconds`, which may be nothing."""
        if not self._unread:
            self._exchange("carry", seconds)
        data, self._unread = bytes(self._unread), bytearray()
        return data

    def step_aside(self) -> None:
        """Let Dask give the thread to another task."""
        self._exchange("step aside")

    def leave(self) -> None:
        """The step process is at rest, and can serve another try."""
        with contextlib.suppress(NoVerdict):
            self._exchange("leave")

    def release(self) -> None:
        """Unless it was left, this kills the step process."""
        self._task.release()

    def _exchange(self, what: str, wait: float = 0) -> Reply:
        cluster, data, self._unsent = self._cluster, bytes(self._unsent), bytearray()
        try:
            arguments = fob_exchange, self._task.key, what, data, wait
            found = cluster.call(_SILENCE, cluster.client.run, *arguments, workers=[self.worker])[self.worker]
        except Exception:
            found = None
        if not found:
            cluster.has_workers()  # a scheduler that has gone is no workpiece's doing
            raise WorkerLost(f"the Dask worker {self.worker} was lost")
        reply = Reply(*found)
        self._unread += reply.data
        if reply.printed:
            self.on_print(reply.printed)
        if reply.ended:
            raise Lost(f"its process on the Dask worker {self.worker} {reply.ended}")
        return reply

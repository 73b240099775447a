"""Inside a job process: run one job after another, and ask the flow for whatever needs the worker."""

import contextlib
import io
import logging
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lib_worker import jsonio
from lib_worker.context import Claim, Context
from lib_worker.errors import FobError
from lib_worker.flow import scripts
from lib_worker.flow.model import Script
from lib_worker.flow.network import Guard
from lib_worker.flow.outcome import Outcome, outcome_of
from lib_worker.reports import Document
from lib_worker.running.channel import Channel
from lib_worker.workpiece import NewWorkpiece, Workpiece


class Order(NamedTuple):
    target: str
    """A script's path, or a step's slug."""
    key: str
    input: Any
    attempt: int
    signal: Any


def kill_tree(pid: int) -> None:
    """Kill a job process with the programs it started. It has no group of its own: it must die with the runner's."""
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if pid != os.getpid():
            process.suspend()
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()
    os.kill(pid, signal.SIGKILL)


class _Link:
    """The channel, shared by all threads of a job. Send plain values: the flow cannot unpickle a script's classes."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.forked = False
        self._asking = threading.Lock()

    def tell(self, *message: Any) -> None:
        if self.forked:
            raise FobError("ctx and emit cannot be used from a process that the job has forked.")
        self.channel.send(*message)

    def ask(self, method: str, *args: Any) -> Any:
        with self._asking:
            self.tell("ask", method, args)
            error, answer = self.channel.receive()
        if error:
            raise error
        return answer

    def leave(self) -> None:
        self.forked = True
        self.channel.close()


class _Printed(io.TextIOWrapper):
    """What a job prints goes through the runner's own stream in whole lines, so that jobs do not garble each other."""

    def __init__(self, link: _Link, fd: int) -> None:
        super().__init__(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", line_buffering=True)
        self._link = link
        self._partial: dict[int, str] = {}

    def write(self, text: str) -> int:
        if self._link.forked:
            return super().write(text)
        lines, end, rest = (self._partial.pop(threading.get_ident(), "") + text).rpartition("\n")
        if rest:
            self._partial[threading.get_ident()] = rest
        if end:
            self._link.tell("print", self.fileno(), lines)
        return len(text)

    def finish_lines(self) -> None:
        while self._partial:
            self._link.tell("print", self.fileno(), self._partial.popitem()[1])


class _Logged(logging.Handler):
    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._link.forked:
                print(self.format(record), file=sys.stderr)
            else:
                self._link.tell("log", record.levelno, self.format(record))
        except Exception:
            self.handleError(record)


def _plain(new: NewWorkpiece) -> NewWorkpiece:
    source, pointer = jsonio.plain([new.source, dict(new.pointer)])
    return NewWorkpiece(str(new.id), source, dict(new.files), None if new.key is None else str(new.key), pointer)


class _JobHost:
    """A job's view of the try. What only reads is answered by the forked copy; the rest is asked of the flow."""

    def __init__(self, ctx: Context, link: _Link, order: Order) -> None:
        host = ctx.host
        self.root = host.root
        self.station = host.station
        self.station_folder = host.station_folder
        self.work_record = host.work_record
        self.attempt = host.attempt + order.attempt - 1
        self.dry_run = host.dry_run
        self.timeout_seconds = host.timeout_seconds
        self._host = host
        self._link = link
        self._signal = order.signal
        self._key = order.key
        self._created: Counter[str] = Counter()
        self._limits: list[tuple[float, float]] = []
        self._limiting = threading.Lock()

    def find_step(self, slug: str) -> Any:
        return self._host.find_step(slug)

    def mask(self, text: str) -> str:
        return self._host.mask(text)

    def signal(self, slot: str) -> Any:
        return self._signal

    def identity(self) -> str:
        return str(self._link.ask("identity"))

    def state_dir(self, slot: str) -> Path:
        return Path(self._link.ask("state_dir", slot))

    def checkpoint(self) -> None:
        self._link.ask("checkpoint")

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        # One message each: a generator may reuse or delete a file once it has been taken.
        return [bool(self._link.ask("create", each, self._origin(each))) for each in map(_plain, workpieces)]

    def _origin(self, new: NewWorkpiece) -> str:
        """The same in every try of this job, and different in any other job."""
        key = new.known_by
        self._created[key] += 1
        return f"{self._key}:{self._created[key]}:{key}"

    def claim(self, notes: Mapping[str, str]) -> dict[str, Claim]:
        return dict(self._link.ask("claim", jsonio.plain(dict(notes))))

    def attach(self, document: Document | str) -> None:
        self._link.ask("attach", document)

    @contextlib.contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        if seconds is None:
            yield
            return
        limit = (time.monotonic() + seconds, seconds)
        with self._limiting:
            self._limits.append(limit)
            self._link.tell("limit", min(self._limits))
        try:
            yield
        finally:
            with self._limiting:
                self._limits.remove(limit)
                self._link.tell("limit", min(self._limits, default=None))


class _Job:
    def __init__(self, order: Order, link: _Link, ctx: Context, workpiece: Workpiece | None) -> None:
        self._order = order
        self._link = link
        self._ctx = ctx
        self._original = workpiece
        self._workpiece: Workpiece | None = None
        self._ended = False

    def ctx(self) -> Context:
        ctx = self._ctx.scoped(self._order.key)
        ctx.host = _JobHost(self._ctx, self._link, self._order)
        return ctx

    def workpiece(self) -> Workpiece | None:
        if original := self._original:
            self._workpiece = Workpiece(str(original.path), original.pointer, self._log_event)
            self._workpiece.outputs = original.outputs
        return self._workpiece

    def _log_event(self, event: str, fields: dict[str, Any]) -> None:
        self._link.ask("log_event", str(event), jsonio.plain(fields))

    def emit(self, name: str, value: Any) -> None:
        """Send a value out while the script is still running."""
        if self._ended:
            raise FobError("emit was called after its job had ended.")
        self._link.tell("emit", str(name), scripts.as_json(value, "emitted"))

    def run(self, guard: Guard | None) -> Outcome:
        order = self._order
        try:
            if guard:
                offered = {"input": lambda: order.input, "emit": lambda: self.emit, "log": lambda: Context.log}
                output = scripts.call(order.target, guard, offered | {"ctx": self.ctx, "workpiece": self.workpiece})
            else:
                step = self._ctx.host.find_step(order.target)
                output = step.call(order.input, {"ctx": self.ctx(), "workpiece": self.workpiece()})
            return Outcome("done", output, route=jsonio.plain(self._workpiece.routed_to) if self._workpiece else "")
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return outcome_of(error, order.target)
        finally:
            self._ended = True


def _die_with_flow(lifeline: int) -> None:
    os.read(lifeline, 1)
    kill_tree(os.getpid())


def serve(channel: Channel, lifeline: int, script: Script | None, ctx: Context, workpiece: Workpiece | None) -> None:
    """Serve until the flow ends: scripts with the folder and `allow` of `script`, or else steps."""
    link = _Link(channel)
    os.register_at_fork(after_in_child=link.leave)
    threading.Thread(target=_die_with_flow, args=(lifeline,), daemon=True).start()
    streams = sys.stdout, sys.stderr = _Printed(link, 1), _Printed(link, 2)
    Context.log.logger.handlers, Context.log.logger.propagate = [_Logged(link)], False
    guard = Guard(script.allow) if script else None
    if guard:
        guard.install()
    folder = os.getcwd()
    while True:
        outcome = _Job(Order(*channel.receive()), link, ctx, workpiece).run(guard)
        for stream in streams:
            stream.finish_lines()
        link.tell("end", *outcome)
        os.chdir(folder)

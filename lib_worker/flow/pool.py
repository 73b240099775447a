"""A flow's job processes: forked as needed, reused, each on one job at a time."""

import contextlib
import math
import os
import pickle
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from lib_worker.context import Context
from lib_worker.errors import FobError
from lib_worker.flow import job_process, scripts
from lib_worker.flow.job_process import Order
from lib_worker.flow.model import Script
from lib_worker.running.channel import Channel, Message, how_it_ended
from lib_worker.workpiece import NewWorkpiece, Workpiece


@dataclass(eq=False)
class Process:
    pid: int
    channel: Channel
    kind: Hashable


class Pool:
    def __init__(self, ctx: Context, workpiece: Workpiece | None, size: int) -> None:
        self._ctx = ctx
        self._workpiece = workpiece
        self._size = size
        self._processes: dict[int, Process] = {}
        self._idle: list[Process] = []
        self._children: set[str] = set()
        self._poll = select.poll()
        self._lifeline = os.pipe()

    def start(self, script: Script | None, order: Order) -> Process:
        """Give an order to a process. With no script, it is for a step."""
        # Scripts share a process only if they may reach the same hosts, since a module can keep a connection
        # open, and only if `import x` means the same file to them.
        kind = script and (script.path.rpartition("/")[0], script.allow)
        process = next((each for each in reversed(self._idle) if each.kind == kind), None)
        if process:
            self._idle.remove(process)
        else:
            if self._idle and len(self._processes) >= self._size:
                self._reap(self._idle[0])
            process = self._fork(script, kind)
        with contextlib.suppress(ConnectionError):  # `messages` reports its death
            process.channel.send(*order)
        return process

    def _fork(self, script: Script | None, kind: Hashable) -> Process:
        if script and script.wants_http:
            scripts.certificates()
        ours, theirs = socket.socketpair()
        for end in ours, theirs:
            end.setblocking(True)  # whatever default time-out a step has set
        sys.stdout.flush()
        sys.stderr.flush()
        with theirs:
            if not (pid := os.fork()):
                try:
                    os.close(self._lifeline[1])
                    for end in ours, *(each.channel.connection for each in self._processes.values()):
                        end.close()
                    job_process.serve(Channel(theirs), self._lifeline[0], script, self._ctx, self._workpiece)
                except (EOFError, ConnectionError):
                    pass
                except Exception:
                    traceback.print_exc()
                finally:
                    os._exit(1)
        process = self._processes[ours.fileno()] = Process(pid, Channel(ours), kind)
        self._poll.register(ours, select.POLLIN)
        return process

    def messages(self, seconds: float) -> Iterator[tuple[Process, Message]]:
        """What is heard within that time: `emit`, `limit`, `held`, `end` and `died`. The rest is seen to here."""
        for fd, _ in self._poll.poll(math.ceil(min(max(seconds, 0), 3600) * 1000)):
            process = self._processes[fd]
            try:
                arrived = process.channel.arrived()
            except EOFError:
                yield process, ("died", f"the job's process {how_it_ended(self._reap(process))}")
                continue
            for message in arrived:
                match message:
                    case ("end", *_):
                        self._idle.append(process)
                        yield process, message
                    case ("print", stream, text):
                        line = self._ctx.host.mask(text) + "\n"  # one write, or a job's own program could cut in
                        print(line, end="", file=sys.stdout if stream == 1 else sys.stderr, flush=True)
                    case ("log", level, text):
                        self._ctx.log.log(level, "%s", self._ctx.host.mask(text))
                    case ("ask", method, args):
                        began = time.monotonic()
                        with contextlib.suppress(ConnectionError):
                            process.channel.send(*self._answer(method, args))
                        if method == "claim":  # it waits for as long as the key's holder is worked on
                            yield process, ("held", time.monotonic() - began)
                    case _:
                        yield process, message

    def _answer(self, method: str, args: tuple[Any, ...]) -> tuple[Exception | None, Any]:
        try:
            if method == "log_event" and self._workpiece:
                self._workpiece.log(args[0], **args[1])
                return None, None
            if method == "create":
                return None, self._create(*args)
            return None, getattr(self._ctx.host, method)(*args)
        except Exception as error:
            try:
                return pickle.loads(pickle.dumps(error)), None
            except Exception:
                return FobError(str(error)), None

    def _create(self, new: NewWorkpiece, origin: str) -> bool:
        """A job that is tried again must not make its children twice."""
        if not self._workpiece:
            return self._ctx.host.create([new])[0]
        made = origin not in self._children and self._ctx.host.create([replace(new, key=origin)])[0]
        self._children.add(origin)
        return made

    def kill(self, process: Process) -> None:
        job_process.kill_tree(process.pid)
        self._reap(process)

    def _reap(self, process: Process) -> int:
        os.kill(process.pid, signal.SIGKILL)
        _, status = os.waitpid(process.pid, 0)
        self._poll.unregister(process.channel.connection)
        del self._processes[process.channel.connection.fileno()]
        process.channel.close()
        if process in self._idle:
            self._idle.remove(process)
        return os.waitstatus_to_exitcode(status)

    def close(self) -> None:
        # All are killed before any is awaited, so that they go side by side.
        for process in self._processes.values():
            if process in self._idle:
                os.kill(process.pid, signal.SIGKILL)
            else:
                job_process.kill_tree(process.pid)
        for process in list(self._processes.values()):
            self._reap(process)
        for fd in self._lifeline:
            os.close(fd)

"""The runners that one run has out: sending them tasks, hearing them, and ending those that overstay."""

import contextlib
import logging
import math
import os
import select
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from lib_worker.bins.manifest import Entry
from lib_worker.errors import FobError
from lib_worker.running.channel import Assignment, Message
from lib_worker.running.crew import Crew, Hand
from lib_worker.running.run import Run
from lib_worker.running.runner import Ending

printed = logging.getLogger("fob.print")

_LONGEST_LOOK = 0.2  # seconds between looks at deadlines and cancels
_NAP = 0.005
_LONGEST_LINE = 1 << 16


@dataclass(eq=False)
class Task:
    hand: Hand
    names: deque[str]
    """The workpieces that have no result yet. The first is the one in progress."""
    began: float = field(default_factory=time.monotonic)
    unfinished_line: bytes = b""
    ending: Ending | None = None
    place: int = 0
    """The step that it ended in."""
    results: int = 0
    asks: bool = False

    def streams(self) -> bool:
        """Whether results come thick and fast, and will for a while, from a runner that waits for no answer."""
        pace = (time.monotonic() - self.began) / self.results if self.results else math.inf
        return not self.asks and pace < _NAP < pace * len(self.names) / 2


class Desk(Protocol):
    """What a runner can have the worker do."""

    def commit(self, entries: list[Entry]) -> None: ...
    def passed_over(self, name: str) -> None: ...
    def answer(self, question: str, *arguments: Any) -> Any: ...


class Shift:
    def __init__(self, run: Run, crew: Crew, desk: Desk) -> None:
        self._run = run
        self._crew = crew
        self._desk = desk
        self.tasks: list[Task] = []
        self._by_fd: dict[int, Task] = {}
        self._poll = select.poll()

    def start(self, assignment: Assignment, message: Message, names: Iterable[str] = ()) -> Task:
        hand = self._crew.borrow(self._run.station)
        task = Task(hand, deque(names))
        hand.gauge.stop, hand.gauge.place = False, 0
        self.tasks.append(task)
        for fd in self._fds(hand):
            self._by_fd[fd] = task
            self._poll.register(fd, select.POLLIN)
        with contextlib.suppress(ConnectionError):  # its death shows at the next look
            if hand.assignment is not assignment:
                hand.assignment = assignment
                hand.channel.send("assign", assignment)
            hand.channel.send(*message)
        return task

    def see_through(self, assignment: Assignment, message: Message, stopping: Callable[[], bool]) -> Ending:
        """Do one task, and wait for its end."""
        task = self.start(assignment, message)
        while not task.ending:
            task.hand.gauge.stop = stopping()
            self.look()
        return task.ending

    def look(self, seconds: float = math.inf) -> list[Task]:
        """Wait a little for news, and act on it. Returns the tasks that have ended."""
        if len(self.tasks) == 1 and self.tasks[0].streams():
            time.sleep(_NAP)  # or each result would wake this thread, which a quick step pays for
        deadline = min((task.hand.gauge.deadline for task in self.tasks), default=math.inf)
        wait = min(seconds, _LONGEST_LOOK, deadline - time.monotonic())
        # Pipes first: what a runner wrote there came before the result that follows it.
        for fd, _ in sorted(self._poll.poll(max(wait, 0) * 1000), key=lambda e: e[0] != self._by_fd[e[0]].hand.printed):
            task = self._by_fd[fd]
            if fd == task.hand.printed:
                self._read_printed(task)
            else:
                self._hear(task)
        now, ended = time.monotonic(), []
        for task in self.tasks:
            gauge = task.hand.gauge
            if not task.ending and (self._run.cancelled or gauge.deadline < now):
                task.ending = Ending("timeout", f"timed out after {gauge.seconds:g} s")
            if task.ending:
                ended.append(task)
        for task in ended:
            self._end(task)
        return ended

    def is_queued(self, name: str) -> bool:
        """Whether a workpiece waits in a runner's batch, behind the one in progress."""
        return any(name in task.names and name != task.names[0] for task in self.tasks)

    def halt(self) -> None:
        """Have no further workpiece started. From any thread. A once-per-run step goes on: nothing would resume it."""
        for task in list(self.tasks):
            if task.names:
                task.hand.gauge.stop = True

    def abort(self) -> list[Task]:
        tasks = list(self.tasks)
        for task in tasks:
            task.ending = Ending("died")
            self._end(task)
        return tasks

    def _fds(self, hand: Hand) -> list[int]:
        return [hand.channel.connection.fileno(), *([] if hand.printed is None else [hand.printed])]

    def _hear(self, task: Task) -> None:
        try:
            messages = task.hand.channel.arrived()
        except EOFError:
            task.ending = Ending("died")
            return
        entries: list[Entry] = []
        for kind, *content in messages:
            if kind == "result":
                self._print(task, b"\n" if task.unfinished_line else b"")
                name = task.names.popleft()
                task.results += 1
                if content[0]:
                    entries.append(Entry._make(content[0]))
                else:
                    self._desk.passed_over(name)
                continue
            if entries:
                self._desk.commit(entries)
                entries = []
            if kind == "commit":
                self._desk.commit(content[0])
            elif kind == "print":
                self._print(task, content[0])
            elif kind == "attach":
                (self._run.report if isinstance(content[0], str) else self._run.documents).append(content[0])
            elif kind == "ask":
                task.asks = True
                self._answer(task, *content)
            else:
                task.ending = content[0]
                for place, (seconds, calls) in content[1].items():
                    self._run.timings[place]["seconds"] += seconds
                    self._run.timings[place]["calls"] += calls
        if entries:
            self._desk.commit(entries)

    def _answer(self, task: Task, question: str, arguments: tuple[Any, ...]) -> None:
        try:
            answer, error = self._desk.answer(question, *arguments), None
        except (FobError, OSError) as refusal:
            answer, error = None, refusal
        with contextlib.suppress(ConnectionError):
            task.hand.channel.send("answer", answer, error)

    def _read_printed(self, task: Task) -> None:
        assert task.hand.printed is not None
        with contextlib.suppress(BlockingIOError):
            self._print(task, os.read(task.hand.printed, 1 << 20))

    def _print(self, task: Task, data: bytes) -> None:
        """Only whole lines are logged, so that a secret written in two pieces is still masked."""
        if not data:
            return
        data = task.unfinished_line + data
        lines, _, task.unfinished_line = (data + b"\n" if len(data) > _LONGEST_LINE else data).rpartition(b"\n")
        text = lines.decode(errors="replace")
        extra = {"event": "print", "station": self._run.station, "workpiece": task.names[0] if task.names else None}
        for line in self._crew.masker.text(text).splitlines():
            printed.info("%s", line, extra=extra)

    def _end(self, task: Task) -> None:
        assert task.ending
        hand = task.hand
        task.place = hand.gauge.place
        self.tasks.remove(task)
        for fd in self._fds(hand):
            self._poll.unregister(fd)
            del self._by_fd[fd]
        if hand.printed is not None:
            self._read_printed(task)
        self._print(task, b"\n")
        if task.ending.how == "died":
            task.ending = Ending("died", f"its runner {hand.end()}")
        elif task.ending.how == "timeout":
            hand.end()
        else:
            self._crew.give_back(hand)

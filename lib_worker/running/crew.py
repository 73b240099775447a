"""The worker's side of its runners: one version of the step code, and a pool of runners that have it loaded."""

import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from lib_worker.definitions import Definitions, WorkerSettings
from lib_worker.discovery import Catalog, discover
from lib_worker.masking import Masker, templated_names
from lib_worker.project import Project
from lib_worker.running.channel import Assignment, Channel, Gauge
from lib_worker.running.plan import Plan, make_plan
from lib_worker.running.runner import Runner
from lib_worker.running.trying import Bench

_ALWAYS_KEPT = 8  # idle runners
_KEPT_FOR = 60.0  # seconds, for those beyond


class Hand:
    """One runner, as the worker holds it."""

    def __init__(self, channel: Channel, gauge: Gauge, printed: int | None, end: Callable[[], str]) -> None:
        self.channel = channel
        self.gauge = gauge
        self.printed = printed
        """A pipe that carries what the runner writes past Python's sys.stdout."""
        self._end = end
        self.assignment: Assignment | None = None
        self.idle_since = 0.0

    def end(self) -> str:
        """Kill it and all that it started. Returns how it had ended, for a message."""
        how = self._end()
        self.channel.close()
        if self.printed is not None:
            os.close(self.printed)
        return how


class Survey(NamedTuple):
    plans: dict[str, Plan]
    broken: list[str]
    """Step files that could not be imported."""
    clashes: list[str]


def survey(definitions: Definitions, settings: WorkerSettings, catalog: Catalog, given: Mapping[str, Any]) -> Survey:
    plans = {code: make_plan(code, definitions, settings, catalog, given) for code in definitions.stations}
    return Survey(plans, list(catalog.broken.values()), list(catalog.clashes.values()))


class Launcher(Protocol):
    """Where step code lives."""

    def survey(self, definitions: Definitions, secrets: list[str], given: Mapping[str, Any]) -> Survey:
        """Check the stations against the code, with the overrides `given`."""

    def launch(self) -> Hand: ...

    def close(self) -> None: ...


class InProcess:
    """Runners as threads, so that a test can patch what its steps use. A thread cannot be killed at a time-out.

    Nothing goes to Dask. The caller sets the working directory and the environment.
    """

    def __init__(self, project: Project, settings: WorkerSettings) -> None:
        self._project = project
        self._settings = settings
        self.catalog = discover(project.root, settings.steps)
        self._masker = Masker(())

    def survey(self, definitions: Definitions, secrets: list[str], given: Mapping[str, Any]) -> Survey:
        self._masker = Masker(secrets)
        return survey(definitions, self._settings, self.catalog, given)

    def launch(self) -> Hand:
        ours, theirs = socket.socketpair()
        gauge = Gauge()
        runner = Runner(Bench(self._project, self.catalog, self._masker, Channel(theirs), gauge), all_local=True)
        thread = threading.Thread(target=runner.serve, name="runner", daemon=True)
        thread.start()

        def end() -> str:
            ours.shutdown(socket.SHUT_WR)
            thread.join(1)
            return "ended"

        return Hand(Channel(ours), gauge, None, end)

    def close(self) -> None:
        pass


class Crew:
    """Definitions, checked against one version of the code. A run keeps the crew that it started with."""

    def __init__(
        self, definitions: Definitions, settings: WorkerSettings, launcher: Launcher, secrets: list[str]
    ) -> None:
        self.definitions = definitions
        self.settings = settings
        self.masker = Masker(secrets)
        self.templated = templated_names(definitions.stations.values())
        self._secrets = secrets
        self._launcher = launcher
        self.plans, self.broken, self.clashes = self.survey({})
        self._lock = threading.Lock()
        self._idle: list[Hand] = []
        self._users = 1

    def survey(self, given: Mapping[str, Any]) -> Survey:
        found = self._launcher.survey(self.definitions, self._secrets, given)
        plans = {
            code: plan._replace(problem=self.masker.text(plan.problem)) if plan.problem else plan
            for code, plan in found.plans.items()
        }
        return Survey(plans, self.masker.value(found.broken), found.clashes)

    def borrow(self, station: str) -> Hand:
        """By choice the runner that last worked at this station, whose caches are warm."""
        while True:
            with self._lock:
                own = (h for h in reversed(self._idle) if h.assignment and h.assignment.station.short_code == station)
                hand = next(own, self._idle[0] if self._idle else None)
                if hand is None:
                    break
                self._idle.remove(hand)
            try:
                hand.channel.connection.send(b"")
                return hand
            except OSError:  # it was killed while idle, which is no workpiece's doing
                hand.end()
        return self._launcher.launch()

    def give_back(self, hand: Hand) -> None:
        hand.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(hand)

    def warm_up(self, count: int) -> None:
        for _ in range(min(count, _ALWAYS_KEPT)):
            self.give_back(self._launcher.launch())

    def trim(self) -> None:
        """End the runners that a burst of work left over."""
        with self._lock:
            spare = [hand for hand in self._idle[:-_ALWAYS_KEPT] if time.monotonic() - hand.idle_since > _KEPT_FOR]
            self._idle = [hand for hand in self._idle if hand not in spare]
        for hand in spare:
            hand.end()

    def retain(self) -> "Crew":
        with self._lock:
            self._users += 1
        return self

    def release(self) -> None:
        """The last user to let go ends the runners."""
        with self._lock:
            self._users -= 1
            if self._users:
                return
        for hand in self._idle:
            hand.end()
        self._launcher.close()

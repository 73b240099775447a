"""The floor: all stations of one project, running side by side under one lock and one committer."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lib_worker.bins import names
from lib_worker.bins.commit import Committer
from lib_worker.bins.ledger import Ledger
from lib_worker.bins.listing import Listing
from lib_worker.bins.manifest import Entry
from lib_worker.bins.recovery import recover
from lib_worker.bins.sweeper import Sweeper
from lib_worker.definitions import Station, WorkerSettings
from lib_worker.errors import FobError
from lib_worker.layout import Bin
from lib_worker.project import Project
from lib_worker.reports import Reporter
from lib_worker.running.crew import Crew
from lib_worker.running.driver import Driver
from lib_worker.running.limits import Limiter
from lib_worker.running.run import Run
from lib_worker.terminal import duration

log = logging.getLogger("fob.worker")


@dataclass(eq=False)
class Following:
    """A command that wants to know of the runs of some stations, and may have them run whenever they have work."""

    overrides: dict[str, dict[str, Any]]
    """By station; these are the stations that it follows."""
    fed: set[str] = field(default_factory=set)
    """Those that run whenever they have work, watched or not."""
    runs: list[Run] = field(default_factory=list)


class Floor:
    """The caller holds the project's WorkerLock. Opening a floor recovers the bins."""

    def __init__(self, project: Project, reporter: Reporter, *, dry_run: bool = False) -> None:
        self.project = project
        self.reporter = reporter
        self.watching = False
        self.dry_run = dry_run
        self.stopping = False
        self.changed = threading.Condition()
        self.lineage = Ledger(f"{project.stations_dir}/{names.LINEAGE}")
        self.drivers: dict[str, Driver] = {}
        self.followings: list[Following] = []
        self._crew: Crew | None = None
        self._listings: dict[str, Listing] = {}
        self._limiters: dict[str, Limiter] = {}
        self.committer = Committer(str(project.temp.parent), recover(project, reporter), reporter, self.moved)
        self.sweeper = Sweeper()

    @property
    def crew(self) -> Crew:
        assert self._crew, "load a crew first"
        return self._crew

    def open(self) -> None:
        """From now on watched stations and waits start runs by themselves, as in the daemon."""
        self.watching = True
        for driver in self.drivers.values():
            driver.poke()

    def load(self, crew: Crew) -> None:
        """Work with these definitions and this code from now on. Runs in progress finish as they began."""
        with self.changed:
            old, self._crew = self._crew, crew
            for code, plan in crew.plans.items():
                driver = self.driver(code)
                sources = [Bin(code, "input"), *(conveyor.source for conveyor in plan.conveyors)]
                driver.sources = frozenset(self.listing(source).folder for source in sources)
                driver.end_rest()
        if old:
            old.release()

    @contextlib.contextmanager
    def borrowed_crew(self) -> Iterator[Crew]:
        with self.changed:
            crew = self.crew.retain()
        try:
            yield crew
        finally:
            crew.release()

    def driver(self, code: str) -> Driver:
        with self.changed:
            if code not in self.drivers:
                # Replaced, not changed: other threads go through it without the lock.
                self.drivers = self.drivers | {code: Driver(self, code)}
                self.drivers[code].start(self.crew.definitions.stations.get(code))
            return self.drivers[code]

    def listing(self, address: Bin) -> Listing:
        folder = f"{self.project.stations_dir}/{address}"
        if folder not in self._listings:
            self._listings.setdefault(folder, Listing(folder))
        return self._listings[folder]

    def limiter(self, station: Station, settings: WorkerSettings) -> Limiter | None:
        if not station.rate_limit:
            return None
        shared = settings.limits.get(station.rate_limit)
        name = f"shared-{station.rate_limit}" if shared else f"station-{station.short_code}"
        rate = shared or station.rate_limit
        with self.changed:
            if name not in self._limiters or self._limiters[name].rate != rate:
                self._limiters[name] = Limiter(rate, self.project.worker_dir / "limits" / name)
            return self._limiters[name]

    def trigger_of(self, code: str, station: Station | None) -> str | None:
        """What may start a run unasked: `wait` only a wait that ends; `watch` and `manual` also any work."""
        if not station or not station.is_enabled:
            return None
        if any(code in following.fed for following in self.followings):
            return "manual"
        if self.watching:
            return "watch" if station.watch_enabled else "wait"
        return "wait" if any(code in following.overrides for following in self.followings) else None

    def overrides_of(self, code: str) -> dict[str, Any]:
        return next((each.overrides[code] for each in self.followings if code in each.overrides), {})

    def moved(self, moves: Sequence[tuple[str, str]]) -> None:
        """Note renames that were made, and wake the stations that they bring work for."""
        left: dict[str, list[str]] = {}
        arrived: dict[str, list[str]] = {}
        for move in moves:
            for path, by_folder in zip(move, (left, arrived), strict=True):
                folder, _, name = path.rpartition("/")
                by_folder.setdefault(folder, []).append(name)
        for folder in filter(self._listings.__contains__, left):
            self._listings[folder].discard(left[folder])
        for folder in filter(self._listings.__contains__, arrived):
            self._listings[folder].add(arrived[folder])
        dismissal = any(folder.endswith("/dismissed") for folder in arrived)  # may complete a family anywhere
        for driver in self.drivers.values():
            driver.input.forget(left.get(driver.input.listing.folder, ()))
            if dismissal or not driver.sources.isdisjoint(arrived):
                driver.poke()

    def request(self, run: Run) -> Run:
        """Queue a run. It starts when its station is free, and neither paused nor holding off."""
        with self.changed:
            if self.stopping:
                self.turn_away(run)
            else:
                driver = self.driver(run.station)
                driver.requests.append(run)
                driver.poke()
        return run

    def runs(self) -> list[Run]:
        """Those that are queued or in progress."""
        with self.changed:
            return [run for driver in self.drivers.values() for run in (driver.current, *driver.requests) if run]

    def cancel(self, run: Run, reason: str) -> None:
        with self.changed:
            run.cancelled = reason
            if run in (requests := self.drivers[run.station].requests):
                self.close_unstarted(run, reason)
                requests.remove(run)

    def turn_away(self, run: Run) -> None:
        """At a stop. A tick or a trigger that has not begun is left for the next start."""
        if not run.ordered:
            self.close_unstarted(run, "The worker was stopped.")

    def close_unstarted(self, run: Run, reason: str) -> None:
        run.status, run.error = "cancelled", reason
        self.close_run(run, 0)

    def close_run(self, run: Run, seconds: float) -> None:
        while True:
            try:
                self.reporter.write(run.final_report())
                break
            except OSError:
                # With nobody to wait for room, the next start closes the record from its tallies.
                if self.stopping or not self.watching:
                    break
                log.error("The disk is full: a report waits for room.", extra={"event": "paused"})
                time.sleep(2)
        counts = f"{run.done_count} done, {run.failed_count} failed"
        log.log(
            logging.ERROR if run.status == "failed" else logging.INFO,
            "run %s in %s: %s",
            run.status,
            duration(seconds),
            run.error or counts,
            extra={"event": f"run_{run.status}", "station": run.station, "run": run},
        )
        for following in self.followings:
            if run.station in following.overrides:
                following.runs.append(run)
        run.ended.set()

    def commit(self, entries: Sequence[Entry]) -> None:
        """Commit changes that belong to no run, such as an operator's, and wait for them."""
        errand = _Errand(len(entries))
        self.committer.submit(errand, entries)
        self.committer.hurry()
        errand.wait()

    def drain(self) -> None:
        """Start nothing more; what is in progress finishes."""
        with self.changed:
            self.stopping = True
            for driver in self.drivers.values():
                driver.halt()
                driver.poke()

    def abort(self) -> None:
        """Kill what is in progress, and put its workpieces back."""
        self.drain()
        self.committer.give_up()
        for run in self.runs():
            run.cancelled = "The worker was stopped."

    def drained(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        return all(driver.join(max(deadline - time.monotonic(), 0)) for driver in self.drivers.values())

    def close(self) -> None:
        self.abort()
        for driver in self.drivers.values():
            driver.join()
            driver.claims.close()
        self.committer.close()
        self.sweeper.close()
        self.lineage.close()
        if self._crew:
            self._crew.release()


class _Errand:
    def __init__(self, count: int) -> None:
        self._left = threading.Semaphore(0)
        self._count = count
        self._errors: list[Exception] = []

    def tally(self, entries: Sequence[Entry]) -> None:
        return None

    def settled(self, entries: Sequence[Entry], error: Exception | None) -> None:
        self._errors += [error] if error else []
        self._left.release(len(entries))

    def wait(self) -> None:
        for _ in range(self._count):
            self._left.acquire()
        if self._errors:
            raise FobError(str(self._errors[0]))

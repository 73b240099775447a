"""One station's thread: it decides when the station runs, one run at a time."""

import logging
import math
import os
import threading
import time
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lib_worker.bins import disk, names
from lib_worker.bins.families import Families
from lib_worker.bins.manifest import signature
from lib_worker.bins.progress import Progress
from lib_worker.definitions import Station
from lib_worker.inbox import Lookout
from lib_worker.layout import BINS, Bin
from lib_worker.running.claims import Claims
from lib_worker.running.crew import Crew
from lib_worker.running.gather_try import GATHERING
from lib_worker.running.gathering import pinned
from lib_worker.running.input_bin import InputBin
from lib_worker.running.limits import Limiter
from lib_worker.running.plan import Plan
from lib_worker.running.run import Run
from lib_worker.running.station_run import StationRun

if TYPE_CHECKING:
    from lib_worker.running.floor import Floor

log = logging.getLogger("fob.worker")

RESCAN_SECONDS = 2.0
PAUSED = ".state/paused"
_SHORTEST_REST, _LONGEST_REST = 5.0, 300.0


class Driver:
    def __init__(self, floor: "Floor", code: str) -> None:
        self.floor = floor
        self.code = code
        self.folder = str(floor.project.station_dir(code))
        self.input = InputBin(floor.listing(Bin(code, "input")))
        self.input_prefix = f"{self.folder}/input/"
        self.claims = Claims(self.folder, floor.lineage)
        self.families = Families(self.folder, floor.lineage)
        self.requests: deque[Run] = deque()
        self.current: Run | None = None
        self.awake = True
        """False only when it has looked and found nothing to do, and nothing has arrived since."""
        self.paused = disk.exists(f"{self.folder}/{PAUSED}")
        self.hold_reason = "a station-wide wait"
        self.out_of_room = False
        self.last_error: str | None = None
        """Why its latest run failed, if it did."""
        self.sources: frozenset[str] = frozenset()
        """The folders whose arrivals are work for this station."""
        self._station_run: StationRun | None = None
        self._poked = threading.Event()
        self._ended = False
        self._owed = False
        self._cannot_run = False
        self._limited: tuple[Limiter, float] | None = None
        self._rest_until = 0.0
        self._rest = 0.0
        self._looked = 0.0
        self._look_again = math.inf
        self._watch_path_seen: Any = None
        self._lookout = Lookout(f"{self.folder}/{names.STATION_STATE}")
        self._thread = threading.Thread(target=self._serve, name=f"station {code}", daemon=True)

    def start(self, station: Station | None) -> None:
        for folder in Path(self.folder, names.PROGRESS).glob("*"):
            wait = Progress(str(folder)).waiting()
            # Nothing ends the wait of a step that has gone, so it would start a run at every restart.
            if not (wait and wait["until"] and station and wait["slot"] in station.slots()):
                continue
            if wait["scope"] == "station" or not folder.name.startswith(GATHERING):
                self.hold(wait["until"], wait["reason"])
                self._owed = True
            elif gathering := pinned(folder):
                self.input.postpone(gathering.members, wait["until"])
        self._thread.start()

    def join(self, seconds: float | None = None) -> bool:
        """Whether the thread has ended."""
        if self._thread.is_alive():
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def poke(self) -> None:
        """Have it look for work now."""
        with self.floor.changed:
            self.awake = not self._ended  # or a command would wait for ever for it to fall idle
            self._poked.set()

    def end_rest(self) -> None:
        """Something has changed, so what failed may work now."""
        self._rest_until = self._rest = 0
        self.poke()

    def hold(self, until: float, reason: str) -> None:
        if until >= self.input.hold_until:
            self.input.hold_until, self.hold_reason = until, reason

    def hold_for(self, limiter: Limiter, until: float, reason: str) -> None:
        """A hold that also ends when the rate limit is edited."""
        self.hold(until, reason)
        self._limited = limiter, until

    def set_paused(self, paused: bool) -> None:
        flag = f"{self.folder}/{PAUSED}"
        disk.make_folder(os.path.dirname(flag))
        if paused:
            disk.write_durably(flag, b"")
        else:
            disk.remove(flag)
            disk.sync(os.path.dirname(flag))
        self.paused = paused
        if paused:
            self.halt()
        self.end_rest()

    def halt(self) -> None:
        """Have its runners start no further workpiece. The run would tell them too, but only at its next look."""
        if station_run := self._station_run:
            station_run.shift.halt()

    def stands_still(self, now: float) -> bool:
        return self.paused or self.input.hold_until > now

    def next_wake(self, now: float) -> float:
        """When a wait next starts a run here."""
        due = now if self._owed or self.requests or self.input.hold_until > now else self.input.next_wake()
        idle = self.paused or self._cannot_run or self._rest_until > now
        return math.inf if idle else max(due, self.input.hold_until)

    def make_bins(self, plan: Plan) -> None:
        fed = plan.takes_input or any(each.target and each.target.station == self.code for each in plan.conveyors)
        for name in *(BINS if fed else ["output"]), names.STAGING:
            disk.make_folder(f"{self.folder}/{name}")

    def _serve(self) -> None:
        floor = self.floor
        while not floor.stopping:
            self._poked.clear()
            with floor.borrowed_crew() as crew:
                try:
                    run = self._next_run(crew, time.time())
                except Exception as error:
                    run = None
                    self._take_rest()
                    log.error("Cannot look for work: %s", error, extra={"event": "fault", "station": self.code})
                if run:
                    self._execute(run, crew)
                    continue
            with floor.changed:
                self.awake = self._poked.is_set()
                floor.changed.notify_all()
            now = time.time()
            times = self.input.next_wake(), self.input.hold_until, self._rest_until, self._look_again
            self._poked.wait(min([RESCAN_SECONDS, *(then - now for then in times if then > self._looked)]))
            self.awake = True
        with floor.changed:
            while self.requests:
                floor.turn_away(self.requests.popleft())
            self.awake, self._ended = False, True
            floor.changed.notify_all()

    def _next_run(self, crew: Crew, now: float) -> Run | None:
        self._looked, self._look_again = now, math.inf
        station, plan = crew.definitions.stations.get(self.code), crew.plans.get(self.code)
        trigger = self.floor.trigger_of(self.code, station)
        self._cannot_run = not (plan and trigger) or bool(plan and plan.problem)
        if station and self._limited and self._limited[0] is not self.floor.limiter(station, crew.settings):
            if self.input.hold_until == self._limited[1]:
                self.input.hold_until = 0
            self._limited = None
        if plan and plan.takes_input and trigger:
            self.input.refresh()
        if self.stands_still(now):
            return None
        with self.floor.changed:
            if self.requests:
                self.current = self.requests.popleft()
                return self.current
        if not (station and plan and trigger) or plan.problem or now < self._rest_until:
            return None
        if self.out_of_room and disk.is_nearly_full(self.folder):
            return None
        if self._owed or (plan.takes_input and self.input.next_wake() <= now):
            trigger = "wait"
        elif trigger == "wait" or not self._has_work(station, plan, now):
            return None
        self.current = Run(self.code, trigger, self.floor.overrides_of(self.code))
        return self.current

    def _has_work(self, station: Station, plan: Plan, now: float) -> bool:
        for conveyor in plan.conveyors:
            listing = self.floor.listing(conveyor.source)
            if listing.has_workpiece() or (listing.refresh() and listing.has_workpiece()):
                return True
        if station.gather:
            timeout = station.gather.timeout_seconds
            families = self.families.of(self.input.ready(now))
            if any(family.ready(timeout, now) for family in families):
                return True
            self._look_again = min((family.since + (timeout or math.inf) for family in families), default=math.inf)
        elif plan.takes_input and self.input.has_ready():
            return True
        if not (station.watch_enabled and self.floor.watching):
            return False
        for inbox in plan.inboxes:
            ready_at = self._lookout.next_ready(inbox, now)
            while self._lookout.news:
                log.warning("%s", self._lookout.news.pop(), extra={"event": "intake_problem", "station": self.code})
            if ready_at <= now:
                return True
            self._look_again = min(self._look_again, ready_at)
        if plan.watch_path and (state := _state_of(plan.watch_path)) != self._watch_path_seen:
            self._watch_path_seen = state  # what a run leaves as it found it is no reason for another
            return bool(state)
        return False

    def _execute(self, run: Run, crew: Crew) -> None:
        self._owed = self.out_of_room = False
        began = time.monotonic()
        self._station_run = station_run = StationRun(self, crew, run)
        station_run.execute()
        self._station_run = None
        self._owed = station_run.left_over and not run.cancelled
        plan = crew.plans.get(self.code)
        expected_progress = run.trigger == "watch" and plan and not plan.watch_path and not self._owed
        stuck = not station_run.progressed and (run.status == "failed" or expected_progress)
        if self.out_of_room:
            self._rest_until = time.time() + RESCAN_SECONDS
        elif station_run.must_rest or run.cancelled or stuck:
            self._take_rest()
        else:
            self._rest = self._rest_until = 0
        if run.status != "completed":
            self._watch_path_seen = None
        self.last_error = run.error if run.status == "failed" else None
        self.floor.close_run(run, time.monotonic() - began)
        self.current = None

    def _take_rest(self) -> None:
        """Do not spin on work that cannot be taken."""
        self._rest = min(max(2 * self._rest, _SHORTEST_REST), _LONGEST_REST)
        self._rest_until = time.time() + self._rest


def _state_of(path: str) -> Any:
    """Something that changes with a file or a folder's entries, and is false when it is empty or missing."""
    try:
        if not os.path.isdir(path):
            return (status := os.stat(path)).st_size and signature(status)
        return {entry.name: signature(entry.stat()) for entry in list(os.scandir(path)) if entry.name[0] != "."}
    except OSError:
        return None

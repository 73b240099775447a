"""One place to ask how the floor is doing."""

import time
from collections.abc import Iterable
from functools import partial

from fob_worker.actions import handling
from fob_worker.inspection import health, listing
from fob_worker.monitoring import stock
from fob_worker.monitoring.readings import Reading, Readings
from fob_worker.monitoring.stock import Failures, Stock
from fob_worker.monitoring.tally import Tally
from lib_worker import inbox
from lib_worker.bins import names
from lib_worker.bins.census import Found
from lib_worker.layout import BINS, DISMISSED, Bin, Outline, line_order
from lib_worker.running.crew import Crew
from lib_worker.running.floor import Floor

ALL_BINS = (*BINS, DISMISSED)
PATIENCE = 0.06
"""Seconds that a page waits for a new count, before it makes do with the last."""


class Monitor:
    def __init__(self, floor: Floor) -> None:
        self.floor = floor
        self.readings = Readings()
        self.tally = Tally()
        self._laid_out: tuple[Crew | None, list[Outline]] = None, []

    @property
    def outlines(self) -> list[Outline]:
        """In line order."""
        if self._laid_out[0] is not (crew := self.floor.crew):
            by_code = {outline.code: outline for outline in handling.outlines(self.floor)}
            self._laid_out = crew, [by_code[code] for code in line_order(by_code.values())]
        return self._laid_out[1]

    @property
    def codes(self) -> list[str]:
        return [outline.code for outline in self.outlines]

    def stock(self, address: Bin, *, named: bool = False) -> Reading[Stock]:
        """The names of receipts are kept only if they are asked for."""
        named = named or address.name != "done"
        return self.readings.get((address, named), partial(stock.take, self.floor.project, address, named=named))

    def stocks(self, bins: Iterable[str], patience: float) -> dict[Bin, Reading[Stock]]:
        """Of every station."""
        found = {Bin(code, name): self.stock(Bin(code, name)) for name in bins for code in self.codes}
        self.readings.refresh(found.values(), patience)
        return found

    def failures(self, code: str) -> Reading[Failures]:
        return self.readings.get(("failures", code), partial(stock.failures, self.floor.project, code))

    def approvals(self, code: str) -> Reading[list[Found]]:
        def take(last: list[Found] | None) -> list[Found]:
            station = self.floor.crew.definitions.stations.get(code)
            # The worker keeps count of those that wait, except at a station that is disabled.
            if station and station.is_enabled and not self.floor.driver(code).input.waiting_count:
                return []
            return listing.awaiting_approval(self.floor.project, [code])

        return self.readings.get(("approvals", code), take)

    def oldest(self, stocks: dict[Bin, Reading[Stock]]) -> dict[str, float]:
        """By station, when the oldest came of those that are still on their way."""
        onward, found = health.onward_bins(self.outlines), {}
        for code in self.codes:
            shelves = [
                shelf
                for name in ("input", "output")
                if Bin(code, name) in stocks
                for shelf in stocks[Bin(code, name)].value or ()
            ]
            if since := stock.oldest([each for each in shelves if each.bin.name == "input" or each.bin in onward]):
                found[code] = since
        return found

    def stoppages(self) -> set[tuple[str, str]]:
        """The kind and station of each trouble that holds work up without making any run fail."""
        floor, crew, found = self.floor, self.floor.crew, set()
        for code, plan in crew.plans.items():
            driver = floor.driver(code)
            kinds = {
                "cannot_run": plan.problem,
                "cannot_write": driver.out_of_room or (floor.committer.problem and driver.current),
                "intake_problem": any(inbox.read_problems(f"{driver.folder}/{names.STATION_STATE}").values()),
            }
            if crew.definitions.stations[code].is_enabled:
                found |= {(kind, code) for kind, holds in kinds.items() if holds}
        return found

    def note_runs(self) -> None:
        for run in self.floor.runs():
            self.tally.note(run, time.time())

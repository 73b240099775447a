"""The floor: each line drawn as stations joined by conveyors."""

import time
from functools import partial
from typing import Any

from starlette.responses import Response

from fob_orc.pages.site import Site, Visit
from fob_worker.actions import pausing
from fob_worker.inspection import health
from fob_worker.monitoring import stock
from fob_worker.monitoring.monitor import ALL_BINS, PATIENCE, Monitor
from fob_worker.pages import approvals, drawing
from lib_worker import inbox
from lib_worker.bins import names
from lib_worker.layout import Bin, feeders, natural

_PROBLEMS_SHOWN = 8


def add_to(site: Site, monitor: Monitor) -> None:
    site.page("/", partial(overview, monitor))
    site.action("/pause", partial(set_paused, monitor, True))
    site.action("/resume", partial(set_paused, monitor, False))


def overview(monitor: Monitor, visit: Visit) -> Response:
    floor, stocks, now = monitor.floor, monitor.stocks(ALL_BINS, PATIENCE), time.time()
    monitor.note_runs()
    crew, outlines = floor.crew, monitor.outlines
    oldest, onward, before = monitor.oldest(stocks), health.onward_bins(outlines), feeders(outlines)
    problems = list(map(str, health.worker_problems(floor)))
    problems += [f"{bin} cannot be counted: {each.problem}" for bin, each in stocks.items() if each.problem]
    cards: dict[str, dict[str, Any]] = {}
    for code in monitor.codes:
        if not (station := crew.definitions.stations.get(code)):
            continue  # removed just now
        driver, bins = (
            floor.driver(code),
            {name: stocks[at].value for name in ALL_BINS if (at := Bin(code, name)) in stocks},
        )
        states = {
            "disabled": not station.is_enabled,
            "stopped": crew.plans[code].problem,
            "paused": driver.paused,
            "running": driver.current,
            "waiting": driver.input.hold_until > now,
            "idle": True,
        }
        cards[code] = {
            "station": station,
            "state": next(state for state, holds in states.items() if holds),
            "paused": driver.paused,
            "counts": {name: None if held is None else stock.size(held) for name, held in bins.items() if held != []},
            "pace": monitor.tally.pace(code, now),
            "oldest": oldest.get(code),
        }
        if crew.plans[code].inboxes:
            refused = inbox.read_problems(f"{driver.folder}/{names.STATION_STATE}")
            problems += [f"{code}: {path}: {why}" for files in refused.values() for path, why in files.items()]
    lines = []
    for code in sorted(crew.definitions.lines, key=natural):
        if own := {each: before.get(each, set()) for each, card in cards.items() if card["station"].line == code}:
            columns = [[cards[each] for each in column] for column in drawing.columns(own)]
            paused = [cards[each]["paused"] for each in own]
            lines.append({"line": crew.definitions.lines[code], "columns": columns, "paused": paused, "before": own})
    shelves = [shelf for reading in stocks.values() for shelf in reading.value or ()]
    return visit.show(
        "floor.html",
        lines=lines,
        problems=problems[:_PROBLEMS_SHOWN],
        more_problems=len(problems[_PROBLEMS_SHOWN:]),
        to_approve=approvals.count(monitor),
        failed=stock.size([shelf for shelf in shelves if shelf.bin.name == "failed"]),
        on_their_way=stock.size([shelf for shelf in shelves if shelf.bin.name == "input" or shelf.bin in onward]),
        oldest=min(oldest.values(), default=None),
        counted_at=min((reading.taken_at for reading in stocks.values()), default=now),
        now=now,
    )


def set_paused(monitor: Monitor, paused: bool, visit: Visit) -> Response:
    codes = ", ".join(pausing.set_paused(monitor.floor, paused, visit["line"] or None, visit["station"] or None))
    visit.tell(f"Paused {codes}. Steps in progress finish, and nothing more starts." if paused else f"Resumed {codes}.")
    return visit.go()

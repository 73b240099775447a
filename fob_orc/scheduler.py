"""Cron. APScheduler only says when to look: whether a tick is owed is decided in the database."""

import contextlib
import logging
from collections.abc import Iterator
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from fob_orc.errors import Unavailable
from fob_orc.rules import Orchestrator, ticks
from fob_orc.store.bell import EVERYONE
from lib_worker import cron

log = logging.getLogger("fob.orchestrator")
_REVIEW_SECONDS = 30  # makes up for a tick that met a database outage, a suspended machine or a changed clock


class CronTrigger(BaseTrigger):  # type: ignore[misc]
    """Standard cron, which APScheduler's own trigger is not."""

    def __init__(self, expression: str, zone: str) -> None:
        self.expression, self.zone = expression, zone

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        fire = cron.next_fire(self.expression, self.zone, now)
        return fire and fire.astimezone(UTC)


class _Timetable:
    def __init__(self, orchestrator: Orchestrator) -> None:
        self._orchestrator = orchestrator
        self._planned: dict[str, tuple[str, str]] = {}
        quiet = logging.getLogger("fob.apscheduler")
        quiet.setLevel(logging.ERROR)
        logging.getLogger("apscheduler.executors.default").setLevel(logging.ERROR)
        self.scheduler = BackgroundScheduler(
            timezone=UTC,
            logger=quiet,
            executors={"default": ThreadPoolExecutor(1)},
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 2},
        )
        self.scheduler.add_job(self._review, IntervalTrigger(seconds=_REVIEW_SECONDS, timezone=UTC))

    def review_soon(self) -> None:
        self.scheduler.add_job(self._review, DateTrigger(timezone=UTC), id="review", replace_existing=True)

    def _review(self) -> None:
        with _outage_logged():
            rows = self._orchestrator.runs.schedules()
            wanted = {row.id: (row.definition["schedule_cron"], row.definition["schedule_timezone"]) for row in rows}
            for id, _ in self._planned.items() - wanted.items():
                self.scheduler.remove_job(f"tick {id}")
            for id, schedule in wanted.items() - self._planned.items():
                self.scheduler.add_job(self._tick, CronTrigger(*schedule), [id], id=f"tick {id}")
            self._planned = wanted
            for row in rows:
                if ticks.due(row.definition, row.scheduled_through, self._orchestrator.clock()):
                    self._tick(row.id)

    def _tick(self, station_id: str) -> None:
        with _outage_logged():
            self._orchestrator.runs.tick(station_id)


@contextlib.contextmanager
def _outage_logged() -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        log.warning("Schedules are on hold. %s", error, extra={"event": "schedules_on_hold"})


@contextlib.contextmanager
def scheduling(orchestrator: Orchestrator) -> Iterator[None]:
    """Fire schedules for as long as this lasts, beginning with the ticks that were missed."""
    timetable = _Timetable(orchestrator)
    timetable.scheduler.start()
    try:
        with orchestrator.database.bell.listening(EVERYONE, timetable.review_soon):
            timetable.review_soon()
            yield
    finally:
        # Waiting here could deadlock: shutdown holds the lock that a review needs to add a job.
        timetable.scheduler.shutdown(wait=False)

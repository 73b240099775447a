"""Reading worker sessions: one for each start of a worker."""

from collections.abc import Sequence
from typing import Any, get_args

import sqlalchemy as sa

from fob_orc import limits
from fob_orc.errors import invalid, not_found
from fob_orc.rules.base import Rules, iso
from fob_orc.rules.records import BRIEF
from fob_orc.shapes import Json, Page, Session, SessionStatus, paged
from fob_orc.store.records import Row
from fob_orc.store.schema import records, sessions, stations
from lib_worker.reports import timestamp

_RUNS_SUMMED, _RUNS_SHOWN = 1000, 50


def with_status(now: float) -> sa.Select[Any]:
    silent = sessions.c.last_seen_at < now - limits.SESSION_SECONDS
    status = sa.func.coalesce(sessions.c.ended_as, sa.case((silent, "expired"), else_="active"))
    return sa.select(sessions, status.label("status")).order_by(sessions.c.seq.desc())


class Sessions(Rules):
    def list(
        self,
        *,
        status: str | None = None,
        location: str | None = None,
        worker_name: str | None = None,
        page: int = 1,
        limit: int = 100,
    ) -> Page[Session]:
        if status and status not in get_args(SessionStatus):
            raise invalid(f"status: {status!r} is not one of {', '.join(get_args(SessionStatus))}.")
        query = with_status(self._clock())
        for name, wanted in ("status", status), ("location", location), ("worker_name", worker_name):
            if wanted:
                query = query.where(query.selected_columns[name] == wanted)
        with self._database.read() as connection:
            total = connection.scalar(sa.select(sa.func.count()).select_from(query.subquery())) or 0
            rows = connection.execute(query.offset((page - 1) * limit).limit(limit))
            return paged([session_view(row) for row in rows], page, limit, total)

    def get(self, session: str) -> Session:
        with self._database.read() as connection:
            if not (row := connection.execute(with_status(self._clock()).where(sessions.c.id == session)).first()):
                raise not_found(f"No worker session {session!r}. `fob-orc worker-sessions list` shows them.")
            query = BRIEF.add_columns(stations.c.short_code).join(stations).where(records.c.session_id == session)
            runs = connection.execute(query.order_by(records.c.seq.desc()).limit(_RUNS_SUMMED)).all()
        view = session_view(row)
        view["slug_breakdown"] = _by_step(runs)
        view["recent_tasks"] = [_task(run) for run in runs[:_RUNS_SHOWN]]
        return view


def _slugs(run: Row) -> list[str]:
    return [timing["slug"] for timing in run.step_timings or () if timing["calls"]]


def _by_step(runs: Sequence[Row]) -> list[Json]:
    """A run's outcome counts for the last step that it reached; those before it completed."""
    found: dict[str, Json] = {}
    for run in runs:
        slugs = _slugs(run)
        for place, slug in enumerate(slugs, 1):
            outcome = run.status if place == len(slugs) else "completed"
            counts = found.setdefault(slug, {"step_slug": slug, "completed": 0, "failed": 0, "other": 0})
            counts[outcome if outcome in counts else "other"] += 1
    return [found[slug] for slug in sorted(found)]


def _task(run: Row) -> Json:
    return {
        "id": run.id,
        "work_record": run.id,
        "station": run.short_code,
        "step_slug": (_slugs(run) or [run.short_code])[-1],
        "status": run.status,
        "error": run.error,
        "claimed_at": iso(run.claimed_at or run.started_at),
        "completed_at": iso(run.completed_at),
    }


def session_view(row: Row) -> Session:
    return Session(
        id=row.id,
        worker_name=row.worker_name,
        location=row.location,
        status=row.status,
        hostname=row.hostname,
        pid=row.pid,
        cwd=row.cwd,
        worker_version=row.worker_version,
        started_at=timestamp(row.started_at),
        last_seen_at=timestamp(row.last_seen_at),
        ended_at=iso(row.ended_at),
        tasks_completed=row.tasks_completed,
        tasks_failed=row.tasks_failed,
    )

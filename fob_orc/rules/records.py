"""Reading, tagging and pruning work records."""

import builtins
from collections.abc import Collection, Sequence
from typing import get_args

import sqlalchemy as sa

from fob_orc.errors import invalid, not_found
from fob_orc.rules import documents, tags
from fob_orc.rules.base import Rules, iso
from fob_orc.rules.catalog import find_line, find_station
from fob_orc.shapes import Event, Page, RecordStatus, Tag, WorkRecord, paged
from fob_orc.store import records as store
from fob_orc.store.records import Row
from fob_orc.store.schema import lines, record_tags, records, sessions, snapshots, stations
from lib_worker.reports import timestamp

INCLUDES = ("report", "step_outputs", "supporting_docs")
BRIEF = sa.select(*(column for column in records.c if column.name not in INCLUDES))
_PRUNED_AT_ONCE = 10_000  # so that reports never wait long for the write lock


class Records(Rules):
    def list(
        self,
        *,
        status: str | None = None,
        station: str | None = None,
        line: str | None = None,
        tag: str | None = None,
        include: Collection[str] = (),
        page: int = 1,
        limit: int = 100,
    ) -> Page[WorkRecord]:
        """Newest first."""
        if status and status not in get_args(RecordStatus):
            raise invalid(f"status: {status!r} is not one of {', '.join(get_args(RecordStatus))}.")
        with self._database.read() as connection:
            ids = [find_station(connection, station).id] if station else None
            if line:
                on_line = sa.select(stations.c.id).where(stations.c.line_id == find_line(connection, line).id)
                ids = [id for id in connection.scalars(on_line) if ids is None or id in ids]
            tag_id = tags.find_id(connection, tag) if tag else None
            if tag and not tag_id:
                return paged([], page, limit, 0)
            seqs, total = store.newest(connection, ids, status, tag_id, (page - 1) * limit, limit)
            return paged(record_views(connection, seqs, include), page, limit, total)

    def get(self, record: str, *, include: Collection[str] = ()) -> WorkRecord:
        with self._database.read() as connection:
            return record_views(connection, [find_record(connection, record).seq], include)[0]

    def activity(self, record: str) -> builtins.list[Event]:
        with self._database.read() as connection:
            row = find_record(connection, record)
            name = connection.scalar(sa.select(sessions.c.worker_name).where(sessions.c.id == row.session_id))
        nobody = {"worker_name": None, "worker_session_id": None}
        worker = {
            "worker_name": name or (row.location if row.started_at else None),
            "worker_session_id": row.session_id,
        }
        origin = {"trigger": row.trigger, "by": row.performed_by, "missed_ticks": row.missed_ticks}
        events = [
            (row.created_at, "created", nobody | origin),
            (row.claimed_at, "claimed", worker),
            (row.started_at, "started", worker),
            (row.cancelled_at, "cancel_requested", nobody | {"by": row.cancelled_by}),
            (row.completed_at, row.status, worker | {"done_count": row.done_count, "failed_count": row.failed_count}),
        ]
        return [Event(created_at=timestamp(at), event=event, properties=more) for at, event, more in events if at]

    def get_tags(self, record: str) -> builtins.list[Tag]:
        with self._database.read() as connection:
            return tags.of(connection, record_tags, find_record(connection, record).id)

    def set_tags(self, record: str, ids: Sequence[str]) -> builtins.list[Tag]:
        with self._database.write() as connection:
            tags.assign(connection, record_tags, find_record(connection, record).id, ids)
            return tags.of(connection, record_tags, record)

    def prune(self, older_than_seconds: float, *, dry_run: bool = False) -> int:
        """Delete the records of runs that ended that long ago, with their documents. Returns how many."""
        cutoff = self._clock() - older_than_seconds
        old = records.c.created_at < cutoff, records.c.completed_at < cutoff, records.c.open_at.is_(None)
        if dry_run:
            with self._database.read() as connection:
                return connection.scalar(sa.select(sa.func.count()).where(*old)) or 0
        some = sa.select(records.c.seq, records.c.station_id, records.c.status).where(*old)
        pruned = 0
        while True:
            with self._database.write() as connection:
                if not (rows := connection.execute(some.order_by(records.c.created_at).limit(_PRUNED_AT_ONCE)).all()):
                    return pruned
                store.remove(connection, rows)
            pruned += len(rows)
            self._database.give_way()


def find_record(connection: sa.Connection, record: str) -> Row:
    if row := connection.execute(BRIEF.where(records.c.id == record)).first():
        return row
    raise not_found(f"No work record {record!r}. `fob-orc work-records list` shows them.")


def record_views(connection: sa.Connection, seqs: list[int], include: Collection[str] = ()) -> list[WorkRecord]:
    if unknown := set(include).difference(INCLUDES):
        raise invalid(f"include: {min(unknown)!r} is not one of {', '.join(INCLUDES)}.")
    query = BRIEF.add_columns(stations.c.short_code, lines.c.code.label("line"))
    query = query.add_columns(*(records.c[name] for name in ("report", "step_outputs") if name in include))
    query = query.select_from(records.join(stations).join(lines)).where(records.c.seq.in_(seqs))
    rows = sorted(connection.execute(query), key=lambda row: (row.created_at, row.seq), reverse=True)
    used = snapshots.select().where(snapshots.c.digest.in_({row.snapshot for row in rows}))
    definitions = {row.digest: row.definition for row in connection.execute(used)}
    tag_names = tags.names(connection, record_tags, [row.id for row in rows])
    views = {}
    for row in rows:
        view = views[row.id] = WorkRecord(
            id=row.id,
            station=row.short_code,
            process=row.station_id,
            line=row.line,
            location=row.location,
            status=row.status,
            trigger=row.trigger,
            performed_by=row.performed_by,
            error=row.error,
            done_count=row.done_count,
            failed_count=row.failed_count,
            missed_ticks=row.missed_ticks,
            created_at=timestamp(row.created_at),
            started_at=iso(row.started_at),
            completed_at=iso(row.completed_at),
            definition=definitions.get(row.snapshot),
            step_overrides=row.step_overrides or {},
            step_timings=row.step_timings or [],
            tags=tag_names[row.id],
        )
        if "report" in include:
            view["report"] = row.report
        if "step_outputs" in include:
            view["step_outputs"] = row.step_outputs or {}
        if "supporting_docs" in include:
            view["supporting_docs"] = []
    if "supporting_docs" in include:
        for document in documents.attached_to(connection, list(views)):
            views[document["work_record_id"]]["supporting_docs"].append(document)
    return list(views.values())

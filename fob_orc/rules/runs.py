"""Asking for runs, by hand or on schedule, and calling them off."""

import getpass
import hashlib
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from fob_orc import limits
from fob_orc.errors import Refused, conflict, forbidden, invalid
from fob_orc.rules import cancelling, ticks
from fob_orc.rules.base import Rules, new_id
from fob_orc.rules.catalog import STATIONS, definition_of, find_station
from fob_orc.rules.records import find_record, record_views
from fob_orc.sendable import check_sendable
from fob_orc.shapes import Identity, Json, WorkRecord
from fob_orc.store import records as store
from fob_orc.store.database import announce
from fob_orc.store.records import Row
from fob_orc.store.schema import records, stations
from lib_worker.errors import did_you_mean


def local_user() -> Identity:
    """Whoever can open the database file may do anything."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = "local"
    return Identity(name=name, role="admin", location=None)


class Runs(Rules):
    def trigger(
        self,
        station: str,
        overrides: Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        by: Identity | None = None,
    ) -> str:
        """Ask for a run, and return its work record's id."""
        overrides, by = dict(overrides or {}), by or local_user()
        with self._database.write(everything=False) as connection:
            row = find_station(connection, station)
            self._database.hold(connection, row.location)
            id = new_id()
            if idempotency_key:
                id = "f" + hashlib.sha256(ascii((row.id, by["name"], idempotency_key)).encode()).hexdigest()[:23]
                if earlier := connection.execute(records.select().where(records.c.id == id)).first():
                    if earlier.step_overrides != overrides:
                        raise conflict("This Idempotency-Key was used with other overrides. Use a new key.")
                    return id
            _check_runnable(row, overrides, by)
            if store.count(connection, [row.id], "pending") >= limits.WAITING_RUNS:
                message = f"{limits.WAITING_RUNS} runs of {row.short_code} are waiting already. Is its worker up?"
                raise Refused(429, "TOO_MANY_RUNS", message)
            values = {"id": id, "trigger": "manual", "performed_by": by["name"], "step_overrides": overrides}
            _add(connection, row, self._clock(), values)
            return id

    def cancel(self, record: str, *, by: Identity | None = None) -> WorkRecord:
        """The record is cancelled at once. A worker that has the run stops it, and then adds its last counts."""
        with self._database.write(everything=False) as connection:
            self._database.hold(connection, find_record(connection, record).location)
            row = find_record(connection, record)
            if row.status in ("completed", "failed"):
                raise conflict(f"Work record {record} has already {row.status}.", "ALREADY_FINISHED")
            if row.status != "cancelled":
                cancelling.cancel(connection, row, self._clock(), {"cancelled_by": (by or local_user())["name"]})
            return record_views(connection, [row.seq])[0]

    def schedules(self) -> list[Row]:
        """The stations that have a schedule in force."""
        with self._database.read() as connection:
            rows = connection.execute(STATIONS.where(stations.c.archived_at.is_(None)))
            return [row for row in rows if ticks.scheduled(row.definition)]

    def tick(self, station_id: str) -> None:
        """Deal with a station's ticks up to now. However many replicas call this, each tick counts once."""
        this = STATIONS.where(stations.c.id == station_id, stations.c.archived_at.is_(None))
        with self._database.write(everything=False) as connection:
            if not (row := connection.execute(this).first()):
                return
            self._database.hold(connection, row.location)
            row, now = connection.execute(this).one(), self._clock()
            if not (due := ticks.due(row.definition, row.scheduled_through, now)):
                return
            connection.execute(stations.update().where(stations.c.id == row.id).values(scheduled_through=now))
            values: Json = {"id": new_id(), "trigger": "schedule", "performed_by": "schedule"}
            # A run that was left behind when the line moved may never start.
            here = cancelling.waiting(row.id, "schedule").where(records.c.location == row.location)
            if waiting := connection.execute(here).first():
                # One waiting run stands for every tick since, so a slow station builds no backlog.
                store.change(connection, [(waiting, {"missed_ticks": waiting.missed_ticks + due.ticks})])
            elif due.run:
                _add(connection, row, now, values | {"missed_ticks": due.missed})
            else:
                _add(connection, row, now, values | skipped(due.missed, now))


def skipped(missed: int, now: float) -> Json:
    """What the record of ticks that were not run says."""
    error = f"Skipped {missed} missed tick(s), since schedule_missed is 'skip'."
    return {"status": "cancelled", "open_at": None, "missed_ticks": missed, "completed_at": now, "error": error}


def _add(connection: sa.Connection, station: Row, now: float, values: Json) -> None:
    definition = definition_of(station)
    digest = store.digest(definition)
    store.keep_snapshots(connection, {digest: definition})
    place = {"station_id": station.id, "location": station.location, "open_at": station.location}
    fresh = {"status": "pending", "done_count": 0, "failed_count": 0, "created_at": now, "snapshot": digest}
    store.add(connection, [place | fresh | values])
    announce(connection, station.location)


def _check_runnable(station: Row, overrides: Mapping[str, Any], by: Identity) -> None:
    code, definition = station.short_code, station.definition
    if station.file_gone:
        raise conflict(f"Station {code} has no file any more. Restore it to run the station.", "ARCHIVED")
    if station.archived_at is not None:
        raise conflict(f"Station {code} is archived. Run `fob-orc stations unarchive {code}` first.", "ARCHIVED")
    if not definition["is_enabled"]:
        raise conflict(f"Station {code} is disabled. Set is_enabled to true, and push it.", "DISABLED")
    check_sendable(overrides, "step_overrides", limits.OUTPUT_BYTES)
    taken = {key for step in definition["steps"] for key in step["config"]} | set(definition["overridable"])
    for key in overrides:
        if key not in taken:
            hint = did_you_mean(key[:64], taken) or " Add it to a step's config, or to the station's `overridable`."
            raise invalid(f"No step of {code} takes the override {key!r}.{hint}")
        if by["role"] != "admin" and key not in definition["overridable"]:
            raise forbidden(f"Only an admin may override {key!r}, since it is not in the `overridable` of {code}.")

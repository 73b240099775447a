"""Calling runs off. The caller holds their location."""

from typing import Any

import sqlalchemy as sa

from fob_orc.shapes import Json
from fob_orc.store import records as store
from fob_orc.store.database import announce
from fob_orc.store.records import Row
from fob_orc.store.schema import records


def waiting(station_id: str, trigger: str | None = None) -> sa.Select[Any]:
    query = records.select().where(records.c.station_id == station_id, records.c.status == "pending")
    return query.where(records.c.trigger == trigger) if trigger else query


def cancel_all(connection: sa.Connection, runs: sa.Select[Any], reason: str, now: float) -> None:
    for row in connection.execute(runs).all():
        cancel(connection, row, now, {"error": reason})


def cancel(connection: sa.Connection, row: Row, now: float, values: Json) -> None:
    with_a_worker = row.claimed_at is not None or row.status == "running"
    ended = {"status": "cancelled", "cancelled_at": now, "completed_at": now}
    store.change(connection, [(row, values | ended | {"open_at": row.open_at if with_a_worker else None})])
    announce(connection, row.location)

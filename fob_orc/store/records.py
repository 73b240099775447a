"""Queries on work records that must stay quick with millions of them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from fob_orc.store.schema import record_tags, records, snapshots, tallies

Row = sa.Row[*tuple[Any, ...]]
Tally = Counter[tuple[str, str]]
"""Changes in the number of records, by station id and status."""
_MOST_UNIONS = 100


def insert_into(connection: sa.Connection, table: sa.Table) -> Any:
    """An INSERT that can say ON CONFLICT, which both databases spell alike."""
    if connection.dialect.name == "sqlite":
        from sqlalchemy.dialects import sqlite

        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def add_to_tallies(connection: sa.Connection, changes: Tally) -> None:
    # Sorted, so that two writers take the rows' locks in the same order.
    rows = [{"station_id": id, "status": status, "value": n} for (id, status), n in sorted(changes.items()) if n]
    if rows:
        insert = insert_into(connection, tallies)
        total = {"value": tallies.c.value + insert.excluded.value}
        connection.execute(insert.on_conflict_do_update(index_elements=["station_id", "status"], set_=total), rows)


def add(connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(records.insert(), rows)
        add_to_tallies(connection, Counter((row["station_id"], row["status"]) for row in rows))


def change(connection: sa.Connection, changes: Iterable[tuple[Row, Mapping[str, Any]]]) -> None:
    tally: Tally = Counter()
    for row, values in changes:
        connection.execute(_UPDATE, {"which": row.seq, **values})
        tally[row.station_id, row.status] -= 1
        tally[row.station_id, values.get("status", row.status)] += 1
    add_to_tallies(connection, tally)


_UPDATE = records.update().where(records.c.seq == sa.bindparam("which"))


def remove(connection: sa.Connection, rows: Sequence[Row]) -> None:
    connection.execute(records.delete().where(records.c.seq.in_([row.seq for row in rows])))
    tally: Tally = Counter()
    tally.subtract((row.station_id, row.status) for row in rows)
    add_to_tallies(connection, tally)


def digest(definition: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(definition).encode()).hexdigest()[:32]


def keep_snapshots(connection: sa.Connection, definitions: Mapping[str, Any]) -> None:
    """Store definitions by digest: a million runs share a handful."""
    if definitions:
        rows = [{"digest": key, "definition": definitions[key]} for key in sorted(definitions)]
        connection.execute(insert_into(connection, snapshots).on_conflict_do_nothing(), rows)


def count(connection: sa.Connection, station_ids: Sequence[str] | None, status: str | None) -> int:
    query = sa.select(sa.func.sum(tallies.c.value))
    if station_ids is not None:
        query = query.where(tallies.c.station_id.in_(station_ids))
    if status:
        query = query.where(tallies.c.status == status)
    return int(connection.scalar(query) or 0)


def newest(
    connection: sa.Connection,
    station_ids: Sequence[str] | None,
    status: str | None,
    tag_id: str | None,
    offset: int,
    limit: int,
) -> tuple[list[int], int]:
    """The `seq` of each record on a page, and how many records match in all."""
    if connection.dialect.name == "postgresql":
        # To save random reads, the planner would go back through every record for those of a retired station.
        connection.exec_driver_sql("SET LOCAL random_page_cost = 0")
    source: Any = records
    if tag_id:
        # Tags are set by hand, so few records have one: start from those, whatever the planner guesses.
        tagged = sa.select(records.c.seq, records.c.created_at, records.c.station_id, records.c.status)
        tagged = tagged.join(record_tags).where(record_tags.c.tag_id == tag_id)
        source = tagged.cte("tagged").prefix_with("MATERIALIZED")
    query = sa.select(source.c.seq, source.c.created_at)
    if status:
        query = query.where(source.c.status == status)
    matching = query if station_ids is None else query.where(source.c.station_id.in_(station_ids))
    if tag_id:
        total = connection.scalar(sa.select(sa.func.count()).select_from(matching.subquery())) or 0
    else:
        total = count(connection, station_ids, status)
    if offset >= total:
        return [], total
    if not tag_id and station_ids and 1 < len(station_ids) <= _MOST_UNIONS:
        # Each station's newest come straight from an index; a line's as a whole would need a scan.
        each = (_newest_first(query.where(records.c.station_id == id)).limit(offset + limit) for id in station_ids)
        together = sa.union_all(*(sa.select(part.subquery()) for part in each))
        # Merged lazily, PostgreSQL would take each part from whichever index is quickest to open.
        matching = sa.select(together.cte("together").prefix_with("MATERIALIZED"))
    return list(connection.scalars(_newest_first(matching).offset(offset).limit(limit))), total


def _newest_first(query: sa.Select[Any, Any]) -> sa.Select[Any, Any]:
    return query.order_by(query.selected_columns.created_at.desc(), query.selected_columns.seq.desc())

"""Stations, one at a time."""

import builtins
from collections.abc import Sequence

import sqlalchemy as sa

from fob_orc.errors import conflict
from fob_orc.rules import tags
from fob_orc.rules.base import Rules
from fob_orc.rules.catalog import STATIONS, definition_of, editing, find_station, parsed, station_view
from fob_orc.shapes import Json, Page, Tag, page_of
from fob_orc.store import records
from fob_orc.store.schema import lines, station_tags, stations
from lib_worker.definitions import Station
from lib_worker.layout import natural


class Stations(Rules):
    def list(
        self,
        *,
        tag: str | None = None,
        line: str | None = None,
        include_archived: bool = False,
        page: int = 1,
        limit: int = 100,
    ) -> Page[Json]:
        query = STATIONS if include_archived else STATIONS.where(stations.c.archived_at.is_(None))
        if line:
            query = query.where((lines.c.code == line) | (lines.c.id == line))
        with self._database.read() as connection:
            if tag:
                query = query.join(station_tags).where(station_tags.c.tag_id == tags.find_id(connection, tag))
            rows = sorted(connection.execute(query), key=lambda row: natural(row.short_code))
            names = tags.names(connection, station_tags)
        return page_of([station_view(row, names[row.id]) for row in rows], page, limit)

    def get(self, station: str) -> Json:
        with self._database.read() as connection:
            return _view(connection, station)

    def create(self, fields: Json) -> Json:
        station = parsed(Station, fields, "station")
        with editing(self._database, self._clock()) as catalog:
            catalog.save_station(station, None)
            return _view(catalog.connection, station.short_code)

    def update(self, station: str, fields: Json) -> Json:
        """Change only the fields given."""
        with editing(self._database, self._clock()) as catalog:
            old = find_station(catalog.connection, station)
            catalog.save_station(parsed(Station, definition_of(old) | fields, f"station {old.short_code}"), old)
            return _view(catalog.connection, old.id)

    def delete(self, station: str, *, cascade: bool = False) -> Json:
        with editing(self._database, self._clock()) as catalog:
            old = _view(catalog.connection, station)
            if not cascade and (count := records.count(catalog.connection, [old["id"]], None)):
                raise conflict(
                    f"Station {old['short_code']} has {count} work record(s). Archive it, or delete with cascade.",
                    "HAS_RECORDS",
                )
            catalog.connection.execute(stations.delete().where(stations.c.id == old["id"]))
            catalog.changed = True
            return old

    def archive(self, station: str) -> Json:
        with editing(self._database, self._clock()) as catalog:
            row = find_station(catalog.connection, station)
            catalog.set_archived(row, True)
            return _view(catalog.connection, row.id)

    def unarchive(self, station: str) -> Json:
        with editing(self._database, self._clock()) as catalog:
            row = find_station(catalog.connection, station)
            catalog.set_archived(row, False)
            return _view(catalog.connection, row.id)

    def get_tags(self, station: str) -> builtins.list[Tag]:
        with self._database.read() as connection:
            return tags.of(connection, station_tags, find_station(connection, station).id)

    def set_tags(self, station: str, ids: Sequence[str]) -> builtins.list[Tag]:
        with self._database.write() as connection:
            id = find_station(connection, station).id
            tags.assign(connection, station_tags, id, ids)
            return tags.of(connection, station_tags, id)


def _view(connection: sa.Connection, station: str) -> Json:
    row = find_station(connection, station)
    return station_view(row, tags.names(connection, station_tags, [row.id])[row.id])

"""Every line and station as one value, changed inside one transaction and checked as a whole."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from fob_orc.differences import differing
from fob_orc.errors import conflict, invalid, not_found
from fob_orc.rules import cancelling, tags, ticks
from fob_orc.rules.base import ID, check_name, iso, new_id
from fob_orc.shapes import Json
from fob_orc.store.bell import EVERYONE
from fob_orc.store.database import Database, announce
from fob_orc.store.records import Row, insert_into
from fob_orc.store.schema import counters, lines, records, station_tags, stations
from lib_worker.definitions import Line, Model, Station, parse, refuse_cycles
from lib_worker.errors import DefinitionError, did_you_mean

_SCHEDULE = ("schedule_cron", "schedule_timezone", "schedule_enabled", "is_enabled")
STATIONS = sa.select(stations, lines.c.code.label("line"), lines.c.location).join(lines)


def parsed(model: type[Model], data: Any, source: str) -> Model:
    try:
        return parse(model, data, source)
    except DefinitionError as error:
        raise invalid(str(error)) from None


def find_station(connection: sa.Connection, name: str) -> Row:
    """By id or code."""
    query = STATIONS.where((stations.c.id == name) | (stations.c.short_code == name)).order_by(stations.c.id != name)
    if row := connection.execute(query).first():
        return row
    hint = did_you_mean(name[:64], connection.scalars(sa.select(stations.c.short_code)))
    raise not_found(f"No station {name!r}.{hint or ' `fob-orc push` sends the station files.'}")


def find_line(connection: sa.Connection, name: str) -> Row:
    query = lines.select().where((lines.c.id == name) | (lines.c.code == name)).order_by(lines.c.id != name)
    if row := connection.execute(query).first():
        return row
    raise not_found(f"No line {name!r}.{did_you_mean(name[:64], connection.scalars(sa.select(lines.c.code)))}")


def definition_of(station: Row) -> Json:
    return {"id": station.id, "short_code": station.short_code, "line": station.line, **station.definition}


def station_view(station: Row, tag_names: list[str]) -> Json:
    """Only keys that a station file may have: the JavaScript client saves this as one."""
    times = {key: iso(getattr(station, key)) for key in ("created_at", "updated_at", "archived_at")}
    return definition_of(station) | {"tags": tag_names} | times


def line_view(line: Row) -> Json:
    return line._asdict() | {"created_at": iso(line.created_at), "updated_at": iso(line.updated_at)}


def revision(connection: sa.Connection) -> int:
    """A number that grows with every change of definitions."""
    return connection.scalar(sa.select(counters.c.value).where(counters.c.name == "definitions")) or 0


@contextlib.contextmanager
def editing(database: Database, now: float) -> Iterator["Catalog"]:
    with database.write() as connection:
        catalog = Catalog(connection, now)
        yield catalog
        if catalog.changed:
            catalog.settle()


class Catalog:
    def __init__(self, connection: sa.Connection, now: float) -> None:
        self.connection, self.now = connection, now
        self.changed = False
        self._renamed: dict[str, str] = {}

    def _free_id(self, table: sa.Table, wanted: str | None) -> str:
        if wanted is None:
            return new_id()
        if not ID.fullmatch(wanted):
            raise invalid(f"id: {wanted!r} is not an id. Use up to 100 letters, digits, '-' and '_', or leave it out.")
        if self.connection.scalar(sa.select(table.c.id).where(table.c.id == wanted)):
            raise conflict(f"The id {wanted!r} is taken. Use another, or leave it out.")
        return wanted

    def _refuse_twin(self, column: sa.Column[str], code: str, own_id: str) -> None:
        # Codes name folders, and macOS does not tell IN1 from in1.
        query = sa.select(column).where(sa.func.lower(column) == code.lower(), column.table.c.id != own_id)
        if twin := self.connection.scalar(query):
            raise conflict(f"The code {twin!r} is taken. Use another, or update the one that has it.")
        # An id and a code are both addresses, so neither may be the other of something else.
        ids = column.table.c.id
        if self.connection.scalar(sa.select(ids).where(ids == code, ids != own_id)):
            raise conflict(f"The code {code!r} is taken, as another's id. Use another code.")
        if self.connection.scalar(sa.select(ids).where(column == own_id, ids != own_id)):
            raise conflict(f"The id {own_id!r} is taken, as another's code. Use another id, or leave it out.")

    def _store(self, table: sa.Table, id: str, values: Json, new: bool) -> None:
        self.changed = True
        statement = table.insert().values(id=id, created_at=self.now) if new else table.update().where(table.c.id == id)
        self.connection.execute(statement.values(updated_at=self.now, **values))

    def save_line(self, line: Line, old: Row | None) -> list[str]:
        """Create the line, or make `old` like it. Returns the fields that changed."""
        values = line.model_dump(exclude={"id"})
        check_name(f"line {line.code}: location", line.location)
        fields = differing(old._asdict() if old else {}, values)
        if fields:
            id = old.id if old else self._free_id(lines, line.id)
            self._refuse_twin(lines.c.code, line.code, id)
            self._store(lines, id, values, new=not old)
        return fields

    def _line_for(self, name: str) -> Row:
        query = lines.select().where((sa.func.lower(lines.c.code) == name.lower()) | (lines.c.id == name))
        if not self.connection.execute(query).first():
            self.save_line(Line(code=name), None)
        return self.connection.execute(query.order_by(lines.c.id == name)).all()[0]

    def save_station(self, station: Station, old: Row | None) -> list[str]:
        """Create the station, or make `old` like it. Its tags are left alone unless it names some."""
        id = old.id if old else self._free_id(stations, station.id)
        line = self._line_for(station.line)
        definition = station.model_dump(exclude={"id", "short_code", "line", "tags"})
        if station.dependencies:
            codes = dict(self.connection.execute(sa.select(stations.c.id, stations.c.short_code)).all())
            definition["dependencies"] = [codes.get(other, other) for other in station.dependencies]
        before = definition_of(old) if old else {}
        after = {"short_code": station.short_code, "line": line.code, **definition}
        fields = differing(before, after)
        if fields:
            self._refuse_twin(stations.c.short_code, station.short_code, id)
            values: Json = {"short_code": station.short_code, "line_id": line.id, "definition": definition}
            if not old:
                values |= {"locations": [line.location], "file_gone": False}
            elif old.short_code != station.short_code:
                self._renamed[old.short_code] = station.short_code
            if any(key in fields for key in _SCHEDULE):
                values["scheduled_through"] = self.now  # a new schedule has missed nothing
                if old and not ticks.scheduled(definition):
                    owed = cancelling.waiting(id, "schedule")
                    cancelling.cancel_all(self.connection, owed, "The schedule was switched off.", self.now)
            self._store(stations, id, values, new=not old)
        if "tags" in station.model_fields_set:
            wanted = sorted({check_name(f"station {station.short_code}: tags", name) for name in station.tags})
            if wanted != tags.names(self.connection, station_tags, [id])[id]:
                tags.assign(self.connection, station_tags, id, tags.ids_for(self.connection, wanted))
                fields.append("tags")
        return fields

    def set_archived(self, station: Row, archived: bool, *, file_gone: bool = False) -> None:
        if (station.archived_at is not None, station.file_gone) != (archived, file_gone):
            values = {"archived_at": self.now if archived else None, "file_gone": file_gone}
            self._store(stations, station.id, values | {"scheduled_through": self.now}, new=False)
        if archived:
            reason = "The station's file is gone." if file_gone else "The station was archived."
            cancelling.cancel_all(self.connection, cancelling.waiting(station.id), reason, self.now)

    def settle(self) -> None:
        """Bring what refers to the changed definitions into line, and tell the workers."""
        rows = self.connection.execute(STATIONS).all()
        codes = self._renamed | {row.id: row.short_code for row in rows}
        graph = {}
        for row in rows:
            dependencies = [codes.get(other, other) for other in row.definition["dependencies"]]
            if row.archived_at is None:
                graph[row.short_code] = dependencies
            this = stations.update().where(stations.c.id == row.id)
            if dependencies != row.definition["dependencies"]:
                self.connection.execute(this.values(definition=row.definition | {"dependencies": dependencies}))
            if row.locations[-1] != row.location:
                self.connection.execute(this.values(locations=[*row.locations, row.location]))
                waiting = records.c.station_id == row.id, records.c.status == "pending", records.c.claimed_at.is_(None)
                self.connection.execute(
                    records.update().where(*waiting).values(location=row.location, open_at=row.location)
                )
        try:
            refuse_cycles(graph, {})
        except DefinitionError as error:
            raise invalid(str(error)) from None
        first = insert_into(self.connection, counters).values(name="definitions", value=1)
        self.connection.execute(
            first.on_conflict_do_update(index_elements=["name"], set_={"value": counters.c.value + 1})
        )
        announce(self.connection, EVERYONE)

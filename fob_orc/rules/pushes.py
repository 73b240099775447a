"""Many definitions at once: all of them are stored, or none."""

from collections.abc import Sequence
from typing import Any, Literal

from fob_orc.errors import invalid
from fob_orc.rules.base import ID, Rules
from fob_orc.rules.catalog import STATIONS, Catalog, editing, parsed
from fob_orc.shapes import Change, Json
from fob_orc.store import schema
from fob_orc.store.records import Row
from lib_worker.definitions import Definitions, Line, Station
from lib_worker.errors import did_you_mean


class _Rehearsed(Exception):
    """Rolls a dry run back."""


class Pushes(Rules):
    def push(self, lines: Sequence[Json], stations: Sequence[Json], *, dry_run: bool = False) -> list[Change]:
        """Create or replace these. Others are left as they are."""
        new_lines = [parsed(Line, line, f"line {line.get('code')}") for line in lines]
        new_stations = [parsed(Station, station, f"station {station.get('short_code')}") for station in stations]
        changes = []
        try:
            with editing(self._database, self._clock()) as catalog:
                changes = _save(catalog, new_lines, new_stations)
                _refuse_unknown_dependencies(catalog, new_stations)
                if dry_run:
                    catalog.settle()
                    raise _Rehearsed
        except _Rehearsed:
            pass
        return changes

    def mirror(self, definitions: Definitions) -> None:
        """Make the embedded orchestrator match the project's files: a station whose file is gone is archived."""
        with editing(self._database, self._clock()) as catalog:
            _save(catalog, list(definitions.lines.values()), list(definitions.stations.values()))
            for row in catalog.connection.execute(STATIONS).all():
                if row.short_code not in definitions.stations and row.archived_at is None:
                    catalog.set_archived(row, True, file_gone=True)


def _save(catalog: Catalog, lines: Sequence[Line], stations: Sequence[Station]) -> list[Change]:
    changes = []
    old_lines = catalog.connection.execute(schema.lines.select()).all()
    for line, old in _pair(lines, old_lines, "code"):
        changes.append(_change("line", line.code, old, catalog.save_line(line, old)))
    known = {row.id.lower() for row in old_lines} | {row.code.lower() for row in old_lines}
    known |= {line.code.lower() for line in lines}
    for code in {station.line.lower(): station.line for station in stations}.values():
        if code.lower() not in known:
            changes.append(_change("line", code, None, catalog.save_line(Line(code=code), None)))
    for station, old in _pair(stations, catalog.connection.execute(STATIONS).all(), "short_code"):
        changes.append(_change("station", station.short_code, old, catalog.save_station(station, old)))
        if old and old.file_gone:
            catalog.set_archived(old, False)
    return changes


def _pair(new: Sequence[Any], stored: Sequence[Row], key: str) -> list[tuple[Any, Row | None]]:
    """Each definition with the row that it replaces: the one with its code or, if it was renamed, its id."""
    codes = {getattr(definition, key).lower() for definition in new}
    if len(codes) < len(new):
        raise invalid(f"{key}: two definitions have the same code. Change one of them.")
    by_code = {getattr(row, key).lower(): row for row in stored}
    renamed = {row.id: row for code, row in by_code.items() if code not in codes}
    taken = {row.id for row in stored}
    all_codes = {getattr(each, key) for each in (*new, *stored)}
    pairs = []
    for definition in new:
        old = by_code.get(getattr(definition, key).lower())
        if not old and definition.id in renamed:
            old = renamed.pop(definition.id)
        # A file made by copying another brings that one's id along.
        anothers = definition.id in taken or (definition.id in all_codes and definition.id != getattr(definition, key))
        if anothers or not ID.fullmatch(definition.id or ""):
            definition = definition.model_copy(update={"id": None})
        taken.add(definition.id)
        pairs.append((definition, old))
    return pairs


def _change(kind: Literal["line", "station"], code: str, old: Row | None, fields: list[str]) -> Change:
    if not old:
        return Change(kind=kind, code=code, action="created", fields=[])
    return Change(kind=kind, code=code, action="updated" if fields else "unchanged", fields=fields)


def _refuse_unknown_dependencies(catalog: Catalog, stations: Sequence[Station]) -> None:
    rows = catalog.connection.execute(STATIONS).all()
    codes = {row.short_code for row in rows}
    known = codes | {row.id for row in rows}
    for station in stations:
        for other in station.dependencies:
            if other not in known:
                hint = did_you_mean(other[:64], codes - {station.short_code}) or " Push it too, or remove the link."
                raise invalid(f"station {station.short_code}: dependencies: there is no station {other!r}.{hint}")

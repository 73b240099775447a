"""Lines, one at a time."""

import sqlalchemy as sa

from fob_orc.errors import conflict
from fob_orc.rules.base import Rules
from fob_orc.rules.catalog import editing, find_line, line_view, parsed
from fob_orc.shapes import Json, Page, page_of
from fob_orc.store.schema import lines, stations
from lib_worker.definitions import Line
from lib_worker.layout import natural


class Lines(Rules):
    def list(self, *, page: int = 1, limit: int = 100) -> Page[Json]:
        with self._database.read() as connection:
            rows = sorted(connection.execute(lines.select()), key=lambda row: natural(row.code))
        return page_of([line_view(row) for row in rows], page, limit)

    def get(self, line: str) -> Json:
        with self._database.read() as connection:
            return line_view(find_line(connection, line))

    def create(self, fields: Json) -> Json:
        line = parsed(Line, fields, "line")
        with editing(self._database, self._clock()) as catalog:
            catalog.save_line(line, None)
            return line_view(find_line(catalog.connection, line.code))

    def update(self, line: str, fields: Json) -> Json:
        with editing(self._database, self._clock()) as catalog:
            old = find_line(catalog.connection, line)
            catalog.save_line(parsed(Line, line_view(old) | fields, f"line {old.code}"), old)
            return line_view(find_line(catalog.connection, old.id))

    def delete(self, line: str) -> Json:
        with editing(self._database, self._clock()) as catalog:
            old = find_line(catalog.connection, line)
            if code := catalog.connection.scalar(sa.select(stations.c.short_code).where(stations.c.line_id == old.id)):
                raise conflict(f"Line {old.code} still has stations, such as {code}. Move or delete them first.")
            catalog.connection.execute(lines.delete().where(lines.c.id == old.id))
            catalog.changed = True
            return line_view(old)

"""Tags, and which stations and work records have them."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from fob_orc.errors import conflict, invalid, not_found
from fob_orc.rules.base import Rules, check_name, new_id
from fob_orc.shapes import Json, Page, Tag, page_of
from fob_orc.store.schema import record_tags, station_tags, tags


class Tags(Rules):
    def list(self, *, page: int = 1, limit: int = 100) -> Page[Tag]:
        with self._database.read() as connection:
            return page_of(_views(connection, sa.true()), page, limit)

    def create(self, fields: Json) -> Tag:
        with self._database.write() as connection:
            id = new_id()
            connection.execute(tags.insert().values(id=id, **_checked(connection, id, {"name": None} | fields)))
            return _one(connection, id)

    def update(self, tag: str, fields: Json) -> Tag:
        with self._database.write() as connection:
            id = _one(connection, tag)["id"]
            if fields:
                connection.execute(tags.update().where(tags.c.id == id).values(_checked(connection, id, fields)))
            return _one(connection, id)

    def delete(self, tag: str) -> Tag:
        with self._database.write() as connection:
            found = _one(connection, tag)
            connection.execute(tags.delete().where(tags.c.id == found["id"]))
            return found


def _checked(connection: sa.Connection, id: str, fields: Json) -> Json:
    for key, value in fields.items():
        if key == "name":
            if connection.scalar(sa.select(tags.c.id).where(tags.c.name == check_name("name", value), tags.c.id != id)):
                raise conflict(f"There is already a tag named {value!r}.")
        elif key not in ("color", "description"):
            raise invalid(f"Unknown key {key!r}. A tag has name, color and description.")
        elif not (value is None or (isinstance(value, str) and len(value) <= 1000)):
            raise invalid(f"{key}: use text of up to 1,000 characters.")
    return fields


def _views(connection: sa.Connection, condition: sa.ColumnElement[bool]) -> list[Tag]:
    on_stations, on_records = (
        sa.select(sa.func.count()).where(links.c.tag_id == tags.c.id).scalar_subquery()
        for links in (station_tags, record_tags)
    )
    rows = connection.execute(sa.select(tags, on_stations, on_records).where(condition).order_by(tags.c.name))
    return [
        Tag(id=id, name=name, color=color, description=text, usage={"total": s + r, "stations": s, "work_records": r})
        for id, name, color, text, s, r in rows
    ]


def _one(connection: sa.Connection, tag: str) -> Tag:
    if id := find_id(connection, tag):
        return _views(connection, tags.c.id == id)[0]
    raise not_found(f"No tag {tag!r}. `fob-orc tags list` shows them.")


def find_id(connection: sa.Connection, tag: str) -> str | None:
    """By id or by name."""
    query = sa.select(tags.c.id).where((tags.c.id == tag) | (tags.c.name == tag))
    found: str | None = connection.scalar(query.order_by(tags.c.id != tag))
    return found


def of(connection: sa.Connection, links: sa.Table, owner: str) -> list[Tag]:
    return _views(connection, tags.c.id.in_(sa.select(links.c.tag_id).where(links.c.owner_id == owner)))


def names(connection: sa.Connection, links: sa.Table, owners: Collection[str] | None = None) -> dict[str, list[str]]:
    """Sorted tag names by owner."""
    query = sa.select(links.c.owner_id, tags.c.name).join(tags)
    found = defaultdict(list)
    for owner, name in sorted(
        connection.execute(query if owners is None else query.where(links.c.owner_id.in_(owners)))
    ):
        found[owner].append(name)
    return found


def assign(connection: sa.Connection, links: sa.Table, owner: str, ids: Sequence[str]) -> None:
    known = set(connection.scalars(sa.select(tags.c.id)))
    if unknown := [id for id in ids if id not in known]:
        raise invalid(f"tags: there is no tag with the id {unknown[0]!r}.")
    connection.execute(links.delete().where(links.c.owner_id == owner))
    if wanted := known.intersection(ids):
        connection.execute(links.insert(), [{"owner_id": owner, "tag_id": id} for id in wanted])


def ids_for(connection: sa.Connection, wanted: Sequence[str]) -> list[str]:
    """The ids of the tags with these names, making those that are new."""
    ids = []
    for name in wanted:
        if not (id := connection.scalar(sa.select(tags.c.id).where(tags.c.name == name))):
            connection.execute(tags.insert().values(id=(id := new_id()), name=name))
        ids.append(id)
    return ids

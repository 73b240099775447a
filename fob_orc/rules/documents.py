"""Supporting documents: what steps attach to a work record."""

import mimetypes

import sqlalchemy as sa

from fob_orc.errors import not_found
from fob_orc.rules.base import Rules
from fob_orc.shapes import SupportingDoc
from fob_orc.store.records import Row
from fob_orc.store.schema import documents
from lib_worker.reports import timestamp

_DESCRIBED = sa.select(*(column for column in documents.c if column.name != "content"))


class Documents(Rules):
    def get(self, document: str) -> SupportingDoc:
        """With `content` if it is Markdown."""
        with self._database.read() as connection:
            view = _view(_find(connection, _DESCRIBED, document))
        if view["type"] == "markdown":
            view["content"] = self.download(document).decode()
        return view

    def download(self, document: str) -> bytes:
        with self._database.read() as connection:
            return bytes(_find(connection, sa.select(documents.c.content), document).content)


def _find(connection: sa.Connection, query: sa.Select[object], document: str) -> Row:
    if row := connection.execute(query.where(documents.c.id == document)).first():
        return row
    raise not_found(
        f"No supporting document {document!r}. `fob-orc work-records show ID --supporting-docs` lists them."
    )


def attached_to(connection: sa.Connection, record_ids: list[str]) -> list[SupportingDoc]:
    query = _DESCRIBED.where(documents.c.record_id.in_(record_ids)).order_by(documents.c.seq)
    return [_view(row) for row in connection.execute(query)]


def _view(row: Row) -> SupportingDoc:
    guessed = "text/markdown" if row.type == "markdown" else mimetypes.guess_type(f"/{row.filename}")[0]
    return SupportingDoc(
        id=row.id,
        title=row.title,
        type=row.type,
        content=None,
        step_slug=row.step_slug,
        filename=row.filename,
        mime_type=guessed or "application/octet-stream",
        size_bytes=row.size_bytes,
        work_record_id=row.record_id,
        created_at=timestamp(row.created_at),
    )

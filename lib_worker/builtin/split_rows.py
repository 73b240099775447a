"""`lib-worker:split_rows`: a child for each row of a table."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from lib_worker import jsonio, tables
from lib_worker.bins import names
from lib_worker.context import Context
from lib_worker.definitions import Definition
from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss, Fail
from lib_worker.steps import define_step
from lib_worker.table_formats.options import TableOptions
from lib_worker.tables import Row
from lib_worker.workpiece import NewWorkpiece, Workpiece

MAX_ROWS = 1 << 20
_CLAIM = "row:"


class SplitRows(Definition, TableOptions):
    file: str | None = None
    id_column: str | None = Field(None, min_length=1)

    @field_validator("file")
    @classmethod
    def _inside(cls, name: str) -> str:
        return names.check_inside(name)


@define_step(slug="lib-worker:split_rows", name="Split rows", side_effects=False)
def split_rows(ctx: Context, workpiece: Workpiece, config: SplitRows) -> dict[str, Any]:
    """Split a CSV, TSV, XLSX or JSON Lines file into one child for each row."""
    path = _table_in(workpiece.path, config.file)
    name = str(path.relative_to(workpiece.path))

    def child(id: str, row: Row) -> NewWorkpiece:
        return NewWorkpiece(id, {"file": name, "row": row.number}, {"row.json": jsonio.encode(row.values) + b"\n"})

    if config.id_column is None:
        stem = workpiece.id.encode()[: names.MAX_ID_BYTES - 10].decode(errors="ignore")
        children = (child(names.safe_id(f"{stem}-{n}"), row) for n, row in enumerate(_rows(path, config), 1))
        count = created = len(ctx.create_workpieces(children))
    else:
        count, new = _claim_ids(ctx, name, _rows(path, config), config.id_column)
        children = (child(names.safe_id(new[row.number]), row) for row in _rows(path, config) if row.number in new)
        created = len(ctx.create_workpieces(children)) if new else 0
    if not created:
        raise Dismiss(f"every row of {name} is already known ({count} in all)" if count else f"{name} has no rows")
    counts = {"row_count": count, "created_count": created, "known_count": count - created}
    workpiece.log("rows_split", file=name, **counts)
    return {"file": name, **counts}


def _table_in(folder: Path, name: str | None) -> Path:
    if name and (folder / name).is_file():
        return folder / name
    found = sorted(
        str(path.relative_to(folder))
        for path in folder.rglob("[!.]*")
        if path.is_file() and path.relative_to(folder).parts[0] not in names.RESERVED
    )
    if name:
        chosen = [each for each in found if each.casefold() == name.casefold()]
    else:
        chosen = list(filter(tables.is_table, found)) or [each for each in found if each.lower().endswith(".txt")]
    if len(chosen) == 1:
        return folder / chosen[0]
    if chosen:
        raise Fail(f"The workpiece holds several tables ({', '.join(chosen[:10])}). Choose one with `file`.")
    wanted = repr(name) if name else "CSV, TSV, XLSX or JSON Lines file"
    raise Fail(f"The workpiece holds no {wanted}. Its files: {', '.join(found[:10]) or 'none'}.")


def _rows(path: Path, config: SplitRows) -> Iterator[Row]:
    columns = [*config.columns, *filter(None, [config.id_column])]
    rows = tables.read_rows(path, **config.model_copy(update={"columns": columns}).reading())
    try:
        for count, row in enumerate(rows, 1):
            if count > MAX_ROWS:
                raise Fail(f"{path.name} is over the limit of {MAX_ROWS:,} rows. Deliver it in parts.")
            yield row
    except FobError as error:  # another try would read the same bytes
        raise Fail(str(error)) from None


def _claim_ids(ctx: Context, name: str, rows: Iterable[Row], column: str) -> tuple[int, dict[int, str]]:
    """How many rows there are, and the id of each new one by its number."""
    numbers: dict[str, int] = {}
    digests: dict[str, str] = {}
    count = 0
    for row in rows:
        count += 1
        if not (id := _id_text(row.values[column])):
            raise Fail(f"{name}: row {row.number} has no {column}. Fill it in, or remove the row.", row=row.number)
        digest = _digest(row.values | {column: id})
        first = numbers.setdefault(_CLAIM + id, row.number)
        if digests.setdefault(_CLAIM + id, digest) != digest:
            raise Fail(
                f"{name}: row {row.number} has the {column} {id!r} of row {first}, with other content. "
                "Give each row its own id.",
                row=row.number,
            )
    held = ctx.claim_many(digests)
    for key, number in numbers.items():
        if key in held and held[key].note != digests[key]:
            raise Fail(
                f"{name}: row {number} has the {column} {key.removeprefix(_CLAIM)!r}, which came in "
                f"{held[key].holder} with other content. Restore the row, remove it, or give it a new id.",
                row=number,
            )
    return count, {number: key.removeprefix(_CLAIM) for key, number in numbers.items() if key not in held}


def _id_text(value: object) -> str:
    return unicodedata.normalize("NFC", str(value)).strip() if type(value) in (str, int, float) else ""


def _digest(values: dict[str, Any]) -> str:
    """The same for a row whose columns were reordered, renamed in case only, or joined by empty ones."""
    cells = sorted(
        json.dumps([tables.fold(key), value.replace("\r\n", "\n") if isinstance(value, str) else value], sort_keys=True)
        for key, value in values.items()
        if value not in ("", None)
    )
    return hashlib.sha256("".join(cells).encode()).hexdigest()[:32]

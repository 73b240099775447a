"""Tables as people save them, read row by row. What could be read in two ways is refused."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from lib_worker.errors import FobError, did_you_mean
from lib_worker.saved_text import NAME_IT, EncodingError
from lib_worker.table_formats import text
from lib_worker.table_formats.options import TotalRows

MAX_BYTES = 2 << 30
HEADER_WITHIN = 1000
_JSON_LINES = (".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", *_WORKBOOKS, *_JSON_LINES)
_NUMBER_OR_DATE = re.compile(r"(?!(?:19|20)\d\d(?:-\d\d)?$)[-+]?\d[\d.,:/ -]*")
_NAME_COLUMNS = "Name the header's columns in `columns`"
_TOTAL = re.compile(
    r"(grand |sub ?)?totals?( general| général)?|sum|(gesamt|zwischen|end)?summe|gesamt|totale|totaal|suma|razem",
)
_AMOUNT = re.compile(r"(?:[A-Z]{3})?[\W\d]*(?:[A-Z]{3})?")
_UNIT = re.compile(r"[(\[]?(in )?([$€£¥%]|EUR|USD|GBP|CHF|kg|g|t|km|m|cm|mm|l|h|s|ms|pcs|units|days)[)\]]?")

Cells = tuple[int, list[str]]


class Row(NamedTuple):
    number: int
    """As a spreadsheet shows it: titles, the header and empty rows count."""
    values: dict[str, Any]


class _NoHeader(ValueError):
    pass


def is_table(path: str | PurePath) -> bool:
    return PurePath(path).suffix.lower() in SUFFIXES


def fold(name: str) -> str:
    """A column's name without what people vary freely: letter case, spaces or underscores, and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split()) or name.strip()


def read_rows(
    path: Path,
    *,
    sheet: str | None = None,
    columns: Sequence[str] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    total_rows: TotalRows = "refuse",
) -> Iterator[Row]:
    """The rows below the header, which is the first row that holds all of `columns`; those keep that spelling."""
    wanted = {fold(name): name for name in columns}
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES >> 30} GB. Deliver it in parts")
        with path.open("rb") as file:
            start = file.read(4)
        if start == b"\xd0\xcf\x11\xe0":
            raise ValueError("it is an old XLS workbook, or has a password. Save it as XLSX, without a password")
        if start == b"PK\x03\x04" or path.suffix.lower() in _WORKBOOKS:
            yield from _workbook_rows(path, sheet, wanted, total_rows)
        elif path.suffix.lower() in _JSON_LINES:
            for number, values in text.json_lines(path, encoding):
                yield Row(number, _respelt(number, values, wanted))
        else:
            rows = _filled(text.delimited(path, encoding, delimiter, lambda cells: _is_header(cells, wanted)), wanted)
            yield from _below(_header(rows, wanted), rows, wanted, total_rows, ragged=False)
    except EncodingError as error:
        raise FobError(f"{path.name}: {error}. {NAME_IT}") from None
    except ValueError as error:
        raise FobError(f"{path.name}: {error}{'' if str(error).endswith('?') else '.'}") from None


def _workbook_rows(path: Path, sheet: str | None, wanted: dict[str, str], total_rows: TotalRows) -> Iterator[Row]:
    from lib_worker.table_formats.workbook import Workbook

    with Workbook(path) as workbook:
        titles = workbook.sheets(hidden=sheet is not None)
        chosen = [title for title in titles if sheet is None or fold(title) == fold(sheet)]
        if not chosen:
            raise ValueError(f"there is no sheet {sheet!r}. Set `sheet` to one of {_listed(titles)}")
        tables, problems = {}, []
        for title in chosen:
            rows = _filled(workbook.rows(title), wanted)
            if first := next(rows, None):
                rows = itertools.chain([first], rows)
                try:
                    tables[title] = _header(rows, wanted), rows
                except _NoHeader as error:
                    problems.append(f"sheet {title!r}: {error}")
        if not tables or (problems and not wanted):
            raise ValueError(problems[0] if problems else "it is empty")
        if len(tables) > 1:
            raise ValueError(f"the sheets {_listed(tables)} each hold a table. Choose one with `sheet`")
        [(header, rows)] = tables.values()
        yield from _below(header, rows, wanted, total_rows, ragged=True)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:60]) for name in itertools.islice(names, 12))


def _filled(rows: Iterable[list[str]], wanted: dict[str, str]) -> Iterator[Cells]:
    filled = ((number, cells) for number, cells in enumerate(rows, 1) if any(map(str.strip, cells)))
    top = list(itertools.islice(filled, 0 if wanted else 6))
    return itertools.chain(top[_title_rows(top) :], filled)


def _title_rows(top: list[Cells]) -> int:
    """Without names to look for, only the plain case counts: lone cells, an empty row, and a wider table."""
    for place, (number, cells) in enumerate(top[:-1]):
        if sum(bool(cell.strip()) for cell in cells) > 1:
            return place if place and number > top[place - 1][0] + 1 else 0
    return 0


def _is_header(cells: list[str], wanted: dict[str, str]) -> bool:
    return any(map(str.strip, cells)) and wanted.keys() <= set(map(fold, cells))


def _header(rows: Iterator[Cells], wanted: dict[str, str]) -> Cells:
    """Take rows up to and including the header."""
    first = next(rows, None)
    if first is None:
        raise _NoHeader("it is empty")
    if not wanted:
        number, cells = first
        if odd := next((cell for cell in cells if _NUMBER_OR_DATE.fullmatch(cell.strip())), None):
            raise _NoHeader(f"row {number} holds {odd[:60]!r}, so it is a title or data, not a header. {_NAME_COLUMNS}")
        return first
    nearest, most = first, 0
    for number, cells in itertools.islice(itertools.chain([first], rows), HEADER_WITHIN):
        held = len(wanted.keys() & map(fold, cells))
        if held == len(wanted):
            return number, cells
        if held > most:
            nearest, most = (number, cells), held
    number, cells = nearest
    missing = next(name for folded, name in wanted.items() if folded not in map(fold, cells))
    raise _NoHeader(
        f"no row holds the columns {_listed(wanted.values())}. Row {number} has {_listed(filter(None, cells))}, "
        f"without {missing!r}{'.' + hint if (hint := did_you_mean(missing, cells)) else ''}"
    )


def _names(header: Cells, wanted: dict[str, str]) -> list[str]:
    """The key for each column up to the last that has a name; empty for one that has none."""
    number, cells = header
    names: list[str] = []
    count: dict[str, int] = {}
    for cell in cells:
        folded = fold(cell)
        count[folded] = count.get(folded, 0) + 1
        name = wanted.get(folded) or unicodedata.normalize("NFC", cell.strip())
        if name and count[folded] > 1:
            if folded in wanted:
                raise ValueError(f"the header in row {number} has two columns named {name!r}. Rename one")
            name += f"~{count[folded]}"
        names.append(name)
    while not names[-1]:
        names.pop()
    if len(keys := _keys(names)) != len(set(keys)):
        raise ValueError(f"the header in row {number} repeats a name. Give each column its own")
    return names


def _keys(names: list[str]) -> list[str]:
    return [name or f"column {place}" for place, name in enumerate(names, 1)]


def _below(
    header: Cells, rows: Iterator[Cells], wanted: dict[str, str], total_rows: TotalRows, *, ragged: bool
) -> Iterator[Row]:
    names = _names(header, wanted)
    keys, width = _keys(names), len(names)
    folded = [fold(cell) for cell in header[1][:width]]
    hint = "" if wanted else f". If row {header[0]} is a title: {_NAME_COLUMNS.lower()}"
    for place, (number, cells) in enumerate(rows):
        if total_rows != "keep" and _is_total(cells):
            if total_rows == "skip":
                continue
            raise ValueError(f"row {number} looks like a total. Remove it, or set `total_rows` to 'skip' or 'keep'")
        if not place and width > 1 and all(_UNIT.fullmatch(cell.strip()) for cell in cells if cell.strip()):
            raise ValueError(f"row {number} holds only units. Remove it, or move them into the header")
        if not place and not wanted and width > 1 and _may_be_header(cells, names, apart=number > header[0] + 1):
            raise ValueError(f"row {header[0]} may be a title, and row {number} the header. {_NAME_COLUMNS}")
        uneven = len(cells) < width or len(header[1]) == 1 < len(cells)
        if any(map(str.strip, cells[width:])) or (uneven and not ragged):
            fix = "Name every column" if ragged else "Complete the row, and quote any cell that holds the delimiter"
            raise ValueError(
                f"row {number} ends at column {len(cells)}, and the header in row {header[0]} at column {width}. "
                f"{fix}{hint}"
            )
        cells += [""] * (width - len(cells))
        if width > 1 and all(fold(cell) == name for cell, name in zip(cells, folded, strict=False)):
            raise ValueError(f"row {number} repeats the header. Remove it, or deliver each table in its own file")
        yield Row(number, {key: cell for key, name, cell in zip(keys, names, cells, strict=False) if name or cell})


def _may_be_header(cells: list[str], above: list[str], *, apart: bool) -> bool:
    """Words only, and either set apart from the row above or naming a column under a heading that spans several."""
    named = itertools.dropwhile(lambda pair: not pair[0], zip(above, cells, strict=False))
    spanned = any(cell.strip() and not name for name, cell in named)
    return (apart or spanned) and not re.search(r"\d", "".join(cells))


def _is_total(cells: list[str]) -> bool:
    """A word for "total", and after it nothing but amounts."""
    filled = filter(None, map(str.strip, cells))
    if not _TOTAL.fullmatch(next(filled).casefold().rstrip(": ")):
        return False
    amounts = list(filled)
    return bool(amounts) and all(map(_AMOUNT.fullmatch, amounts))


def _respelt(number: int, values: dict[str, Any], wanted: dict[str, str]) -> dict[str, Any]:
    if not wanted:
        return values
    respelt = {wanted.get(fold(key), key): value for key, value in values.items()}
    if len(respelt) < len(values):
        raise ValueError(f"row {number} has two keys that differ only in letter case or spacing. Keep one")
    if missing := [name for name in wanted.values() if name not in respelt]:
        raise ValueError(f"row {number} has no {_listed(missing)}. Add it")
    return respelt

"""The sheets of an XLSX workbook, as rows of text."""

import contextlib
import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

MAX_UNPACKED_BYTES = 1 << 30
MAX_EXPANSION = 100
MAX_CELLS = 100_000_000
_ANY_EXPANSION_BYTES = 1 << 24
_LAST_ROW = 1 << 20
_ZEROS = re.compile(r"(?:#,##)?(0+)(?:\.(0+))?")


@contextlib.contextmanager
def _library_errors() -> Iterator[None]:
    """openpyxl warns of features that do not touch values, and meets a damaged file with any kind of exception."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"it is damaged, or not an XLSX workbook ({error}). Save it again as XLSX or CSV") from None


class Workbook(contextlib.ExitStack):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._books: dict[bool, Any] = {}
        with _library_errors(), zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > min(MAX_UNPACKED_BYTES, max(_ANY_EXPANSION_BYTES, MAX_EXPANSION * path.stat().st_size)):
            raise ValueError(
                f"it unpacks to {unpacked >> 20:,} MB, over the limit of {MAX_UNPACKED_BYTES >> 30} GB "
                f"or {MAX_EXPANSION} times its size. Save it as CSV"
            )

    def _book(self, formulas: bool = False) -> Any:
        if formulas not in self._books:
            file = self.enter_context(self._path.open("rb"))
            with _library_errors():
                self._books[formulas] = openpyxl.load_workbook(
                    file, read_only=True, data_only=not formulas, keep_links=False
                )
        return self._books[formulas]

    def sheets(self, *, hidden: bool) -> list[str]:
        return [sheet.title for sheet in self._book().worksheets if hidden or sheet.sheet_state == "visible"]

    def _cells(self, name: str, formulas: bool = False) -> Iterator[tuple[int, Any]]:
        sheet = self._book(formulas)[name]
        sheet.reset_dimensions()  # some writers state too small a range, and the rows beyond it would be dropped
        with _library_errors():
            rows = enumerate(sheet.iter_rows(), 1)
        while True:
            with _library_errors():
                row = next(rows, None)
            if row is None:
                return
            yield row

    def rows(self, name: str) -> Iterator[list[str]]:
        """The cells of each row, empty rows included."""
        written, written_number, written_row = self._cells(name, formulas=True), 0, ()
        seen = 0
        for number, row in self._cells(name):
            if (seen := seen + len(row)) > MAX_CELLS or number > _LAST_ROW:
                raise ValueError(f"it is over the limit of {_LAST_ROW:,} rows or {MAX_CELLS:,} cells. Save it as CSV")
            cells = [""] * len(row)
            for place, cell in enumerate(row):
                if cell is EMPTY_CELL:
                    continue
                if cell.value is not None:
                    cells[place] = _text(cell)
                elif cell.data_type == "n":
                    # Blank, or a formula that was never worked out: only a second reading, of formulas, tells which.
                    while written_number < number:
                        written_number, written_row = next(written)
                    if written_row[place].data_type == "f":
                        raise ValueError(
                            f"cell {cell.coordinate} holds a formula with no saved result. "
                            "Open the workbook in a spreadsheet program and save it"
                        )
            yield cells


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' if value.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    # A spreadsheet shows 15 digits; beyond them is the noise of binary fractions, as in 0.1 + 0.2.
    whole, _, fraction = f"{Decimal(abs(value) if isinstance(value, int) else f'{abs(value):.15g}'):f}".partition(".")
    if zeros := _ZEROS.fullmatch(cell.number_format or ""):
        whole, fraction = whole.zfill(len(zeros[1])), fraction.ljust(len(zeros[2] or ""), "0")
    return ("-" if value < 0 else "") + whole + ("." + fraction if fraction else "")

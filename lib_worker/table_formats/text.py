"""Tables in text files: CSV, TSV and JSON Lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from lib_worker import jsonio, saved_text

DELIMITERS = ",;\t|"
_SAMPLE = 1 << 14

IsHeader = Callable[[list[str]], bool]


def _from_header(sample: str, delimiter: str, is_header: IsHeader) -> list[list[str]]:
    rows = filter(None, csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True))
    return list(itertools.dropwhile(lambda cells: not is_header(cells), rows))[:50]


def _delimiter_of(sample: str, is_header: IsHeader) -> str:
    """Only what divides the header can be the delimiter; clevercsv decides where that leaves a choice."""
    readings = {each: _from_header(sample, each, is_header) for each in DELIMITERS}
    possible = [each for each, rows in readings.items() if rows and len(rows[0]) > 1]
    if len(possible) == 1:
        return possible[0]
    even = [each for each in possible if len(set(map(len, readings[each]))) == 1]
    if len(fitting := [each for each in even if '"' not in "".join(readings[each][0])]) > 1:
        raise ValueError(
            f"both {fitting[0]!r} and {fitting[1]!r} divide it evenly. Set `delimiter`, or name its `columns`"
        )
    import clevercsv

    dialect = clevercsv.Detector().detect(sample, delimiters=possible or list(DELIMITERS))
    return dialect.delimiter if dialect and dialect.delimiter else [*possible, ","][0]


def delimited(path: Path, encoding: str | None, delimiter: str | None, is_header: IsHeader) -> Iterator[list[str]]:
    """The cells of each row, empty rows included."""
    rest = saved_text.lines(path, encoding)
    head, size = [], 0
    for line in rest:
        head.append(line)
        if (size := size + len(line)) > _SAMPLE:
            break
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\r?\n?', head[0], re.IGNORECASE)):
        delimiter, head[0] = delimiter or declared[1], "\n"
    sample = "".join(head)[: 2 * _SAMPLE]
    delimiter = delimiter or _delimiter_of(sample, is_header)
    as_written = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter)
    header = next((row for row in as_written if len(row) > 1 and is_header([name.strip(' "') for name in row])), [])
    spaced = {name[0] for name in header[1:] if name} == {" "}
    reader = csv.reader(itertools.chain(head, rest), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    read = 0
    try:
        for cells in reader:
            read += 1
            yield cells
    except csv.Error as error:
        raise ValueError(
            f"row {read + 1} cannot be read ({error}). Close its quotes, and double any quote inside a cell"
        ) from None


def _exact(text: str) -> float | str:
    """A number that a float would change stays text."""
    number = float(text)
    return number if Decimal(repr(number)) == Decimal(text) else text


def json_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the number of its line."""
    decoder = json.JSONDecoder(
        object_pairs_hook=jsonio.without_repeats, parse_float=_exact, parse_constant=jsonio.finite
    )
    for number, line in enumerate(saved_text.lines(path, encoding), 1):
        if line.strip():
            try:
                values = decoder.decode(line)
            except RecursionError:
                raise ValueError(f"row {number} is nested too deeply") from None
            except (ValueError, ArithmeticError) as error:
                cause = jsonio.mistake(error) if isinstance(error, json.JSONDecodeError) else error
                raise ValueError(f"row {number} is not valid JSON ({cause}). Write one object on each line") from None
            if not isinstance(values, dict):
                raise ValueError(f"row {number} is not a JSON object. Write one object, in braces, on each line")
            yield number, values

"""Tables in text files: CSV, TSV and JSON Lines."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from lib_worker import jsonio

MAX_LINE_CHARACTERS = 1 << 24
DELIMITERS = ",;\t|"
_SAMPLE = 1 << 14
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_CODE_PAGES = [*(f"cp125{n}" for n in range(8)), "cp874", "cp932", "cp949", "gb18030", "big5", "mac_roman", "cp850"]
_WORD = re.compile(rb"[^\s,;|\"]+")
_SAVE_AS = "Save the file as UTF-8, or set `encoding`"

IsHeader = Callable[[list[str]], bool]


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding, newline="") as file:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise ValueError(f"a line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
            if "\0" in line:
                raise ValueError(f"it holds NUL bytes, so it is binary, damaged, or UTF-16 without a mark. {_SAVE_AS}")
            yield line


def _encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    utf8_line, other_line, words = 0, 0, dict[bytes, None]()
    for number, line in enumerate(_lines(path, "latin-1"), 1):
        if not line.isascii():
            data = line.encode("latin-1")
            try:
                data.decode()
                utf8_line = number
            except UnicodeDecodeError:
                other_line = other_line or number
                if len(words) < 2000:
                    words.update((word, None) for word in _WORD.findall(data) if not word.isascii())
    if utf8_line and other_line:
        raise ValueError(f"line {utf8_line} is UTF-8 and line {other_line} is not. {_SAVE_AS}")
    return _code_page(b" ".join(words) + b" ", other_line) if other_line else "utf-8"


def _code_page(words: bytes, line: int) -> str:
    """chardet's verdict on the words outside ASCII. A few letters prove little, so a close call is no verdict."""
    import chardet

    ranked = chardet.detect_all(words, ignore_threshold=True, include_encodings=_CODE_PAGES, compat_names=False)
    scores: dict[str, tuple[float, str]] = {}
    for guess in ranked:
        if name := guess["encoding"]:
            scores.setdefault(words.decode(name, "replace"), (guess["confidence"], name))
    (best, name), (second, _), *_ = [*scores.values(), (0, "cp1252"), (0, "cp1252")]
    western, _ = scores.get(words.decode("cp1252", "replace"), (0, ""))
    if western > 0.4 * best:
        return "cp1252"
    if best > max(3 * second, 0.03):
        return name
    raise ValueError(f"line {line} is not UTF-8, and its encoding is uncertain. {_SAVE_AS} (perhaps to {name!r})")


def lines(path: Path, encoding: str | None) -> Iterator[str]:
    encoding = encoding or _encoding_of(path)
    try:
        for line in _lines(path, encoding):
            yield line.removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"it is not valid {encoding} throughout. {_SAVE_AS}") from None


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
    rest = lines(path, encoding)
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


def _no_constant(text: str) -> None:
    raise ValueError(f"{text} is not a JSON value")


def json_lines(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the number of its line."""
    decoder = json.JSONDecoder(
        object_pairs_hook=jsonio._without_repeats, parse_float=_exact, parse_constant=_no_constant
    )
    for number, line in enumerate(lines(path, encoding), 1):
        if line.strip():
            try:
                values = decoder.decode(line)
            except RecursionError:
                raise ValueError(f"row {number} is nested too deeply") from None
            except (ValueError, ArithmeticError) as error:
                cause = getattr(error, "msg", error)
                raise ValueError(f"row {number} is not valid JSON ({cause}). Write one object on each line") from None
            if not isinstance(values, dict):
                raise ValueError(f"row {number} is not a JSON object. Write one object, in braces, on each line")
            yield number, values

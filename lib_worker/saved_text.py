"""Text files as people save them: in Unicode, or in a code page. Which code page is never guessed."""

import re
from collections.abc import Iterator
from pathlib import Path

MAX_LINE_CHARACTERS = 1 << 24
NAME_IT = "Set `encoding`, or save the file as UTF-8."
_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_SIGNS, _QUOTES = "€£§°\u2013\u2014\xa0", "„“”\u2019"
# All but what the Latin code pages of Windows share. A sign within a word may be a letter in a Mac or DOS file.
_AMBIGUOUS = re.compile(
    rf"[^\0-\x7fÄÖÜäöüßÉéÓó{_SIGNS}{_QUOTES}]"
    rf"|[{_SIGNS}](?:(?=[A-Za-z])|(?<=[A-Za-z].))|[{_QUOTES}](?<=[A-Za-z].)(?=[a-z])"
)
# UTF-8 that was added to a Windows file, as in "MÃ¼ller".
_GARBLED = re.compile(rb"[a-z][\xc2-\xc5][\x80-\xbf]|[\xc2-\xc5][\x80-\xbf][a-z]|\xe2[\x80\x82]")


class EncodingError(ValueError):
    """Callers add the fix, since only some of them have a setting for it."""


def _encoding(data: bytes, code_page: str = "cp1252") -> str:
    if data.isascii():
        return "ascii"  # spares most commands the import
    import chardet

    found = chardet.detect(data, include_encodings=[*_UNICODE, code_page], compat_names=False, no_match_encoding=None)
    return found["encoding"] or "utf-8"


def _sample(path: Path) -> bytes:
    """From the first bytes outside ASCII, which may be far down the file."""
    with path.open("rb") as file:
        while (block := file.read(1 << 16)) and block.isascii():
            pass
        return block + file.read(1 << 16)


def for_display(data: bytes) -> str:
    """Never refuses, so it is only for text whose bytes are kept too: a preview, or a mail's header."""
    return data.decode(_encoding(data), errors="replace")


def lines(path: Path, code_page: str | None = None) -> Iterator[str]:
    """Each line, with its line end as written. `code_page` is for a file that is not Unicode."""
    encoding = _encoding(_sample(path), code_page or "cp1252")
    try:
        with path.open(encoding=encoding, newline="") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise ValueError(f"line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
                if "\0" in line:
                    raise ValueError("it holds NUL bytes: it is binary, damaged, or UTF-16 with no mark. Use UTF-8")
                if not line.isascii() and encoding.startswith("cp125"):
                    _refuse_doubt(number, line, encoding, named=bool(code_page))
                yield line.removeprefix("\ufeff")  # files that were joined have a mark in the middle
    except UnicodeError:
        raise EncodingError(f"its encoding is neither Unicode nor {code_page or 'cp1252'} throughout") from None


def _refuse_doubt(number: int, line: str, encoding: str, *, named: bool) -> None:
    if _GARBLED.search(line.encode(encoding)):
        raise ValueError(f"line {number} is UTF-8 and other lines are not. Save all of it in one encoding")
    if not named and (found := _AMBIGUOUS.search(line)):
        raise EncodingError(
            f"it is not Unicode, and line {number} has a character that is {found[0]!r} in cp1252 "
            "(Windows, Western Europe) and another in other code pages"
        )

"""Text files as people save them: in Unicode, or in a Windows code page."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

MAX_LINE_CHARACTERS = 1 << 24
_UNICODE = ("utf-8", "utf-8-sig", "utf-16")
_USUAL = "cp1252"
_RIVALS = (*(f"cp125{n}" for n in range(8)), "cp874", "cp932", "cp949", "gb18030", "big5", "mac_roman", "cp850")
_WORD = re.compile(rb"[^\s,;|\"]+")
_GARBLED = re.compile("[ÂÃ][\xa1-\xbf]|ÃŸ|â€|â‚¬")  # as in "MÃ¼ller": UTF-8 that was added to a Windows file


class EncodingError(ValueError):
    """Callers add the fix, since only some of them have a setting for it."""


def _lines(path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding, newline="") as file:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise ValueError(f"a line is over the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield line


def _sample(path: Path) -> bytes:
    """The words outside ASCII. The first may be far down the file, and the text between them drowns the evidence."""
    raw = (line.encode("latin-1") for line in _lines(path, "latin-1") if not line.isascii())
    words = (word + b" " for line in raw for word in _WORD.findall(line) if not word.isascii())
    return b"".join(dict.fromkeys(itertools.islice(words, 5000)))


def _encoding(path: Path, code_page: str | None) -> str:
    if not (sample := _sample(path)):
        return "ascii"  # spares most commands the import
    import chardet

    candidates = [*_UNICODE, *([code_page] if code_page else _RIVALS)]
    ranked = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=candidates, compat_names=False, no_match_encoding=None
    )
    # A few letters fit several code pages, so an unusual one must be asked for; a likely rival means refusal.
    best = ranked[0]
    for guess in ranked:
        name = guess["encoding"]
        if name and (code_page or name in (*_UNICODE, _USUAL)) and guess["confidence"] >= 0.4 * best["confidence"]:
            return name
    perhaps = f" (perhaps it is {best['encoding']})" if best["encoding"] else ""
    raise EncodingError(f"its encoding seems to be neither Unicode nor {code_page or 'Windows-1252'}{perhaps}")


def lines(path: Path, code_page: str | None = None) -> Iterator[str]:
    """Each line, with its line end as written. `code_page` is for a file that is not Unicode."""
    encoding = _encoding(path, code_page)
    try:
        for number, line in enumerate(_lines(path, encoding), 1):
            if encoding == _USUAL and _GARBLED.search(line):
                raise ValueError(f"line {number} is UTF-8 and other lines are not. Save all of it in one encoding")
            if "\0" in line:
                raise ValueError("it holds NUL bytes: it is binary, damaged, or UTF-16 with no mark. Save it as UTF-8")
            yield line.removeprefix("\ufeff")  # files that were joined have a mark in the middle
    except UnicodeError:
        raise EncodingError(f"its encoding is not {encoding} throughout") from None

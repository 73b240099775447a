"""The items of a file, read one at a time."""

import codecs
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lib_worker import jsonio, saved_text, tables
from lib_worker.errors import FobError


def read(path: Path, reading: dict[str, Any]) -> Iterator[Any]:
    """Raises FobError, after the items that come before the fault."""
    try:
        if tables.is_table(path):
            yield from (jsonio.plain(row.values) for row in tables.read_rows(path, **reading))
        elif path.suffix.lower() == ".json":
            yield from _array_entries(path)
        elif path.suffix.lower() == ".zip":
            yield from _zip_entries(path)
        else:
            lines = saved_text.lines(path, reading.get("encoding"))
            yield from (line.rstrip("\r\n") for line in lines if line.strip())
    except saved_text.EncodingError as error:
        raise FobError(f"{path.name}: {error}. {saved_text.NAME_IT}") from None
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise FobError(f"{path.name}: {error}") from None
    except RecursionError:
        raise FobError(f"{path.name}: an entry is nested too deeply") from None


def _array_entries(path: Path) -> Iterator[Any]:
    import ijson

    with path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
        events = ijson.parse(file)
        try:
            if next(events)[1] != "start_array":
                raise ValueError("it must hold one JSON array, in [ ]. Name a file of JSON lines .jsonl")
            # Not ijson's use_float, under which a long whole number is an error.
            for entry in ijson.items(events, "item"):
                yield json.loads(json.dumps(entry, default=float, allow_nan=False))
        except ijson.JSONError as error:
            raise ValueError(f"it is not valid JSON in UTF-8: {str(error).splitlines()[0]}") from None


def _zip_entries(path: Path) -> Iterator[dict[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            left_by_finder = entry.filename.startswith("__MACOSX/") or entry.filename.endswith(".DS_Store")
            if not entry.is_dir() and not left_by_finder:
                yield {"name": entry.filename, "size": entry.file_size}

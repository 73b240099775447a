"""JSON as fob reads and writes it."""

import json
import math
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any

from lib_worker.errors import DefinitionError

MAX_DEFINITION_BYTES = 1 << 20


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


_COMPACT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain)
_INDENTED = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_plain, indent=2)


def encode(value: Any, *, indent: bool = False) -> bytes:
    """UTF-8 JSON. Decimals, dates, paths and models become text or objects; anything else raises."""
    # A file name that is not UTF-8 holds lone surrogates; backslashreplace writes them as JSON escapes.
    return (_INDENTED if indent else _COMPACT).encode(value).encode("utf-8", "backslashreplace")


def plain(value: Any) -> Any:
    """The value as it will be after being stored and read back."""
    return json.loads(encode(value).decode())


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice; keep one")
        found[key] = value
    return found


def finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a number that JSON allows")
    return number


def mistake(error: json.JSONDecodeError) -> str:
    """What is wrong, in plain words for the slips that people often make."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return "it is empty"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments; remove this one"
    if before.endswith(",") and rest.startswith(("}", "]")):
        return f"remove the comma before {rest[0]!r}"
    if rest.startswith(tuple("'\u2018\u201c\u201d\u201e")):
        return 'use straight double quotes (")'
    if rest.startswith("```"):
        return "remove the line of backticks"
    return error.msg.removesuffix(" at")


def read_object(path: Path, shown_as: str) -> dict[str, Any]:
    """A JSON object that a person wrote, or an error that names the place of the mistake."""
    try:
        if path.stat().st_size > MAX_DEFINITION_BYTES:
            raise ValueError("the file is over the limit of 1 MB")
        found = json.loads(
            path.read_bytes(), object_pairs_hook=without_repeats, parse_float=finite, parse_constant=finite
        )
    except json.JSONDecodeError as error:
        raise DefinitionError(f"{shown_as}:{error.lineno}:{error.colno}: not valid JSON: {mistake(error)}.") from None
    except UnicodeDecodeError:
        raise DefinitionError(f"{shown_as}: the file is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise DefinitionError(f"{shown_as}: nested too deeply.") from None
    except (OSError, ValueError) as error:
        raise DefinitionError(f"{shown_as}: {error}.") from None
    if not isinstance(found, dict):
        raise DefinitionError(f"{shown_as}: expected one JSON object, in braces.")
    return found

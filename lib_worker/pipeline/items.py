"""Items, and what a processor's function can say about one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from lib_worker import jsonio

MAX_BYTES = 16 << 20
KEEP: Any = type("Keep", (), {"__repr__": lambda self: "KEEP"})()
"""The payload of a Result that gives none, since None is a payload too."""

ErrorKind = Literal[
    "src-queue-pop",
    "src-queue-commit-on-error",
    "src-queue-rollback-on-error",
    "src-queue-commit-on-drop",
    "next-queue",
]


@dataclass(slots=True)
class Item:
    id: str
    payload: Any
    tries: int
    headers: dict[str, Any]
    error: str | None = None
    """Why its last try failed."""


class Drop(Exception):
    """Remove the item from the pipeline."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    payload: Any = KEEP
    update: Mapping[str, Mapping[str, Any]] | None = None
    dst: int | str | None = None
    delay: float | None = None
    mature: datetime | float | None = None
    headers: Mapping[str, Any] | None = None
    drop: bool = False


@dataclass(frozen=True)
class ErrorEvent:
    on: ErrorKind
    elem: Item | None
    error: BaseException
    opts: dict[str, Any] | None = None


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value) or value < 0:
        raise ValueError(f"{name} must be a number, 0 or more, not {value!r}")
    return value


def due_time(now: float, delay: float | None, mature: datetime | float | None) -> float | None:
    """The not-before time in epoch seconds, or None if neither is given."""
    if isinstance(mature, datetime):
        return mature.timestamp()
    if mature is not None:
        return number("mature, if not a datetime,", mature) / 1000
    return None if delay is None else now + number("delay", delay)


def encode(what: str, value: Any) -> str:
    try:
        data = jsonio.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"the {what} cannot be stored as JSON: {error}") from None
    if len(data) > MAX_BYTES:
        raise ValueError(f"the {what} is over the limit of {MAX_BYTES >> 20} MB; put it in a file and pass the name")
    return data.decode()


def encode_headers(*layers: Mapping[str, Any] | None) -> str:
    merged: dict[str, Any] = {}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise TypeError(f"headers must be a dict, not a {type(layer).__name__}")
        merged.update(layer or {})
    return encode("headers", merged) if merged else "{}"

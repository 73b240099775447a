"""How stations connect: bin addresses, conveyors and line order. Pure, and light enough for `lines status`."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lib_worker.errors import DefinitionError, did_you_mean

BINS = ("input", "doing", "output", "failed", "done")
DISMISSED = "dismissed"
CODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
SUB_BIN = re.compile(r"\w[\w .-]{0,59}")
MOVE_FILES = "lib-worker:move_files"
ARCHIVE = "lib-worker:archive"
_DIGITS = re.compile(r"(\d+)")


def natural(name: str) -> list[Any]:
    """A sort key that puts INV-2 before INV-10."""
    parts: list[Any] = _DIGITS.split(name)
    parts[1::2] = map(int, parts[1::2])
    return parts


class Bin(NamedTuple):
    """The address `STATION/bin[/sub-bin]`."""

    station: str
    name: str
    sub: str = ""

    @classmethod
    def parse(cls, text: str) -> "Bin":
        parts = text.rstrip("/").split("/")
        if len(parts) not in (2, 3) or not CODE.fullmatch(parts[0]) or not all(map(SUB_BIN.fullmatch, parts[2:])):
            raise DefinitionError(f"{text!r} is not a bin. Write STATION/bin or STATION/bin/sub-bin, as in IN0/output.")
        if parts[1] not in (*BINS, DISMISSED):
            raise DefinitionError(f"{text!r}: there is no bin {parts[1]!r}.{did_you_mean(parts[1], BINS)}")
        return cls(*parts)

    def __str__(self) -> str:
        return "/".join(filter(None, self))


class Conveyor(NamedTuple):
    source: Bin
    target: Bin | None  # None for an archive step, which takes workpieces out of the bins


class Outline(NamedTuple):
    """What of a station decides its place on the floor."""

    code: str
    line: str
    dependencies: tuple[str, ...]
    conveyors: tuple[Conveyor, ...]

    @classmethod
    def of(cls, station: Mapping[str, Any]) -> "Outline":
        """From a station in its JSON form. A bin given by a template is not known yet, and is left out."""
        conveyors = []
        for step in station["steps"]:
            if step["slug"] in (MOVE_FILES, ARCHIVE):
                config = step.get("config") or {}
                moves = config.get("moves")
                for move in moves if isinstance(moves, list) else [config]:
                    if isinstance(move, dict) and (source := _literal_bin(move.get("source_bin"))):
                        conveyors.append(Conveyor(source, _literal_bin(move.get("target_bin"))))
        dependencies = tuple(station.get("dependencies") or ())
        return cls(station["short_code"], station["line"], dependencies, tuple(conveyors))


def _literal_bin(text: object) -> Bin | None:
    return Bin.parse(text) if isinstance(text, str) and "{{" not in text else None


def feeders(outlines: Iterable[Outline]) -> dict[str, set[str]]:
    """For each station, the others that it depends on or that a conveyor feeds it from."""
    known = list(outlines)
    before = {outline.code: set(outline.dependencies) for outline in known}
    for outline in known:
        for source, target in outline.conveyors:
            before[outline.code].add(source.station)
            if target and target.station in before:
                before[target.station].add(outline.code)
    return {code: (others & before.keys()) - {code} for code, others in before.items()}


def line_order(outlines: Iterable[Outline]) -> list[str]:
    """Codes with each station after its feeders, and otherwise in natural order."""
    waiting = feeders(outlines)
    order: list[str] = []
    while waiting:
        # Conveyors may form a loop, for rework; it is cut at its first code.
        ready = [code for code, others in waiting.items() if not others & waiting.keys()] or waiting
        order.append(min(ready, key=natural))
        del waiting[order[-1]]
    return order

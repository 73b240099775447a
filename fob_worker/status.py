"""A line's status table. Nothing here imports pydantic, so that `lines status` starts at once."""

from typing import Any

from fob_worker.link import known_definitions, station_files
from lib_worker import terminal
from lib_worker.bins import census
from lib_worker.errors import DefinitionError
from lib_worker.layout import BINS, Outline, line_order
from lib_worker.project import Project

Counts = dict[str, dict[str, int | None]]
"""By station, in line order, and then by bin."""


def outlines(project: Project, profile: str | None) -> list[Outline]:
    try:
        return [Outline.of(station) for station in station_files(project, profile)]
    except (KeyError, TypeError, AttributeError, DefinitionError):  # the full check can say what is wrong
        return [station.outline() for station in known_definitions(project, profile).stations.values()]


def stations_of(project: Project, profile: str | None, line: str) -> list[str]:
    codes = line_order(outline for outline in outlines(project, profile) if outline.line == line)
    return codes or [station.short_code for station in known_definitions(project, profile).on_line(line)]


def gathering(project: Project, profile: str | None) -> list[str]:
    """The stations that gather by parent."""
    return [str(station.get("short_code")) for station in station_files(project, profile) if station.get("gather")]


def count(project: Project, stations: list[str]) -> Counts:
    return {code: census.counts(project, code) for code in stations}


def live(counts: Counts) -> dict[str, int]:
    return {name: sum(bins[name] or 0 for bins in counts.values()) for name in BINS if name != "done"}


def table(counts: Counts) -> str:
    rows: list[list[Any]] = [
        [code, *(bins[name] for name in BINS[:-1]), None if bins["done"] is None else f"({bins['done']})"]
        for code, bins in counts.items()
    ]
    header = ["STATION", *(name.upper() for name in BINS[:-1]), "(DONE)"]
    return terminal.table(header, [*rows, ["live", *live(counts).values(), None]])


def with_notes(text: str, notes: list[str]) -> str:
    return "\n".join([text, "", *map(terminal.inert, notes)]) if notes else text

"""Pausing and resuming. Steps in progress finish, and nothing more starts."""

from lib_worker.running.floor import Floor


def stations_named(floor: Floor, line: str | None, station: str | None) -> list[str]:
    """One station, a line's, or else all."""
    definitions = floor.crew.definitions
    if station is not None:
        return [definitions.station(station).short_code]
    return list(definitions.stations) if line is None else [each.short_code for each in definitions.on_line(line)]


def set_paused(floor: Floor, paused: bool, line: str | None = None, station: str | None = None) -> list[str]:
    codes = stations_named(floor, line, station)
    for code in codes:
        floor.driver(code).set_paused(paused)
    return codes

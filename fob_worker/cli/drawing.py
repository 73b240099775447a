"""A line as a drawing: each station, what starts it, its steps, and where its bins lead."""

from collections.abc import Iterator

from lib_worker.definitions import Definitions, Station
from lib_worker.layout import ARCHIVE, MOVE_FILES
from lib_worker.terminal import inert


def draw(definitions: Definitions, line: str) -> str:
    stations = definitions.on_line(line)
    ways: dict[str, list[tuple[str, str]]] = {}
    for station in definitions.stations.values():
        for source, target in station.outline().conveyors:
            taker = definitions.stations.get(target.station, station) if target else station
            to = str(target).removesuffix("/input") if target else f"{station.short_code}, out of the bins"
            ways.setdefault(source.station, []).append(
                (str(source).partition("/")[2], to if taker.line == line else f"{to} (line {taker.line})")
            )
    lines = [f"{line}  {definitions.lines[line].name}".rstrip()]
    for station in stations:
        lines += ["", *_station(station, sorted(ways.get(station.short_code, [])))]
    return "\n".join(map(inert, lines))


def _station(station: Station, ways: list[tuple[str, str]]) -> Iterator[str]:
    scheduled = station.schedule_cron and station.schedule_enabled
    triggers = ["watched"] * station.watch_enabled + [f"{station.schedule_cron} {station.schedule_timezone}"] * bool(
        scheduled
    )
    starts = (", ".join(triggers) or "by hand") if station.is_enabled else "disabled"
    yield "  ".join(filter(None, (station.short_code, station.name, f"[{starts}]")))
    if not ways and all(step.slug != ARCHIVE for step in station.steps):
        ways = [("output", "the end of the line")]
    for step in station.steps:
        if step.slug != MOVE_FILES:
            yield f" {'│' if ways else ' '}  {step.slug}"
    for number, (bin, to) in enumerate(ways, 1):
        yield f" {'└' if number == len(ways) else '├'}─ {bin} ─▶ {to}"

"""Workpieces as text. Whatever came from a workpiece is made inert, so it cannot pass for a line of fob's."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lib_worker import jsonio
from lib_worker.terminal import cut, duration, inert, local_time, some, table

Json = Mapping[str, Any]
RELATIVES = 20
_FILES = 50
_VALUE_WIDTH = 400


def compact(value: Any, width: int = _VALUE_WIDTH) -> str:
    return cut(jsonio.encode(value).decode(), width)


def _note(row: Json) -> str:
    if error := row["error"]:
        return cut(f"{error['name']}: {error['message']}".partition("\n")[0])
    if wait := row["waiting"]:
        return "goes on at the next run" if wait["signalled"] else cut(f"waiting: {wait['reason']}")
    return ""


def workpieces(rows: Sequence[Json], total: int, causes: Sequence[Json]) -> str:
    if not total:
        return "No workpieces."
    parts, now = [], datetime.now(UTC)
    if causes:
        groups = [(each["count"], each["station"], each["step"], cut(each["cause"], 200)) for each in causes]
        parts.append(table(("COUNT", "STATION", "STEP", "CAUSE"), groups))
    if rows:
        ages = (max((now - datetime.fromisoformat(row["since"])).total_seconds(), 0) for row in rows)
        cells = [(row["name"], row["bin"], duration(age), _note(row)) for row, age in zip(rows, ages, strict=True)]
        parts.append(table(("WORKPIECE", "BIN", "AGE", "NOTE"), cells))
    if total > len(rows):
        parts.append(f"{len(rows)} of {total} shown. Narrow the list, or raise --limit.")
    return "\n\n".join(parts)


def move(change: Json) -> str:
    return inert("  ".join(filter(None, (local_time(change["at"]), change["name"], change["bin"], change["note"]))))


def story(told: Json, root: Path, with_log: bool) -> str:
    facts = [(name, value) for name, value in _facts(told, root) if value]
    parts = [inert(told["id"]) + "\n" + "\n".join(f"  {name:<9} {inert(value)}" for name, value in facts)]
    parts += [f"{inert(title)}\n{textwrap.indent(body, '  ')}" for title, body in _sections(told, with_log)]
    return "\n\n".join(parts)


def _facts(told: Json, root: Path) -> Iterator[tuple[str, object]]:
    fate, wait = told["fate"] or {}, told["waiting"]
    where = f" at {fate.get('station')}" if told["state"] == fate.get("fate") and not told["position"] else ""
    yield "state", "gone from the bins" if told["state"] == "gone" else told["state"] + where
    yield "position", told["position"]
    yield "folder", (told["folder"] or fate.get("path") or "").removeprefix(f"{root}/")
    yield "uid", told["uid"]
    source = told["pointer"].get("source")
    yield "source", cut(source, _VALUE_WIDTH) if isinstance(source, str) else source and compact(source)
    yield "receipts", ", ".join(told["receipts"])
    yield "reason", told["state"] == "dismissed" and fate.get("reason")
    if wait and not wait["signalled"]:
        yield "waiting", wait["reason"]
        yield "since", local_time(wait["since"])
        yield "until", local_time(wait["until"]) or ("someone decides" if wait["approval"] else "a signal")
        for name, value in (wait["approval"] or {}).get("fields", {}).items():
            yield "field", f"{name} = {compact(value)}"
        yield "approvers", ", ".join((wait["approval"] or {}).get("approvers", ()))
    if parent := told["parent"]:
        yield "parent", f"{parent['id']} ({_whereabouts(parent)})"


def _whereabouts(link: Json) -> str:
    if link["state"] == "archived":
        return f"archived in {link['path']}"
    return str(link["position"] or link["state"])


def _sections(told: Json, with_log: bool) -> Iterator[tuple[str, str]]:
    if error := told["error"]:
        step = f" in {error['step']}" if error.get("step") else ""
        yield f"Error{step}", inert(cut(f"{error.get('name')}: {error.get('message')}", 4000), lines=True)
    if stays := told["journey"]:
        rows = [
            (stay["station"], local_time(stay["started"]), duration(max(stay["seconds"], 0)), stay["outcome"])
            for stay in stays
        ]
        yield "Journey", table(("STATION", "STARTED", "TOOK", "OUTCOME"), rows)
    if events := [event for event in told["events"] if with_log or "by" in event]:
        rows = [(local_time(each["ts"]), each["station"], each["event"], _details(each)) for each in events]
        yield "Log" if with_log else "Decisions", table(("WHEN", "STATION", "EVENT", "DETAILS"), rows)
    if files := told["files"]:
        listed = table(("NAME", "BYTES"), [(file["name"], file["size"]) for file in files[:_FILES]])
        yield _counted("Files", _FILES, len(files)), listed
    if outputs := told["outputs"]:
        yield "Outputs", "\n".join(inert(f"{slug}: {compact(value)}") for slug, value in outputs.items())
    for backend in told["backends"]:
        for each in backend["tables"]:
            title = f"{each['title']} ({backend['backend']} at {backend['station']})"
            yield title, table([column.upper() for column in each["columns"]], each["rows"])
    for key, title in ("children", "Children"), ("members", "Members"), ("gathered_into", "Gathered into"):
        if links := told[key]["items"]:
            listed = table(
                ("WORKPIECE", "NOW", "UID"), [(each["id"], _whereabouts(each), each["uid"]) for each in links]
            )
            yield _counted(title, len(links), told[key]["count"]), listed


def _counted(title: str, shown: int, count: int) -> str:
    return title if shown >= count else f"{title} (the first {shown} of {count}; --json has all)"


def _details(event: Json) -> str:
    own = {key: value for key, value in event.items() if key not in ("ts", "station", "wr", "event", "at")}
    return cut(
        ", ".join(f"{key}: {value if isinstance(value, str) else compact(value)}" for key, value in own.items()), 400
    )


def replay(report: Json) -> str:
    changed, parts = report["changed"], []
    if changed:
        rows = [(each["id"], each["before"], each["now"], cut(some(each["how"], 3), _VALUE_WIDTH)) for each in changed]
        parts += [table(("WORKPIECE", "BEFORE", "NOW", "HOW"), rows), ""]
    parts.append(f"{report['replayed']} replayed at {report['station']}; {len(changed)} would come out differently.")
    if count := report["outcome_only"]:
        parts.append(f"Of {count}, no copy from after the station is left, so only the outcome was compared.")
    if undecided := [f"{each['id']} ({cut(each['why'])})" for each in report["undecided"]]:
        parts.append(inert(f"No verdict on {some(undecided)}."))
    return "\n".join(parts)

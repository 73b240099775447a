"""Between a project's definition files and an orchestrator: what `push` sends and what `pull` writes."""

import re
from collections.abc import Iterable
from pathlib import Path

from fob_orc.differences import differing
from fob_orc.sendable import check_sendable
from fob_orc.shapes import Json
from lib_worker import jsonio
from lib_worker.definitions import Definitions, Line, Station, parse
from lib_worker.errors import DefinitionError, did_you_mean
from lib_worker.project import Project


class Files:
    """The project's lines and stations, every one checked, in the form that a push sends."""

    def __init__(self, project: Project) -> None:
        self.definitions = Definitions.load(project)
        # A line without a file is left out, so that pushing its stations does not move it to `local`.
        paths = project.definition_files("lines")
        written = {jsonio.read_object(path, shown)["code"]: shown for shown, path in paths.items()}
        self.lines = {code: self.definitions.lines[code].model_dump(exclude_unset=True) for code in written}
        self.stations = {code: one.model_dump(exclude_unset=True) for code, one in self.definitions.stations.items()}
        self._sources = {"line": written, "station": self.definitions.files}
        for code, station in self.stations.items():
            check_sendable(station, self.definitions.source(code))

    def pick(self, kind: str, name: str) -> Json:
        """By code, id or file name."""
        known = self.lines if kind == "line" else self.stations
        if name in known:
            return known[name]
        for code, fields in known.items():
            file = Path(self._sources[kind][code])
            if name == fields.get("id") or Path(name).name in (file.name, file.stem):
                return fields
        raise DefinitionError(f"No file for {kind} {name!r} in .orchestrator/{kind}s.{did_you_mean(name, known)}")

    def blame(self, message: str) -> str:
        """The orchestrator's complaint about a line or a station, as one about its file."""
        kind, _, code = message.partition(":")[0].partition(" ")
        file = self._sources.get(kind, {}).get(code)
        return message.replace(f"{kind} {code}", file, 1) if file else message


def pull(project: Project, kind: str, pushed: Iterable[Json]) -> list[Json]:
    """Write lines or stations to their files. A file that already says the same is not touched."""
    key = "code" if kind == "line" else "short_code"
    local: dict[Path, Line | Station] = {}
    for shown, path in project.definition_files(f"{kind}s").items():
        local[path] = _parse(kind, jsonio.read_object(path, shown), shown)
    by_code = {getattr(definition, key): path for path, definition in local.items()}
    by_id = {definition.id: path for path, definition in local.items()}
    fields_by_code = {fields[key]: fields for fields in pushed}
    changes = []
    for code, fields in fields_by_code.items():
        new = _parse(kind, fields, f"pushed {kind} {code}")
        renamed = by_id.get(new.id)
        file = by_code.get(code) or (
            renamed if renamed and getattr(local[renamed], key) not in fields_by_code else None
        )
        changed = _differences(local[file], new) if file else []
        action = "created" if not file else "updated" if changed else "unchanged"
        file = file or _free_name(project.definitions_dir / f"{kind}s", code, new.name if kind == "station" else "")
        shown = str(file.relative_to(project.root))
        change = {"kind": kind, "code": code, "action": action, "fields": changed, "file": shown}
        if action == "updated":  # the file may hold edits that were never pushed
            file.with_name(f"{file.name}.bak").write_bytes(file.read_bytes())
            change["backup"] = f"{shown}.bak"
        if action != "unchanged":
            draft = file.with_name(f".{file.name}.draft")
            draft.write_bytes(jsonio.encode(new.model_dump(exclude_defaults=True), indent=True) + b"\n")
            draft.replace(file)
        changes.append(change)
    return changes


def _parse(kind: str, fields: Json, source: str) -> Line | Station:
    return parse(Line, fields, source) if kind == "line" else parse(Station, fields, source)


def _differences(old: Line | Station, new: Line | Station) -> list[str]:
    before, after = old.model_dump(exclude={"id"}), new.model_dump(exclude={"id"})
    if "tags" in before:
        before["tags"] = sorted(set(before["tags"]))
    return differing(before, after)


def _free_name(folder: Path, code: str, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    words = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:60]
    stem = f"{code}__{words}" if words else code
    while (folder / f"{stem}.json").exists():
        stem += "_"
    return folder / f"{stem}.json"

"""Workpieces as steps see them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk, names
from lib_worker.layout import SUB_BIN

FileContent = bytes | str | Path


@dataclass
class NewWorkpiece:
    """A workpiece to create. A file is bytes, text or a Path to copy; its name may hold folders."""

    id: str
    source: Any = None
    files: Mapping[str, FileContent] = field(default_factory=dict)
    key: str | None = None
    pointer: Mapping[str, Any] = field(default_factory=dict)
    """More fields for its pointer.json."""

    @property
    def known_by(self) -> str:
        return str(self.id if self.key is None else self.key)


class Workpiece:
    """One unit of work: a folder that a step may change freely."""

    def __init__(self, folder: str, pointer: dict[str, Any], log: Callable[[str, dict[str, Any]], None]) -> None:
        self._folder = folder
        self._log = log
        self.pointer = pointer
        self.id: str = pointer["workpiece_id"]
        self.uid: str = pointer["uid"]
        self.routed_to = ""

    def __repr__(self) -> str:
        return f"<Workpiece {self.id}>"

    @property
    def path(self) -> Path:
        """The working copy."""
        return Path(self._folder)

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """What earlier steps returned, at this station and before it, by slug."""
        try:
            return dict(json.loads(disk.read(f"{self._folder}/{names.OUTPUTS}")))
        except FileNotFoundError:
            return {}

    def read_json(self, name: str) -> Any:
        return json.loads(disk.read(f"{self._folder}/{names.check_inside(name)}"))

    def write_json(self, name: str, value: Any) -> None:
        path = f"{self._folder}/{names.check_writable(name)}"
        if "/" in name:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        disk.write(path, jsonio.encode(value) + b"\n")

    def log(self, event: str, **fields: Any) -> None:
        """Add a line to the workpiece's log.jsonl."""
        self._log(event, fields)

    def route(self, name: str) -> None:
        """Send the workpiece, or its children, to the sub-bin `output/<name>/`."""
        if not SUB_BIN.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a sub-bin. Use up to 60 letters, digits, spaces, '.', '-' and '_'")
        self.routed_to = name


class Workpieces(list[Workpiece]):
    """What a gathering step gets: read-only members, in natural order of id."""

    parent: str | None = None
    """The id of the workpiece that they were split from, with `gather.by: parent`."""
    missing: list[str]
    """The ids of siblings that had not arrived at the time-out."""

"""When watchers and callbacks are next due, and why. Only a hint, kept out of the journal so that polls add nothing."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lib_worker import jsonio
from lib_worker.bins import disk
from lib_worker.workflow.errors import Paused

FILE = ".workflow-waits.json"
FORMAT = 1


def read(folder: Path) -> dict[str, Any]:
    """`[until, reason]` by the id of the action or workflow that waits."""
    try:
        found = json.loads(disk.read(folder / FILE))
    except (FileNotFoundError, ValueError):
        return {}
    return dict(found["waits"]) if found.get("format") == FORMAT else {}


class Waits:
    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self._folder = folder
        self._clock = clock
        self._known = read(folder)
        self._present: dict[str, Any] = {}

    def pause(self, id: str, until: float | None, reason: str) -> Paused:
        self._present[id] = [until, reason]
        return Paused(until, reason)

    def hold(self, id: str) -> None:
        """Pause again if this one's time has not come."""
        until, reason = self._known.get(id, (None, ""))
        if until is not None and until > self._clock():
            raise self.pause(id, until, reason)

    def hurry(self) -> None:
        """Make everything due."""
        self._known = {}

    def save(self) -> None:
        """End a round: what did not pause in it waits no longer."""
        self._known, self._present = self._present, {}
        if self._known:
            disk.write(self._folder / FILE, jsonio.encode({"format": FORMAT, "waits": self._known}))
        else:
            disk.remove(self._folder / FILE)

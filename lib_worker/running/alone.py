"""A `ctx` outside any station, for trying a flow on its own."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from lib_worker.context import Claim, Context, WorkRecord
from lib_worker.errors import FobError
from lib_worker.reports import Document
from lib_worker.steps import Step
from lib_worker.workpiece import NewWorkpiece


class _Alone:
    station = ""
    attempt = 1
    dry_run = False
    timeout_seconds: float | None = None

    def __init__(self, folder: Path, find_step: Callable[[str], Step]) -> None:
        self.root = Path.cwd()
        self.station_folder = str(folder)
        self.work_record = WorkRecord(str(uuid.uuid4()), {})
        self._find_step = find_step

    def identity(self) -> str:
        return self.work_record.id

    def signal(self, slot: str) -> Any:
        return None

    def state_dir(self, slot: str) -> Path:
        folder = Path(self.station_folder, "state")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def checkpoint(self) -> None:
        """Nothing resumes from here, so nothing need be kept."""

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        raise FobError("Workpieces can be created only at a station. Run this with `fob-worker stations run`.")

    def claim(self, notes: Mapping[str, str]) -> dict[str, Claim]:
        raise FobError("Keys can be claimed only at a station. Run this with `fob-worker stations run`.")

    def attach(self, document: Document | str) -> None:
        """There is no work record to attach it to."""

    def time_limit(self, seconds: float | None) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def find_step(self, slug: str) -> Step:
        return self._find_step(slug)

    def mask(self, text: str) -> str:
        return text


def context(folder: Path, find_step: Callable[[str], Step]) -> Context:
    return Context(_Alone(folder, find_step), "", "")

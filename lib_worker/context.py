"""`ctx`: what a step knows of its run, and what it can ask of the worker."""

import base64
import hashlib
import logging
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from lib_worker.bins import names
from lib_worker.reports import MAX_ATTACHMENT_BYTES, Document
from lib_worker.workpiece import FileContent, NewWorkpiece

if TYPE_CHECKING:
    from lib_worker.steps import Step


class WorkRecord(NamedTuple):
    id: str
    step_outputs: dict[str, Any]


class Claim(NamedTuple):
    holder: str
    """The id of the workpiece that holds the key."""
    note: str


class StepLog(logging.LoggerAdapter[logging.Logger]):
    """A logger that can also be called like `print`."""

    def __call__(self, *words: object) -> None:
        self.info(" ".join(map(str, words)))


class Host(Protocol):
    """The try that a step is called in: for one workpiece, one gathering or one run."""

    root: Path
    station: str
    station_folder: str
    work_record: WorkRecord
    attempt: int
    dry_run: bool
    timeout_seconds: float | None

    def identity(self) -> str: ...
    def signal(self, slot: str) -> Any: ...
    def state_dir(self, slot: str) -> Path: ...
    def checkpoint(self) -> None: ...
    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]: ...
    def claim(self, notes: Mapping[str, str]) -> dict[str, Claim]: ...
    def attach(self, document: Document | str) -> None: ...
    def time_limit(self, seconds: float | None) -> AbstractContextManager[None]: ...
    def find_step(self, slug: str) -> "Step": ...
    def mask(self, text: str) -> str: ...


class Context:
    """Its methods may be called from any thread of the step, but not from a process that the step forks."""

    log = StepLog(logging.getLogger("fob.step"))

    def __init__(self, host: Host, slot: str, slug: str, scope: tuple[str, ...] = ()) -> None:
        self.host = host
        self._slot = slot
        self._slug = slug
        self._scope = scope

    @property
    def work_record(self) -> WorkRecord:
        return self.host.work_record

    @property
    def station(self) -> str:
        """The station's code."""
        return self.host.station

    @property
    def attempt(self) -> int:
        """Which try this is, from 1."""
        return self.host.attempt

    @property
    def dry_run(self) -> bool:
        """True under `steps run` and `stations replay`: leave the outside world alone."""
        return self.host.dry_run

    @property
    def timeout_seconds(self) -> float | None:
        return self.host.timeout_seconds

    @property
    def signal(self) -> Any:
        """The data of the signal that woke this step, or None."""
        return self.host.signal(self._slot)

    @property
    def idempotency_key(self) -> str:
        """The same for every try of this step on this workpiece, and different for anything else."""
        parts = (self.host.identity(), self.station, self._slot, *self._scope)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    @property
    def state_dir(self) -> Path:
        """This step's own folder, kept by each checkpoint until the step's work is finished."""
        folder = self.host.state_dir(self._slot)
        if self._scope:
            folder /= "job-" + hashlib.sha256(ascii(self._scope).encode()).hexdigest()[:16]
            folder.mkdir(exist_ok=True)
        return folder

    @property
    def station_dir(self) -> Path:
        """A folder of this station that lasts from run to run. fob does not sync or clear it."""
        folder = Path(self.host.station_folder, names.STATION_STATE)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def scoped(self, *names: str) -> "Context":
        """The context of a job inside this step, with its own `idempotency_key` and `state_dir`."""
        return Context(self.host, self._slot, self._slug, (*self._scope, *names))

    def checkpoint(self) -> None:
        """Make the working copy, `state_dir`, children and claims durable; a crash or a retry resumes from here."""
        self.host.checkpoint()

    def time_limit(self, seconds: float | None) -> AbstractContextManager[None]:
        """If the block outlasts `seconds`, the runner is killed and the try has timed out."""
        return self.host.time_limit(seconds)

    def create_workpiece(
        self, id: str, *, source: Any = None, files: Mapping[str, FileContent] | None = None, key: str | None = None
    ) -> bool:
        """Once per run: take a workpiece in, durably, unless its key is known. Otherwise: make a child."""
        return self.create_workpieces([NewWorkpiece(id, source, files or {}, key)])[0]

    def create_workpieces(self, workpieces: Iterable[NewWorkpiece | Mapping[str, Any]]) -> list[bool]:
        """`create_workpiece` in groups, for speed. A mapping holds that method's arguments."""
        return self.host.create(each if isinstance(each, NewWorkpiece) else NewWorkpiece(**each) for each in workpieces)

    def claim(self, key: str) -> str | None:
        """Take `key` for this workpiece, or return the id of the one that holds it at this station."""
        if key in (None, ""):
            raise ValueError(f"{key!r} cannot be claimed: all workpieces that lack a key would count as duplicates")
        held = self.claim_many({str(key): ""})
        return held[str(key)].holder if held else None

    def claim_many(self, notes: Mapping[str, str]) -> dict[str, Claim]:
        """Take each free key, keeping a note with it. Returns the keys that other workpieces hold."""
        return self.host.claim(notes)

    def attach_report(self, markdown: str) -> None:
        """Add to the work record's report."""
        self.host.attach(self._masked("A report", markdown))

    def attach_document(self, title: str, markdown: str) -> None:
        self.host.attach(self._document(title, self._masked("A document", markdown)))

    def attach_file(self, title: str, path: str | os.PathLike[str]) -> None:
        """Send a copy of a file to the orchestrator, with the work record."""
        file = Path(path)
        if file.stat().st_size > MAX_ATTACHMENT_BYTES:
            raise ValueError(f"{file.name} is over the limit of {MAX_ATTACHMENT_BYTES >> 20} MB for an attachment")
        data = self.host.mask(file.read_bytes().decode(errors="surrogateescape")).encode(errors="surrogateescape")
        document = self._document(title, base64.b64encode(data).decode())
        document["type"], document["filename"] = "file", self.host.mask(file.name)
        self.host.attach(document)

    def _masked(self, what: str, text: object) -> str:
        """Anything but text would stop the work record on its way, far from the step."""
        if not isinstance(text, str):
            raise TypeError(f"{what} must be text, not {type(text).__name__}")
        return self.host.mask(text)

    def _document(self, title: str, content: str) -> Document:
        title = self._masked("A title", title)
        return Document(id=str(uuid.uuid4()), title=title, type="markdown", step_slug=self._slug, content=content)

"""One workpiece's way through one station: from `input` to a working copy, and from there to a commit entry."""

import contextlib
import json
import os
import stat
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from lib_worker import faults, jsonio
from lib_worker.bins import disk, lineage, names, pointer
from lib_worker.bins.manifest import Entry, Move, Outcome
from lib_worker.bins.progress import CHECKPOINT, WAIT, Checkpoint, Progress, Waiting, fingerprint
from lib_worker.layout import DISMISSED
from lib_worker.reports import timestamp

if TYPE_CHECKING:
    from lib_worker.definitions import Retry

MAX_CRASHES = 3
START_AFRESH = "Start it again with `fob-worker workpieces retry --fresh`."


class Failure(TypedDict):
    name: str
    message: str
    stack: str
    step: str | None
    details: NotRequired[dict[str, Any]]


def read_error(folder: disk.StrPath) -> dict[str, Any] | None:
    """A failed workpiece's error.json; None if the file is missing or is not fob's."""
    try:
        error = json.loads(disk.read(f"{folder}/{names.ERROR_JSON}"))
    except (OSError, ValueError):
        return None
    return error if isinstance(error, dict) and "failed_at" in error else None


def new_scratch(station_folder: str) -> str:
    """A free path in staging, which recovery clears."""
    return f"{station_folder}/{names.STAGING}/{pointer.new_uid()}"


class Passage:
    def __init__(self, station_folder: str, name: str, run: str | None, bin: str = "input") -> None:
        self.station_folder = station_folder
        self.station = station_folder.rpartition("/")[2]
        self.name = name
        self.run = run
        self.folder = f"{station_folder}/{bin}/{name}"
        self.work = f"{station_folder}/doing/{name}"
        self.has_progress = False
        self.resumed: Checkpoint | None = None
        self.waited: Waiting | None = None
        self._pointer_bytes = b""

    @cached_property
    def progress(self) -> Progress:
        return Progress.of(self.folder)

    @cached_property
    def pointer(self) -> pointer.Pointer:
        return pointer.identify(self.folder)

    @cached_property
    def _status(self) -> os.stat_result:
        status = os.lstat(self.folder)
        if stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_IWUSR:
            os.chmod(self.folder, status.st_mode | stat.S_IWUSR)  # or it could not be renamed
        return status

    @property
    def inputs(self) -> tuple[tuple[str, str, int]]:
        return ((self.folder, self.pointer["uid"], self._status.st_ino),)

    @property
    def attempt(self) -> int:
        return self.waited["attempt"] if self.waited else 1

    def present(self) -> bool:
        try:
            return stat.S_ISDIR(self._status.st_mode) and disk.exists(f"{self.folder}/{names.POINTER}")
        except OSError:
            return False

    def look(self) -> dict[str, os.DirEntry[str]]:
        """Read what the input says of itself, and clear the marks of an earlier failure. Returns its own files."""
        files = {entry.name: entry for entry in os.scandir(self.folder)}
        if names.ERROR_JSON in files and read_error(self.folder):
            for name in names.ERROR_TEXT, names.ERROR_JSON:
                disk.remove(f"{self.folder}/{name}")
                files.pop(name, None)
        if files.pop(names.PROGRESS, None):
            self.open_progress()
            self.waited = self.progress.waiting()
        files.pop(names.LOG, None)
        files.pop(names.POINTER, None)
        return files

    def stage(self) -> None:
        """Make the working copy: the one that a checkpoint kept, or a fresh one."""
        files = self.look()
        self.pointer, self._pointer_bytes = pointer.read_pointer(self.folder)
        if self.has_progress and self._resume():
            return
        log = self.current_log() + self.event("station_started", {"attempt": self.attempt} if self.waited else None)
        try:
            os.mkdir(self.work)
        except (FileExistsError, FileNotFoundError):
            disk.remove(self.work)
            os.makedirs(self.work)
        disk.write_new(f"{self.work}/{names.LOG}", log)
        disk.write_new(f"{self.work}/{names.POINTER}", self._pointer_bytes)
        faults.point("stage.copying")
        disk.copy_entries(files.values(), self.work)
        faults.point("stage.copied")

    def _resume(self) -> bool:
        checkpoint = self.progress.checkpoint()
        if checkpoint and (checkpoint["station"], checkpoint["identity"]) != (self.station, self.pointer["uid"]):
            # Moved or copied here by hand: the state is of no use to these steps, but may tell of outside effects.
            disk.make_folder(f"{self.station_folder}/{names.KEPT}")
            disk.place(self.progress.folder, f"{self.station_folder}/{names.KEPT}/foreign-{self.pointer['uid']}")
            self.has_progress, self.waited = False, None
            return False
        if not checkpoint:
            self.progress.forget()
            return False
        if fingerprint(self.folder, checkpoint["input"])[1] != checkpoint["input"][1]:
            raise pointer.Damaged(f"Its files were edited after some steps had finished with them. {START_AFRESH}")
        if not os.path.isdir(self.progress.work):
            if pointer.identify(self.work)["uid"] != self.pointer["uid"]:
                raise pointer.Damaged(f"The working copy of its checkpoint is gone. {START_AFRESH}")
            disk.rename(self.work, self.progress.work)  # a full disk kept it from being put back
        log = pointer.continued(self.current_log(), self.progress.work)
        disk.write(f"{self.progress.work}/{names.LOG}", log + self.event("station_resumed", {"attempt": self.attempt}))
        # A try that was cut short on its way to the commit may have torn this. The checkpoint has what it adds.
        disk.remove(outputs := f"{self.progress.work}/{names.OUTPUTS}")
        if disk.exists(f"{self.folder}/{names.OUTPUTS}"):
            disk.copy_file(f"{self.folder}/{names.OUTPUTS}", outputs)
        disk.remove(self.work)
        disk.rename(self.progress.work, self.work)
        self.resumed = checkpoint
        return True

    def open_progress(self) -> Progress:
        folder = self.progress.folder
        if not self.has_progress:
            if disk.exists(folder) and (
                not stat.S_ISDIR(os.lstat(folder).st_mode)
                or any(each.is_symlink() for each in list(os.scandir(folder)))
            ):
                disk.place(folder, f"{self.folder}/not{names.PROGRESS}")
            os.makedirs(folder, exist_ok=True)
            self.has_progress = True
        return self.progress

    def event(self, event: str, fields: dict[str, Any] | None = None) -> bytes:
        return pointer.log_line(self.station, self.run, event, fields)

    def current_log(self) -> bytes:
        """The whole log so far: the input's, and that of earlier tries here."""
        log = pointer.read_log(self.folder)
        return pointer.continued(log, self.progress.folder) if self.has_progress else log

    def is_back_from_dismissal(self) -> bool:
        """Whether someone has moved it out of `dismissed`, and it has completed no station since."""
        with contextlib.suppress(OSError):
            log = pointer.read_log(self.folder) if self.has_progress else b""
            return b'"workpiece_dismissed"' in log.rpartition(b'"station_complete"')[2]
        return False

    def put_back(self) -> None:
        """End a try that came to no verdict: keep the working copy only if a checkpoint needs it."""
        if disk.exists(self.work):
            if self.progress.has_checkpoint() and not disk.exists(self.progress.work):
                disk.rename(self.work, self.progress.work)
            else:
                disk.remove(self.work)

    def _park(self, event: str, fields: dict[str, Any]) -> None:
        """Move the working copy into `.progress`, and its log up beside it, with one more event."""
        progress = self.open_progress()
        if disk.exists(self.work):
            if progress.has_checkpoint() and disk.exists(progress.work):
                disk.remove(self.work)
            else:
                disk.remove(progress.work)
                disk.rename(self.work, progress.work)
        try:
            log = pointer.continued(self.current_log(), progress.work)
        except OSError as error:
            if disk.is_full(error):
                raise
            log = b""  # not a plain file; it is set aside below
        disk.write(f"{progress.log}.next", log + self.event(event, fields))
        disk.rename(f"{progress.log}.next", progress.log)
        disk.remove(f"{progress.work}/{names.LOG}")

    def finish_copy(self, fields: dict[str, Any] | None) -> None:
        """Close the working copy's log, and undo any harm to its pointer."""
        disk.append(f"{self.work}/{names.LOG}", self.event("station_complete", fields))
        path = f"{self.work}/{names.POINTER}"
        try:
            intact = disk.read(path) == self._pointer_bytes or pointer.identify(self.work)["uid"] == self.pointer["uid"]
        except OSError:
            intact = False
        if not intact:
            disk.remove(path)
            disk.write_new(path, self._pointer_bytes)

    def to_done(self, keep_state: bool) -> tuple[list[Move], list[str]]:
        """The moves that make the input a receipt, as it came in, and the scratch that they leave."""
        receipt = (self.folder, f"{self.station_folder}/done/{self.name}", False)
        if not self.has_progress:
            return [receipt], []
        if keep_state:
            return [
                (self.progress.folder, f"{self.station_folder}/{names.KEPT}/{self.pointer['uid']}", False),
                receipt,
            ], []
        scratch = new_scratch(self.station_folder)
        return [(self.progress.folder, scratch, False), receipt], [scratch]

    def waiting(self, wait: Waiting, checkpoint: Checkpoint | None, event: str = "station_waiting") -> Entry:
        until = None if wait["until"] is None else timestamp(wait["until"])
        self._park(event, {"step": wait["step"], "reason": wait["reason"], "until": until})
        moves = [self.progress.stage(CHECKPOINT, checkpoint)] if checkpoint else []
        moves.append(self.progress.stage(WAIT, wait))
        hold = wait["until"] if wait["scope"] == "station" else None
        return Entry("waiting", moves, [self.progress.folder], self.inputs, note=wait["reason"], hold_until=hold)

    def after_error(self, failure: Failure, slot: str, retry: "Retry", *, crashed: bool = False) -> Entry:
        """Another try later, or `failed` when the tries are used up. A crash has its own count."""
        crashes = (self.waited["crashes"] if self.waited else 0) + crashed
        if crashes >= MAX_CRASHES or (not crashed and self.attempt - crashes >= retry.attempts):
            return self.failed(failure)
        now = time.time()
        wait = Waiting(
            until=now + (0 if crashed else retry.delay(self.attempt - crashes)),
            since=now,
            reason=f"try {self.attempt} failed: {failure['message']}",
            slot=slot,
            step=failure["step"] or "",
            attempt=self.attempt + 1,
            crashes=crashes,
            scope="workpiece",
            details={},
        )
        if self.waited and self.waited["slot"] == slot and "signal" in self.waited:
            wait["signal"] = self.waited["signal"]
        return self.waiting(wait, None, "station_retry")

    def failed(self, failure: Failure) -> Entry:
        self._park("station_failed", {"step": failure["step"], "error": failure["message"]})
        error: dict[str, Any] = {"failed_at": timestamp(), **failure, "attempts": self.attempt}
        error = error.pop("details", {}) | error
        text = (
            f"{failure['name']}: {failure['message']}\n\nWorkpiece: {self.pointer['workpiece_id']}\n"
            f"Station:   {self.station}\nStep:      {failure['step'] or '-'}\nTries:     {self.attempt}\n"
            f"Failed at: {error['failed_at']}\n\n{failure['stack']}"
        )
        files = {
            names.ERROR_JSON: jsonio.encode(error, indent=True) + b"\n",
            names.ERROR_TEXT: text.encode(errors="backslashreplace"),
        }
        for name, data in files.items():
            disk.write(f"{self.progress.folder}/{name}", data)
            if disk.exists(own := f"{self.folder}/{name}"):
                disk.place(own, f"{self.folder}/_{name}")
        return self._leave("failed", "failed", [*files], failure["message"])

    def dismissed(self, reason: str, **fields: Any) -> Entry:
        self._park("workpiece_dismissed", {"reason": reason, **fields})
        fate = lineage.fate(self.station_folder, self.run, self.pointer, "dismissed", reason=reason)
        return self._leave("dismissed", DISMISSED, [], reason)._replace(lines=[fate])

    def _leave(self, outcome: Outcome, bin: str, files: list[str], note: str) -> Entry:
        disk.remove(f"{self.progress.folder}/{WAIT}")
        log = f"{self.folder}/{names.LOG}"
        if disk.exists(log) and not stat.S_ISREG(os.lstat(log).st_mode):
            disk.place(log, f"{self.folder}/_{names.LOG}")
        moves = [(f"{self.progress.folder}/{name}", f"{self.folder}/{name}", True) for name in (names.LOG, *files)]
        moves.append((self.folder, f"{self.station_folder}/{bin}/{self.name}", False))
        return Entry(outcome, moves, [self.folder], self.inputs, note=note)

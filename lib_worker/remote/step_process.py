"""On a Dask worker's machine: the process that calls steps for one runner after another.

| The runner sends | This answers |
|---|---|
| `load`, step folders, environment; the code | |
| `find`, slugs | `found`, and the problem if there is one |
| `open`, facts of the try; the working copy | |
| `call`, slot, slug, config, outputs, signal | `changes` to each shared folder; `route`; `ended` |
| `close` | |

During a call it may also send `limit`, `limit over`, `attach` and `ask`, the last of which waits for an `answer`.
"""

import contextlib
import io
import itertools
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from lib_worker import jsonio
from lib_worker.bins import creating, disk, names
from lib_worker.context import Claim, Context, Host, WorkRecord
from lib_worker.discovery import Catalog, discover
from lib_worker.errors import FobError
from lib_worker.outcomes import Dismiss, Fail, Wait
from lib_worker.remote.mirror import Mirror
from lib_worker.remote.shipment import files_below
from lib_worker.remote.wire import PIECE, Wire
from lib_worker.reports import Document
from lib_worker.running.trying import failure_of
from lib_worker.steps import Step
from lib_worker.workpiece import NewWorkpiece, Workpiece

_CHILDREN_AT_ONCE = 256


class FarTry:
    """The `Host` behind `ctx` on the cluster: whatever needs the bins is a question to the runner."""

    def __init__(self, wire: Wire, catalog: Catalog, root: Path, folder: str, facts: dict[str, Any]) -> None:
        self.root = root
        self.station: str = facts["station"]
        self.work_record = WorkRecord(*facts["work_record"])
        self.attempt: int = facts["attempt"]
        self.dry_run: bool = facts["dry_run"]
        self.timeout_seconds: float | None = facts["timeout_seconds"]
        self._connection = wire
        self._may_talk = True
        self._catalog = catalog
        self._folder = folder
        self._home: str = facts["root"]
        self._lock = threading.RLock()
        self._numbers = itertools.count()
        self._signal = None
        self._mirrors: dict[str, Mirror] = {}
        self._workpiece = Workpiece(self._take("work", f"doing/{facts['name']}"), facts["pointer"], self._log)
        self._workpiece.routed_to = facts["route"]
        self._may_talk = False

    @property
    def _wire(self) -> Wire:
        """Between calls, a thread that a step has left running would take the runner's next message for its answer."""
        if not self._may_talk:
            raise FobError("This `ctx` or `workpiece` belongs to a step that has ended.")
        return self._connection

    def _take(self, name: str, below: str) -> str:
        mirror = Mirror(f"{self._folder}/{below}")
        os.makedirs(mirror.folder, exist_ok=True)
        mirror.receive(self._wire, f"{self._folder}/arriving")
        self._mirrors[name] = mirror
        return mirror.folder

    def call(self, slot: str, slug: str, config: dict[str, Any], outputs: dict[str, Any], signal: Any) -> None:
        self._may_talk = True
        self._signal = signal
        self._workpiece.outputs = outputs
        offered = {"workpiece": self._workpiece, "ctx": Context(cast(Host, self), slot, slug)}
        before = _state_of(self.root)
        try:
            try:
                with self.time_limit(self.timeout_seconds):
                    ending = "ok", self.find_step(slug).call(config, offered)
            except Wait as wait:
                details = jsonio.plain(wait.details)
                ending = "wait", {"until": wait.until, "scope": wait.scope, "reason": wait.reason, "details": details}
            except Dismiss as dismissal:
                ending = "dismiss", str(dismissal)
            if written := sorted(_state_of(self.root) - before):
                raise Fail(
                    f"Step {slug} wrote {written[0][0]} in the project's folder, of which Dask has only a passing "
                    "copy. Write to workpiece.path or to a temporary folder, or use the local executor."
                )
            self._send_changes()
        except BaseException as error:
            with contextlib.suppress(OSError, FobError):
                self._send_changes()  # the partial work
            failure = failure_of(error, slug)
            failure["stack"] = failure["stack"].replace(str(self.root), self._home)
            ending = "full" if disk.is_full(error) else "fail" if isinstance(error, Fail) else "error", failure
        os.chdir(self.root)
        sys.stdout.flush()
        with self._lock:
            self._wire.send("ended", *ending)
            self._may_talk = False

    def close(self) -> None:
        disk.remove(self._folder)

    def _send_changes(self) -> None:
        with self._lock:
            for name, mirror in self._mirrors.items():
                if name != "work":  # a step may clear its state by removing the folder
                    os.makedirs(mirror.folder, exist_ok=True)
                self._wire.send("changes", name)
                mirror.send(self._wire)
            if self._workpiece.routed_to:
                self._wire.send("route", self._workpiece.routed_to)

    def _tell(self, *message: Any) -> None:
        with self._lock:
            self._wire.send(*message)

    def _ask(self, *question: Any) -> Any:
        with self._lock:
            self._wire.send("ask", *question)
            return self._answer()

    def _answer(self) -> Any:
        _, answer, refusal = self._wire.receive()
        if refusal:
            raise FobError(refusal)
        return answer

    def _log(self, event: str, fields: dict[str, Any]) -> None:
        with self._lock:
            disk.append(self._workpiece.path / names.LOG, self._ask("log", str(event), fields).encode())

    @property
    def station_folder(self) -> str:
        raise Fail("ctx.station_dir is on the worker's disk, out of Dask's reach. Use the local executor.")

    def identity(self) -> str:
        return self._workpiece.uid

    def signal(self, slot: str) -> Any:
        return self._signal

    def state_dir(self, slot: str) -> Path:
        with self._lock:
            if (name := f"state-{slot}") not in self._mirrors:
                self._wire.send("ask", "state_dir", slot)
                self._take(name, name)
                self._answer()
            os.makedirs(folder := self._mirrors[name].folder, exist_ok=True)
            return Path(folder)

    def checkpoint(self) -> None:
        with self._lock:
            self._send_changes()
            self._ask("checkpoint")

    def create(self, workpieces: Iterable[NewWorkpiece]) -> list[bool]:
        made: list[bool] = []
        remaining = iter(workpieces)
        while True:
            children: list[Any] = []
            os.mkdir(folder := f"{self._folder}/children-{next(self._numbers)}")
            try:
                for new in itertools.islice(remaining, _CHILDREN_AT_ONCE):
                    key = None if new.key is None else str(new.key)
                    child = jsonio.plain([names.check_id(str(new.id)), new.source, key, dict(new.pointer)])
                    creating.write_files(f"{folder}/{len(children)}", new)
                    children.append(child)
            finally:  # those before a bad one are made, as they are on the worker
                with self._lock:
                    self._wire.send("ask", "create", children)
                    Mirror(folder).send(self._wire)
                    made += self._answer()
                disk.remove(folder)
            if len(children) < _CHILDREN_AT_ONCE:
                return made

    def claim(self, notes: Mapping[str, str]) -> dict[str, Claim]:
        return {key: Claim(*held) for key, held in self._ask("claim", list(notes.items())).items()}

    def attach(self, document: Document | str) -> None:
        self._tell("attach", document)

    @contextlib.contextmanager
    def time_limit(self, seconds: float | None) -> Iterator[None]:
        self._tell("limit", number := next(self._numbers), seconds)
        try:
            yield
        finally:
            self._tell("limit over", number)

    def find_step(self, slug: str) -> Step:
        return self._catalog.find(slug)

    def mask(self, text: str) -> str:
        return str(self._ask("mask", text))


def _state_of(root: Path) -> set[tuple[str, int, int]]:
    return {(name, (s := os.stat(root / name)).st_size, s.st_mtime_ns) for name in files_below(str(root))}


def serve(wire: Wire, folder: str) -> None:
    root = Path(folder, "project")
    root.mkdir()
    os.chdir(root)
    _, step_folders, environment = wire.receive()
    Mirror(str(root)).receive(wire, f"{folder}/arriving")
    os.environ.update(environment | dict(os.environ))
    catalog = discover(root, step_folders)
    while True:
        _, slugs = wire.receive()
        try:
            for slug in slugs:
                catalog.find(slug)
        except FobError as error:
            wire.send("found", str(error))
            continue
        wire.send("found", None)
        attempt = FarTry(wire, catalog, root, f"{folder}/try", wire.receive()[1])
        while (message := wire.receive())[0] == "call":
            attempt.call(*message[1:])
        attempt.close()


def main(folder: str, fd: str) -> None:
    connection = socket.socket(fileno=int(fd))
    connection.set_inheritable(False)
    os.register_at_fork(after_in_child=connection.close)
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    sys.stderr = sys.stdout
    steps = logging.getLogger("fob.step")
    steps.addHandler(logging.StreamHandler(sys.stdout))
    steps.setLevel(logging.INFO)
    steps.propagate = False
    wire = Wire(lambda: connection.recv(PIECE), connection.sendall)
    try:
        serve(wire, folder)
    except (EOFError, ConnectionError):
        os.killpg(0, signal.SIGKILL)
    except OSError as error:
        if not disk.is_full(error):
            raise
        # The runner reads this once it has sent all, so the rest is heard out.
        wire.send("ended", "full", "its disk is full.")
        while connection.recv(PIECE):
            pass


if __name__ == "__main__":
    main(*sys.argv[1:])

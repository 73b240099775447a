"""The link to an orchestrator in this process, on the project's own SQLite file."""

import contextlib
import logging
import threading
import time
from typing import TYPE_CHECKING

from fob_orc import limits
from fob_orc.errors import Refused
from fob_orc.shapes import Heartbeat, Instructions
from fob_orc.store.glance import archived_codes
from fob_worker.link import Orders
from fob_worker.link.base import Link
from lib_worker.definitions import Definitions
from lib_worker.errors import DefinitionError
from lib_worker.project import Project

if TYPE_CHECKING:
    from fob_orc.rules import Orchestrator
    from fob_orc.rules.workers import Worker

log = logging.getLogger("fob.link")


def disable(definitions: Definitions, codes: set[str]) -> Definitions:
    stations = {
        code: station.model_copy(update={"is_enabled": False}) if code in codes else station
        for code, station in definitions.stations.items()
    }
    return Definitions(definitions.lines, stations, definitions.files)


class EmbeddedLink(Link):
    remote = False

    def __init__(self, project: Project, location: str) -> None:
        # The worker lock already keeps this database to one worker, so the project needs no id of its own.
        super().__init__(project, location, "embedded", project.worker_dir / "outbox.jsonl")
        self.description = f"embedded orchestrator ({project.database.relative_to(project.root)})"
        self._lock = threading.RLock()
        self._opened: Orchestrator | None = None
        self._resources = contextlib.ExitStack()
        self._loaded: Definitions | None = None
        self._mirrored: Definitions | None = None
        self._archived: set[str] = set()

    def definitions(self) -> Definitions:
        self._loaded = Definitions.load(self.project)
        self._archived = archived_codes(self.project.database)
        self.outbox.filled.set()  # the sender pushes them, off this thread
        return disable(self._loaded, self._archived)

    @property
    def orchestrator(self) -> "Orchestrator":
        with self._lock:
            if not self._opened:
                from fob_orc.rules import Orchestrator

                self._opened = self._resources.enter_context(Orchestrator(self.project.database))
            return self._opened

    def calls(self) -> "Worker":
        with self._lock:
            if (loaded := self._loaded) and loaded is not self._mirrored:
                try:
                    self.orchestrator.definitions.mirror(loaded)
                except Refused as error:
                    message = "The orchestrator keeps the definitions that it had. %s"
                    log.error(message, error, extra={"event": "push_refused"})
                self._mirrored = loaded
        return self.orchestrator.worker(self.location, everywhere=True)

    def start(self, orders: Orders | None) -> None:
        super().start(orders)
        if orders:
            from fob_orc.scheduler import scheduling

            self._resources.enter_context(scheduling(self.orchestrator))

    def long_poll(self, heartbeat: Heartbeat) -> Instructions:
        from fob_orc.rules.workers import has_news

        deadline, rung = time.monotonic() + limits.POLL_SECONDS, threading.Event()
        with self.orchestrator.database.bell.listening(None, rung.set):
            while True:
                rung.clear()
                answer = self.calls().poll(heartbeat)
                if has_news(answer, heartbeat) or not rung.wait(deadline - time.monotonic()):
                    return answer

    def refresh(self) -> bool:
        if archived_codes(self.project.database) != self._archived:
            return True
        # `fob-orc` may have pushed a file that the daemon has not noticed yet, and be about to run it.
        with contextlib.suppress(DefinitionError):
            return Definitions.load(self.project) != self._loaded
        return False

    def _disconnect(self) -> None:
        self._resources.close()

"""What the embedded and the remote link share: the outbox, its sender, and the daemon's session."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from fob_orc.shapes import Heartbeat, Hello, Instructions, Session
from fob_worker.link import Orders
from fob_worker.link.sender import Sender
from fob_worker.outbox import Outbox
from lib_worker.definitions import Definitions
from lib_worker.project import Project
from lib_worker.reports import RunReport, asked_for

if TYPE_CHECKING:
    from fob_orc.rules import Orchestrator
    from fob_worker.link.session import WorkerSession

log = logging.getLogger("fob.link")


class WorkerCalls(Protocol):
    """The worker protocol, as both the rules and the HTTP client offer it."""

    def open_session(self, hello: Hello) -> Session: ...

    def close_session(self, session: str) -> None: ...

    def report(self, project_id: str, session_id: str | None, batch: Sequence[RunReport]) -> dict[str, str]: ...


class Link(ABC):
    description: str
    remote: bool

    def __init__(self, project: Project, location: str, project_id: str, outbox: Path) -> None:
        self.project, self.location, self.project_id = project, location, project_id
        self.outbox = Outbox(outbox)
        self.stopping = threading.Event()
        self._sender = Sender(self.outbox, self.calls, self._deliver)
        self._session: WorkerSession | None = None

    @abstractmethod
    def definitions(self) -> Definitions:
        """What this worker runs. Call it again to reload."""

    @property
    def orchestrator(self) -> "Orchestrator | None":
        """The rules, when they run in this process."""
        return None

    @abstractmethod
    def calls(self) -> WorkerCalls:
        """The orchestrator, ready to hear of runs."""

    @abstractmethod
    def long_poll(self, heartbeat: Heartbeat) -> Instructions: ...

    @abstractmethod
    def refresh(self) -> bool:
        """The orchestrator's definitions have changed. Whether that changes what this worker runs."""

    @abstractmethod
    def _disconnect(self) -> None: ...

    def write(self, report: RunReport) -> None:
        self.outbox.write(report)
        if self._session and report["status"] != "running" and asked_for(report):
            self._sender.hurry()

    def sync(self) -> None:
        self.outbox.sync()

    def close_interrupted(self) -> None:
        """Fail the runs that an earlier worker left unfinished. Call it after recovery, before any new run."""
        self.outbox.close_interrupted()

    def backlog(self) -> int:
        return self.outbox.backlog()

    @property
    def problem(self) -> str | None:
        """Why the orchestrator is not hearing from this worker, if it is not."""
        return self._sender.trouble.text or (self._session.trouble.text if self._session else None)

    def start(self, orders: Orders | None) -> None:
        """Deliver reports from now on and, given `orders`, take the location and pass on what is asked of it."""
        if orders:
            from fob_worker.link.session import WorkerSession

            session = WorkerSession(self, orders)
            session.open()
            self._session = session
            session.start()
        self._sender.start()

    def _deliver(self, batch: Sequence[RunReport]) -> dict[str, str]:
        return self.calls().report(self.project_id, self._session.id if self._session else None, batch)

    def stop(self, seconds: float) -> None:
        """Deliver what can be delivered in that time, and end the session. The rest waits for the next start."""
        if self.stopping.is_set():
            return
        deadline = time.monotonic() + seconds
        self.stopping.set()
        self._sender.stop(seconds)
        if self._session:
            self._session.close(max(deadline - time.monotonic(), 1))
        if waiting := self.backlog():
            message = "%d work record(s) wait in the outbox, and will be delivered after the next start. %s"
            log.warning(message, waiting, self.problem or "", extra={"event": "outbox_left"})
        self.outbox.close()
        self._disconnect()

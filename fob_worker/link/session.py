"""The daemon's session: a long poll that is also its heartbeat."""

import contextlib
import os
import secrets
import socket
import threading
from importlib.metadata import version
from typing import TYPE_CHECKING

from fob_orc.errors import Refused, Unavailable
from fob_orc.shapes import Heartbeat, Hello, Order
from fob_worker.link import Orders
from fob_worker.link.trouble import Trouble
from lib_worker.errors import FobError
from lib_worker.reports import RunReport, timestamp

if TYPE_CHECKING:
    from fob_worker.link.base import Link

_LOST = "The worker lost track of this run, as after a power cut. Its counts may be too low."
_FORGOTTEN = "The orchestrator does not know this worker's session, as after a restore. The worker opens it again."


class WorkerSession:
    def __init__(self, link: "Link", orders: Orders) -> None:
        self.id = "f" + secrets.token_hex(9)
        self.trouble = Trouble("session", "Triggers and schedules are on hold.", "The orchestrator answers again.")
        self._link, self._orders = link, orders
        self._opened = False
        self._revision = -1
        self._offered: list[str] = []
        self._cancelling: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="fob-session", daemon=True)

    def open(self) -> None:
        """Take the location. An orchestrator that is away is tried again once the thread runs."""
        try:
            self._say_hello()
        except Unavailable as error:
            self.trouble.note(error)

    def _say_hello(self) -> None:
        hello = Hello(
            id=self.id,
            project_id=self._link.project_id,
            hostname=socket.gethostname(),
            pid=os.getpid(),
            cwd=str(self._link.project.root),
            worker_version=version("fob-lines"),
        )
        self._link.calls().open_session(hello)
        self._opened = True

    def start(self) -> None:
        self._thread.start()

    def close(self, seconds: float) -> None:
        def say_goodbye() -> None:
            with contextlib.suppress(FobError):  # the session then expires by itself
                self._link.calls().close_session(self.id)
                self._thread.join()

        if self._opened:
            goodbye = threading.Thread(target=say_goodbye, name="fob-goodbye", daemon=True)
            goodbye.start()
            goodbye.join(seconds)

    def _run(self) -> None:
        while not self._link.stopping.is_set():
            try:
                if not self._opened:
                    self._say_hello()
                self._beat()
                self.trouble.clear()
            except Exception as error:
                if self._link.stopping.is_set():
                    return
                code = error.code if isinstance(error, Refused) else None
                if code in ("REPLACED", "LOCATION_IN_USE"):
                    self._orders.refused(str(error))
                    return
                if code == "NOT_FOUND" and self._opened:
                    self._opened, self._revision, error = False, -1, FobError(_FORGOTTEN)
                self._link.stopping.wait(self.trouble.note(error))

    def _beat(self) -> None:
        # In this order: a run's final report is in the outbox before the daemon lets go of it.
        held = self._orders.held() | self._link.outbox.runs(only_ordered=True)
        if self._cancelling:
            self._cancelling &= held | self._link.outbox.runs()
        heartbeat = Heartbeat(
            session_id=self.id, held=list(held), cancelling=list(self._cancelling), revision=self._revision
        )
        answer = self._link.long_poll(heartbeat)
        if self._link.stopping.is_set():
            return
        if answer["revision"] != self._revision:
            if self._link.refresh():
                self._orders.definitions_changed()
            self._revision = answer["revision"]
        for order in answer["run"]:
            self._orders.run(order["id"], order["station"], order["trigger"], order["step_overrides"])
        for id in answer["cancel"]:
            self._cancelling.add(id)
            self._orders.cancel(id)
        offered = [order["id"] for order in answer["run"]]
        if offered and offered == self._offered:
            self._link.stopping.wait(0.5)  # a daemon that is draining takes no runs, and must not spin on them
        self._offered = offered
        # A run that began after the heartbeat was sent is unaccounted for too, so look again.
        mine = self._orders.held() | self._link.outbox.runs() if answer["unaccounted"] else held
        for order in answer["unaccounted"]:
            if order["id"] not in mine:
                self._link.write(_ending(order))


def _ending(order: Order) -> RunReport:
    """Closes a run that nobody has. It changes nothing if the run's own final report got there first."""
    cancelled = order["status"] == "cancelled"
    report = RunReport(
        id=order["id"],
        station=order["station"],
        trigger=order["trigger"],
        status="cancelled" if cancelled else "failed",
        started_at=timestamp(),
        done_count=0,
        failed_count=0,
    )
    return report if cancelled else report | {"error": _LOST}

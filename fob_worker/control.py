"""Having the worker do something: through a running one's socket, or else by being the worker for a moment.

An operation is a function of `OPERATIONS`, called with the Floor and JSON arguments, that returns JSON.
"""

import contextlib
import importlib
import json
import logging
import os
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from lib_worker import jsonio
from lib_worker.errors import DefinitionError, FobError
from lib_worker.project import Project

if TYPE_CHECKING:
    from lib_worker.running.floor import Floor

log = logging.getLogger("fob.worker")

OPERATIONS = {
    "finish_commits": "lib_worker.bins.recovery",
    "run_line": "lib_worker.running.line_run",
    "run_station": "lib_worker.running.line_run",
    "retry": "fob_worker.actions.retrying",
    "retry_from": "fob_worker.actions.restarting",
    "dismiss": "fob_worker.actions.deciding",
    "signal": "fob_worker.actions.deciding",
    "approve": "fob_worker.actions.deciding",
    "reject": "fob_worker.actions.deciding",
    "rollback": "fob_worker.actions.rolling_back",
    "set_paused": "fob_worker.actions.pausing",
    "prune": "fob_worker.actions.clearing",
    "empty_bins": "fob_worker.actions.clearing",
    "worker_problems": "fob_worker.inspection.health",
}
"""The module of each."""
RUNS = ("run_line", "run_station")
CALLS_STEPS = (*RUNS, "retry", "retry_from", "signal", "approve", "rollback", "set_paused")
"""Those that can lead to a step being called, which must be the step as its file has it now."""
_SOCKET = "control.sock"
_PATIENCE = 5.0  # seconds, for a worker that is starting, stopping or on a short errand


def perform(floor: "Floor", operation: str, arguments: dict[str, Any]) -> Any:
    return getattr(importlib.import_module(OPERATIONS[operation]), operation)(floor, **arguments)


def ask(project: Project, profile: str | None, operation: str, **arguments: Any) -> Any:
    from fob_worker.runners import Forking

    deadline = time.monotonic() + _PATIENCE
    while True:
        if connection := connect(project):
            return _exchange(connection, operation, arguments)
        with contextlib.closing(Forking(project)) as forking:
            from fob_worker.errand import run_errand
            from lib_worker.bins.recovery import WorkerRunning

            try:
                return run_errand(project, profile, forking, operation, arguments)
            except WorkerRunning:
                if time.monotonic() > deadline:
                    raise
        time.sleep(0.3)


def connect(project: Project) -> socket.socket | None:
    """A connection to the worker that is running in this project, if one is."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with contextlib.chdir(project.worker_dir):  # a socket's whole path may be only about 100 bytes
            connection.connect(_SOCKET)
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def is_running(project: Project) -> bool:
    if connection := connect(project):
        connection.close()
    return connection is not None


def _exchange(connection: socket.socket, operation: str, arguments: dict[str, Any]) -> Any:
    with connection, connection.makefile("rb") as replies:
        try:
            connection.sendall(jsonio.encode([operation, arguments]) + b"\n")
            reply = json.loads(replies.readline())
        except (ValueError, ConnectionError):
            raise FobError("The worker ended before it had answered. Check `lines status`, and try again.") from None
    if "error" in reply:
        raise (DefinitionError if reply["exit_code"] == DefinitionError.exit_code else FobError)(reply["error"])
    return reply["result"]


@contextlib.contextmanager
def serving(project: Project, handle: Callable[[str, dict[str, Any]], Any]) -> Iterator[None]:
    """Answer the owner's commands while the block lasts. The caller holds the worker lock."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            if not (request := self.rfile.readline()):
                return
            try:
                reply = {"result": handle(*json.loads(request))}
            except Exception as error:
                if not isinstance(error, FobError | OSError):
                    log.exception("A fault in fob ended a command.", extra={"event": "fault"})
                reply = {"error": str(error), "exit_code": getattr(error, "exit_code", 1)}
            with contextlib.suppress(ConnectionError):
                self.wfile.write(jsonio.encode(reply) + b"\n")

    path = project.worker_dir / _SOCKET
    path.unlink(missing_ok=True)
    with socketserver.ThreadingUnixStreamServer(_SOCKET, Handler, bind_and_activate=False) as server:
        with contextlib.chdir(project.worker_dir):
            server.server_bind()
        os.chmod(path, 0o600)
        server.server_activate()
        closing = threading.Event()

        def accept() -> None:
            while not closing.is_set():
                server.handle_request()

        thread = threading.Thread(target=accept, name="control", daemon=True)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            if wake_up := connect(project):
                wake_up.close()
                thread.join()
            path.unlink(missing_ok=True)

"""The dashboard's thread in the daemon. Until the first visitor comes it holds a socket, and has imported nothing."""

import contextlib
import logging
import os
import secrets
import select
import socket
import threading
from collections.abc import Iterator

from fob_orc.pages import listening
from fob_worker.monitoring.monitor import Monitor
from fob_worker.worker import Worker
from lib_worker.errors import FobError

log = logging.getLogger("fob.dashboard")
DEFAULT_PORT = 8751


def listen(host: str, port: int | None) -> socket.socket:
    """Only a port that was asked for must be free."""
    if port is not None:
        return listening.listen(host, port)
    try:
        return listening.listen(host, DEFAULT_PORT)
    except FobError:
        listener = listening.listen(host, 0)
        log.warning("Port %d is taken, so the dashboard has another.", DEFAULT_PORT, extra={"event": "port_taken"})
        return listener


@contextlib.contextmanager
def serving(worker: Worker, monitor: Monitor, host: str, listener: socket.socket) -> Iterator[None]:
    token, environment = secrets.token_urlsafe(24), worker.project.environment()
    closed, closing = os.pipe()

    def serve() -> None:
        waiting = select.poll()
        for each in listener, closed:
            waiting.register(each, select.POLLIN)
        if closed not in dict(waiting.poll()):
            from fob_worker.pages import application

            site = application.create(worker, monitor, host, listener.getsockname()[1], token, environment)
            application.run(site, listener, closed)

    if not listening.is_loopback(host):
        log.warning(listening.UNENCRYPTED, extra={"event": "unencrypted"})
    address = listening.address("localhost" if host in ("0.0.0.0", "::") else host, listener)
    log.info("dashboard at %s/login?token=%s", address, token, extra={"event": "dashboard_ready"})
    thread = threading.Thread(target=serve, name="dashboard", daemon=True)
    thread.start()
    try:
        yield
    finally:
        os.close(closing)
        thread.join(10)
        os.close(closed)

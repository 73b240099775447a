"""`fob-orc serve`: the API, the pages and the scheduler in one process."""

import logging
import os
import signal
import socket

import uvicorn
from starlette.types import Receive, Scope, Send

from fob_orc.api import create_app
from fob_orc.pages import listening, views
from fob_orc.pages.logins import LocalKeys
from fob_orc.pages.site import Site
from fob_orc.rules import Orchestrator
from fob_orc.scheduler import scheduling
from lib_worker.terminal import inert

_API = ("api", "healthz", "openapi.json")


class _Server(uvicorn.Server):
    def __init__(self, orchestrator: Orchestrator, host: str, port: int) -> None:
        self._app, self._bell = create_app(orchestrator), orchestrator.database.bell
        site = Site(LocalKeys(orchestrator, self._app.state.gate), host, port, os.environ)
        site.page("/", lambda visit: visit.go("/stations"))
        views.add_to(site)
        pages = site.application()

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            for_api = scope["type"] != "http" or scope["path"][1:].partition("/")[0] in _API
            await (self._app if for_api else pages)(scope, receive, send)

        super().__init__(uvicorn.Config(dispatch, timeout_graceful_shutdown=10, **listening.OPTIONS))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.closing = True
        self._bell.wake()  # ends the long polls
        await super().shutdown(sockets)


def serve(orchestrator: Orchestrator, host: str, port: int) -> None:
    """Until SIGTERM or Ctrl-C."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    with listening.listen(host, port) as listener:
        server = _Server(orchestrator, host, listener.getsockname()[1])
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, server.handle_exit)  # uvicorn raises the signal again once it has stopped
        with scheduling(orchestrator):
            print(inert(f"database {orchestrator.database.name}"))
            if not orchestrator.keys.list()["data"]:
                print("There are no keys yet. Run `fob-orc keys create NAME --role admin` with the same --database.")
            if not listening.is_loopback(host):
                print(listening.UNENCRYPTED)
            print(f"orchestrator ready at {listening.address(host, listener)}", flush=True)
            server.run([listener])

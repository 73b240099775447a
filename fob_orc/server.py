"""`fob-orc serve`: the API and the scheduler in one process."""

import logging
import signal
import socket

import uvicorn

from fob_orc.api import create_app
from fob_orc.rules import Orchestrator
from fob_orc.scheduler import scheduling
from lib_worker.errors import FobError
from lib_worker.terminal import inert


class _Server(uvicorn.Server):
    def __init__(self, orchestrator: Orchestrator) -> None:
        self._app, self._bell = create_app(orchestrator), orchestrator.database.bell
        options = uvicorn.Config(
            self._app,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=10,
        )
        super().__init__(options)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.closing = True
        self._bell.wake()  # ends the long polls
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FobError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(orchestrator: Orchestrator, host: str, port: int) -> None:
    """Until SIGTERM or Ctrl-C."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    server = _Server(orchestrator)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, server.handle_exit)  # uvicorn raises the signal again once it has stopped
    with _listen(host, port) as listener, scheduling(orchestrator):
        print(inert(f"database {orchestrator.database.name}"))
        if not orchestrator.keys.list()["data"]:
            print("There are no keys yet. Run `fob-orc keys create NAME --role admin` with the same --database.")
        if not host.startswith("127.") and host not in ("::1", "localhost"):
            print("Keys travel unencrypted to this address. Put a proxy with TLS in front of it.")
        address = f"[{host}]" if ":" in host else host
        print(f"orchestrator ready at http://{address}:{listener.getsockname()[1]}", flush=True)
        server.run([listener])

"""The socket that a server or a worker's dashboard answers on. Importing this is cheap."""

import os
import socket
from typing import Any

from lib_worker.errors import FobError

OPTIONS: dict[str, Any] = {
    "log_config": None,
    "access_log": False,
    "server_header": False,
    "ws": "none",
    "timeout_keep_alive": 30,
}
"""For uvicorn."""
UNENCRYPTED = "Keys travel unencrypted to this address. Put a proxy with TLS in front of it."


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise FobError(f"Cannot listen on {host}:{port}: {cause}. Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(host: str) -> bool:
    return host.startswith("127.") or host in ("::1", "localhost")


def address(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"

"""Messages between a runner and a step process. They are JSON and bytes, never pickles: a step may send anything."""

import json
import struct
from collections.abc import Callable
from typing import Any

from lib_worker import jsonio
from lib_worker.errors import FobError

PIECE = 1 << 20
"""The most bytes of a file in one message."""
_LONGEST = 256 << 20
_SIZES = struct.Struct("!QQ")


class Wire:
    def __init__(self, read: Callable[[], bytes], write: Callable[[bytes], None]) -> None:
        """`read` gives the bytes that have come, and none when the other end has gone."""
        self._read = read
        self._write = write
        self._buffer = bytearray()
        self.body = b""
        """The bytes that came with the latest message."""

    def send(self, *message: Any, body: bytes = b"") -> None:
        text = jsonio.encode(message)
        self._write(_SIZES.pack(len(text), len(body)) + text + body)

    def receive(self) -> list[Any]:
        text_size, body_size = _SIZES.unpack(self._take(_SIZES.size))
        if text_size + body_size > _LONGEST:
            raise FobError(f"A message to or from Dask is over {_LONGEST >> 20} MB. Keep large data in files.")
        message: list[Any] = json.loads(self._take(text_size))
        self.body = self._take(body_size)
        return message

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (data := self._read()):
                raise EOFError
            self._buffer += data
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

"""Messages between a flow and one of its job processes."""

import pickle
import socket
from collections import deque
from typing import Any

Message = tuple[Any, ...]
_HEAD = 8


class Channel:
    """Unlike multiprocessing's, it can take half a message, so a job that stalls cannot stall the flow's clock."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.arrived: deque[Message] = deque()
        self._buffer = bytearray()
        end.setblocking(True)

    def send(self, *message: Any) -> None:
        data = pickle.dumps(message)
        self.socket.sendall(len(data).to_bytes(_HEAD) + data)

    def read(self) -> bool:
        """Read once, adding whole messages to `arrived`. False when the other end has gone."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionResetError:
            return False
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _HEAD and len(buffer) >= (end := _HEAD + int.from_bytes(buffer[:_HEAD])):
            self.arrived.append(pickle.loads(buffer[_HEAD:end]))
            del buffer[:end]
        return bool(data)

    def receive(self) -> Message:
        while not self.arrived:
            if not self.read():
                raise EOFError("the flow has ended")
        return self.arrived.popleft()

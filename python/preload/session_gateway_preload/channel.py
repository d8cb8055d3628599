"""The socket to the gateway, which carries one JSON object on each line."""

from __future__ import annotations

import contextlib
import json
import socket
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ForkRequest:
    id: str
    socket: str
    log: str
    cwd: str | None
    env: dict[str, str]
    seed: str | None = field(repr=False)


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self.socket.set_inheritable(False)
        self._unread = bytearray()

    def send(self, **message: object) -> None:
        """Drops the message if the gateway is gone."""
        with contextlib.suppress(OSError):
            self.socket.sendall(json.dumps(message).encode() + b"\n", getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> bool:
        """Takes in what has arrived. Gives False once the gateway has ended its side."""
        try:
            data = self.socket.recv(1 << 16)
        except OSError:
            return False
        self._unread += data
        return bool(data)

    def has_ended(self) -> bool:
        try:
            return not self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def has_request(self) -> bool:
        return b"\n" in self._unread

    def take_request(self) -> ForkRequest:
        end = self._unread.index(b"\n") + 1
        fields = json.loads(self._unread[:end])
        self._erase(end)
        return ForkRequest(
            fields["id"], fields["socket"], fields["log"], fields.get("cwd"), fields.get("env", {}), fields.get("seed")
        )

    def close(self) -> None:
        self._erase(len(self._unread))
        self.socket.close()

    def _erase(self, length: int) -> None:
        """A fork inherits this buffer, and must not find the seeds of other workers there."""
        self._unread[:length] = bytes(length)
        del self._unread[:length]

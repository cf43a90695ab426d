"""The socket on which the command's processes reach the device server."""

import contextlib
import io
import os
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from typing import Any

from kernelgate.virtual.guest.protocol import messages, wire
from kernelgate.virtual.host.device_server import DeviceServer
from kernelgate.virtual.host.rules import Error

_MESSAGES = {wire.kind_of(each): each for each in messages.FROM_C | messages.FROM_GUEST}
_STREAM, _PAUSE = 32, 0.001


class _Server(socketserver.ThreadingUnixStreamServer):
    request_queue_size = socket.SOMAXCONN

    def __init__(self, path: str, device_server: DeviceServer) -> None:
        self.device_server = device_server
        self._connections: list[socket.socket] = []
        super().__init__(path, _Process)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.append(request)
        super().process_request(request, client_address)

    def finish(self) -> None:
        """Stops accepting connections, and ends each open one once its pending data is read."""
        # Shutting the socket wakes `serve_forever`, which would otherwise take its whole polling
        # interval to stop.
        self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        for connection in self._connections:
            # The connection of a process that has ended is closed already.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)


class _Incoming(socket.SocketIO):
    """Reads a connection, and batches a long run of messages that need no reply.

    Waking this thread for each one would cost their sender more than the launch does.
    """

    unawaited = 0

    def readinto(self, buffer: Any) -> int | None:
        if self.unawaited > _STREAM:
            time.sleep(_PAUSE)
        return super().readinto(buffer)


class _Process(socketserver.StreamRequestHandler):
    """One process's connection."""

    server: _Server

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._incoming = _Incoming(self.connection, "rb")
        self.rfile = io.BufferedReader(self._incoming, 2**16)

    def handle(self) -> None:
        # A process can be killed at any point.
        with self.server.device_server.connected(self), contextlib.suppress(ConnectionError):
            self.wfile.write(b"\n")
            for line in self.rfile:
                if line.endswith(b"\n"):
                    self._answer(os.fsdecode(line[:-1]))

    def _answer(self, line: str) -> None:
        self._incoming.unawaited = 0 if line[0] == wire.WAITS else self._incoming.unawaited + 1
        kind, _, fields = line[1:].partition("\t")
        try:
            message = wire.decode(_MESSAGES[kind], fields)
            payload = self.rfile.read(getattr(message, "payload_size", 0))
            reply = self.server.device_server.handle(message, self, payload)
            answer = wire.encode(reply) if line[0] == wire.WAITS else ""
        except ConnectionError:
            raise
        except Exception as error:  # The sender must not hang, nor the matrix cell pass.
            self.server.device_server.failed(kind, error, self)
            answer = wire.encode(messages.ErrorCode(Error.NotSupported))
        if line[0] == wire.WAITS:
            self.wfile.write(os.fsencode(answer) + b"\n")


@contextlib.contextmanager
def serving(device_server: DeviceServer, path: str) -> Iterator[None]:
    with _Server(path, device_server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.finish()

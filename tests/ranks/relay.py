"""Stands between a node and the head's rpc port, on loopback."""

import select
import socket
import threading
from contextlib import suppress

from moesaic_server import HOST


class Relay:
    """Records what passes, and flips a bit in the next large piece from the head once `tamper` is set."""

    LARGE = 200  # bytes; every heartbeat is smaller

    def __init__(self, rpc_port: int) -> None:
        self.record = bytearray()
        self.tamper = False
        self._rpc_port = rpc_port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._closing = False
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._thread.join()
        self._listener.close()

    def _run(self) -> None:
        while not self._closing:
            if not select.select([self._listener], [], [], 0.05)[0]:
                continue
            with (
                suppress(ConnectionError),
                self._listener.accept()[0] as node,
                socket.create_connection((HOST, self._rpc_port)) as head,
            ):
                self._pass_on(node, head)

    def _pass_on(self, node: socket.socket, head: socket.socket) -> None:
        while not self._closing:
            for source in select.select([node, head], [], [], 0.05)[0]:
                piece = bytearray(source.recv(1 << 16))
                if not piece:
                    return
                self.record += piece
                if self.tamper and source is head and len(piece) > self.LARGE:
                    piece[-self.LARGE // 2] ^= 1
                    self.tamper = False
                (node if source is head else head).sendall(piece)

"""TCP relays in front of a database, each of which injects one kind of network failure."""

import select
import struct
from abc import ABC, abstractmethod
from socket import create_connection, socket
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Event
from typing import Literal

from harness.background import BackgroundServer
from harness.engines import Engine

Failure = Literal["disconnect", "silence", "garbage"]

POSTGRES_SSL_REQUEST = struct.pack("!II", 8, 80877103)
TLS_HANDSHAKE_FAILURE_ALERT = b"\x15\x03\x03\x00\x02\x02\x28"
BUFFER_BYTES = 65536


class Relay(BackgroundServer, ThreadingTCPServer, ABC):
    """Forwards each connection to `engine`, until one side closes it or `intercept` ends it."""

    daemon_threads = True

    def __init__(self, engine: Engine) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.engine = engine
        self.url = engine.get_url().replace(f":{engine.port}/", f":{self.server_address[1]}/")

    @abstractmethod
    def intercept(self, data: bytes, is_reply: bool, client: socket, upstream: socket) -> bool:
        """Runs before `data` is forwarded. Returns whether to close the connection instead."""


class _Handler(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        client = self.request
        with create_connection(("127.0.0.1", self.server.engine.port)) as upstream:
            while True:
                (source, *_), _, _ = select.select([client, upstream], [], [])
                data = source.recv(BUFFER_BYTES)
                if self.server.intercept(data, source is upstream, client, upstream) or not data:
                    return
                (upstream if source is client else client).sendall(data)


class ReplyFailureRelay(Relay):
    """Replaces the server's reply to the first message that contains `trigger` with `failure`."""

    def __init__(self, engine: Engine, trigger: bytes, failure: Failure) -> None:
        super().__init__(engine)
        self.trigger, self.failure = trigger, failure
        self.url += "?sslmode=disable"

    def intercept(self, data: bytes, is_reply: bool, client: socket, upstream: socket) -> bool:
        if is_reply or self.trigger not in data:
            return False
        upstream.sendall(data)
        upstream.recv(BUFFER_BYTES)
        if self.failure == "garbage":
            client.sendall(b"\x01\x00\x00\x01\xfb")
        elif self.failure == "silence":
            client.recv(1)  # Blocks until Tercet closes the connection.
        return True


class HoldingRelay(Relay):
    """Keeps a client from noticing that its session has ended.

    While `holds_replies` is set, what the server sends, even its closing of the connection, arrives
    only after the client's next message.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self.holds_replies, self.has_held_reply = Event(), Event()

    def intercept(self, data: bytes, is_reply: bool, client: socket, upstream: socket) -> bool:
        if is_reply and self.holds_replies.is_set():
            self.holds_replies.clear()
            self.has_held_reply.set()
            client.recv(BUFFER_BYTES)
        return False


class TlsFailureRelay(Relay):
    """Accepts PostgreSQL's request for TLS, and fails the handshake."""

    def intercept(self, data: bytes, is_reply: bool, client: socket, upstream: socket) -> bool:
        if data != POSTGRES_SSL_REQUEST:
            return False
        client.sendall(b"S")
        client.recv(BUFFER_BYTES)
        client.sendall(TLS_HANDSHAKE_FAILURE_ALERT)
        return True

"""Proxies that give a real MySQL or PostgreSQL the documented behaviour of a compatible engine."""

import socket
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from typing import Literal

from harness.background import BackgroundServer
from harness.engines import Engine

NOOP_MESSAGE = (
    b"function READ ONLY has only noop implementation in tidb now, "
    b"use tidb_enable_noop_functions to enable these functions"
)


class MessageProxy(BackgroundServer, ThreadingTCPServer):
    """Passes the client's messages through `handler`, and the server's replies unchanged."""

    daemon_threads = True

    def __init__(self, engine: Engine, handler: type["_Handler"]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.engine = engine
        address = f":{self.server_address[1]}/"
        self.url = engine.get_url().replace(f":{engine.port}/", address) + "?sslmode=disable"


class _Handler(StreamRequestHandler):
    server: MessageProxy

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.engine.port)) as upstream:
            Thread(target=self._copy_replies, args=[upstream], daemon=True).start()
            with suppress(OSError):
                while (message := self.convert_message()) is not None:
                    upstream.sendall(message)
                upstream.shutdown(socket.SHUT_RDWR)

    def _copy_replies(self, upstream: socket.socket) -> None:
        with suppress(OSError):
            while data := upstream.recv(65536):
                self.request.sendall(data)

    def convert_message(self) -> bytes | None:
        """Reads one message, and returns the bytes to forward, or None to disconnect."""
        raise NotImplementedError


class TidbProxy(MessageProxy):
    """TiDB runs `/*T!` comments, and enforces `READ ONLY` only with `AS OF TIMESTAMP`.

    It rejects any other `READ ONLY`, or ignores it if `tidb_enable_noop_functions` is on. In the
    mode `unrecognized`, the proxy rejects it too, but removes the comments that identify TiDB.
    """

    def __init__(self, mysql: Engine, mode: Literal["reject", "ignore", "unrecognized"]) -> None:
        super().__init__(mysql, _TidbHandler)
        self.mode = mode


class _TidbHandler(_Handler):
    server: TidbProxy

    def convert_message(self) -> bytes | None:
        header = self.rfile.read(4)
        if not header:
            return None
        payload = self.rfile.read(int.from_bytes(header[:3], "little"))
        is_statement = header[3] == 0 and payload[:1] in (b"\x03", b"\x16")
        if is_statement and b" READ ONLY AS OF TIMESTAMP " in payload:
            payload = b"\x03START TRANSACTION READ ONLY"
        elif is_statement and payload.endswith(b"TRANSACTION READ ONLY"):
            if self.server.mode != "ignore":
                error = b"\xff" + (1235).to_bytes(2, "little") + b"#42000" + NOOP_MESSAGE
                self.request.sendall(len(error).to_bytes(3, "little") + b"\x01" + error)
                return b""
            payload = b"\x03DO 0"
        elif is_statement and self.server.mode != "unrecognized":
            payload = payload.replace(b"/*T!", b"/*!")
        return len(payload).to_bytes(3, "little") + header[3:] + payload


class SinglePortalProxy(MessageProxy):
    """Like CockroachDB, accepts no statement while a portal with a row limit is open."""

    def __init__(self, postgres: Engine) -> None:
        super().__init__(postgres, _SinglePortalHandler)


class _SinglePortalHandler(_Handler):
    has_started = False
    has_open_portal = False

    def convert_message(self) -> bytes | None:
        # Only the startup message has no tag.
        tag = self.rfile.read(1) if self.has_started else b""
        length = self.rfile.read(4)
        if not length or (self.has_open_portal and tag in (b"P", b"Q")):
            return None
        body = self.rfile.read(int.from_bytes(length) - 4)
        self.has_started = True
        if tag in (b"C", b"E"):
            self.has_open_portal = tag == b"E" and not body.endswith(bytes(4))
        return tag + length + body

"""An HTTP proxy in front of Trino, which records Tercet's requests and injects failures."""

from collections.abc import Iterator
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event
from uuid import uuid4

from harness.background import BackgroundServer
from harness.engines import Trino

TRANSACTION_HEADER = "x-trino-transaction-id"

# A pseudo-status: the request is forwarded, and Trino's response is withheld.
WITHHELD = 0
# A pseudo-status: the request is forwarded, and the response body is replaced with `{}`.
UNREADABLE = 1
# A pseudo-status: the request is not forwarded, and gets status 200 with no body.
EMPTY = 2


class TrinoProxy(BackgroundServer, ThreadingHTTPServer):
    """Responds with each of `statuses` in turn. For 200, and after the last one, it forwards.

    With `misroutes`, each transaction is unknown to Trino, as it is to the other cluster to which
    Trino Gateway sends a transaction's later statements.
    """

    def __init__(
        self, trino: Trino, statuses: Iterator[int], port: int = 0, *, misroutes: bool = False
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.trino, self.statuses, self.misroutes = trino, statuses, misroutes
        self.url = f"trino://admin@127.0.0.1:{self.server_port}/tpch/tiny"
        self.statements: list[str] = []
        self.reply_withheld = Event()


class _Handler(BaseHTTPRequestHandler):
    server: TrinoProxy

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.statements += [body.decode()] if body else []
        status, headers, reply = next(self.server.statuses, 200), [("Retry-After", "0")], b""
        is_unreadable = status == UNREADABLE
        if status in (200, WITHHELD, UNREADABLE):
            upstream = HTTPConnection("127.0.0.1", self.server.trino.port)
            request_headers = {
                name.lower(): value
                for name, value in self.headers.items()
                if name.lower() != "host"
            }
            if self.server.misroutes and request_headers.get(TRANSACTION_HEADER, "NONE") != "NONE":
                request_headers[TRANSACTION_HEADER] = str(uuid4())
            upstream.request(self.command, self.path, body or None, request_headers)
            response = upstream.getresponse()
            status, reply = status and response.status, response.read()
            headers = [
                header for header in response.getheaders() if header[0].startswith("X-Trino")
            ]
            upstream.close()
        if status == WITHHELD:
            self.server.reply_withheld.set()
            self.rfile.read()  # Blocks until Tercet closes the connection.
            return
        self.send_response(200 if status == EMPTY else status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"{}" if is_unreadable else reply)

    def do_POST(self) -> None:
        self.do_GET()

    def do_DELETE(self) -> None:
        self.do_GET()

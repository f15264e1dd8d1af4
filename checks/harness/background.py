"""Runs a `socketserver` server on a thread."""

from socketserver import BaseServer
from threading import Thread
from typing import Self


class BackgroundServer(BaseServer):
    """A mixin that serves requests for the duration of a `with` block."""

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

"""Minimal stdio and HTTP transports, which expose the raw messages."""

import json
import os
import signal
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from queue import Queue
from threading import Thread
from urllib.parse import urlsplit

from harness.processes import TIMEOUT_SECONDS
from harness.schema import MODERN, Json

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


class StdioTransport:
    def __init__(self, command: list[str]) -> None:
        self.receive_queue: Queue[bytes] = Queue()
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        )
        self._reader = Thread(target=self._read_messages)
        self._reader.start()

    def send_message(self, message: Json) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def open_stream(self) -> None:
        """Does nothing: stdout already carries every message."""

    def close(self) -> None:
        with self._process:
            # Kill the process group: the child of a wrapper such as `uvx` would keep stdout open.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._reader.join()

    def _read_messages(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self.receive_queue.put(line)


class HttpTransport:
    def __init__(self, url: str, revision: str) -> None:
        self.receive_queue: Queue[bytes] = Queue()
        self._url = urlsplit(url)
        self._revision = revision
        self._headers = {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }

    def send_message(self, message: Json) -> None:
        self._send_http_request("POST", self._build_mcp_headers(message), json.dumps(message))

    def open_stream(self) -> None:
        """Opens the GET stream that carries the session's unsolicited notifications."""
        self._send_http_request("GET", self._build_mcp_headers({}), None)

    def close(self) -> None:
        """Does nothing: open streams close when the server exits."""

    def _build_mcp_headers(self, message: Json) -> dict[str, str]:
        params = message.get("params", {})
        headers = {}
        # The version header exists since 2025-06-18, and is sent only after `initialize`.
        if self._revision >= "2025-06-18" and message.get("method") != "initialize":
            version = params.get("_meta", {}).get(VERSION_KEY, self._revision)
            headers["MCP-Protocol-Version"] = version
        if self._revision == MODERN:
            headers["Mcp-Method"] = message["method"]
            if name := params.get("name") or params.get("uri"):
                headers["Mcp-Name"] = name
        return headers

    def _send_http_request(self, method: str, headers: dict[str, str], body: str | None) -> None:
        connection = HTTPConnection(self._url.netloc, timeout=TIMEOUT_SECONDS)
        connection.request(method, self._url.path, body, self._headers | headers)
        response = connection.getresponse()
        if session_id := response.getheader("Mcp-Session-Id"):
            self._headers["Mcp-Session-Id"] = session_id
        is_event_stream = response.headers.get_content_type() == "text/event-stream"

        def read_messages() -> None:
            with closing(connection), suppress(HTTPException, OSError):
                for message in filter(
                    None, _parse_events(response) if is_event_stream else [response.read()]
                ):
                    self.receive_queue.put(message)

        Thread(target=read_messages, daemon=True).start()


def _parse_events(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the data of each server-sent event in `lines`."""
    data_lines: list[bytes] = []
    for line in lines:
        if line.startswith(b"data:"):
            data_lines.append(line.removeprefix(b"data:").strip())
        elif not line.strip():
            yield b"\n".join(data_lines)
            data_lines = []

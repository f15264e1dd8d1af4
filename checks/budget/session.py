"""A minimal stdio client for measuring `tercet serve` and other servers."""

import json
import subprocess
import time
from contextlib import suppress
from typing import Any, Self

from harness.schema import MODERN, Json
from harness.transports import VERSION_KEY

META = {VERSION_KEY: MODERN, "io.modelcontextprotocol/clientCapabilities": {}}


class Session:
    def __init__(self, *command: str) -> None:
        self.start_time = time.perf_counter()
        self._request_id = 0
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def get_elapsed_seconds(self) -> float:
        return time.perf_counter() - self.start_time

    def get_result(self, method: str, **params: Any) -> Json:
        return self._send_request(method, params | {"_meta": META})

    def _send_message(self, **members: Any) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0"} | members).encode() + b"\n")
        self._process.stdin.flush()

    def _send_request(self, method: str, params: Json) -> Json:
        assert self._process.stdout
        self._request_id += 1
        self._send_message(id=self._request_id, method=method, params=params)
        while "method" in (message := json.loads(self._process.stdout.readline())):
            pass  # A notification.
        assert "result" in message, message
        result: Json = message["result"]
        return result

    def list_tools(self) -> list[Json]:
        page = self.get_result("tools/list")
        tools: list[Json] = page["tools"]
        while "nextCursor" in page:
            page = self.get_result("tools/list", cursor=page["nextCursor"])
            tools += page["tools"]
        return tools

    def call_tool(self, tool: str, /, **arguments: Any) -> str:
        return str(
            self.get_result("tools/call", name=tool, arguments=arguments)["content"][0]["text"]
        )

    def search_tools(self, **arguments: Any) -> Json:
        result: Json = json.loads(self.call_tool("search_tools", **arguments))
        return result

    def is_indexing(self, query: str) -> bool:
        """Searches for `query`, and returns whether the embedding index is still being built."""
        note = self.search_tools(query=query).get("note", "")
        assert "try synonyms" not in note, "the model could not be loaded"
        return "until indexing ends" in note


class HandshakeSession(Session):
    """A session of revision 2025-11-25, which every server supports."""

    def __init__(self, *command: str) -> None:
        super().__init__(*command)
        client_info = {"name": "checks", "version": "1"}
        result = self.get_result(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client_info
        )
        self.instructions: str = result.get("instructions", "")
        self._send_message(method="notifications/initialized")

    def __exit__(self, *_: object) -> None:
        """Closes stdin first, so that the server can stop its own child processes."""
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=10)
        super().__exit__()

    def get_result(self, method: str, **params: Any) -> Json:
        return self._send_request(method, params)

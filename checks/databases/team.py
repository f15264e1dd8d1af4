"""Runs `tercet` on a tercet.toml whose callers have tokens."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS, start_http_server


def run_tercet(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [get_program_path("tercet"), *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, env={})


def format_tokens(**scopes: list[str]) -> str:
    """Returns an `[http.tokens]` table with a token for each caller in `scopes`."""
    entries = [
        f"{name} = {{ token = '{get_token(name)}', scopes = {names} }}"
        for name, names in scopes.items()
    ]
    return "\n".join(["[http.tokens]", *entries, ""])


def get_token(caller: str) -> str:
    return f"{caller}-0123456789abcdef0123"


class Team:
    """Sends each request with the token of the named caller."""

    def __init__(self, url: str) -> None:
        self._url = url

    def get_reply(self, caller: str, method: str, /, **params: Any) -> Any:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {
            "Authorization": f"Bearer {get_token(caller)}",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": "2025-11-25",
        }
        request = Request(self._url, json.dumps(body).encode(), headers)
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)

    def call_tool(self, caller: str, tool: str, /, **arguments: Any) -> Any:
        return self.get_reply(caller, "tools/call", name=tool, arguments=arguments)["result"]

    def get_rows(self, caller: str, sql: str) -> Any:
        result = self.call_tool(caller, "run_sql_query", query=sql)
        assert not result.get("isError"), (sql, result)
        return result["structuredContent"]["rows"]

    def get_query_error(self, caller: str, sql: str) -> str:
        result = self.call_tool(caller, "run_sql_query", query=sql)
        assert result.get("isError"), (sql, result)
        return str(result["content"][0]["text"])


@contextmanager
def serve_team(config: Path) -> Iterator[Team]:
    command = [get_program_path("tercet"), "serve", str(config), "--listen", "0"]
    with start_http_server(command) as url:
        yield Team(url)

"""Serves data files through the real program."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.client import ValidatingClient, connect_client
from harness.paths import get_program_path


class FilesClient:
    def __init__(self, client: ValidatingClient) -> None:
        self.client = client

    def call_tool(self, tool: str, *, expects_error: bool = False, **arguments: Any) -> str:
        result = self.client.call_tool(tool, **arguments)
        text: str = result["content"][0]["text"]
        assert result.get("isError", False) == expects_error, text
        return text

    def run_query(self, sql: str) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.call_tool("run_sql_query", query=sql))
        assert not result["truncated"]
        return result

    def fetch_rows(self, sql: str) -> list[list[Any]]:
        rows: list[list[Any]] = self.run_query(sql)["rows"]
        return rows

    def fetch_error(self, sql: str) -> str:
        return self.call_tool("run_sql_query", expects_error=True, query=sql)

    def describe_schema(self) -> str:
        return self.call_tool("describe_schema")


@contextmanager
def serve_sources(*sources: Path) -> Iterator[FilesClient]:
    limits = ["--max-rows=10000", "--max-bytes=2000000"]
    command = [get_program_path("tercet"), "serve", *map(str, sources), *limits]
    with connect_client(command, "2025-11-25") as client:
        yield FilesClient(client)


def write_config(directory: Path, pattern: str, settings: str = "") -> Path:
    path = directory / "tercet.toml"
    path.write_text(f"[databases.data]\nad_hoc = true\nfiles = ['{pattern}']\n{settings}\n")
    return path

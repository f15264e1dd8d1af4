"""Runs `tercet serve` on stdio, with only the environment variables that a test sets."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any, Self, TypeVar

import pytest

from harness.client import ValidatingClient
from harness.engines import Engine
from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS
from harness.schema import MODERN, Json
from harness.transports import StdioTransport

T = TypeVar("T")


def run_on_engines(*names: str) -> pytest.MarkDecorator:
    """Restricts a test to the engines in `names`."""
    return pytest.mark.parametrize("engine", names, indirect=True)


def select_for_engine(engine: Engine, **choices: T) -> T:
    """Returns the value in `choices` for `engine`. MariaDB defaults to the `mysql` value."""
    return choices[engine.name if engine.name in choices else "mysql"]


def write_entry_config(
    directory: Path, url: str, sql: str, *, writes: bool = False, **params: str
) -> str:
    """Writes a tercet.toml that declares `sql` as the tool `entry`, and returns its path.

    `params` maps each optional parameter to its JSON type.
    """
    lines = ["[databases.db]", f"url = '{url}'", "[expose.entry]", "description = 'An entry.'"]
    lines += ["tool = 'entry'", f"sql = {json.dumps(sql)}", f"writes = {json.dumps(writes)}"]
    for name, json_type in params.items():
        lines += [f"[expose.entry.params.{name}]", f"type = '{json_type}'", "required = false"]
    file = directory / "tercet.toml"
    file.write_text("\n".join(lines))
    return str(file)


def add_settings(file: str, *lines: str) -> str:
    """Adds `lines` and `ad_hoc = true` to the database of a file from `write_entry_config`."""
    header = "[databases.db]"
    settings = "\n".join([header, "ad_hoc = true", *lines])
    Path(file).write_text(Path(file).read_text().replace(header, settings))
    return file


def get_load_error(*arguments: str) -> str:
    """Returns the error with which `tercet serve` rejects its sources."""
    command = [get_program_path("tercet"), "serve", *arguments]
    process = subprocess.run(command, input="", capture_output=True, text=True, env={})
    assert process.returncode == 2, process.stderr
    return process.stderr


class ServerProcess(StdioTransport):
    def get_peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1000

    def close_input(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def close_input_and_wait(self) -> None:
        self.close_input()
        self._process.wait(TIMEOUT_SECONDS)

    def terminate(self) -> None:
        self._process.terminate()
        self._process.wait(TIMEOUT_SECONDS)


class Host(ValidatingClient):
    def __init__(self, *arguments: str, **variables: str) -> None:
        environment = {"HOME": "/nonexistent", "TZ": "Pacific/Auckland"} | variables
        command = ["env", "-i", *(f"{name}={value}" for name, value in environment.items())]
        self.process = ServerProcess([*command, get_program_path("tercet"), "serve", *arguments])
        super().__init__(self.process, MODERN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.close()

    def get_structured_output(self, tool: str, /, **arguments: Any) -> Json:
        result = self.call_tool(tool, **arguments)
        assert not result.get("isError"), (arguments, result["content"])
        structured: Json = result["structuredContent"]
        return structured

    def run_query(self, sql: str, **arguments: str) -> Json:
        return self.get_structured_output("run_sql_query", query=sql, **arguments)

    def get_rows(self, sql: str, **arguments: str) -> Any:
        return self.run_query(sql, **arguments)["rows"]

    def get_query_error(self, sql: str, **arguments: str) -> str:
        result = self.call_tool("run_sql_query", query=sql, **arguments)
        assert result.get("isError"), (sql, result)
        return str(result["content"][0]["text"])

    def get_tool_error(self, tool: str, /, **arguments: Any) -> str:
        result = self.call_tool(tool, **arguments)
        assert result.get("isError"), (arguments, result)
        return str(result["content"][0]["text"])

    def describe_schema(self, **arguments: Any) -> str:
        result = self.call_tool("describe_schema", **arguments)
        assert not result.get("isError"), result
        return str(result["content"][0]["text"])

    def start_query(self, sql: str, **params: Any) -> int:
        return self.send_request(
            "tools/call", name="run_sql_query", arguments={"query": sql}, **params
        )

    def cancel_request(self, request_id: int) -> None:
        method = "notifications/cancelled"
        self.process.send_message(
            {"jsonrpc": "2.0", "method": method, "params": {"requestId": request_id}}
        )

"""The wall time of commands, from process start to exit."""

import json
import os
from functools import partial
from pathlib import Path

from budget import query_sets
from harness.model_endpoint import start_model_endpoint
from suite.cases import CaseRun, Part, Rows
from suite.connections import time_command
from suite.parts.loop import FINAL_REPLY, TOOL_CALL_REPLY
from suite.programs import build_program, install_inspector


def measure_call(run: CaseRun) -> Rows:
    def measure_milliseconds(*command: str) -> float:
        seconds, stdout = time_command(command)
        assert json.loads(stdout)["structuredContent"]["rows"] == [[1]], stdout
        return seconds * 1e3

    Path("shop.db").touch()  # An empty file is an empty SQLite database.
    serve_command = [build_program("tercet"), "serve", "shop.db"]
    call_tercet = partial(
        measure_milliseconds, serve_command[0], "call", "run_sql_query", "query=select 1", "--json"
    )
    inspector_options = [
        "--method",
        "tools/call",
        "--tool-name",
        "run_sql_query",
        "--tool-arg",
        "query=select 1",
    ]
    direct_time, subprocess_time, inspector_time = run.measure_medians(
        {
            "--from": partial(call_tercet, "--from", "shop.db"),
            "-- serve": partial(call_tercet, "--", *serve_command),
            "Inspector": partial(
                measure_milliseconds,
                str(install_inspector()),
                "--cli",
                *serve_command,
                *inspector_options,
            ),
        }
    ).values()
    return {
        "`tercet call --from shop.db`": {"Tercet": direct_time},
        "`tercet call -- tercet serve shop.db`": {
            "Tercet": subprocess_time,
            "MCP Inspector": inspector_time,
        },
    }


def measure_check(run: CaseRun) -> Rows:
    command = [build_program("tercet"), "check", str(query_sets.load_query_set("large").catalog)]

    def measure_milliseconds() -> float:
        # A completed check exits with status 1 if it found errors.
        seconds, stdout = time_command([*command, "--json"], statuses=(0, 1))
        servers = json.loads(stdout)["tokens"]["servers"]
        assert sum(len(server["tools"]) for server in servers) == 5081
        return seconds * 1e3

    return {"`tercet check` of 5,081 tools": run.measure_medians({"Tercet": measure_milliseconds})}


def measure_ask(call_count: int, run: CaseRun) -> Rows:
    """The scripted endpoint rejects a request that lacks a tool result."""
    step = TOOL_CALL_REPLY | {"calls": [["run_sql_query", {"query": "select * from products"}]]}
    command = [build_program("tercet"), "ask", "Go", "--demo", "--json", "--max-turns=1000"]

    def measure_milliseconds() -> float:
        replies = [*[step] * call_count, FINAL_REPLY]
        with start_model_endpoint(build_program("scripted-endpoint"), replies) as endpoint:
            os.environ["ANTHROPIC_API_KEY"] = endpoint.key
            model_options = ["--model=anthropic:test", f"--base-url={endpoint.url}"]
            seconds, stdout = time_command([*command, *model_options])
        assert json.loads(stdout)["answer"] == FINAL_REPLY["say"]
        assert stdout.count(b"truncated") >= call_count
        return seconds * 1e3

    label = f"`tercet ask` with {call_count} calls"
    return {label: run.measure_medians({"Tercet": measure_milliseconds})}


TABLES: Part = {
    "Command, ms": {
        "command-call": measure_call,
        "command-check": measure_check,
        "command-ask-10": partial(measure_ask, 10),
        "command-ask-100": partial(measure_ask, 100),
    }
}

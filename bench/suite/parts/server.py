"""The CPU time of `bench-server` and of its rmcp equivalent."""

import json
from collections.abc import Callable
from typing import NamedTuple

from harness.schema import MODERN, Json
from suite.cases import Case, CaseRun, Part, Rows
from suite.connections import HttpConnection, StdioConnection, get_text
from suite.inputs import KIB, PROSE, repeat_to_size
from suite.load import create_load_round
from suite.programs import build_program

TITLE = "Server's CPU a call, µs"
SERVERS = {
    "Tercet": "bench-server",
    "rmcp": "rmcp-server",
    "rmcp on mimalloc": "rmcp-mimalloc-server",
}


class Workload(NamedTuple):
    build_params: Callable[[int], Json]
    is_correct: Callable[[int, Json], bool]
    method: str = "tools/call"
    filler_count: int = 0


ADD_WORKLOAD = Workload(
    lambda request_id: {"name": "add", "arguments": {"a": request_id, "b": 7}},
    lambda request_id, result: (
        result["structuredContent"] == json.loads(get_text(result)) == {"sum": request_id + 7}
    ),
)


def build_echo_workload(unit: str, size: int) -> Workload:
    text = repeat_to_size(unit, size)
    params = {"name": "echo", "arguments": {"text": text}}
    return Workload(lambda _: params, lambda _, result: get_text(result) == text)


def build_list_workload(filler_count: int) -> Workload:
    names = ["add", "echo", *(f"filler_{index:04}" for index in range(filler_count))]

    def is_correct(_: int, result: Json) -> bool:
        return [tool["name"] for tool in result["tools"]] == names

    return Workload(lambda _: {}, is_correct, "tools/list", filler_count)


def create_case(
    label: str,
    workload: Workload,
    connection_type: type[HttpConnection | StdioConnection],
    concurrency: int,
    call_count: int,
) -> Case:
    def measure_case(run: CaseRun) -> Rows:
        def create_round(name: str) -> Callable[[], float]:
            command = (
                [build_program(name), "PORT"]
                if connection_type is HttpConnection
                else [build_program(name)]
            )
            connection = connection_type(command, MODERN, TOOLS=str(workload.filler_count))
            return create_load_round(
                run,
                connection,
                concurrency,
                call_count,
                workload.method,
                workload.build_params,
                workload.is_correct,
            )

        for name in SERVERS.values():
            build_program(name)  # Builds before any server starts, so that no connection times out.
        return {
            label: run.measure_medians(
                {column: create_round(name) for column, name in SERVERS.items()}
            )
        }

    return measure_case


TABLES: Part = {
    TITLE: {
        "add-http": create_case("Small call over HTTP", ADD_WORKLOAD, HttpConnection, 16, 20_000),
        "add-stdio": create_case(
            "Small call on stdio, 64 at a time", ADD_WORKLOAD, StdioConnection, 64, 50_000
        ),
        "list-1000-http": create_case(
            "`tools/list` of 1,000 tools", build_list_workload(1000), HttpConnection, 4, 100
        ),
        "echo-64k-plain-http": create_case(
            "Echo of 64 KiB, nothing to escape",
            build_echo_workload("x", 64 * KIB),
            HttpConnection,
            4,
            1000,
        ),
        "echo-64k-prose-http": create_case(
            "Echo of 64 KiB of prose", build_echo_workload(PROSE, 64 * KIB), HttpConnection, 4, 1000
        ),
        "echo-1m-plain-http": create_case(
            "Echo of 1 MiB, nothing to escape",
            build_echo_workload("x", KIB * KIB),
            HttpConnection,
            4,
            100,
        ),
        "echo-1m-prose-http": create_case(
            "Echo of 1 MiB of prose", build_echo_workload(PROSE, KIB * KIB), HttpConnection, 4, 100
        ),
    }
}

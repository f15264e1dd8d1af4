"""The CPU time of `bench-client` and of its rmcp equivalent. Both verify each result."""

from functools import partial

from harness.schema import MODERN
from suite.cases import CaseRun, Part, Rows
from suite.connections import HttpConnection, Process
from suite.programs import build_program

# Calls per round. It is a multiple of every concurrency level.
CALL_COUNT = 9600


def measure_cpu_microseconds(client: Process) -> float:
    initial_seconds = client.get_cpu_seconds()
    client.write(b"%d\n" % CALL_COUNT)
    assert client.read_line() == b"done\n"
    return (client.get_cpu_seconds() - initial_seconds) * 1e6 / CALL_COUNT


def measure_calls(transport: str, in_flight: int, run: CaseRun) -> Rows:
    programs = {"Tercet": build_program("bench-client"), "rmcp": build_program("rmcp-caller")}
    server = build_program("bench-server")
    if transport == "HTTP":
        connection = HttpConnection([server, "PORT"], MODERN)
        server = f"http://{run.enter_context(connection).address}/mcp"
    clients = {
        name: run.enter_context(Process([program, server, str(in_flight)]))
        for name, program in programs.items()
    }
    label = f"{transport}, {in_flight} in flight"
    return {
        label: run.measure_medians(
            {name: partial(measure_cpu_microseconds, client) for name, client in clients.items()}
        )
    }


TABLES: Part = {
    "Client's CPU a call, µs": {
        f"client-{transport.lower()}-{in_flight}": partial(measure_calls, transport, in_flight)
        for transport, in_flight in [("stdio", 64), ("HTTP", 16), ("stdio", 1), ("HTTP", 1)]
    }
}

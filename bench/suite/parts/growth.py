"""Work that must stay flat or linear as the number of processes, servers or templates grows."""

import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness.schema import MODERN, Json
from suite.cases import Case, CaseRun, Part, Rows
from suite.connections import Process, StdioConnection, get_text, time_command
from suite.programs import build_program

CALL_COUNT, MAX_ROUNDS = 50, 3
# Templates that differ in their scheme, their prefix, a middle segment and their suffix.
TEMPLATE_SHAPES = ("s{}://{{id}}", "x://p{}/{{id}}", "y://{{id}}/m{}/end", "z://{{id}}/t.e{}")


def create_case(label: str, size: int, measure: Callable[[int, CaseRun], float]) -> Case:
    """Returns a case that calls `measure` with `size`, and then with ten times `size`."""

    def measure_both(run: CaseRun) -> Rows:
        row = {"Smaller": measure(size, run), "Larger": measure(10 * size, run)}
        return {label.format(f"{size:,} and {10 * size:,}"): row}

    return measure_both


def measure_median(run: CaseRun, size: int, measure: Callable[[], float]) -> float:
    return run.measure_medians({str(size): measure}, MAX_ROUNDS)[str(size)]


def write_servers(entries: list[Json]) -> None:
    """Writes `.mcp.json`, and removes the cached lists so that every server is started."""
    servers = {f"server{index}": entry for index, entry in enumerate(entries)}
    Path(".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    shutil.rmtree(".cache", ignore_errors=True)


def measure_command(idle_count: int, run: CaseRun) -> float:
    entry = "description = 'Prints a word.'\ntool = 'say'\ncommand = ['echo', 'tea']"
    Path("tercet.toml").write_text(f"[expose.say]\n{entry}")
    script = f"for _ in $(seq {idle_count}); do sleep 600 & done; echo started; wait"
    with (
        StdioConnection([build_program("tercet"), "serve", "tercet.toml"], MODERN) as server,
        Process(["sh", "-c", script]) as idle_processes,
    ):
        idle_processes.read_line()

        def measure_microseconds() -> float:
            start_seconds = server.process.get_cpu_seconds()
            for _ in range(CALL_COUNT):
                assert get_text(server.call_method("tools/call", name="say")[1]).strip() == "tea"
            return (server.process.get_cpu_seconds() - start_seconds) / CALL_COUNT * 1e6

        return measure_median(run, idle_count, measure_microseconds)


def count_tools(server: StdioConnection) -> int:
    return sum(len(page["tools"]) for _, page in server.fetch_all_pages("tools/list"))


def measure_stop(server_count: int, run: CaseRun) -> float:
    command = [build_program("tercet"), "serve", ".mcp.json", "--budget=none"]

    def measure_milliseconds() -> float:
        write_servers([{"command": build_program("bench-server")}] * server_count)
        with StdioConnection(command, MODERN) as server:
            # A list omits the servers that are still starting.
            while count_tools(server) < 2 * server_count:
                time.sleep(0.1)
            start_time = time.perf_counter()
            server.process.close_and_wait()
            return (time.perf_counter() - start_time) * 1e3

    return measure_median(run, server_count, measure_milliseconds)


def measure_read(template_count: int, run: CaseRun) -> float:
    """Returns the latency of the slowest shape, for the template that was declared last."""
    templates = [
        shape.format(f"{index:05}")
        for index in range(template_count // len(TEMPLATE_SHAPES))
        for shape in TEMPLATE_SHAPES
    ]
    entries = (
        f"[expose.e{index}]\nresource = '{template}'\ntext = '{index} {{id}}'\nparams.id = {{}}\n"
        for index, template in enumerate(templates)
    )
    Path("tercet.toml").write_text("".join(entries))
    with StdioConnection([build_program("tercet"), "serve", "tercet.toml"], MODERN) as server:

        def time_read(index: int) -> float:
            uri = templates[index].format(id="tea")
            seconds, result = server.call_method("resources/read", uri=uri)
            assert get_text(result) == f"{index} tea", result
            return seconds

        def measure_microseconds() -> float:
            indexes = range(len(templates))[-len(TEMPLATE_SHAPES) :]
            return 1e6 * max(median(map(time_read, [index] * CALL_COUNT)) for index in indexes)

        return measure_median(run, template_count, measure_microseconds)


def measure_list(template_count: int, run: CaseRun) -> float:
    tercet, files = build_program("tercet"), ("a.json", "b.json")
    for file in files:
        templates = [
            {"name": f"t{index}", "uriTemplate": f"x://{file}/{index}/{{id}}"}
            for index in range(template_count)
        ]
        Path(file).write_text(json.dumps({"resourceTemplates": templates}))
    write_servers([{"command": tercet, "args": ["serve", file]} for file in files])

    def measure_milliseconds() -> float:
        seconds, stdout = time_command([tercet, "list", "--json", ".mcp.json"])
        assert len(json.loads(stdout)["resourceTemplates"]) == 2 * template_count
        return seconds * 1e3

    return measure_median(run, template_count, measure_milliseconds)


def measure_limited_start(server_count: int, run: CaseRun) -> float:
    write_servers([{"command": build_program("bench-server")}] * server_count)
    script = 'ulimit -Sn 256; exec "$0" list --json .mcp.json'

    def measure_milliseconds() -> float:
        seconds, stdout = time_command(["sh", "-c", script, build_program("tercet")])
        assert len(json.loads(stdout)["tools"]) == 2 * server_count
        return seconds * 1e3

    return measure_median(run, server_count, measure_milliseconds)


TABLES: Part = {
    "Growth": {
        "growth-command": create_case(
            "A declared command beside {} idle processes, µs of CPU", 100, measure_command
        ),
        "growth-stop": create_case("Stopping {} servers, ms", 20, measure_stop),
        "growth-read": create_case("A read among {} templates, µs", 500, measure_read),
        "growth-list": create_case(
            "`tercet list` of two servers with {} templates each, ms", 1000, measure_list
        ),
        "growth-open-files": create_case(
            "`tercet list` of {} servers, with a soft limit of 256 open files, ms",
            7,
            measure_limited_start,
        ),
    }
}

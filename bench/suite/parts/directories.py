"""Directories: the CPU time of a read, and the time and memory of a listing."""

import time
from functools import partial
from pathlib import Path

from harness.schema import MODERN, Json
from suite.cases import CaseRun, Part, Rows
from suite.connections import HANDSHAKE, StdioConnection, get_memory_megabytes, get_text
from suite.inputs import KIB, PROSE, create_notes, repeat_to_size
from suite.load import create_load_round
from suite.programs import build_program, use_tool

LISTED_FILE_COUNT = 100_000


def measure_reads(label: str, batch_size: int, call_count: int, size: int, run: CaseRun) -> Rows:
    """Reads each file in turn. The peer requires the handshake, and has no resources."""
    use_tool("node")
    tercet, root, text = (
        build_program("tercet"),
        Path("docs").absolute(),
        repeat_to_size(PROSE, size),
    )
    paths = create_notes(call_count, text)

    def build_resource_params(index: int) -> Json:
        return {"uri": f"file:///docs/{paths[index % call_count]}"}

    def build_tool_params(index: int) -> Json:
        return {
            "name": "read_text_file",
            "arguments": {"path": f"{root}/{paths[index % call_count]}"},
        }

    def is_correct(index: int, result: Json) -> bool:
        return get_text(result) == f"{index % call_count:06}{text}"

    servers = {
        "Tercet": ([tercet, "serve"], "resources/read", build_resource_params),
        "`server-filesystem`": (["mcp-server-filesystem"], "tools/call", build_tool_params),
    }
    rounds = {
        name: create_load_round(
            run,
            StdioConnection([*command, str(root)], HANDSHAKE),
            batch_size,
            call_count,
            method,
            build_params,
            is_correct,
        )
        for name, (command, method, build_params) in servers.items()
    }
    return {label: run.measure_medians(rounds)}


def measure_listing(label: str, is_nested: bool, run: CaseRun) -> Rows:
    command = [build_program("tercet"), "serve", "docs"]
    uris = [f"file:///docs/{path}" for path in create_notes(LISTED_FILE_COUNT, is_nested=is_nested)]

    def start_and_list(revision: str) -> dict[str, float]:
        with StdioConnection(command, revision) as server:
            startup_seconds = time.perf_counter() - server.process.start_time
            pages = server.fetch_all_pages("resources/list")
            assert [resource["uri"] for _, page in pages for resource in page["resources"]] == uris
            return {
                "First page, ms": (startup_seconds + pages[0][0]) * 1e3,
                "All pages, ms": (startup_seconds + sum(seconds for seconds, _ in pages)) * 1e3,
                "Peak memory, MB": get_memory_megabytes(server.process.pid),
            }

    revisions = {label: MODERN, f"{label}, handshake": HANDSHAKE}
    rounds = {name: partial(start_and_list, revision) for name, revision in revisions.items()}
    return run.run_rounds(rounds, max_rounds=5)


TABLES: Part = {
    "Server's CPU a read, µs": {
        "directory-read-256k": partial(measure_reads, "256 KiB, pipelined", 64, 200, 256 * KIB),
        "directory-read-4k": partial(measure_reads, "4 KiB, pipelined", 64, 4000, 4 * KIB),
        "directory-read-4k-serial": partial(
            measure_reads, "4 KiB, one at a time", 1, 4000, 4 * KIB
        ),
    },
    "Listing 100,000 files": {
        "directory-list-flat": partial(measure_listing, "In one directory", False),
        "directory-list-nested": partial(measure_listing, "In 10,000 directories", True),
    },
}

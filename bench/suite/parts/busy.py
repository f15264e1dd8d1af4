"""The latency of a small call, while other callers keep the same server busy."""

import itertools
import json
import os
import re
import shutil
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import ceil
from pathlib import Path
from queue import SimpleQueue
from statistics import quantiles
from threading import Event, Lock, Thread

from budget import query_sets
from harness.schema import MODERN, Json
from suite.cases import CaseRun, Part, Rows
from suite.connections import Connection, HttpConnection, StdioConnection, get_text
from suite.parts.data_files import create_sales_file
from suite.parts.results import create_upstream, generate_records
from suite.programs import build_program, use_search_model

CALL_INTERVAL_MS = 2
ROW_SECONDS = 2
RESULT_BYTES = 30_000_000
ENTRY_COUNT = 2000
CODE_COUNT = 50_000
CSV_ROW_COUNT = 300_000
CONFIG = """
databases.files = { files = ['sales.csv'], ad_hoc = true }
expose.greet = { tool = 'greet', description = 'Returns a greeting', text = 'Hello' }

[expose.check]
description = 'Checks codes'
text = '{codes}'
tool = 'check'
params.codes = { type = 'array', items.pattern = '^[A-Z]{3}-[0-9]+$' }
"""

# Sends one request, and returns its JSON-RPC response.
Request = Callable[[], Json]
# One iteration of an activity. It asserts that the server has done the work.
Activity = Callable[[], None]


class Callers:
    """Concurrent callers of one server. Each has a connection on HTTP, and all share stdio."""

    def __init__(self, server: Connection) -> None:
        self.server, self._write_lock = server, Lock()
        self._replies: dict[int, SimpleQueue[Json]] = defaultdict(SimpleQueue)
        if isinstance(server, StdioConnection):
            Thread(target=self._route_replies, daemon=True).start()

    def prepare_call(self, tool: str, **arguments: object) -> Request:
        """Encodes a call once, since encoding it would hold the GIL during the small calls."""
        server, request_id = self.server, next(self.server.request_ids)
        params = {"name": tool, "arguments": arguments}
        frame = server.encode_request(request_id, "tools/call", params)
        if isinstance(server, HttpConnection):
            connection = server.open_another()
            return lambda: connection.exchange_frame(frame)[1]
        replies = self._replies[request_id]

        def exchange_frame() -> Json:
            with self._write_lock:
                server.send_frame(frame)
            return replies.get(timeout=60)

        return exchange_frame

    def fetch_text(self, request: Request) -> str:
        return get_text(self.server.unwrap_result(request()))

    def _route_replies(self) -> None:
        for message in map(json.loads, self.server.process.output):
            if "id" in message:
                self._replies[message["id"]].put(message)


def prepare_results(callers: Callers, reads_whole_result: bool = False) -> Activity:
    request = callers.prepare_call("large__read")

    def store_result() -> None:
        uri = re.findall(r"result://\w+", callers.fetch_text(request))[0]
        if reads_whole_result:
            assert isinstance(callers.server, HttpConnection)
            assert count_resource_bytes(callers.server, uri) > RESULT_BYTES

    return store_result


def count_resource_bytes(server: HttpConnection, uri: str) -> int:
    """Reads `uri` and discards the response, since parsing it would hold the GIL."""
    host, port = server.address.split(":")
    frame = server.encode_request(0, "resources/read", {"uri": uri})
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(frame.replace(b"\r\n", b"\r\nconnection: close\r\n", 1))
        return sum(iter(partial(connection.recv_into, bytearray(1 << 20)), 0))


def write_config(config: str, version: int) -> None:
    """Replaces tercet.toml with `config` and the tool `version`, which returns `version`."""
    entry = f"[expose.version]\ndescription = 'Version {version}'\ntext = '{version}'\n"
    Path("tercet.new").write_text(f"{config}{entry}tool = 'version'\n")
    Path("tercet.new").replace("tercet.toml")


def prepare_reloads(callers: Callers) -> Activity:
    config = Path("tercet.toml").read_text().partition("[expose.version]")[0]
    request = callers.prepare_call("version")

    def reload_config() -> None:
        version = time.monotonic_ns()
        write_config(config, version)
        while callers.fetch_text(request) != str(version):
            time.sleep(0.02)

    return reload_config


def prepare_validations(callers: Callers) -> Activity:
    """Only the last item is invalid, so the server validates all of them and runs nothing."""
    codes = [f"ABC-{index}" for index in range(CODE_COUNT - 1)]
    request = callers.prepare_call("check", codes=[*codes, "invalid"])

    def validate_arguments() -> None:
        assert f"codes.{CODE_COUNT - 1}" in get_text(request()["result"])

    return validate_arguments


def prepare_searches(callers: Callers) -> Activity:
    queries = list(query_sets.load_query_set("large").queries)[:20]
    requests = itertools.cycle([callers.prepare_call("search_tools", query=q) for q in queries])

    def search_tools() -> None:
        assert "inputSchema" in callers.fetch_text(next(requests))

    return search_tools


def prepare_imports(callers: Callers) -> Activity:
    request = callers.prepare_call("run_sql_query", query="SELECT max(id) FROM sales")
    row_ids = itertools.count(time.monotonic_ns() // 1000)

    def import_file() -> None:
        row_id = next(row_ids)
        with Path("sales.csv").open("a") as file:
            file.write(f"{row_id},2026-01-01,North,item 1,1,1.00\n")
        assert json.loads(callers.fetch_text(request))["rows"] == [[row_id]]

    return import_file


def measure_latency(callers: Callers, activities: Sequence[Activity]) -> dict[str, float]:
    """Calls once per `CALL_INTERVAL_MS`, for `ROW_SECONDS` and until each activity has run.

    A slow call also adds the waits of the calls that were due meanwhile. A stall would otherwise
    count as one sample, however long it is.
    """
    request, has_ended, latencies = callers.prepare_call("greet"), Event(), []

    def repeat_activity(activity: Activity, has_completed: Event) -> None:
        try:
            while not has_ended.is_set():
                activity()
                has_completed.set()
        finally:
            has_completed.set()

    with ThreadPoolExecutor(max(len(activities), 1)) as executor:
        events = [Event() for _ in activities]
        pairs = zip(activities, events, strict=True)
        futures = [executor.submit(repeat_activity, *pair) for pair in pairs]
        end_time = time.perf_counter() + ROW_SECONDS
        try:
            while time.perf_counter() < end_time or not all(event.is_set() for event in events):
                start_time = time.perf_counter()
                assert callers.fetch_text(request) == "Hello"
                latency = (time.perf_counter() - start_time) * 1e3
                latencies += [latency - due for due in range(0, ceil(latency), CALL_INTERVAL_MS)]
                time.sleep(-latency % CALL_INTERVAL_MS / 1e3)
        finally:
            has_ended.set()
        for future in futures:
            future.result()
    percentiles = quantiles(latencies, n=100, method="inclusive")
    return {"p50": percentiles[49], "p99": percentiles[98], "maximum": max(latencies)}


ACTIVITIES: dict[str, Callable[[Callers], Activity]] = {
    "30 MB results are stored": prepare_results,
    "30 MB results are stored and read whole": partial(prepare_results, reads_whole_result=True),
    f"{ENTRY_COUNT:,} entries are reloaded": prepare_reloads,
    f"Lists of {CODE_COUNT:,} items are validated": prepare_validations,
    "5,081 tools are searched": prepare_searches,
    f"{CSV_ROW_COUNT:,} rows of CSV are imported": prepare_imports,
}


def create_project() -> None:
    create_sales_file(CSV_ROW_COUNT)
    entries = "".join(
        f"[expose.e{index}]\ndescription = 'Describes topic {index}'\ntext = 'About {{topic}}'\n"
        f"tool = 'e{index}'\nparams.topic.maxLength = 80\n"
        for index in range(ENTRY_COUNT)
    )
    write_config(create_upstream(generate_records(RESULT_BYTES)) + CONFIG + entries, 0)
    os.sync()  # Otherwise the import's `fsync` would also wait for these files.


def start_server(is_http: bool, *options: str) -> Connection:
    catalog = str(query_sets.load_query_set("large").catalog)
    command = [build_program("tercet"), "serve", "tercet.toml", catalog, *options]
    if is_http:
        return HttpConnection([*command, "--listen", "127.0.0.1:PORT"], MODERN)
    return StdioConnection(command, MODERN)


def measure_transport(is_http: bool) -> Rows:
    """On stdio a small reply waits for a large one in the same pipe, so none is read whole."""
    activities = {
        label: prepare for label, prepare in ACTIVITIES.items() if is_http or "whole" not in label
    }
    with start_server(is_http, "--offline") as server:
        server.call_method("tools/list")
        callers = Callers(server)
        rows = {"Nothing else runs": measure_latency(callers, [])}
        for label, prepare in activities.items():
            rows[label] = measure_latency(callers, [prepare(callers)])

    shutil.rmtree(".cache/tercet/vectors", ignore_errors=True)
    with start_server(is_http) as server:
        server.call_method("tools/list")
        callers = Callers(server)
        rows["The search model indexes those tools"] = measure_latency(callers, [])
        all_activities = [prepare(callers) for prepare in activities.values()]
        return rows | {"All of these run at once": measure_latency(callers, all_activities)}


def measure_small_calls(_: CaseRun) -> Rows:
    use_search_model()
    create_project()
    rows: Rows = defaultdict(dict)
    for transport in ("HTTP", "stdio"):
        for label, row in measure_transport(transport == "HTTP").items():
            rows[label] |= {f"{transport}, {name}, ms": value for name, value in row.items()}
    return rows


TABLES: Part = {"A small call while": {"busy-small-call": measure_small_calls}}

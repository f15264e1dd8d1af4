"""The throughput of CPU-heavy calls from several HTTP clients, on one core and on two."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness.schema import MODERN, Json
from suite import report
from suite.cases import CaseRun, Part, Rows
from suite.connections import HttpConnection, get_text
from suite.programs import build_program

TITLE = "Heavy calls from 8 clients, ms a call"
ONE_CORE = "Tercet on one core"
VALIDATION_LABEL = "Validating 30,000 points"
CLIENT_COUNT, CALLS_PER_CLIENT = 8, 20
CONFIG = """
budget.result_tokens = "none"

[expose.echo]
tool = "echo"
description = "Returns the points"
text = "{points}"
max_bytes = 1000000
params.points = { type = "array", items = { type = "array", items.minimum = 0 } }
"""
SCAN = """
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000)
SELECT sum(length(upper(printf('row %d', i)))) FROM n
"""


def measure_throughput(label: str, params: Json, expected: str, run: CaseRun) -> Rows:
    Path("tercet.toml").write_text(CONFIG)
    command = [build_program("tercet"), "serve", "tercet.toml", "--demo", "--listen", "PORT"]

    def create_round(cpus: str) -> Callable[[], float]:
        server = run.enter_context(HttpConnection(["taskset", "-c", cpus, *command], MODERN))
        clients = [server.open_another() for _ in range(CLIENT_COUNT)]
        frame = server.encode_request(0, "tools/call", params)

        def send_calls(client: HttpConnection) -> None:
            for _ in range(CALLS_PER_CLIENT):
                assert expected in get_text(client.unwrap_result(client.exchange_frame(frame)[1]))

        def run_round() -> float:
            start_time = time.perf_counter()
            with ThreadPoolExecutor(CLIENT_COUNT) as executor:
                list(executor.map(send_calls, clients))
            return (time.perf_counter() - start_time) * 1e3 / (CLIENT_COUNT * CALLS_PER_CLIENT)

        return run_round

    rounds = {report.TERCET_COLUMN: create_round("0,1"), ONE_CORE: create_round("0")}
    return {label: run.measure_medians(rounds)}


TABLES: Part = {
    TITLE: {
        "cores-validation": partial(
            measure_throughput,
            VALIDATION_LABEL,
            {"name": "echo", "arguments": {"points": [[index, 7] for index in range(30_000)]}},
            "[29999,7]",
        ),
        "cores-sqlite": partial(
            measure_throughput,
            "SQLite, string functions on 20,000 rows",
            {"name": "run_sql_query", "arguments": {"query": SCAN}},
            "[[168894]]",
        ),
    }
}

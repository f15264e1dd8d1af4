"""Results are bounded, and an abandoned query is cancelled inside the engine."""

import json

import pytest

from databases.host import Host, run_on_engines, select_for_engine
from databases.queries import build_long_query
from databases.team import run_tercet
from harness.engines import Engine, Trino, wait_until


def test_ten_million_rows_are_truncated(engine: Engine, host: Host) -> None:
    host.run_query("SELECT 1")
    initial_megabytes = host.process.get_peak_megabytes()
    for sql in select_for_engine(
        engine,
        postgres=[
            "SELECT generate_series(1, 10000000)",
            "SELECT generate_series(1, 1e9), count(*)",
        ],
        mysql=[
            f"SELECT a.TrackId FROM Track a, Track b {suffix}"
            for suffix in ["", ", Track c LIMIT 1000000000"]
        ],
        trino=["SELECT orderkey FROM tpch.sf1000.orders"],
    ):
        result = host.run_query(sql)
        assert (len(result["rows"]), result["truncated"]) == (1000, True)
        wait_until(lambda sql=sql: sql not in engine.get_running_statements())  # type: ignore[misc]
        assert host.get_rows("SELECT 1") == [[1]]
    assert host.process.get_peak_megabytes() - initial_megabytes < 25


def test_oversized_cell_is_truncated(engine: Engine, host: Host) -> None:
    host.run_query("SELECT 1")
    initial_megabytes = host.process.get_peak_megabytes()
    cell = "repeat('€', 34000000)"
    if isinstance(engine, Trino):
        # Trino cannot transfer a cell of this size between nodes, so truncation is tested on a
        # smaller one.
        engine.source.run_sql(f"CREATE VIEW huge AS SELECT {cell} AS cell")
        assert "Select a part of each large value" in host.get_query_error("SELECT cell FROM huge")
        cell = "(SELECT substr(cell, 1, 5000000) FROM huge)"
    result = host.run_query(f"SELECT 1, {cell} AS cell, 2")
    if isinstance(engine, Trino):
        engine.source.run_sql("DROP VIEW huge")
    assert host.process.get_peak_megabytes() - initial_megabytes < 25
    ((first_cell, truncated_cell, last_cell),) = result["rows"]
    assert (
        first_cell,
        set(truncated_cell[:-1]),
        truncated_cell[-1],
        last_cell,
        result["truncated"],
    ) == (1, {"€"}, "…", 2, True)
    assert len(json.dumps(result, ensure_ascii=False, separators=(",", ":")).encode()) <= 40_000
    assert host.get_rows("SELECT 1") == [[1]]


@pytest.mark.parametrize("stop_reason", ["cancel", "end of input", "signal"])
def test_abandoned_query_is_cancelled(engine: Engine, stop_reason: str) -> None:
    sql, marker = build_long_query(engine)
    with Host(engine.get_url(), "--timeout=3600") as host:
        request_id = host.start_query(sql)
        wait_until(lambda: marker in engine.get_running_statements())
        assert host.get_rows("SELECT 1") == [[1]]
        if stop_reason == "cancel":
            host.cancel_request(request_id)
        elif stop_reason == "signal":
            host.process.terminate()
        else:
            host.process.close_input_and_wait()
        wait_until(lambda: marker not in engine.get_running_statements())


def test_timeout_cancels_the_query(engine: Engine) -> None:
    sql, marker = build_long_query(engine)
    with Host(engine.get_url(), "--timeout=2") as host:
        assert "time limit of 2 s" in host.get_query_error(sql)
        wait_until(lambda: marker not in engine.get_running_statements())


@run_on_engines("postgres", "mysql", "mariadb")
def test_query_stops_after_tercet_is_killed(engine: Engine) -> None:
    sql, marker = build_long_query(engine)
    with Host(engine.get_url(), "--timeout=4") as host:
        host.start_query(sql)
        wait_until(lambda: marker in engine.get_running_statements())
    wait_until(lambda: marker not in engine.get_running_statements())


def test_export_has_every_row(engine: Engine) -> None:
    table = "PlaylistTrack" if engine.name in ("mysql", "mariadb") else "playlist_track"
    arguments = ["run_sql_query", f"query=SELECT * FROM {table}", "--from", engine.get_url()]
    process = run_tercet("call", *arguments, "--format", "csv")
    assert (process.returncode, len(process.stdout.splitlines())) == (0, 8716), process.stderr

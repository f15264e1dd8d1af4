"""Features of Trino's protocol: result pages, transactions over HTTP, tokens and progress."""

import itertools
from pathlib import Path

import pytest

from databases.host import Host, add_settings, write_entry_config
from databases.queries import PRICING_SUMMARY, build_long_query
from databases.trino_proxy import EMPTY, WITHHELD, TrinoProxy
from harness.engines import Trino, create_jwt, find_free_port, wait_until
from harness.processes import TIMEOUT_SECONDS


def test_tpch_on_two_nodes_reports_progress(trino: Trino, tmp_path: Path) -> None:
    assert trino.run_sql("SELECT count(*) FROM system.runtime.nodes") == [["2"]]
    sql = PRICING_SUMMARY.format("sf1")
    for source, tool, arguments in [
        (trino.get_url(), "run_sql_query", {"query": sql}),
        (write_entry_config(tmp_path, trino.get_url(), sql), "entry", {}),
    ]:
        with Host(source, "--timeout=600") as host:
            meta = {"progressToken": 1}
            result = host.get_result("tools/call", name=tool, arguments=arguments, _meta=meta)
            # The counts in the reference answer that TPC publishes for scale factor 1.
            counts = [row[-1] for row in result["structuredContent"]["rows"]]
            assert counts == [1478493, 38854, 2920374, 1478870]
            updates = host.get_received_params("notifications/progress")
            assert any(
                0 < update["progress"] < update["total"] for update in updates if "total" in update
            )


def test_transient_http_errors_are_retried(trino: Trino) -> None:
    statuses = itertools.cycle([503, 200, 502, 504, 200, 429, 200, EMPTY, 200, 522, 200])
    with TrinoProxy(trino, statuses) as proxy, Host(proxy.url) as host:
        assert host.get_rows("SELECT count(*) FROM nation") == [[25]]


def test_write_is_not_submitted_again_after_an_empty_reply(trino: Trino, tmp_path: Path) -> None:
    sql = "CREATE TABLE memory.default.never AS SELECT 1 AS n"
    with TrinoProxy(trino, iter([])) as proxy:
        proxy.statuses = iter(lambda: EMPTY if sql in proxy.statements else 200, None)
        with Host(write_entry_config(tmp_path, proxy.url, sql, writes=True)) as host:
            assert "may have taken effect" in host.get_tool_error("entry")
        assert proxy.statements.count(sql) == 1


def test_reads_work_and_stay_read_only_behind_a_gateway(trino: Trino, tmp_path: Path) -> None:
    trino.run_sql("CREATE TABLE memory.default.routed AS SELECT 1 AS n")
    with TrinoProxy(trino, iter([]), misroutes=True) as proxy:
        sql = "SELECT name FROM nation WHERE nationkey = :key"
        with Host(
            add_settings(write_entry_config(tmp_path, proxy.url, sql, key="integer"))
        ) as host:
            assert host.get_rows("/* a */ (SELECT count(*) FROM nation)") == [[25]]
            assert host.get_structured_output("entry", key=0)["rows"] == [["ALGERIA"]]
            assert host.get_rows("EXPLAIN (TYPE VALIDATE) -- a\n SELECT 1") == [[True]]
            assert host.get_rows("DESCRIBE nation")
            for write in [
                "TRUNCATE TABLE memory.default.routed",
                "EXPLAIN ANALYZE INSERT INTO memory.default.routed VALUES (2)",
                "EXPLAIN ANALYZE (TYPE DISTRIBUTED) DELETE FROM memory.default.routed",
            ]:
                assert host.get_query_error(write).startswith("Rejected: "), write
                assert write not in proxy.statements
        assert proxy.statements.count("START TRANSACTION READ ONLY") == 1
    assert trino.run_sql("SELECT n FROM memory.default.routed") == [["1"]]
    trino.run_sql("DROP TABLE memory.default.routed")


def test_position_in_a_statement_with_values(trino: Trino, tmp_path: Path) -> None:
    sql = "SELECT 'a', :n + 1"
    with Host(write_entry_config(tmp_path, trino.get_url(), sql, n="string")) as host:
        assert "line 1:16: " in host.get_tool_error("entry", n="text")


def test_queries_succeed_once_the_server_is_reachable(trino: Trino) -> None:
    port = find_free_port()
    with Host(f"trino://admin@127.0.0.1:{port}/tpch", trino.get_url()) as host:
        for _ in range(2):
            assert f"unavailable: 127.0.0.1:{port}" in host.get_query_error(
                "SELECT 1", database="tpch"
            )
            assert host.get_rows("SELECT 1", database="chinook") == [[1]]
            with TrinoProxy(trino, iter([]), port):
                assert host.get_rows("SELECT 1", database="tpch") == [[1]]


@pytest.mark.parametrize("forwarded_count", range(9))
def test_early_cancellation_leaves_no_query_or_transaction(
    trino: Trino, forwarded_count: int
) -> None:
    sql, marker = build_long_query(trino)
    transactions_sql = "SELECT transaction_id FROM system.runtime.transactions"
    transactions_sql += " WHERE NOT auto_commit_context"
    queries_sql = (
        "SELECT query FROM system.runtime.queries WHERE state NOT IN ('FINISHED', 'FAILED')"
    )
    initial_transactions = trino.run_sql(transactions_sql)
    with (
        TrinoProxy(trino, iter([200] * forwarded_count + [WITHHELD])) as proxy,
        Host(proxy.url) as host,
    ):
        request_id = host.start_query(sql)
        assert proxy.reply_withheld.wait(TIMEOUT_SECONDS)
        host.cancel_request(request_id)
        # Trino starts no transaction before the second request.
        wait_until(lambda: forwarded_count == 0 or "ROLLBACK" in proxy.statements)
        wait_until(
            lambda: all(
                transaction in initial_transactions
                for transaction in trino.run_sql(transactions_sql)
            )
        )
        wait_until(lambda: marker not in str(trino.run_sql(queries_sql)))


def test_result_page_is_not_fully_buffered(trino: Trino) -> None:
    with Host(trino.get_url(), f"--timeout={TIMEOUT_SECONDS}") as host:
        host.run_query("SELECT 1")
        initial_megabytes = host.process.get_peak_megabytes()
        # Trino stores a value that rows share once, but serializes it for each row.
        result = host.run_query("SELECT rpad('', 20000, 'x') FROM tpch.sf1.orders")
        assert (result["rows"], result["truncated"]) == ([["x" * 20000]], True)
        # Each of these characters is six bytes of JSON.
        array_expression = "transform(sequence(1, 16), n -> rpad('', 1000000, chr(1 + regionkey)))"
        result = host.run_query(
            f"SELECT {array_expression}, 2 FROM tpch.tiny.region WHERE regionkey = 0"
        )
        ((truncated_cell, last_cell),) = result["rows"]
        assert (truncated_cell[:14], truncated_cell[-1], last_cell) == (r'["\u0001\u0001', "…", 2)
        assert host.process.get_peak_megabytes() - initial_megabytes < 25


def test_long_value_is_truncated_correctly_at_any_offset(trino: Trino) -> None:
    with Host(trino.get_url(), "--max-bytes=600") as host:
        for offset in range(7):
            text = f"rpad('', {offset}, 'x') || rpad('', 5000, '\"],€😀\\')"
            result = host.run_query(f"SELECT {text}, to_utf8(rpad('', 9000, 'A')), ARRAY[1], NULL")
            ((truncated_cell, binary, *rest),) = result["rows"]
            assert ("x" * offset + '"],€😀\\' * 100).startswith(truncated_cell.removesuffix("…"))
            assert (binary[:6], binary[-3:], rest) == ("\\x4141", "41…", ["[1]", None])
            assert result["truncated"]


def test_access_token_identifies_the_user(trino: Trino) -> None:
    url = f"trino://localhost:{trino.tls_port}/tpch?SSLTrustStorePath={trino.ca_certificate}"
    with Host(f"{url}&accessToken={create_jwt('ada')}") as host:
        assert host.get_rows("SELECT current_user") == [["ada"]]
    forged_token = create_jwt("ada", key=b"another key, which signs nothing here")
    with Host(f"{url}&accessToken={forged_token}") as host:
        error = host.get_query_error("SELECT 1")
    assert "401" in error
    assert forged_token.rsplit(".")[-1] not in error


def test_sqlalchemy_url_options(trino: Trino) -> None:
    options = (
        f'access_token={create_jwt("ada")}&verify="{trino.ca_certificate}"&client_tags=["a","b"]'
    )
    options += '&session_properties={"query_priority":7,"query_max_run_time":"9m"}'
    with Host(f"trino://ada@localhost:{trino.tls_port}/tpch?{options}") as host:
        settings = {name: value for name, value, *_ in host.get_rows("SHOW SESSION LIKE 'query%'")}
    assert (settings["query_priority"], settings["query_max_run_time"]) == ("7", "9m")


@pytest.mark.parametrize("path", ["nowhere", "tpch/nowhere"])
def test_unknown_catalog_or_schema_is_reported(trino: Trino, path: str) -> None:
    with Host(f"trino://admin@127.0.0.1:{trino.port}/{path}") as host:
        assert "'nowhere' does not exist" in str(host.call_tool("describe_schema")["content"])

"""Engines and extensions that differ from PostgreSQL and MySQL, whose protocols they use."""

import pytest

from databases.host import Host, add_settings, write_entry_config
from databases.test_read_only import assert_rejected
from databases.variant_proxies import SinglePortalProxy, TidbProxy
from harness.engines import Cockroach


@pytest.mark.parametrize("mode", ["reject", "ignore"])
def test_tidb_reads_in_a_transaction_that_it_enforces(mysql, mode):
    with TidbProxy(mysql, mode) as proxy, Host(proxy.url) as host:
        assert host.get_rows("SELECT count(*) FROM Genre") == [[25]]
        assert "CREATE TABLE Genre" in host.describe_schema(tables=["Genre"])
        # Only the engine rejects this statement, since it starts like a query.
        assert_rejected(host, ["WITH t AS (SELECT 1) DELETE FROM InvoiceLine"])
    assert mysql.run_sql("SELECT count(*) FROM InvoiceLine") == [["2240"]]


def test_tidb_side_effects_and_credentials_are_rejected(mysql):
    file = mysql.directory / "written"
    with TidbProxy(mysql, "reject") as proxy, Host(proxy.url) as host:
        assert_rejected(
            host,
            [
                f"SELECT 1 /*T! INTO OUTFILE '{file}' */",
                "SELECT NEXT /*T! VALUE */ FOR counter",
                "SELECT NEXT VALUE FOR counter",
                "SELECT NEXTVAL(counter)",
                "SELECT setval(counter, 1)",
                "SELECT * FROM (SELECT * FROM Genre FOR UPDATE) locked",
                "EXPLAIN EXPLORE 'SELECT 1'",
                "SHOW SESSION_STATES",
                "SHOW BACKUP METADATA FROM 'local:///tmp'",
                "SELECT tidb_mvcc_info('00')",
                "SELECT * FROM information_schema.cluster_slow_query",
                "SELECT * FROM mysql.tidb_import_jobs",
            ],
        )
        assert host.get_rows("SELECT /*+ MAX_EXECUTION_TIME(900) */ 1 AS explore") == [[1]]
    assert not file.exists()


def test_server_without_read_only_transactions_is_named(mysql):
    with TidbProxy(mysql, "unrecognized") as proxy, Host(proxy.url) as host:
        error = host.get_query_error("SELECT 1")
    assert "cannot start a read-only transaction" in error
    assert "TiDB does not enforce READ ONLY" in error
    assert "noop" not in error


def test_cockroach_is_rejected_with_the_reason():
    with Cockroach() as server, Host(server.get_url()) as host:
        for error in [host.get_query_error("SELECT 1"), host.get_tool_error("describe_schema")]:
            assert "CockroachDB is not supported" in error
            assert "crdb_internal" in error
        # Both reasons hold: this changes the server's logging, and `\'` does not end the string.
        sql = "BEGIN READ ONLY; SELECT crdb_internal.set_vmodule(''), b'\\''"
        assert server.run_sql(sql) == [["0", "\\x27"]]


def test_suspended_portal_is_closed_before_the_rollback(postgres):
    with SinglePortalProxy(postgres) as proxy, Host(proxy.url, "--max-rows=2") as host:
        sql = "SELECT pg_backend_pid() FROM track"
        first, second = host.run_query(sql), host.run_query(sql)
    assert first["truncated"]
    assert first["rows"] == second["rows"]


@pytest.fixture
def extension_url(postgres):
    """Declares volatile native functions with TimescaleDB's names, and one unknown function."""
    names = ["time_bucket_gapfill", "locf", "interpolate", "relation_size", "drop_chunks", "mine"]
    definition = "(int) RETURNS int LANGUAGE internal VOLATILE STRICT AS 'int4abs';"
    functions = "".join(f"CREATE FUNCTION series.{name}{definition}" for name in names)
    postgres.run_sql(f"""
        CREATE SCHEMA series; {functions}
        CREATE FUNCTION series.hypertable_size(int) RETURNS int RETURN series.relation_size($1);
    """)
    yield postgres.get_url()
    postgres.run_sql("DROP SCHEMA series CASCADE")


def test_harmless_timescale_functions_run(extension_url):
    with Host(extension_url) as host:
        sql = "SELECT series.time_bucket_gapfill(1), series.locf(2), series.interpolate(3)"
        assert host.get_rows(f"{sql}, series.hypertable_size(4)") == [[1, 2, 3, 4]]
        assert_rejected(host, ["SELECT series.drop_chunks(1)"])


def test_rejection_of_an_unknown_function_names_allow_functions(extension_url, tmp_path):
    with Host(extension_url) as host:
        assert 'add "mine" to allow_functions' in host.get_query_error("SELECT series.mine(1)")
        assert "allow_functions" not in host.get_query_error("SELECT pg_read_file('PG_VERSION')")
    file = write_entry_config(tmp_path, extension_url, "SELECT 1")
    with Host(add_settings(file, "allow_functions = ['mine']")) as host:
        assert host.get_rows("SELECT series.mine(1)") == [[1]]

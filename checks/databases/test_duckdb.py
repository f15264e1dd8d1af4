"""A `.duckdb` database, with each version of DuckDB's library."""

import json
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from databases import test_read_only, test_values
from databases.duckdb_support import (
    LIBRARY_VARIABLES,
    DuckDbFile,
    connect_writable,
    get_library_path,
    is_locked,
)
from databases.host import Host, add_settings, get_load_error, write_entry_config
from databases.test_read_only import assert_rejected
from harness.engines import wait_until
from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS

LONG_QUERY = "SELECT sum(a.range % (b.range + 1)) FROM range(10000000) a, range(10000000) b"

# The shared tests, which get this module's fixtures.
test_chinook_rows_match_the_official_client = (
    test_values.test_chinook_rows_match_the_official_client
)
test_empty_result_has_columns = test_values.test_empty_result_has_columns
test_write_statements_are_rejected = test_read_only.test_write_statements_are_rejected


@pytest.fixture(scope="module")
def engine() -> Iterator[DuckDbFile]:
    with DuckDbFile() as database:
        yield database


@pytest.fixture(scope="module", params=LIBRARY_VARIABLES)
def library(request: pytest.FixtureRequest) -> str:
    return get_library_path(request.param)


@pytest.fixture
def host(engine: DuckDbFile, library: str) -> Iterator[Host]:
    timeout = f"--timeout={TIMEOUT_SECONDS}"
    with Host(engine.get_url(), timeout, TERCET_DUCKDB_LIBRARY=library) as host:
        yield host


def run_tercet(library: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [get_program_path("tercet"), *arguments]
    variables = {"TERCET_DUCKDB_LIBRARY": library}
    return subprocess.run(command, input="", capture_output=True, text=True, env=variables)


def test_values_are_exact(host: Host) -> None:
    values: dict[str, Any] = test_values.PORTABLE_VALUES | {
        "true": True,
        "false": False,
        "170141183460469231731687303715884105727": "170141183460469231731687303715884105727",
        "18446744073709551615::UBIGINT": "18446744073709551615",
        "5::HUGEINT": 5,
        "1234567890123456789012345678.0123456789": "1234567890123456789012345678.0123456789",
        "0.1::DOUBLE + 0.2": 0.30000000000000004,
        "0.1::FLOAT": 0.1,
        "5e-324": 5e-324,
        "'NaN'::DOUBLE": "NaN",
        "'-Infinity'::FLOAT": "-Infinity",
        "'a' || chr(0) || 'long enough for a pointer'": "a\0long enough for a pointer",
        "'\\x00\\xff'::BLOB": "\\x00ff",
        "'101'::BIT": "101",
        "'b'::ENUM('a', 'b')": "b",
        "INTERVAL 14 MONTH": "1 year 2 months",
        "'infinity'::DATE": "infinity",
        "TIMESTAMP_NS '2026-01-01 00:00:00.123456789'": "2026-01-01 00:00:00.123456789",
        "TIMESTAMPTZ '2026-01-01 00:00:00Z'": "2026-01-01 13:00:00+13",
        "'{\"n\": 9007199254740993}'::JSON": '{"n": 9007199254740993}',
        "[[9007199254740993], NULL]": "[[9007199254740993],null]",
        "{a: 'x, y', b: MAP {'k': [1]}}": '{"a":"x, y","b":{"k":[1]}}',
        "NULL::INTEGER[]": None,
    }
    (row,) = host.get_rows(f"SELECT {', '.join(values)}")
    assert dict(zip(values, map(repr, row), strict=True)) == {
        expression: repr(value) for expression, value in values.items()
    }
    result = host.run_query("SELECT 1 AS a, 1.50 AS a, [1], 'a'::ENUM('a')")
    assert result["types"] == ["integer", "decimal(3,2)", "integer[]", "enum"]


def test_every_type_is_returned(host: Host) -> None:
    for name, *_ in host.get_rows("DESCRIBE FROM test_all_types()"):
        assert host.get_rows(f'SELECT "{name}" FROM test_all_types()')[-1] == [None], name


def test_order_and_nulls_are_retained_across_chunks(engine: DuckDbFile, library: str) -> None:
    limits = ["--max-rows=9000", "--max-bytes=1000000"]
    with Host(engine.get_url(), *limits, TERCET_DUCKDB_LIBRARY=library) as host:
        rows = host.get_rows("SELECT nullif(range % 7, 0), range FROM range(7000) ORDER BY -range")
    assert rows == [[number % 7 or None, number] for number in reversed(range(7000))]


def test_read_only_syntax_is_accepted(host: Host) -> None:
    for sql in [
        "-- it's a comment\n/* ; /* drop */ */ SELECT 1; -- done",
        "\ufeff(SELECT 1) UNION (SELECT 2) -- last",
        "SELECT 'copy t to x; from read_text(1)', $a$ '; $a$, E'\\';', 1 AS into",
        "VALUES (1), (2)",
        "TABLE genre",
        "FROM genre SELECT * EXCLUDE (name) QUALIFY row_number() OVER () = 1",
        "SELECT [1, 2][1:2], {'a': 1}.a, list_transform([1], lambda x: x + 1), name.lower()"
        " FROM genre",
        "SELECT * FROM unnest([1]), generate_series(1, 2), json_each('[1]')",
        "PIVOT track ON media_type_id IN (1, 2) USING count(*) GROUP BY genre_id",
        "UNPIVOT (SELECT 1 a, 2 b) ON a, b INTO NAME n VALUE v",
        "SHOW TABLES",
        "DESCRIBE genre",
        "SUMMARIZE genre",
        "SELECT table_name FROM information_schema.columns",
        "EXPLAIN FROM genre",
        "EXPLAIN (ANALYZE, FORMAT json) (SELECT 1)",
    ]:
        assert host.get_rows(sql), sql


def test_errors_include_position_and_hints(host: Host) -> None:
    assert "Did you mean `track`?" in host.get_query_error("SELECT * FROM trak")
    assert "name" in host.get_query_error("SELECT nme FROM track").split("Candidate")[1]
    assert "character 19" in host.get_query_error("SELECT 'é' AS one WHER 1")
    assert "has a parameter" in host.get_query_error("SELECT $1")
    assert "IN (" in host.get_query_error("PIVOT track ON media_type_id")
    assert len(host.get_query_error("SELECT repeat('x', 3000000)::int")) < 1000
    late_error = (
        "SELECT if(range < 3e6, 0, error('late')) FROM range(4000000) WHERE range % 1e4 = 0"
    )
    assert "late" in host.get_query_error(late_error)
    assert "depth" in host.get_query_error(f"SELECT {'[' * 5000}1{']' * 5000}")


def test_side_effects_and_other_files_are_rejected(
    engine: DuckDbFile, host: Host, tmp_path: Path
) -> None:
    other, output = tmp_path / "other.csv", tmp_path / "output"
    other.write_text("secret\n1\n")
    engine.run_sql(f"CREATE SEQUENCE counter; CREATE VIEW outside AS FROM read_text('{other}')")
    content = engine.path.read_bytes()
    overwrite = f"COPY (SELECT 9) TO '{engine.path}' (FORMAT csv, USE_TMP_FILE false)"
    assert_rejected(
        host,
        [
            overwrite,
            f"EXPLAIN ANALYZE {overwrite}",
            f"EXPLAIN {overwrite}",
            f"EXPORT DATABASE '{output}'",
            f"ATTACH '{output}'",
            "INSTALL httpfs",
            "LOAD json",
            "SET enable_external_access = true",
            "CALL enable_logging()",
            "PRAGMA enable_profiling",
            "CHECKPOINT",
            "CREATE TEMP TABLE t AS SELECT 1",
            "WITH t AS (SELECT 99, 'x') INSERT INTO genre FROM t",
            "SELECT nextval('counter')",
            "FROM enable_logging(storage = 'stdout')",
            "FROM system.main.\"Enable_Logging\"\u00a0(storage = 'stdout')",
            "FROM range((SELECT count(*) FROM enable_logging(storage = 'stdout')))",
            "DESCRIBE FROM enable_profiling()",
            "SUMMARIZE FROM checkpoint()",
            "FROM query('FROM enable_logging()')",
            "FROM json_execute_serialized_sql(json_serialize_sql('FROM enable_logging()'))",
            "SELECT ('FROM enable_logging()').json_serialize_plan()",
            "FROM duckdb_secrets()",
            f"FROM read_text('{other}')",
            f"FROM read_blob('{engine.path}')",
            f"FROM glob('{tmp_path}/*')",
            f"FROM '{other}'",
            f"FROM '{tmp_path}/*.csv'",
            "FROM outside",
        ],
    )
    # Only version 2 parses these.
    for statement in [overwrite, "DELETE FROM genre RETURNING 1"]:
        error = host.get_query_error(f"WITH t AS ({statement}) FROM t")
        assert error.startswith(("Rejected: ", "A CTE needs a SELECT")), error
    assert "getenv" in host.get_query_error("SELECT getenv('HOME')")
    assert engine.path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [other]
    engine.run_sql("DROP SEQUENCE counter; DROP VIEW outside")


def test_no_network_or_home_directory_is_used(
    engine: DuckDbFile, library: str, tmp_path: Path
) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        proxy = f"http://user:hunter2@{address}"
        variables = {"HOME": str(tmp_path), "HTTP_PROXY": proxy, "http_proxy": proxy}
        with Host(engine.get_url(), TERCET_DUCKDB_LIBRARY=library, **variables) as host:
            assert_rejected(host, [f"FROM 'http://{address}/a.csv'", "SELECT '127.0.0.1'::INET"])
            settings = dict(host.get_rows("SELECT name, setting FROM pg_settings"))
        assert "hunter2" not in json.dumps(settings)
        assert settings["autoinstall_known_extensions"] == "false"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not (tmp_path / ".duckdb").exists()


def test_large_results_are_truncated(host: Host) -> None:
    host.run_query("SELECT 1")
    initial_megabytes = host.process.get_peak_megabytes()
    result = host.run_query("FROM range(1000000000000)")
    assert (len(result["rows"]), result["truncated"]) == (1000, True)
    assert host.process.get_peak_megabytes() - initial_megabytes < 25
    ((first_cell, long_cell, last_cell),) = host.get_rows("SELECT 1, repeat('€', 1000000), 2")
    assert (first_cell, long_cell[-2:], last_cell) == (1, "€…", 2)


@pytest.mark.parametrize("stop_reason", ["cancel", "end of input", "signal"])
def test_abandoned_query_is_cancelled(engine: DuckDbFile, library: str, stop_reason: str) -> None:
    with Host(engine.get_url(), "--timeout=3600", TERCET_DUCKDB_LIBRARY=library) as host:
        request_id = host.start_query(LONG_QUERY)
        wait_until(lambda: is_locked(engine.path))
        # The end of a concurrent call must not release the lock of the first.
        assert host.get_rows("SELECT 1") == [[1]]
        assert is_locked(engine.path)
        if stop_reason == "cancel":
            host.cancel_request(request_id)
        elif stop_reason == "signal":
            host.process.terminate()
        else:
            host.process.close_input_and_wait()
        wait_until(lambda: not is_locked(engine.path))


def test_timeout_cancels_the_query(engine: DuckDbFile, library: str) -> None:
    with Host(engine.get_url(), "--timeout=1", TERCET_DUCKDB_LIBRARY=library) as host:
        assert "time limit of 1 s" in host.get_query_error(LONG_QUERY)
        wait_until(lambda: not is_locked(engine.path))


def test_writer_is_awaited_and_its_changes_are_visible(library: str, tmp_path: Path) -> None:
    path = tmp_path / "warehouse.db"
    connect_writable(path).execute("CREATE TABLE first AS SELECT 1 AS n").close()
    with (
        connect_writable(path) as writer,
        Host(str(path), TERCET_DUCKDB_LIBRARY=library) as host,
    ):
        assert "open for writing" in host.get_query_error("FROM first")
        writer.execute("CREATE TABLE second AS SELECT 2 AS n").close()
        assert host.get_rows("FROM first, second") == [[1, 2]]
        assert "CREATE TABLE second" in host.describe_schema()
        connect_writable(path).execute("CREATE TABLE third AS SELECT 3 AS n").close()
        assert "CREATE TABLE third" in host.describe_schema()


def test_schema_has_keys_comments_views_and_macros(library: str, tmp_path: Path) -> None:
    path = tmp_path / "shop.duckdb"
    connect_writable(path).execute("""
        CREATE SCHEMA mart;
        CREATE TABLE mart.customer (id INTEGER PRIMARY KEY, "full name" TEXT NOT NULL UNIQUE);
        CREATE TABLE mart."order" (
            customer_id INTEGER REFERENCES mart.customer (id),
            total DECIMAL(10, 2) DEFAULT 0 CHECK (total >= 0));
        CREATE INDEX by_total ON mart."order" (total);
        COMMENT ON TABLE mart."order" IS 'One per purchase';
        COMMENT ON COLUMN mart."order".total IS 'In euros';
        CREATE VIEW revenue AS SELECT sum(total) AS total FROM mart."order";
        CREATE MACRO numbers(n) AS TABLE FROM range(n);
    """).close()
    with Host(str(path), TERCET_DUCKDB_LIBRARY=library) as host:
        schema = host.describe_schema(tables=["mart.order", "mart.customer", "revenue"])
        for expected in [
            'CREATE TABLE mart."order" /* One per purchase */',
            "customer_id INTEGER REFERENCES mart.customer(id)",
            "total DECIMAL(10,2) DEFAULT 0 /* In euros */",
            "CHECK((total >= 0))",
            "CREATE INDEX by_total",
            'id INTEGER NOT NULL PRIMARY KEY, "full name" VARCHAR NOT NULL UNIQUE',
            "CREATE VIEW revenue (total DECIMAL(38,2)) AS SELECT sum(total)",
        ]:
            assert expected in schema
        assert "CREATE FUNCTION numbers(n) RETURNS TABLE" in host.describe_schema()
        assert host.get_rows("FROM numbers(2)") == [[0], [1]]


def test_declared_entries_bind_their_parameters(
    engine: DuckDbFile, library: str, tmp_path: Path
) -> None:
    sql = (
        "SELECT count(*) FROM invoice WHERE invoice_id < :below AND total >= :total"
        " AND (:since IS NULL OR invoice_date >= :since) AND billing_country NOT IN (:countries)"
        " AND (:code IS NULL OR billing_postal_code = :code) LIMIT :n"
    )
    types = {"below": "string", "total": "number", "since": "string", "code": "integer"}
    config = write_entry_config(
        tmp_path, engine.get_url(), sql, writes=False, countries="array", n="integer", **types
    )
    defaults = {"below": "1000", "total": 0, "countries": [], "n": 1}
    cases: dict[str, dict[str, Any]] = {
        "true": {},
        "invoice_id <= 5": {"below": "5.4"},
        "total >= 1.984": {"total": 1.984},
        "invoice_date >= '2024-06-01'": {"since": "2024-06-01"},
        "billing_country NOT IN ('USA', 'Chile')": {"countries": ["USA", "Chile", "') OR ('"]},
        "billing_postal_code = '70174'": {"code": 70174},
    }
    with Host(config, TERCET_DUCKDB_LIBRARY=library) as host:
        for condition, arguments in cases.items():
            rows = host.get_structured_output("entry", **defaults | arguments)["rows"]
            expected = engine.run_sql(f"SELECT count(*) FROM invoice WHERE {condition}")
            assert test_values.stringify_rows(rows) == expected != [["0"]], condition


def test_writes_and_exclusions_are_rejected_at_load(
    engine: DuckDbFile, library: str, tmp_path: Path
) -> None:
    def assert_load_error(config: str, expected: str) -> None:
        process = run_tercet(library, "serve", config)
        assert (process.returncode, expected in process.stderr) == (2, True), process.stderr

    url = engine.get_url()
    assert_load_error(write_entry_config(tmp_path, url, "DELETE FROM genre", writes=True), "write")
    assert_load_error(write_entry_config(tmp_path, url, "SELECT nme FROM genre"), "nme")
    for setting in ["include_tables", "exclude_tables", "exclude_columns"]:
        config = write_entry_config(tmp_path, url, "SELECT 1")
        assert_load_error(add_settings(config, f"{setting} = ['main.genre']"), "cannot enforce")


def test_export_has_every_row(engine: DuckDbFile, library: str) -> None:
    arguments = ["run_sql_query", "query=FROM playlist_track", "--format=csv"]
    process = run_tercet(library, "call", *arguments, "--from", engine.get_url())
    assert (process.returncode, len(process.stdout.splitlines())) == (0, 8716), process.stderr


def test_unusable_library_or_file_is_explained(engine: DuckDbFile, tmp_path: Path) -> None:
    text_file = tmp_path / "text.duckdb"
    text_file.write_text("not a database")
    assert "not a DuckDB database" in get_load_error(str(text_file))
    for library in [tmp_path / "missing.so", text_file]:
        error = run_tercet(str(library), "serve", engine.get_url()).stderr
        assert f"cannot be loaded from {library}" in error
        assert "conda install -c conda-forge libduckdb" in error

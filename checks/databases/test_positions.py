"""The line and column of an error, and the hint for a write, on each engine."""

import pytest

from databases.duckdb_support import LIBRARY_VARIABLES, DuckDbFile, get_library_path
from databases.host import Host, get_load_error, write_entry_config
from databases.test_declared import get_load_errors

# Each statement has its error at line 4, column 10.
QUERIES = [
    "\n-- é\r\nSELECT 1 AS one,\r\n  ('é'   FROM",
    "\n-- é\nSELECT 1 AS one,\n  ('é'   FROM '" + "x" * 200 + "'",
    "\nSELECT one\nFROM (SELECT 1 AS one) t\nWHERE 1 <missing",
]
POSITION = "line 4, column 10 of the SQL"


def test_ad_hoc_error_has_line_and_column(host):
    for sql in QUERIES:
        assert POSITION in host.get_query_error(sql), sql


@pytest.mark.parametrize("version", LIBRARY_VARIABLES)
def test_duckdb_error_has_line_and_column(version):
    library = get_library_path(version)
    with DuckDbFile() as file, Host(file.get_url(), TERCET_DUCKDB_LIBRARY=library) as host:
        for sql in QUERIES:
            assert POSITION in host.get_query_error(sql), sql
            assert POSITION in host.get_query_error(f"EXPLAIN {sql}"), sql
        assert "(at character 11)" in host.get_query_error("SELECT 1, missing")


def test_declared_error_is_located_in_the_sql_as_written(engine, tmp_path):
    for text in ["one = 1)", "one >= missing"]:
        sql = f"SELECT one FROM (SELECT 1 AS one) t\nWHERE one = :long_name AND {text}\n"
        file = write_entry_config(tmp_path, engine.get_url(), sql, long_name="integer")
        assert "line 2, column 35 of the SQL" in get_load_errors(file)


def test_write_in_a_read_only_entry_names_writes(engine, tmp_path):
    file = write_entry_config(tmp_path, engine.get_url(), "DELETE FROM nowhere")
    assert "`writes = true`" in get_load_errors(file)
    file = write_entry_config(tmp_path, engine.get_url(), "DELETE FROM a; DELETE FROM b")
    assert "`writes = true`" in get_load_error(file)


def test_write_that_starts_like_a_query_names_writes(postgres, tmp_path):
    sql = "WITH gone AS (DELETE FROM invoice_line RETURNING 1) SELECT count(*) FROM gone"
    with Host(write_entry_config(tmp_path, postgres.get_url(), sql)) as host:
        assert "`writes = true`" in host.get_tool_error("entry")

"""DuckDB's libraries, and a database file that the shared tests can use as an engine."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb

from harness.engines import Engine, Rows
from harness.paths import get_data_path

# The variables that checks/install/duckdb.sh sets, by the library's version.
LIBRARY_VARIABLES = {"1.5": "CONDA_DUCKDB_LIBRARY", "2.0": "TERCET_DUCKDB_LIBRARY"}


def get_library_path(version: str) -> str:
    assert LIBRARY_VARIABLES[version] in os.environ, "start the checks with checks/run"
    return os.environ[LIBRARY_VARIABLES[version]]


def connect_writable(path: Path) -> duckdb.DuckDBPyConnection:
    """Opens or creates `path`, in a storage format that both libraries read."""
    return duckdb.connect(path, config={"storage_compatibility_version": "v1.4.0"})


def is_locked(path: Path) -> bool:
    try:
        connect_writable(path).close()
    except duckdb.IOException as error:
        if "lock" not in str(error):
            raise
        return True
    return False


def load_chinook(connection: duckdb.DuckDBPyConnection) -> list[str]:
    """Creates Chinook's tables with PostgreSQL's identifiers, and returns their names."""

    def convert_name(name: str) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()

    types = {"INTEGER": "BIGINT", "DATETIME": "TIMESTAMP", "NUMERIC(10,2)": "DECIMAL(10, 2)"}
    uri = f"file:{get_data_path('chinook/chinook.sqlite')}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as source:
        tables = [
            row[0] for row in source.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        ]
        for table in tables:
            columns = source.execute(f"PRAGMA table_info({table})").fetchall()
            cells = ", ".join(f"CAST({column[1]} AS TEXT)" for column in columns)
            query = f"SELECT json_group_array(json_array({cells})) FROM {table}"
            items = ", ".join(
                f"CAST(cells[{index + 1}] AS {types.get(type_name, 'VARCHAR')})"
                f" AS {convert_name(name)}"
                for index, name, type_name, *_ in columns
            )
            connection.execute(
                f"CREATE TABLE {convert_name(table)} AS SELECT {items}"
                " FROM (SELECT unnest(CAST(CAST(? AS JSON) AS VARCHAR[][])) AS cells)",
                source.execute(query).fetchone(),
            )
    return [convert_name(table) for table in tables]


class DuckDbFile(Engine):
    """A file with Chinook. Python's DuckDB opens it only while `run_sql` runs."""

    name = "duckdb"

    def provision(self) -> None:
        self.path = self.directory / "chinook.duckdb"
        with connect_writable(self.path) as connection:
            load_chinook(connection)

    def get_url(self) -> str:
        return str(self.path)

    def run_sql(self, sql: str) -> Rows:
        with connect_writable(self.path) as connection:
            rows = connection.execute(sql).fetchall()
        return [[None if cell is None else str(cell) for cell in row] for row in rows]

    def get_running_statements(self) -> str:
        raise NotImplementedError("DuckDB runs in Tercet's process, so tests use `is_locked`")

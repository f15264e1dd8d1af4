"""Chinook, exported by other programs, gives the values of the original in DuckDB."""

import sqlite3
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet
import pytest
import xlsxwriter

from data_files.support import serve_sources, write_config
from harness.paths import get_data_path

QUERIES = [
    "SELECT count(*), count(Composer), count(DISTINCT GenreId) FROM Track",
    "SELECT sum(Total), min(Total), max(Total) FROM Invoice",
    "SELECT sum(UnitPrice * Quantity) FROM InvoiceLine",
    "SELECT BillingCountry, sum(Total) FROM Invoice GROUP BY 1 ORDER BY 2 DESC, 1",
    "SELECT sum(Total) OVER (ORDER BY InvoiceId ROWS 3 PRECEDING) FROM Invoice ORDER BY InvoiceId",
    "SELECT substr(CAST(InvoiceDate AS TEXT), 1, 7), count(*) FROM Invoice GROUP BY 1 ORDER BY 1",
    "SELECT count(*) FROM Invoice WHERE InvoiceDate > '2023-06-15 12:00:00'",
    "SELECT EmployeeId, substr(CAST(BirthDate AS TEXT), 1, 10), ReportsTo FROM Employee ORDER BY 1",
    "SELECT CustomerId, PostalCode, Phone, Company, Address FROM Customer ORDER BY 1",
    "SELECT TrackId, Name, Composer, Bytes, UnitPrice FROM Track ORDER BY 1",
    "SELECT ArtistId, Name FROM Artist WHERE Name LIKE '%ã%' OR Name LIKE '%&%' ORDER BY 1",
    "SELECT sum(length(Name)), max(Milliseconds), sum(Bytes) FROM Track",
    "SELECT g.Name, round(avg(Milliseconds)) FROM Track JOIN Genre g USING (GenreId)"
    " GROUP BY 1 ORDER BY 1",
    "SELECT r.Name, sum(l.UnitPrice * l.Quantity) FROM InvoiceLine l JOIN Track USING (TrackId)"
    " JOIN Album USING (AlbumId) JOIN Artist r USING (ArtistId) GROUP BY 1"
    " ORDER BY 2 DESC, 1 LIMIT 20",
    "SELECT count(*) FROM Artist LEFT JOIN Album USING (ArtistId) WHERE AlbumId IS NULL",
    "SELECT e.LastName, m.LastName FROM Employee e LEFT JOIN Employee m"
    " ON e.ReportsTo = m.EmployeeId ORDER BY e.EmployeeId",
    "SELECT PlaylistId, count(*) FROM PlaylistTrack GROUP BY 1 HAVING count(*) > 20 ORDER BY 1",
    "WITH s AS (SELECT CustomerId, sum(Total) AS total FROM Invoice GROUP BY 1)"
    " SELECT CustomerId, rank() OVER (ORDER BY total DESC) FROM s ORDER BY 1",
    "SELECT CASE WHEN UnitPrice > 1 THEN 'video' ELSE 'audio' END, count(*), sum(UnitPrice)"
    " FROM Track GROUP BY 1 ORDER BY 1",
    "SELECT Country FROM Customer EXCEPT SELECT Country FROM Employee ORDER BY 1",
]
# The options of DuckDB's COPY for each extension.
COPY_OPTIONS = {
    "csv": "FORMAT csv",
    "tsv": "FORMAT csv, DELIMITER '\t'",
    "csv.gz": "FORMAT csv, COMPRESSION gzip",
    "jsonl": "FORMAT json",
    "json": "FORMAT json, ARRAY true",
    "parquet": "FORMAT parquet, COMPRESSION zstd",
}
TYPES = {"INTEGER": "BIGINT", "NUMERIC(10,2)": "DECIMAL(10,2)", "DATETIME": "TIMESTAMP"}


@pytest.fixture(scope="module")
def reference_database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    uri = f"{get_data_path('chinook/chinook.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as source:
        tables = source.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
        for (table,) in tables:
            query = "SELECT name, type FROM pragma_table_info(?)"
            columns = source.execute(query, [table]).fetchall()
            rows = source.execute(f"SELECT * FROM {table}").fetchall()
            names = [name for name, _ in columns]
            connection.register("rows", pyarrow.table(list(zip(*rows, strict=True)), names=names))
            casts = [f"{name}::{TYPES.get(kind, 'TEXT')} AS {name}" for name, kind in columns]
            connection.execute(f"CREATE TABLE {table} AS SELECT {', '.join(casts)} FROM rows")
    connection.unregister("rows")
    return connection


def export_table(
    reference_database: duckdb.DuckDBPyConnection, table: str, path: Path, kind: str
) -> None:
    if kind == "xlsx":
        result = reference_database.execute(f"FROM {table}")
        options = {"default_date_format": "yyyy-mm-dd hh:mm", "strings_to_urls": False}
        with xlsxwriter.Workbook(path, options) as workbook:
            sheet = workbook.add_worksheet()
            header = [column[0] for column in result.description]
            for index, row in enumerate([header, *result.fetchall()]):
                sheet.write_row(index, 0, row)
    elif kind == "pyarrow.parquet":
        pyarrow.parquet.write_table(pyarrow.table(reference_database.table(table)), path)
    else:
        reference_database.execute(f"COPY {table} TO '{path}' ({COPY_OPTIONS[kind]})")


def convert_expected(value: Any, actual: Any) -> Any:
    """Returns `value` in the JSON type of `actual`. The DuckDB engine gives decimals as text."""
    if isinstance(value, Decimal | int) and isinstance(actual, str):
        return actual if Decimal(actual) == value else value
    if isinstance(value, Decimal):
        return float(value)
    return str(value) if isinstance(value, date | datetime) else value


@pytest.mark.parametrize("kind", [*COPY_OPTIONS, "pyarrow.parquet", "xlsx"])
@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_queries_give_the_values_of_duckdb(
    reference_database: duckdb.DuckDBPyConnection, tmp_path: Path, engine: str, kind: str
) -> None:
    extension = kind.removeprefix("pyarrow.")
    for (table,) in reference_database.execute("SHOW TABLES").fetchall():
        export_table(reference_database, table, tmp_path / f"{table}.{extension}", kind)
    with serve_sources(write_config(tmp_path, f"*.{extension}", f"engine = '{engine}'")) as client:
        for sql in QUERIES:
            rows, expected_rows = client.fetch_rows(sql), reference_database.execute(sql).fetchall()
            for row, expected in zip(rows, expected_rows, strict=True):
                assert row == list(map(convert_expected, expected, row)), sql

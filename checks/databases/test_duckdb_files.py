"""Data files with `engine = "duckdb"`, compared with the default engine and with DuckDB itself."""

import gzip
import json
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pytest

from databases.duckdb_support import LIBRARY_VARIABLES, get_library_path, load_chinook
from databases.host import Host
from databases.test_read_only import assert_rejected
from databases.test_values import CHINOOK_QUERIES

CLEAN = "zip,id,version,price,day,note\n00420,12345678901234567890,1.10,0.10,2026-01-31,é\n"
CLEAN += '10115,2,1.9,1234.50,2026-02-01,"a ""b"",\nc"\n'
CLEAN_ROWS = [
    ["00420", "12345678901234567890", "1.10", 0.1, "2026-01-31", "é"],
    ["10115", "2", "1.9", 1234.5, "2026-02-01", 'a "b",\nc'],
]
GERMAN = "zip;id;version;price;day;note\n00420;12345678901234567890;1.10;0,10;31.01.2026;é\n"
GERMAN += '10115;2;1.9;1.234,50;01.02.2026;"a ""b"",\nc"\n'

# Files with the table of `CLEAN`, and whether each is read in place.
VARIANTS = {
    "clean.csv": (CLEAN.encode(), True),
    "marked.csv": (CLEAN.encode("utf-8-sig"), True),
    "it's [1].csv": (CLEAN.encode(), True),
    "compressed.csv.gz": (gzip.compress(CLEAN.encode()), True),
    "wide.csv": (CLEAN.encode("utf-16"), False),
    "titled.csv": (f"Sales in 2026\n\n{CLEAN}\n".encode(), False),
    "german.csv": (GERMAN.encode(), False),
}

# Files on which DuckDB's reader and Tercet's could differ.
EDGE_CASES = {
    "mixed_line_ends.csv": b"a,b\r\n1,x\n2,y\r\n",
    "carriage_returns.csv": b"a,b\r1,x\r2,y\r",
    "mixed_returns.csv": b"a,b\r\n11,x\r22,y\r33,z\r",
    "unmarked_gzip.csv": gzip.compress(b"a,b\n1,x\n"),
    "trailing_delimiter.csv": b"a,b\n1,x,\n2,y,\n",
    "space_before_quote.csv": b'a,b\n1, "x"\n2,5" disk\n',
    "one_column.csv": b"a\n1\n2\n\n\n",
    "control_z.csv": b"a,b\n1,x\n\x1a",
    "header_only.csv": b"a,b\n",
    "names.csv": b'a,A,,"x\'""y",select\n1,2,3,4,5\n',
    "nulls.csv": b'a,b,c\n1,NULL,\n,"",\n#3,\\N,\n',
    "ambiguous.csv": b'day,amount\n01/02/2026,"1,234"\n03/04/2026,"2,345"\n',
    "numbers.csv": b"a,b,c\n+1,1e-7,0.000001\n-9223372036854775808,1.5e300,999999999.999999\n",
    "times.csv": b"a,b\n2026-01-01T01:02:03.123456789,9999-12-31 00:00\n2026-01-02,2026-01-02\n",
    "zones.csv": b"a,b\n2026-01-01T01:02:03+02:00,1\n",
    "unquoted.tsv": b'a\tb\n"x" y\t1\n"z\t2\n',
    "long_row.csv": b"a,b\n1," + b"x" * 3_000_000 + b"\n",
    "text.jsonl": b'{"a": "", "b": {"c": [1.10]}}\n{"a": "NULL"}\n'
    b'{"a": null, "d": "x\\r\\ny\\u0000"}\n',
    "one_key.json": b'[{"a": null}, {"a": ""}, {"a": " x "}]',
}


@pytest.fixture(scope="module", params=LIBRARY_VARIABLES)
def library(request: pytest.FixtureRequest) -> str:
    return get_library_path(request.param)


@contextmanager
def serve_files(directory: Path, library: str, *patterns: str) -> Iterator[Host]:
    """Serves `patterns` as the databases `duckdb` and `sqlite`, each on the engine of its name."""
    config = directory / "tercet.toml"
    sections = (
        f"[databases.{engine}]\nfiles = {json.dumps(patterns)}\n"
        f"engine = '{engine}'\nad_hoc = true\n"
        for engine in ["duckdb", "sqlite"]
    )
    config.write_text("".join(sections))
    variables = {"TERCET_DUCKDB_LIBRARY": library, "TERCET_DATA_DIR": str(directory / "cache")}
    with Host(str(config), "--max-bytes=200000", **variables) as host:
        yield host


def read_table(host: Host, file_name: str, database: str) -> tuple[Any, Any]:
    result = host.run_query(f'SELECT * FROM "{file_name.split(".")[0]}"', database=database)
    return result["columns"], result["rows"]


def test_saved_variants_give_the_clean_table(library: str, tmp_path: Path) -> None:
    for name, (content, _) in VARIANTS.items():
        (tmp_path / name).write_bytes(content)
    with serve_files(tmp_path, library, *VARIANTS) as host:
        for name, (_, is_in_place) in VARIANTS.items():
            assert read_table(host, name, "duckdb") == (CLEAN.split()[0].split(","), CLEAN_ROWS)
            sql = f"SELECT sql FROM duckdb_views() WHERE view_name = $${name.split('.')[0]}$$"
            assert ("tercet-cache" not in str(host.get_rows(sql, database="duckdb"))) == is_in_place
        assert host.get_rows("SELECT sum(price) * 3 FROM german", database="duckdb") == [[3703.8]]
        assert "day DATE" in host.describe_schema(database="duckdb", tables=["german"])


def test_edge_cases_match_the_default_engine(library: str, tmp_path: Path) -> None:
    for name, content in EDGE_CASES.items():
        (tmp_path / name).write_bytes(content)
    with serve_files(tmp_path, library, *EDGE_CASES) as host:
        for name in EDGE_CASES:
            actual, expected = (read_table(host, name, engine) for engine in ["duckdb", "sqlite"])
            if name == "long_row.csv":
                # The length of a truncated value depends on the names of the types.
                sql = "SELECT length(b) FROM long_row"
                assert host.get_rows(sql, database="duckdb") == [[3_000_000]]
            else:
                assert actual == expected, name


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "parquet"])
def test_chinook_gives_the_values_of_duckdb(library: str, tmp_path: Path, extension: str) -> None:
    def normalize_value(value: Any) -> Any:
        is_number = isinstance(value, int | float | Decimal) and abs(float(value)) < 2**53
        return float(value) if is_number else value and str(value)

    options = {"tsv": "(FORMAT csv, DELIMITER '\t')", "jsonl": "(FORMAT json)"}.get(extension, "")
    with duckdb.connect() as connection:
        names = [f"{table}.{extension}" for table in load_chinook(connection)]
        for name in names:
            connection.execute(f"COPY {name.split('.')[0]} TO '{tmp_path / name}' {options}")
        with serve_files(tmp_path, library, *names) as host:
            for sql in CHINOOK_QUERIES:
                actual, expected = (
                    [[normalize_value(cell) for cell in row] for row in rows]
                    for rows in [
                        host.get_rows(sql, database="duckdb"),
                        connection.sql(sql).fetchall(),
                    ]
                )
                assert actual == expected, sql


def test_parquet_pattern_is_one_table_with_its_own_types(library: str, tmp_path: Path) -> None:
    for year, amount in [
        (2025, "1::INTEGER"),
        (2026, "2.5::DECIMAL(30, 20) + 1e-20::DECIMAL(21, 20)"),
    ]:
        path = tmp_path / f"sales/year={year}/part.parquet"
        path.parent.mkdir(parents=True)
        duckdb.sql(f"COPY (SELECT {amount} AS amount, ['a'] AS tags) TO '{path}'")
    with serve_files(tmp_path, library, "sales/**/*.parquet") as host:
        assert read_table(host, "sales", "duckdb") == (
            ["amount", "tags", "year"],
            [[1, '["a"]', 2025], ["2.50000000000000000001", '["a"]', 2026]],
        )
        assert "tags VARCHAR[]" in host.describe_schema(database="duckdb")


def test_damaged_file_fails_only_its_table_until_it_is_repaired(
    library: str, tmp_path: Path
) -> None:
    files = {"good.csv": "a,b\n1,2\n", "ragged.csv": "a,b\n1,2\n3,4\n5\n", "bad.parquet": "x" * 99}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with serve_files(tmp_path, library, *files) as host:
        assert host.get_rows("FROM good", database="duckdb") == [[1, 2]]
        assert "ragged.csv, line 4" in host.get_query_error("FROM ragged", database="duckdb")
        error = host.get_query_error("FROM bad", database="duckdb")
        assert ("bad.parquet" in error, str(tmp_path) in error) == (True, False), error
        (tmp_path / "ragged.csv").write_text("a,b\n1,2\n3,4\n5,0.125\n")
        assert host.get_rows("SELECT sum(b) FROM ragged", database="duckdb") == [[6.125]]


def test_served_files_are_not_written_and_others_are_not_read(library: str, tmp_path: Path) -> None:
    served, other = tmp_path / "served.csv", tmp_path / "other.csv"
    for path in [served, other]:
        path.write_text("a,b\n1,2\n")
    config = tmp_path / "tercet.toml"
    config.write_text("[databases.db]\nfiles = ['served.csv']\nengine = 'duckdb'\nad_hoc = true")
    overwrite = f"COPY (SELECT 9) TO '{served}' (USE_TMP_FILE false)"
    with Host(str(config), TERCET_DUCKDB_LIBRARY=library) as host:
        assert_rejected(
            host,
            [
                overwrite,
                "DROP VIEW served",
                f"FROM enable_logging(storage = 'file', storage_path = '{served}')",
                f"FROM '{served}'",
                "FROM served.csv",
                f"FROM '{other}'",
                f"FROM '{tmp_path}/*.csv'",
                f"FROM '{served}/../other.csv'",
            ],
        )
        host.get_query_error(f"WITH t AS ({overwrite}) FROM t")
        assert host.get_rows("WITH csv AS (FROM served) FROM csv") == [[1, 2]]
    assert served.read_text() == "a,b\n1,2\n"

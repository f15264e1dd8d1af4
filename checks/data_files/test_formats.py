"""Parquet files and workbooks that other programs wrote."""

import subprocess
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

from data_files.support import serve_sources


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4"])
def test_parquet_types_keep_their_values(tmp_path: Path, compression: str) -> None:
    moment = datetime(2026, 1, 5, 14, 30, 0, 250000)
    columns: dict[str, tuple[Any, Any, Any]] = {
        "zip": ("00420", pyarrow.string(), "00420"),
        "big": (2**64 - 1, pyarrow.uint64(), "18446744073709551615"),
        "price": (Decimal("-0.05"), pyarrow.decimal128(10, 2), -0.05),
        "wide": (
            Decimal("12345678901234567890.12"),
            pyarrow.decimal128(30, 2),
            "12345678901234567890.12",
        ),
        "single": (0.1, pyarrow.float32(), 0.1),
        "double": (0.1 + 0.2, pyarrow.float64(), 0.1 + 0.2),
        "day": (date(1969, 12, 31), pyarrow.date32(), "1969-12-31"),
        "nanos": (moment, pyarrow.timestamp("ns"), "2026-01-05 14:30:00.25"),
        "utc": (
            moment.replace(tzinfo=UTC),
            pyarrow.timestamp("us", "UTC"),
            "2026-01-05 14:30:00.25Z",
        ),
        "clock": (time(9, 5), pyarrow.time64("us"), "09:05:00"),
        "flag": (True, pyarrow.bool_(), 1),
        "data": (b"\x00\xff", pyarrow.binary(), "\\x00ff"),
        "tags": (["a", None], pyarrow.list_(pyarrow.string()), '["a",null]'),
        "pairs": ([("k", 1)], pyarrow.map_(pyarrow.string(), pyarrow.int32()), '{"k":1}'),
        "nested": (
            {"on": date(2026, 1, 5)},
            pyarrow.struct({"on": pyarrow.date32()}),
            '{"on":"2026-01-05"}',
        ),
    }
    arrays = {
        name: pyarrow.array([value, None], kind) for name, (value, kind, _) in columns.items()
    }
    path = tmp_path / "t.parquet"
    pyarrow.parquet.write_table(pyarrow.table(arrays), path, compression=compression)
    with serve_sources(path) as client:
        expected = [value for *_, value in columns.values()]
        assert client.fetch_rows("SELECT * FROM t") == [expected, [None] * len(columns)]


def test_int96_timestamps_keep_their_microseconds(tmp_path: Path) -> None:
    moments = [datetime(1969, 12, 31, 23, 59, 59, 999_999), None, datetime(2026, 1, 5, 0, 0, 0, 1)]
    tables = {"flat": {"tags": [[1], [], [2, 3]], "at": moments}, "nested": {"at": [moments]}}
    for name, columns in tables.items():
        pyarrow.parquet.write_table(
            pyarrow.table(columns),
            tmp_path / f"{name}.parquet",
            use_deprecated_int96_timestamps=True,
            row_group_size=2,
        )
    with serve_sources(*tmp_path.glob("*.parquet")) as client:
        expected = [["1969-12-31 23:59:59.999999"], [None], ["2026-01-05 00:00:00.000001"]]
        assert client.fetch_rows("SELECT at FROM flat") == expected
        assert "fractions of a millisecond" in client.fetch_error("SELECT * FROM nested")


def test_damaged_parquet_file_fails_only_its_table(tmp_path: Path) -> None:
    good, bad = tmp_path / "good.parquet", tmp_path / "bad.parquet"
    identifier = "01234567-89ab-cdef-0123-456789abcdef"
    duckdb.execute(f"COPY (SELECT '{identifier}'::UUID AS id) TO '{good}'")
    bad.write_bytes(good.read_bytes()[:-20])
    with serve_sources(good, bad) as client:
        assert client.fetch_rows("SELECT id FROM good") == [[identifier]]
        assert "bad.parquet: it is not a readable Parquet file" in client.fetch_error(
            "SELECT * FROM bad"
        )


@pytest.mark.parametrize("date_1904", [False, True])
def test_workbook_dates_and_layout(tmp_path: Path, date_1904: bool) -> None:
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path, {"date_1904": date_1904}) as workbook:
        sheet = workbook.add_worksheet("Orders")
        sheet.write("A1", "Orders of January")
        sheet.write_row("B3", ["zip", "day", "at", "clock", "amount", "amount"])
        for row in (3, 5):
            sheet.write_string(row, 1, "00420")
            for column, (value, pattern) in enumerate(
                [
                    (date(2026, 1, 5), "dd/mm/yyyy"),
                    (datetime(2026, 1, 5, 23, 59, 59), "yyyy-mm-dd hh:mm:ss"),
                    (time(9, 5), "hh:mm"),
                ],
                start=2,
            ):
                sheet.write_datetime(
                    row, column, value, workbook.add_format({"num_format": pattern})
                )
            sheet.write_row(row, 5, [0.1, 7])
        workbook.add_worksheet("Empty")
        workbook.add_worksheet("Staff").write_column("A1", ["name", "Ada"])
    with serve_sources(path) as client:
        result = client.run_query("SELECT * FROM book_Orders")
        assert result["columns"] == ["zip", "day", "at", "clock", "amount", "amount_2"]
        assert (
            result["rows"]
            == [["00420", "2026-01-05", "2026-01-05 23:59:59", "09:05:00", 0.1, 7]] * 2
        )
        assert client.fetch_rows("SELECT * FROM book_Staff") == [["Ada"]]
        schema = client.describe_schema()
        assert "the header is on row 3" in schema
        assert "Empty" not in schema


def test_sheet_with_pasted_text_and_a_total(tmp_path: Path) -> None:
    path = tmp_path / "t.xlsx"
    rows = [
        ["Customer", None, None, None, "Order"],
        ["name", "zip", "v", "length", "change"],
        ["Ada", "10115", "1.10", "1.234,5", 3],
        ["Total", None, None, "0,25", "(7.25)"],
    ]
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
    with serve_sources(path) as client:
        expected = [["10115", "1.10", 1234.5, 3], [None, None, 0.25, -7.25]]
        assert client.fetch_rows("SELECT zip, v, length, change FROM t") == expected
        assert "the last row is labelled as a total" in client.describe_schema()


def test_formulas_give_the_results_that_libreoffice_saved(tmp_path: Path) -> None:
    source = tmp_path / "sums.csv"
    source.write_text(
        'day,n,ratio,label\n2026-01-05,4,=1/B2,"=""n""&B2"\n2026-01-06,0,=1/B3,"=""n""&B3"\n'
    )
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", source.name]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=180)
    with serve_sources(tmp_path / "sums.xlsx") as client:
        expected = [["2026-01-05", 4, 0.25, "n4"], ["2026-01-06", 0, None, "n0"]]
        assert client.fetch_rows("SELECT * FROM sums") == expected
        assert "NULL replaces a formula error such as #DIV/0! in 1 cell" in client.describe_schema()


def test_workbook_that_expands_too_much_is_rejected(tmp_path: Path) -> None:
    path = tmp_path / "bomb.xlsx"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (70 << 20))
    with serve_sources(path) as client:
        assert "the limit of 200 times its size" in client.fetch_error("SELECT * FROM bomb")

"""Formats tables as Markdown, and updates them in the performance page by their first cell."""

import math
import re
from collections.abc import Iterable, Sequence

from suite.cases import Rows
from suite.programs import ROOT

REPORT_PATH = ROOT / "docs" / "reference" / "performance.md"
# If Tercet's column is first, each other column is followed by its ratio to Tercet's.
TERCET_COLUMN, RATIO_COLUMN = "Tercet", "Ratio"


def format_markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header_line, *row_lines = (f"| {' | '.join(cells)} |" for cells in [headers, *rows])
    return "\n".join([header_line, "|---" * len(headers) + "|", *row_lines])


def format_value(value: float) -> str:
    """Formats `value` with three significant digits, or as an integer if it has more."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value) or 1)))}f}"


def compute_ratio(row: dict[str, float], peer: str) -> float:
    """Returns the ratio of the rounded values, so that a table read back gives the same ratio."""
    return _parse_number(format_value(row[peer])) / _parse_number(format_value(row[TERCET_COLUMN]))


def format_table(title: str, rows: Rows) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    peers = columns[1:] if columns[0] == TERCET_COLUMN else []

    def format_cells(row: dict[str, float]) -> Iterable[str]:
        for column in columns:
            yield format_value(row[column]) if column in row else ""
            if column in peers:
                yield format_value(compute_ratio(row, column)) if column in row else ""

    headers = [
        cell
        for column in columns
        for cell in ([column, RATIO_COLUMN] if column in peers else [column])
    ]
    return format_markdown(
        [title, *headers], ([label, *format_cells(row)] for label, row in rows.items())
    )


def read_table(title: str) -> Rows:
    """Returns the recorded values of the table `title`."""
    (_, *columns), _, *rows = map(_split_cells, _find_table(title)[0].splitlines())
    return {
        label: {
            column: _parse_number(cell)
            for column, cell in zip(columns, cells, strict=True)
            if cell and column != RATIO_COLUMN
        }
        for label, *cells in rows
    }


def write_table(text: str) -> None:
    """Replaces the recorded table that has the same first cell as `text`."""
    match = _find_table(_split_cells(text)[0])
    REPORT_PATH.write_text(
        match.string[: match.start()] + text + match.string[match.end() :], encoding="utf-8"
    )


def _find_table(title: str) -> re.Match[str]:
    pattern = rf"(?<=\n\n)\| {re.escape(title)} \|.*(\n\|.*)+"
    match = re.search(pattern, REPORT_PATH.read_text(encoding="utf-8"))
    assert match, f"{REPORT_PATH} has no table that begins with `{title}`"
    return match


def _split_cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")[1:-1]]


def _parse_number(cell: str) -> float:
    return float(cell.replace(",", ""))

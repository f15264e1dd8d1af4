"""The performance targets, and their comparison with the measured rows."""

from collections.abc import Callable
from typing import NamedTuple

from suite import report
from suite.cases import Rows
from suite.parts import apis, cores, data_files, databases, gateway, server


class Target(NamedTuple):
    table: str
    row: str
    # The column that the goal was set against.
    peer: str
    goal: float


TARGETS = [
    Target(databases.TITLE, "SQLite, one row by its key, ms", databases.TOOLBOX, 1),
    Target(databases.TITLE, "SQLite, 1,000 rows, ms", databases.DBHUB, 6),
    Target(databases.TITLE, "SQLite, start, ms", databases.TOOLBOX, 6),
    Target(databases.TITLE, "SQLite, memory, MB", databases.TOOLBOX, 5),
    Target(data_files.TITLE, "10,000 rows, SQLite, cold, ms", data_files.MOTHERDUCK, 10),
    Target(data_files.TITLE, "1,000,000 rows, SQLite, cold, ms", data_files.MOTHERDUCK, 1),
    Target(data_files.TITLE, "1,000,000 rows, SQLite, warm, ms", data_files.MOTHERDUCK, 2),
    Target(data_files.TITLE, "1,000,000 rows, DuckDB, cold, ms", data_files.MOTHERDUCK, 2),
    Target(apis.TITLE, "GitHub, CPU, ms", apis.FASTMCP, 10),
    Target(apis.TITLE, "GitHub, memory, MB", apis.FASTMCP, 3),
    Target(apis.TITLE, "Stripe, CPU, ms", apis.FASTMCP, 10),
    Target(apis.TITLE, "Stripe, memory, MB", apis.FASTMCP, 3),
    Target(gateway.TITLE, "Call through a proxy, ms", gateway.PYPI_PROXY, 15),
    Target(cores.TITLE, cores.VALIDATION_LABEL, cores.ONE_CORE, 1.7),
    Target(server.TITLE, "Small call over HTTP", "rmcp", 3),
    Target(server.TITLE, "Small call on stdio, 64 at a time", "rmcp", 5),
    Target(server.TITLE, "Echo of 64 KiB of prose", "rmcp", 2),
    Target(server.TITLE, "Echo of 1 MiB of prose", "rmcp", 2),
]


def format_table(get_table: Callable[[str], Rows]) -> str:
    """Formats one line for each target whose row `get_table` returns."""
    lines = []
    for title, label, peer, goal in TARGETS:
        if peer not in (row := get_table(title).get(label, {})):
            continue
        ratio = report.compute_ratio(row, peer)
        best_peer = min(
            row.keys() - {report.TERCET_COLUMN}, key=lambda name: (row[name], name != peer)
        )
        lines.append(
            [
                *(label.removesuffix(", ms").removesuffix(", MB"), peer, str(goal)),
                *(report.format_value(ratio), "Met" if ratio >= goal else "Missed"),
                ""
                if best_peer == peer
                else f"{best_peer}: {report.format_value(report.compute_ratio(row, best_peer))}",
            ]
        )
    return report.format_markdown(
        ["Target", "Peer", "Goal", "Ratio", "Result", "A closer peer"], lines
    )

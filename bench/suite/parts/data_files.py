"""From start to the first aggregate on a CSV file, through Tercet and mcp-server-motherduck."""

import json
import random
import shutil
import time
from functools import partial
from pathlib import Path

from suite.cases import CaseRun, Part, Rows, transpose_rows
from suite.connections import StdioConnection, get_memory_megabytes, get_text
from suite.programs import build_program, find_duckdb_library, install_pypi_package

TITLE = "Data files"
MOTHERDUCK = "mcp-server-motherduck 1.1.0"
REGIONS = ["North", "South", "East", "West", "Central"]
AGGREGATE = "SELECT region, count(*), sum(amount) FROM {} GROUP BY region ORDER BY region"
CACHE_DIRECTORY = "data-cache"


def create_sales_file(row_count: int) -> list[int]:
    """Writes sales.csv, and returns the sum in cents of each region, in alphabetical order."""
    generator, totals = random.Random(1), dict.fromkeys(sorted(REGIONS), 0)
    with Path("sales.csv").open("w", encoding="utf-8") as file:
        file.write("id,day,region,product,quantity,amount\n")
        for index in range(row_count):
            region, cents = generator.choice(REGIONS), generator.randrange(100, 100_000)
            totals[region] += cents
            day = f"2026-{index % 12 + 1:02}-{index % 28 + 1:02}"
            file.write(f"{index},{day},{region},item {cents % 997},{index % 9},{cents / 100:.2f}\n")
    return list(totals.values())


def run_first_query(
    command: list[str], tool: str, arguments: dict[str, str], totals: list[int], **variables: str
) -> tuple[float, float]:
    """Returns the milliseconds from the start to the checked result, and the peak memory in MB."""
    with StdioConnection(command, "2025-06-18", **variables) as server:
        _, result = server.call_method("tools/call", name=tool, arguments=arguments)
        milliseconds = (time.perf_counter() - server.process.start_time) * 1e3
        rows = json.loads(get_text(result))["rows"]
        assert [round(float(row[2]) * 100) for row in rows] == totals
        return milliseconds, get_memory_megabytes(server.process.pid)


def run_tercet(engine: str, is_cold: bool, totals: list[int]) -> tuple[float, float]:
    if is_cold:
        shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)
    config = Path(f"{engine}.toml")
    config.write_text(
        f"[databases.files]\nfiles = ['sales.csv']\nengine = '{engine}'\nad_hoc = true\n"
        "timeout = 300\n"
    )
    variables = {"TERCET_DATA_DIR": str(Path(CACHE_DIRECTORY).absolute())}
    if engine == "duckdb":
        variables["TERCET_DUCKDB_LIBRARY"] = find_duckdb_library()
    command = [build_program("tercet"), "serve", str(config)]
    arguments = {"query": AGGREGATE.format("sales")}
    return run_first_query(command, "run_sql_query", arguments, totals, **variables)


def run_motherduck(totals: list[int]) -> tuple[float, float]:
    package, version = MOTHERDUCK.split()
    program = install_pypi_package(package, version) / "bin" / package
    command = [str(program), "--db-path", ":memory:", "--read-write"]
    return run_first_query(
        command, "execute_query", {"sql": AGGREGATE.format("'sales.csv'")}, totals
    )


def measure_first_aggregate(row_count: int, engine: str, is_cold: bool, run: CaseRun) -> Rows:
    """The warm-up round fills the cache, which a cold round removes first."""
    totals = create_sales_file(row_count)
    label = f"{row_count:,} rows, {'SQLite' if engine == 'sqlite' else 'DuckDB'}"
    label += ", cold" if is_cold else ", warm"
    return {
        f"{label}, ms": run.measure_medians(
            {
                "Tercet": lambda: run_tercet(engine, is_cold, totals)[0],
                MOTHERDUCK: lambda: run_motherduck(totals)[0],
            }
        )
    }


def measure_import_memory(row_count: int, run: CaseRun) -> Rows:
    """The peak includes the query's sort."""
    totals = create_sales_file(row_count)
    labels = [f"{row_count:,} rows, SQLite, cold, ms", f"{row_count:,} rows, SQLite, memory, MB"]

    def import_file() -> dict[str, float]:
        return dict(zip(labels, run_tercet("sqlite", True, totals), strict=True))

    return transpose_rows(run.run_rounds({"Tercet": import_file}, max_rounds=1, warm_up=False))


TABLES: Part = {
    TITLE: {
        "small-cold": partial(measure_first_aggregate, 10_000, "sqlite", True),
        "large-cold": partial(measure_first_aggregate, 1_000_000, "sqlite", True),
        "large-warm": partial(measure_first_aggregate, 1_000_000, "sqlite", False),
        "large-duckdb-cold": partial(measure_first_aggregate, 1_000_000, "duckdb", True),
        "large-duckdb-warm": partial(measure_first_aggregate, 1_000_000, "duckdb", False),
        "import-memory": partial(measure_import_memory, 10_000_000),
    }
}

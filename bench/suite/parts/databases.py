"""Chinook on SQLite and PostgreSQL, through Tercet, DBHub and MCP Toolbox, and a large schema."""

import itertools
import json
import random
import re
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from harness.engines import PASSWORD, Postgres
from harness.paths import get_data_path
from suite.cases import CaseRun, Part, Rows, transpose_rows
from suite.connections import HANDSHAKE, StdioConnection, get_memory_megabytes, get_text
from suite.programs import build_program, install_npm_package, install_pypi_package, use_tool

TITLE, GROWTH_TITLE = "Database work", "Database growth"
SMALL, LARGE = "Small", "Large"
DBHUB, TOOLBOX = "DBHub 2.1.0", "MCP Toolbox 1.15.0"
NOUNS = re.findall(
    r"\w+",
    """account address asset batch budget campaign claim contract coupon customer device invoice
    ledger license order parcel payment policy product refund region route sensor shipment store
    supplier ticket vehicle visit warehouse""",
)


class DatabaseServer(NamedTuple):
    command: list[str]
    variables: dict[str, str]
    tool: str
    argument: str
    # Extracts the rows from the parsed text blocks of a result.
    extract_rows: Callable[[list[Any]], list[Any]]

    def start(self) -> StdioConnection:
        return StdioConnection(self.command, "2025-06-18", **self.variables)

    def run_query(self, server: StdioConnection, sql: str) -> tuple[float, list[Any]]:
        """Runs `sql`, and returns its latency in milliseconds and its rows."""
        seconds, result = server.call_method(
            "tools/call", name=self.tool, arguments={self.argument: sql}
        )
        return seconds * 1e3, self.extract_rows(
            [json.loads(block["text"]) for block in result["content"]]
        )


def build_candidates(
    engine: str, source: str, url: str, connection_settings: dict[str, str]
) -> dict[str, DatabaseServer]:
    """Returns each server, configured for the same database.

    Tercet takes `source`, DBHub takes `url`, and Toolbox takes `connection_settings`.
    """
    dbhub = install_npm_package("@bytebase/dbhub", DBHUB.split()[-1]) / "dbhub"
    # Runs the binary directly, since the package's launcher would add overhead.
    (toolbox,) = install_pypi_package("toolbox-server", TOOLBOX.split()[-1]).glob("lib/**/toolbox")
    toolbox.chmod(0o755)
    return {
        # The peers have no byte limit, so Tercet's is raised to return the same rows.
        "Tercet": DatabaseServer(
            [build_program("tercet"), "serve", source, "--max-bytes=1000000"],
            {},
            "run_sql_query",
            "query",
            lambda blocks: blocks[0]["rows"],
        ),
        DBHUB: DatabaseServer(
            [str(dbhub), "--transport=stdio", f"--dsn={url}"],
            {},
            "execute_sql",
            "sql",
            lambda blocks: blocks[0]["data"]["statements"][0]["rows"],
        ),
        TOOLBOX: DatabaseServer(
            [str(toolbox), f"--prebuilt={engine}", "--stdio", "--disable-version-check"],
            {f"{engine.upper()}_{name}": value for name, value in connection_settings.items()},
            "execute_sql",
            "sql",
            lambda blocks: blocks,
        ),
    }


def set_up_sqlite() -> dict[str, DatabaseServer]:
    # A copy, since the peers open it for writing.
    path = str(
        shutil.copyfile(get_data_path("chinook/chinook.sqlite"), Path("chinook.sqlite").absolute())
    )
    return build_candidates("sqlite", path, f"sqlite://{path}", {"DATABASE": path})


def start_postgres(run: CaseRun, *setup_scripts: str) -> Postgres:
    use_tool("postgres")
    server = run.enter_context(Postgres())
    server.stop()
    server.start(certificate=None)
    for sql in (*setup_scripts, "ANALYZE"):
        server.run_sql(sql)
    return server


def set_up_postgres(run: CaseRun, *setup_scripts: str) -> dict[str, DatabaseServer]:
    server = start_postgres(run, *setup_scripts)
    url = server.get_url() + "?sslmode=disable"
    connection_settings = {"HOST": "127.0.0.1", "PORT": str(server.port), "DATABASE": "chinook"}
    return build_candidates(
        "postgres", url, url, connection_settings | {"USER": "postgres", "PASSWORD": PASSWORD}
    )


def measure_queries(engine: str, row_count: int, call_count: int, run: CaseRun) -> Rows:
    """Selects `row_count` tracks, starting at a different id in each call."""
    table, key = ("Track", "TrackId") if engine == "SQLite" else ("track", "track_id")
    condition = "= {}" if row_count == 1 else f">= {{}} ORDER BY {key} LIMIT {row_count}"
    sql = f"SELECT * FROM {table} WHERE {key} {condition}"

    def run_round(
        candidate: DatabaseServer, server: StdioConnection, first_ids: Iterator[int]
    ) -> float:
        times = []
        for first_id in itertools.islice(first_ids, call_count):
            milliseconds, rows = candidate.run_query(server, sql.format(first_id))
            cells = rows[0].values() if isinstance(rows[0], dict) else rows[0]
            assert (len(rows), next(iter(cells))) == (row_count, first_id), candidate.command
            times.append(milliseconds)
        return median(times)

    rounds = {
        name: partial(
            run_round,
            candidate,
            run.enter_context(candidate.start()),
            itertools.cycle(range(1, 10 * call_count + 1)),
        )
        for name, candidate in (
            set_up_sqlite() if engine == "SQLite" else set_up_postgres(run)
        ).items()
    }
    description = "one row by its key" if row_count == 1 else f"{row_count:,} rows"
    return {f"{engine}, {description}, ms": run.measure_medians(rounds)}


def measure_startup(run: CaseRun) -> Rows:
    def start_server(candidate: DatabaseServer) -> dict[str, float]:
        with candidate.start() as server:
            assert len(candidate.run_query(server, "SELECT * FROM Track WHERE TrackId = 1")[1]) == 1
            return {
                "SQLite, start, ms": server.initialize_seconds * 1e3,
                "SQLite, memory, MB": get_memory_megabytes(server.process.pid),
            }

    return transpose_rows(
        run.run_rounds(
            {name: partial(start_server, candidate) for name, candidate in set_up_sqlite().items()}
        )
    )


def measure_truncation(run: CaseRun) -> Rows:
    setup_sql = "CREATE UNLOGGED TABLE big AS SELECT generate_series(1, 10000000) AS n"
    tercet = set_up_postgres(run, setup_sql)["Tercet"]
    server = run.enter_context(tercet.start())

    def select_all_rows() -> dict[str, float]:
        milliseconds, rows = tercet.run_query(server, "SELECT * FROM big")
        assert len(rows) == 1000
        return {
            "PostgreSQL, ten million rows cut at the limit, ms": milliseconds,
            "PostgreSQL, memory after that, MB": get_memory_megabytes(server.process.pid),
        }

    return transpose_rows(run.run_rounds({"Tercet": select_all_rows}))


def build_schema_sql(table_count: int) -> tuple[list[str], list[str]]:
    """Returns the names of `table_count` tables, and their DDL in batches of one transaction each.

    A table has 12 columns, a comment, a foreign key and 5 rows. No two tables can be folded.
    """
    names = ["_".join(words) for words in itertools.permutations(NOUNS, 3)]
    names = random.Random(0).sample(names, table_count)
    statements = []
    for index, name in enumerate(names):
        first, second, third = name.split("_")
        statements.append(f"""
            CREATE TABLE {name} (
                id int PRIMARY KEY, parent int REFERENCES {names[index // 2]}, {first}_id int,
                {second}_name varchar(40), {third}_status varchar(10), {first}_count int,
                {second}_amount numeric, {third}_rate real, is_{first} boolean, starts_on date,
                created_at timestamp, updated_at timestamp);
            COMMENT ON TABLE {name} IS 'Each {third} of a {second}, by {first}';
            INSERT INTO {name} (id, {second}_name) SELECT n, 'Name {index}-' || n
                FROM generate_series(1, 5) n;""")
    batches = ("".join(statements[start : start + 200]) for start in range(0, table_count, 200))
    return names, [f"BEGIN; {batch} COMMIT" for batch in batches]


def measure_schema_search(table_count: int, run: CaseRun) -> Rows:
    """Starts a server in each round, and searches for one table and then for 20 others."""
    names, batches = build_schema_sql(table_count)
    candidates = set_up_postgres(run, *batches)

    def search_table(server: StdioConnection, is_tercet: bool, name: str) -> float:
        tool, arguments = "describe_schema", {"search": name.replace("_", " ")}
        if not is_tercet:
            tool = "search_objects"
            arguments = {"object_type": "table", "pattern": f"%{name}%"}
        seconds, result = server.call_method("tools/call", name=tool, arguments=arguments)
        assert name in result["content"][0]["text"], result
        return seconds * 1e3

    def run_round(candidate_name: str) -> dict[str, float]:
        with candidates[candidate_name].start() as server:
            times = []
            for name in names[:: table_count // 21][:21]:
                times.append(search_table(server, candidate_name == "Tercet", name))
                # Spreads the searches over 5 s, so that checks of the schema's version occur.
                time.sleep(0.25)
            label = f"PostgreSQL, {table_count:,} tables"
            return {
                f"{label}, first search, ms": times[0],
                f"{label}, later searches, ms": median(times[1:]),
                f"{label}, slowest later search, ms": max(times[1:]),
                f"{label}, memory, MB": get_memory_megabytes(server.process.pid),
            }

    rounds = {name: partial(run_round, name) for name in ("Tercet", DBHUB)}
    return transpose_rows(run.run_rounds(rounds, max_rounds=3, warm_up=False))


def start_tercet(run: CaseRun, source: str) -> StdioConnection:
    return run.enter_context(StdioConnection([build_program("tercet"), "serve", source], HANDSHAKE))


def create_sqlite_tables(path: str, table_count: int) -> None:
    """Creates `table_count` empty tables, of which the first is called `t`."""
    definition = "(id INTEGER PRIMARY KEY, name TEXT, amount REAL)"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(f"PRAGMA page_size = 1024; BEGIN; CREATE TABLE t {definition}")
        # CREATE TABLE is linear in the schema, whose rows are therefore withheld until the end.
        rows: list[Any] = []
        for index in range(1, table_count):
            database.execute(f"CREATE TABLE t{index} {definition}")
            if index % 100 == 0 or index == table_count - 1:
                database.execute("PRAGMA writable_schema = ON")
                rows += database.execute("DELETE FROM sqlite_schema WHERE name <> 't' RETURNING *")
                database.execute("PRAGMA writable_schema = RESET")
        database.execute("PRAGMA writable_schema = ON")
        database.executemany("INSERT INTO sqlite_schema VALUES (?, ?, ?, ?, ?)", rows)
        database.execute("COMMIT")


def measure_open_file(journal_mode: str, run: CaseRun) -> Rows:
    """Queries a file that this process keeps open, with 200 and with 20,000 tables."""

    def set_up(table_count: int) -> Callable[[], float]:
        path = f"{table_count}.db"
        create_sqlite_tables(path, table_count)
        writer = run.enter_context(closing(sqlite3.connect(path)))
        writer.executescript(f"PRAGMA journal_mode = {journal_mode}; INSERT INTO t (id) VALUES (2)")
        server = start_tercet(run, path)

        def time_query() -> float:
            arguments = {"query": "SELECT id FROM t WHERE id = 2"}
            seconds, result = server.call_method(
                "tools/call", name="run_sql_query", arguments=arguments
            )
            assert result["structuredContent"]["rows"] == [[2]]
            return seconds * 1e3

        return lambda: median(time_query() for _ in range(15))

    label = "WAL" if journal_mode == "wal" else "rollback journal"
    rounds = {SMALL: set_up(200), LARGE: set_up(20_000)}
    return {f"SQLite query, {label}, 200 and 20,000 tables, ms": run.measure_medians(rounds)}


def measure_parallel_scans(run: CaseRun) -> Rows:
    """Runs one scan with string functions, and two at once, on 300,000 rows."""
    with closing(sqlite3.connect("words.db")) as database:
        database.executescript("""
            CREATE TABLE t AS WITH RECURSIVE c(n) AS (
                SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 300000)
            SELECT 'Name ' || n AS name FROM c""")
    server = start_tercet(run, "words.db")
    sql = "SELECT count(*) FROM t WHERE upper(replace(lower(name), 'a', 'b')) LIKE 'NBME %'"
    params = {"name": "run_sql_query", "arguments": {"query": sql}}

    def run_scans(scan_count: int) -> dict[str, float]:
        start_time, start_cpu_seconds = time.perf_counter(), server.process.get_cpu_seconds()
        for request_id in itertools.islice(server.request_ids, scan_count):
            server.send_frame(server.encode_request(request_id, "tools/call", params))
        for _ in range(scan_count):
            result = server.unwrap_result(json.loads(server.process.read_line()))
            assert result["structuredContent"]["rows"] == [[300_000]]
        cpu_seconds = server.process.get_cpu_seconds() - start_cpu_seconds
        return {
            "SQLite scans, 1 and 2 at once, ms": (time.perf_counter() - start_time) * 1e3,
            "SQLite scans, 1 and 2 at once, CPU of each, ms": cpu_seconds * 1e3 / scan_count,
        }

    rounds = {SMALL: partial(run_scans, 1), LARGE: partial(run_scans, 2)}
    return transpose_rows(run.run_rounds(rounds))


def measure_wide_tables(run: CaseRun) -> Rows:
    """Describes tables of 120 and 1,200 columns, each of which has a default and a check."""
    sizes = {SMALL: 120, LARGE: 1_200}
    bounds = {"alike": "0", "distinct": "{}"}
    postgres = start_postgres(run)
    server = start_tercet(run, postgres.get_url() + "?sslmode=disable")

    def describe_table(table: str) -> float:
        arguments = {"tables": [table]}
        seconds, result = server.call_method(
            "tools/call", name="describe_schema", arguments=arguments
        )
        assert "CHECK (c0 >= 0)" in get_text(result), result
        return seconds * 1e3

    rows: Rows = {}
    for kind, bound in bounds.items():
        for count in sizes.values():
            columns = (
                f"c{index} int DEFAULT {index} CHECK (c{index} >= {bound.format(index)})"
                for index in range(count)
            )
            postgres.run_sql(f"CREATE TABLE {kind}_{count} ({', '.join(columns)})")
        rounds = {size: partial(describe_table, f"{kind}_{count}") for size, count in sizes.items()}
        label = f"PostgreSQL `describe_schema`, 120 and 1,200 columns, {kind} checks, ms"
        rows[label] = run.measure_medians(rounds, max_rounds=3)
    return rows


TABLES: Part = {
    TITLE: {
        "sqlite-point": partial(measure_queries, "SQLite", 1, 300),
        "sqlite-rows": partial(measure_queries, "SQLite", 1000, 30),
        "sqlite-start": measure_startup,
        "postgres-point": partial(measure_queries, "PostgreSQL", 1, 300),
        "postgres-rows": partial(measure_queries, "PostgreSQL", 1000, 30),
        "postgres-cut": measure_truncation,
        "schema-search-1000": partial(measure_schema_search, 1_000),
        "schema-search-10000": partial(measure_schema_search, 10_000),
    },
    GROWTH_TITLE: {
        "sqlite-journal": partial(measure_open_file, "delete"),
        "sqlite-wal": partial(measure_open_file, "wal"),
        "sqlite-scans": measure_parallel_scans,
        "postgres-wide": measure_wide_tables,
    },
}

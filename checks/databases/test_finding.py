"""Finding tables with `describe_schema`, on every engine."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest

from budget.o200k import count_text_tokens
from databases import question_sets
from databases.host import Host
from databases.question_sets import list_described_tables
from harness.engines import MySql, Postgres, Trino, wait_until
from harness.paths import get_data_path, get_program_path
from harness.processes import TIMEOUT_SECONDS

TIMEOUT_OPTION = f"--timeout={TIMEOUT_SECONDS}"
WIDE_COLUMNS = ", ".join(f"field_{index} int" for index in range(900))
SCHEMA_SQL = f"""
    CREATE TABLE customers (id int PRIMARY KEY, name varchar(40), tier varchar(9));
    CREATE TABLE products (id int PRIMARY KEY, title varchar(40));
    CREATE TABLE carts (id int PRIMARY KEY, customer_id int, product_id int, total int);
    CREATE TABLE sensors ({WIDE_COLUMNS}, humidity int, id int PRIMARY KEY);
    CREATE VIEW big_carts AS SELECT id FROM carts WHERE total > 4242;
    CREATE INDEX carts_by_total ON carts (total);
    INSERT INTO customers VALUES (1, 'Ada Byron', 'gold'), (2, 'Bo', 'gold');
    {"".join(f"CREATE TABLE pageviews_{year} (url varchar(9));" for year in range(2010, 2026))}
    {"".join(f"CREATE TABLE aux_{n} (a{n} int, b{n} int, c{n} int);" for n in range(120))}
"""


class SampleDatabase(NamedTuple):
    """The tables of `SCHEMA_SQL`, and Chinook, on one engine."""

    engine_name: str
    url: str
    chinook_url: str
    run_sql: Callable[[str], object]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mysql", "mariadb", "trino"])
def database(request, tmp_path_factory) -> Iterator[SampleDatabase]:
    if request.param == "sqlite":
        path = str(tmp_path_factory.mktemp("finding") / "finding.db")
        with closing(sqlite3.connect(path)) as connection:
            commented_table = "CREATE TABLE rpt ( /* Monthly churn */ pct int);"
            connection.executescript(f"BEGIN; {SCHEMA_SQL} {commented_table} COMMIT")
            chinook = str(get_data_path("chinook/chinook.sqlite"))
            yield SampleDatabase("sqlite", path, chinook, connection.executescript)
        return
    engine = request.getfixturevalue(request.param)
    server = engine.source if isinstance(engine, Trino) else engine
    is_mysql = isinstance(server, MySql)
    prefix = "USE finding;" if is_mysql else "SET search_path = finding;"
    comment = "ALTER TABLE rpt COMMENT" if is_mysql else "COMMENT ON TABLE rpt IS"
    server.run_sql(
        f"CREATE SCHEMA finding; {prefix} {SCHEMA_SQL}"
        f"CREATE TABLE rpt (pct int); {comment} 'Monthly churn'"
    )
    url = engine.get_url().rsplit("/", 1)[0] + "/finding"
    if isinstance(engine, Postgres):
        url = f"{engine.get_url()}?currentSchema=finding"
    yield SampleDatabase(
        engine.name, url, engine.get_url(), lambda sql: server.run_sql(prefix + sql)
    )
    server.run_sql("DROP SCHEMA finding" + ("" if is_mysql else " CASCADE"))


@pytest.fixture(scope="module")
def host(database: SampleDatabase) -> Iterator[Host]:
    with Host(database.url, TIMEOUT_OPTION) as host:
        yield host


def search_tables(host: Host, search: str) -> list[str]:
    answer = host.describe_schema(search=search)
    assert count_text_tokens(answer) <= 4000
    return list_described_tables(answer)


def test_recall_on_question_sets() -> None:
    tercet = get_program_path("tercet")
    directories = question_sets.get_default_directories()
    scores = question_sets.average_scores(
        question_sets.score_set(tercet, directory) for directory in directories
    )
    assert scores.recall >= 95
    assert scores.strict_recall >= 85


def test_large_schema_has_overview(host: Host) -> None:
    overview = host.describe_schema()
    assert count_text_tokens(overview) <= 2000
    assert "`search`" in overview
    assert "-- customers" in overview
    assert "pageviews_2010 to pageviews_2024" in overview


def test_search_matches_comments_and_infers_joins(host: Host) -> None:
    assert search_tables(host, "churn") == ["rpt"]
    question = "Which products do our customers like?"
    assert set(search_tables(host, question)[:6]) >= {"customers", "products", "carts"}
    assert "/* inferred join: customers.id */" in host.describe_schema(search=question)
    messages = host.get_result("prompts/get", name="analyze", arguments={"question": question})
    assert "carts" in list_described_tables(messages["messages"][0]["content"]["resource"]["text"])


def test_search_abridges_folds_and_suggests(host: Host) -> None:
    answer = host.describe_schema(search="humidity")
    assert "humidity int" in answer.lower()
    assert "892 more columns" in answer
    assert search_tables(host, "pageviews") == ["pageviews_2025"]
    assert search_tables(host, "pageviews in 2017") == ["pageviews_2017"]
    assert "Did you mean `products`?" in host.describe_schema(search="prdoucts")


def test_value_finds_its_column(database: SampleDatabase) -> None:
    with Host(database.chinook_url, TIMEOUT_OPTION) as host:
        assert "artist.name = 'iron maiden'" in host.describe_schema(search="Iron Maiden").lower()


def test_details(database: SampleDatabase, host: Host) -> None:
    answer = host.describe_schema(tables=["customers", "carts", "big_carts", "sensors"])
    assert "humidity" in answer
    # An answer omits the values that a slow server has not returned in time.
    wait_until(lambda: "'gold'" in host.describe_schema(tables=["customers"]))
    # Trino's connector has no indexes, and presents a view of PostgreSQL as a table.
    if database.engine_name != "trino":
        assert "carts_by_total" in answer
        assert "4242" in answer
    assert "4242" not in host.describe_schema(search="big carts")
    assert "4242" not in host.describe_schema(filter="big_carts")


def test_schema_change_shows_in_next_call(database: SampleDatabase, host: Host) -> None:
    assert search_tables(host, "voucher") == []
    database.run_sql("ALTER TABLE rpt ADD COLUMN voucher int")
    assert search_tables(host, "voucher") == ["rpt"]


def write_config(directory: Path, url: str, notes: str, *settings: str) -> str:
    (directory / "notes.md").write_text(notes)
    lines = ["[databases.db]", f"url = {json.dumps(url)}", "ad_hoc = true", "notes = 'notes.md'"]
    (directory / "tercet.toml").write_text("\n".join([*lines, *settings]))
    return str(directory / "tercet.toml")


def test_notes_rank_their_tables(database: SampleDatabase, tmp_path: Path) -> None:
    notes = "Attrition is the mean of rpt.pct.\n\n" + "- Parking is free.\n" * 500
    with Host(write_config(tmp_path, database.url, notes), TIMEOUT_OPTION) as host:
        answer = host.describe_schema(search="attrition")
    assert "-- Attrition is the mean of rpt.pct." in answer
    assert "Parking" not in answer
    assert list_described_tables(answer) == ["rpt"]


def test_postgres_chunks_partitions_enums_functions_and_row_security(postgres: Postgres) -> None:
    chunks = "".join(f"CREATE TABLE chunk_{n} () INHERITS (readings);" for n in range(30))
    postgres.run_sql(f"""
        CREATE SCHEMA lab; SET search_path = lab;
        CREATE TYPE mood AS ENUM ('gloomy', 'sunny'); CREATE DOMAIN outlook AS mood;
        CREATE TABLE diary (moods mood[], forecast outlook);
        CREATE TABLE readings (kelvin real); {chunks}
        CREATE TABLE beams (lumen int) PARTITION BY RANGE (lumen);
        CREATE TABLE beams_rest PARTITION OF beams DEFAULT;
        CREATE FUNCTION to_celsius(kelvin real) RETURNS real LANGUAGE sql IMMUTABLE RETURN kelvin;
        CREATE TABLE patients (surname text, diagnosis text);
        INSERT INTO patients VALUES ('Lovelace', 'flu'), ('Lovelace', 'flu');
        ALTER TABLE patients ENABLE ROW LEVEL SECURITY;
        CREATE POLICY nothing ON patients USING (false);
        CREATE ROLE lab_reader LOGIN PASSWORD 'reader'; GRANT USAGE ON SCHEMA lab TO lab_reader;
        GRANT SELECT ON ALL TABLES IN SCHEMA lab TO lab_reader;
        REVOKE SELECT ON patients FROM lab_reader; GRANT SELECT (surname) ON patients TO lab_reader;
        ANALYZE patients;
    """)
    url = f"postgres://lab_reader:reader@127.0.0.1:{postgres.port}/chinook?currentSchema=lab"
    with Host(url, TIMEOUT_OPTION) as host:
        assert search_tables(host, "kelvin") == ["readings"]
        assert "CREATE FUNCTION to_celsius" in host.describe_schema(search="celsius")
        assert "CREATE FUNCTION to_celsius" in host.describe_schema(tables=["to_celsius"])
        assert search_tables(host, "gloomy") == ["diary"]
        assert "Lovelace'" not in host.describe_schema(search="Lovelace")
        answer = host.describe_schema(tables=["diary", "readings", "beams", "patients"])
    assert answer.count("'gloomy', 'sunny'") == 2
    for fact in ("30 inheriting tables", "1 partition", "row-level security"):
        assert fact in answer
    assert "diagnosis" not in answer
    assert "Lovelace" not in answer
    postgres.run_sql("DROP SCHEMA lab CASCADE; DROP ROLE lab_reader")


def test_large_schema_is_refreshed_in_background(tmp_path: Path) -> None:
    path = str(tmp_path / "large.db")
    with closing(sqlite3.connect(path)) as connection:
        tables = "".join(f"CREATE TABLE t{index} (x int);" for index in range(1001))
        connection.executescript(f"BEGIN; {tables} COMMIT")
        with Host(path) as host:
            assert search_tables(host, "voucher") == []
            connection.executescript("CREATE TABLE vouchers (x int)")
            wait_until(lambda: search_tables(host, "voucher") == ["vouchers"])

"""Schema descriptions."""

import re

from databases.host import Host, run_on_engines, select_for_engine
from harness.engines import Engine, MySql, Trino
from harness.processes import TIMEOUT_SECONDS


def test_table_is_a_resource_with_name_completion(engine: Engine, host: Host) -> None:
    database, table = select_for_engine(
        engine,
        postgres=("chinook", "album"),
        mysql=("Chinook", "Album"),
        trino=("chinook", "album"),
    )
    reference = {"type": "ref/resource", "uri": f"db://{database}/tables/{{table}}"}
    argument = {"name": "table", "value": "alb"}
    completion = host.get_result("completion/complete", ref=reference, argument=argument)[
        "completion"
    ]
    assert completion["values"] == [table]
    ddl = host.get_result("resources/read", uri=f"db://{database}/tables/{table}")["contents"][0][
        "text"
    ]
    assert re.sub(r"int\(11\)", "int", ddl).strip() == select_for_engine(
        engine,
        postgres="CREATE TABLE album (album_id integer NOT NULL PRIMARY KEY, title character "
        "varying(160) NOT NULL, artist_id integer NOT NULL REFERENCES artist(artist_id));",
        mysql="CREATE TABLE Album (AlbumId int NOT NULL PRIMARY KEY, Title varchar(160) NOT NULL, "
        "ArtistId int NOT NULL REFERENCES Artist(ArtistId));",
        trino="CREATE TABLE album (album_id integer NOT NULL, title varchar(160) NOT NULL, "
        "artist_id integer NOT NULL);",
    )


@run_on_engines("postgres")
def test_postgres_relation_kinds_schemas_and_quoted_names(engine: Engine, host: Host) -> None:
    engine.run_sql("""
        CREATE SCHEMA "Far Away"; SET search_path = "Far Away";
        CREATE TYPE size AS ENUM ('s', 'l');
        CREATE TABLE "Order" ("Id" int, "user" size DEFAULT 's',
            UNIQUE ("user", "Id"), CHECK ("Id" > 0));
        COMMENT ON TABLE "Order" IS 'What was bought'; COMMENT ON COLUMN "Order"."Id" IS 'From 1';
        CREATE VIEW plain AS SELECT 1 AS n; CREATE MATERIALIZED VIEW stored AS SELECT 2 AS n;
        CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
        CREATE FOREIGN TABLE remote (n int) SERVER nowhere;
        CREATE TABLE split (n int) PARTITION BY RANGE (n);
        CREATE TABLE part PARTITION OF split DEFAULT;
    """)
    assert host.describe_schema(filter="far away").splitlines() == [
        'CREATE TABLE "Far Away"."Order" /* What was bought */ ("Id" integer /* From 1 */, "user" '
        "\"Far Away\".size DEFAULT 's'::\"Far Away\".size /* One of 's', 'l' */, "
        'UNIQUE ("user", "Id"), CHECK ("Id" > 0));',
        'CREATE VIEW "Far Away".plain (n integer);',
        'CREATE FOREIGN TABLE "Far Away".remote (n integer);',
        'CREATE TABLE "Far Away".split (n integer) PARTITION BY RANGE (n);',
        'CREATE MATERIALIZED VIEW "Far Away".stored (n integer);',
    ]
    assert ") AS SELECT 2 AS n;" in host.describe_schema(tables=['"Far Away".stored'])
    engine.run_sql('DROP SCHEMA "Far Away" CASCADE')


@run_on_engines("mysql", "mariadb")
def test_mysql_views_databases_and_quoted_names(engine: Engine) -> None:
    engine.run_sql("""
        CREATE DATABASE `far away`; USE `far away`;
        CREATE TABLE `Order` (`key` char(2) DEFAULT 'a' COMMENT 'Short' UNIQUE) COMMENT 'Bought';
        CREATE VIEW plain AS SELECT CURDATE() AS d;
    """)
    with Host(engine.get_url().removesuffix("/Chinook")) as host:
        table, _ = host.describe_schema(filter="far away").splitlines()
        view = host.describe_schema(tables=["far away.plain"]).strip()
    assert table == (
        "CREATE TABLE `far away`.`Order` /* Bought */ "
        "(`key` char(2) DEFAULT 'a' UNIQUE /* Short */);"
    )
    assert re.fullmatch(
        r"CREATE VIEW `far away`.plain \(d date.*\) AS select curdate\(\) AS `d`;", view
    )
    engine.run_sql("DROP DATABASE `far away`")


def test_trino_views_catalogs_and_quoted_names(trino: Trino) -> None:
    trino.run_sql('CREATE SCHEMA memory."far away"')
    trino.run_sql(
        'CREATE TABLE memory."far away"."order" ("a b" int COMMENT \'Odd\') COMMENT \'Bought\''
    )
    trino.run_sql('CREATE VIEW memory."far away".plain AS SELECT 1 AS n')
    for path, prefix in [("/memory", ""), ("", "memory.")]:
        with Host(f"trino://admin@127.0.0.1:{trino.port}{path}") as host:
            assert host.describe_schema(filter="far away").splitlines() == [
                f'CREATE TABLE {prefix}"far away"."order" /* Bought */ ("a b" integer /* Odd */);',
                f'CREATE VIEW {prefix}"far away".plain (n integer);',
            ]
            assert "AS SELECT 1 n;" in host.describe_schema(tables=[f'{prefix}"far away".plain'])


def test_many_tables_are_paginated(engine: Engine) -> None:
    # Trino's metadata queries are slow: a page of a schema with 2,000 tables can take minutes.
    table_count = 300 if isinstance(engine, Trino) else 2000
    names, max_bytes = [f"t{index:05}" for index in range(table_count)], 20 * table_count
    # MyISAM tables are much faster to create than InnoDB tables.
    table_options = "ENGINE = MyISAM" if isinstance(engine, MySql) else ""
    tables = "".join(
        f"CREATE TABLE many.{name} (first int, second int) {table_options};" for name in names
    )
    backing_engine = engine.source if isinstance(engine, Trino) else engine
    backing_engine.run_sql(f"CREATE SCHEMA many; {tables}")
    url = engine.get_url().rsplit("/", 1)[0] + "/many"
    if engine.name == "postgres":
        url = f"{engine.get_url()}?currentSchema=many"
    described_names: list[str] = []
    with Host(url, f"--timeout={TIMEOUT_SECONDS}", f"--max-bytes={max_bytes}") as host:
        while len(described_names) < len(names):
            page = host.describe_schema(filter="t0", offset=len(described_names))
            assert 0 < len(page) <= max_bytes
            described_names += re.findall(r"CREATE TABLE (\w+)", page)
    assert described_names == names
    backing_engine.run_sql("DROP SCHEMA many" + ("" if isinstance(engine, MySql) else " CASCADE"))


@run_on_engines("postgres")
def test_postgres_checks_match_the_servers_text(engine: Engine, host: Host) -> None:
    """Checks that differ only in their column share one text, in which the name is replaced."""
    engine.run_sql("""
        CREATE SCHEMA survey;
        CREATE TABLE survey.answers (
            a int DEFAULT 1 + 2 CHECK (a BETWEEN 1 AND 5), "B c" int CHECK ("B c" BETWEEN 1 AND 5),
            d int CHECK (d BETWEEN 1 AND 6), e int CHECK (e BETWEEN 1 AND 5) NO INHERIT,
            f bigint CHECK (f BETWEEN 1 AND 5), g int, CHECK (a < d), CHECK (e < g),
            length text CHECK (length(length) > 0), h text CHECK (length(h) > 0),
            note text CHECK (note <> 'note'), i text CHECK (i <> 'note'));
        ALTER TABLE survey.answers ADD CHECK (g BETWEEN 1 AND 5) NOT VALID;
    """)
    definitions = engine.run_sql("""
        SELECT pg_get_constraintdef(oid, true) FROM pg_constraint
        WHERE conrelid = 'survey.answers'::regclass ORDER BY conname""")
    ddl = host.describe_schema(tables=["survey.answers"])
    engine.run_sql("DROP SCHEMA survey CASCADE")
    assert f"i text, {', '.join(str(text) for (text,) in definitions)});" in ddl
    assert "a integer DEFAULT (1 + 2)" in ddl


@run_on_engines("postgres")
def test_postgres_wide_table_has_alike_checks_and_counts_omitted_ones(
    engine: Engine, host: Host
) -> None:
    alike = [f"c{index} int CHECK (c{index} > 0)" for index in range(1_100)]
    distinct = [f"d{index} int CHECK (d{index} < {index})" for index in range(100)]
    engine.run_sql(f"CREATE SCHEMA wide; CREATE TABLE wide.t ({', '.join(alike + distinct)})")
    ddl = host.describe_schema(tables=["wide.t"], offset=1_099)
    engine.run_sql("DROP SCHEMA wide CASCADE")
    assert "CHECK (c1099 > 0), CHECK (d0 < 0)" in ddl
    assert "Only 1143 of its 1200 checks are read; pg_constraint has all." in ddl

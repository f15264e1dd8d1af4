"""The notes of a result: warnings, pagination hints and name suggestions."""

import re

import pytest

from databases.host import Host, add_settings, run_on_engines, select_for_engine, write_entry_config


@run_on_engines("mysql", "mariadb")
def test_mysql_warnings_are_in_the_note(engine, host, tmp_path):
    result = host.run_query("SELECT count(*) FROM Invoice WHERE InvoiceId <= '31/12/2026'")
    assert (result["truncated"], "31/12/2026" in result["note"]) == (False, True)
    assert "note" not in host.run_query("SELECT 1")
    assert "note" not in host.run_query("EXPLAIN SELECT * FROM Genre")
    result = host.run_query("SELECT Name + 0 FROM Track")
    assert result["truncated"]
    assert "Truncated incorrect" in result["note"]
    assert len(result["note"]) < 2000

    sql = "INSERT IGNORE INTO Genre VALUES (:id, 'x'); DO 1"
    with Host(
        write_entry_config(tmp_path, engine.get_url(), sql, writes=True, id="integer")
    ) as writer:
        assert "Duplicate entry" in writer.get_structured_output("entry", id=1)["note"]


def test_mariadb_misread_date_is_in_the_note(mariadb):
    with Host(mariadb.get_url()) as host:
        result = host.run_query("SELECT count(*) FROM Invoice WHERE InvoiceDate <= '31/12/2026'")
    assert (result["rows"], "1292" in result["note"]) == ([[0]], True)


@pytest.mark.parametrize("writes", [False, True])
def test_postgres_notices_are_in_the_note(postgres, tmp_path, writes):
    postgres.run_sql("""CREATE OR REPLACE FUNCTION warn(n int) RETURNS int LANGUAGE plpgsql
                    AS $$ BEGIN RAISE WARNING 'stale % %', n, repeat('x', 999); RETURN n; END $$""")
    sql = "SELECT max(warn(n)), repeat('y', :length) FROM generate_series(1, 5000) n"
    file = write_entry_config(tmp_path, postgres.get_url(), sql, writes=writes, length="integer")
    with Host(add_settings(file, "max_bytes = 600")) as host:
        for length, is_truncated in [(1, False), (9000, True)]:
            result = host.call_tool("entry", length=length)
            assert len(result["content"][0]["text"].encode()) <= 600
            assert result["structuredContent"]["truncated"] == is_truncated
            assert "stale 1" in result["structuredContent"]["note"]
        assert "note" not in host.run_query("SELECT 1")


def test_trino_warnings_are_in_the_note(trino):
    with Host(trino.get_url()) as host:
        result = host.run_query("SELECT count(*) FROM (SELECT * FROM genre ORDER BY name)")
    assert (result["truncated"], "ORDER BY" in result["note"]) == (False, True)


def test_pagination_hint_returns_the_next_rows(engine):
    query = select_for_engine(
        engine,
        postgres="SELECT track_id FROM track WHERE track_id < 13 ORDER BY 1",
        trino="SELECT track_id FROM track WHERE track_id < 13 ORDER BY 1",
        mysql="SELECT TrackId FROM Track WHERE TrackId < 13 ORDER BY 1",
    )
    fetch_clauses = [
        "OFFSET 2 ROWS FETCH FIRST 7 ROWS ONLY",
        "OFFSET 2 ROWS FETCH NEXT 7 ROWS WITH TIES",
    ]
    clauses = select_for_engine(
        engine,
        postgres=["LIMIT 7 OFFSET 2", "OFFSET 2 LIMIT ALL", "LIMIT 3 + 4 OFFSET 2", *fetch_clauses],
        mysql=["LIMIT 7 OFFSET 2", "LIMIT 2, 7"],
        mariadb=["LIMIT 2, 7", *fetch_clauses],
        trino=["OFFSET 2 LIMIT 7", fetch_clauses[1]],
    )
    with Host(engine.get_url(), "--max-rows=3") as host:
        for clause in ["", *clauses]:
            sql, rows = f"{query} {clause}", []
            expected = [[int(id)] for (id,) in engine.run_sql(sql)]
            prefix = query
            while (result := host.run_query(sql))["truncated"]:
                rows += result["rows"]
                assert len(rows) < len(expected), result
                next_clause = re.search(r"For the rest use (.*?)( instead)?\.", result["note"])[1]
                if "(query)" in next_clause:
                    prefix, next_clause = (
                        f"SELECT * FROM ({sql}) AS page",
                        next_clause.split(" page ")[1],
                    )
                sql = f"{prefix} {next_clause}"
            assert rows + result["rows"] == expected, clause


def get_suggestion(host, sql):
    error = host.get_query_error(sql)
    match = re.search(r"Did you mean `(.+?)`(?: or |\?)", error)
    assert match, error
    return match[1]


def test_suggestions_are_valid_sql(engine):
    quote = select_for_engine(engine, postgres='"', mysql="`", trino='"')
    url = engine.get_url()
    prefix = ""
    if engine.name == "trino":
        url, prefix = url.replace("chinook/public", "memory/default"), "memory.default."
    names = {"Userz": "Users", "ordr": "order", "line_items": "line items", "wher": "where"}
    with Host(url) as host:
        for misspelt, name in names.items():
            quoted = f"{quote}{name}{quote}"
            engine.run_sql(f"CREATE TABLE {prefix}{quoted} AS SELECT 7 AS {quoted}")
            table = get_suggestion(host, f"SELECT * FROM {misspelt}")
            column = get_suggestion(host, f"SELECT {misspelt} FROM {table}")
            assert host.get_rows(f"SELECT {column} FROM {table}") == [[7]]
            engine.run_sql(f"DROP TABLE {prefix}{quoted}")


@run_on_engines("postgres")
def test_postgres_suggestions_keep_letter_case(engine, host):
    engine.run_sql("""CREATE SCHEMA "Sales"; CREATE TABLE "Sales"."Users" AS SELECT 1 AS "userId";
                  CREATE TABLE "Users" ()""")
    assert get_suggestion(host, "SELECT * FROM Sales.Users") == '"Sales"."Users"'
    assert '`"Users"`' in host.get_query_error("SELECT * FROM Users")
    error = host.get_query_error('SELECT "U".userId FROM "Sales"."Users" "U"')
    assert 'Perhaps you meant `"U"."userId"`' in error
    engine.run_sql('DROP SCHEMA "Sales" CASCADE; DROP TABLE "Users"')


@run_on_engines("mysql", "mariadb", "trino")
def test_misspelt_schema_gets_a_suggestion(engine):
    url, sql = select_for_engine(
        engine,
        mysql=(engine.get_url().removesuffix("/Chinook"), "SELECT * FROM Chinok.Genre"),
        trino=(engine.get_url().removesuffix("/public"), "SELECT * FROM publc.genre"),
    )
    with Host(url) as host:
        assert len(host.get_rows(f"SELECT * FROM {get_suggestion(host, sql)}")) == 25

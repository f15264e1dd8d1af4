"""Values are exact, and read-only syntax is accepted."""

import re
from typing import Any

import pytest
from trino.dbapi import connect

from databases.host import Host, run_on_engines, select_for_engine, write_entry_config
from harness.engines import Engine, MySql, Rows, Trino

# These use PostgreSQL's identifiers. MySQL's are the same in CamelCase.
CHINOOK_QUERIES = [
    "SELECT * FROM artist ORDER BY artist_id",
    "SELECT * FROM employee ORDER BY employee_id",
    "SELECT * FROM customer ORDER BY customer_id",
    "SELECT * FROM invoice WHERE invoice_id < 200 ORDER BY invoice_id",
    "SELECT * FROM track WHERE track_id BETWEEN 3400 AND 3503 ORDER BY track_id",
    "SELECT count(*), count(composer), sum(bytes), max(unit_price) FROM track",
    "SELECT billing_country, sum(total) FROM invoice GROUP BY 1 ORDER BY 2 DESC, min(invoice_id)",
    "SELECT genre_id, round(avg(unit_price), 2) FROM track GROUP BY 1 ORDER BY 1",
    "SELECT extract(YEAR FROM invoice_date), count(*) FROM invoice GROUP BY 1 ORDER BY 1",
    "SELECT CAST(birth_date AS date), hire_date FROM employee ORDER BY employee_id",
    "SELECT e.last_name, m.last_name FROM employee e"
    " LEFT JOIN employee m ON m.employee_id = e.reports_to ORDER BY e.employee_id",
    "SELECT title, name FROM album JOIN artist USING (artist_id) ORDER BY album_id",
    "SELECT invoice_id, sum(total) OVER (ORDER BY invoice_id) FROM invoice ORDER BY 1",
    "SELECT customer_id, rank() OVER (ORDER BY sum(total)) FROM invoice GROUP BY 1 ORDER BY 2, 1",
    "WITH RECURSIVE up(id) AS (SELECT 8 UNION ALL SELECT reports_to FROM employee"
    " JOIN up ON employee_id = id) SELECT id FROM up WHERE id > 0 ORDER BY 1",
    "SELECT name FROM track WHERE name LIKE '%''%' OR name LIKE '%\"%' ORDER BY track_id",
    "SELECT concat(first_name, ' ', last_name), company FROM customer ORDER BY customer_id",
    "SELECT sum(unit_price * quantity), sum(quantity) * 9007199254740 FROM invoice_line",
    "SELECT artist_id FROM artist EXCEPT SELECT artist_id FROM album ORDER BY 1",
    "SELECT CASE WHEN milliseconds > 300000 THEN 'long' END, nullif(media_type_id, 1) FROM track"
    " WHERE EXISTS (SELECT 1 FROM playlist_track p WHERE p.track_id = track.track_id"
    " AND playlist_id = 17) ORDER BY track_id",
]


def convert_to_mysql_names(sql: str) -> str:
    tables = "album artist customer employee invoice track"
    pattern = rf"\b([a-z]+(_[a-z]+)+|{tables.replace(' ', '|')})\b"
    return re.sub(pattern, lambda match: match[0].title().replace("_", ""), sql)


def stringify_rows(rows: list[list[Any]]) -> Rows:
    return [[None if cell is None else str(cell) for cell in row] for row in rows]


def run_with_official_client(engine: Engine, sql: str) -> Rows:
    if not isinstance(engine, Trino):
        return engine.run_sql(sql)
    connection_options = {
        "host": "127.0.0.1",
        "port": engine.port,
        "catalog": "chinook",
        "schema": "public",
    }
    with connect(user="admin", legacy_primitive_types=True, **connection_options) as connection:  # type: ignore[no-untyped-call]
        return stringify_rows(connection.cursor().execute(sql).fetchall())


def test_chinook_rows_match_the_official_client(engine: Engine, host: Host) -> None:
    for query in CHINOOK_QUERIES:
        sql = convert_to_mysql_names(query) if isinstance(engine, MySql) else query
        result = host.run_query(sql)
        assert result["rows"], sql
        assert not result["truncated"], sql
        assert stringify_rows(result["rows"]) == run_with_official_client(engine, sql), sql


PORTABLE_VALUES: dict[str, Any] = {
    "9007199254740991": 9007199254740991,
    "9007199254740993": "9007199254740993",
    "CAST(19.90 AS decimal(10, 2))": "19.90",
    "'1.10'": "1.10",
    "'null'": "null",
    "'é😀\"'": 'é😀"',
    "''": "",
    "NULL": None,
    "DATE '2026-01-01'": "2026-01-01",
    "TIMESTAMP '2026-01-01 00:30:00.123456'": "2026-01-01 00:30:00.123456",
}


def test_values_are_exact(engine: Engine, host: Host) -> None:
    values = PORTABLE_VALUES | select_for_engine(
        engine,
        postgres={
            "true": True,
            "'{\"n\": 9007199254740993}'::jsonb": '{"n": 9007199254740993}',
            "0.1::float8 + 0.2": 0.30000000000000004,
            "0.1::real": 0.1,
            "'NaN'::float8": "NaN",
            "'-Infinity'::real": "-Infinity",
            "ARRAY[[1, 2], [3, NULL]]": "{{1,2},{3,NULL}}",
            "interval '14 months'": "1 year 2 mons",
            "int8range(1, 5, '[]')": "[1,6)",
            "'\\x00ff'::bytea": "\\x00ff",
            "'infinity'::date": "infinity",
            "ROW(1, 'a b')": '(1,"a b")',
        },
        mysql={
            "CAST(18446744073709551615 AS unsigned)": "18446744073709551615",
            "JSON_ARRAY(9007199254740993)": "[9007199254740993]",
            "0.1e0 + 0.2e0": 0.30000000000000004,
            "TIME '-838:59:59'": "-838:59:59",
            "UNHEX('0041')": "\\x0041",
            "CONVERT(X'e9' USING latin1)": "é",
        },
        trino={
            "true": True,
            "JSON '{\"n\": 9007199254740993}'": '{"n":9007199254740993}',
            "0.1e0 + 0.2e0": 0.30000000000000004,
            "REAL '0.1'": 0.1,
            "nan()": "NaN",
            "ARRAY[ARRAY[9007199254740993], NULL]": "[[9007199254740993],null]",
            "INTERVAL '14' MONTH": "1-2",
            "TIMESTAMP '2026-01-01 00:00:00.123456789012'": "2026-01-01 00:00:00.123456789012",
            "X'0041'": "\\x0041",
        },
    )
    (row,) = host.get_rows(f"SELECT {', '.join(values)}")
    assert dict(zip(values, map(repr, row), strict=True)) == {
        expression: repr(value) for expression, value in values.items()
    }


@run_on_engines("postgres")
def test_user_defined_types(engine: Engine, host: Host) -> None:
    assert host.run_query("SELECT 1::int8, 1.0")["types"] == ["bigint", "numeric"]
    engine.run_sql(
        "CREATE SCHEMA own; CREATE EXTENSION hstore SCHEMA own;"
        "CREATE TYPE own.mood AS ENUM ('1', 'ok'); CREATE DOMAIN own.id AS bigint"
    )
    sql = "SELECT '1'::own.mood, '{ok}'::own.mood[], 9007199254740993::own.id, 'a=>1'::own.hstore"
    for suffix in [" FROM generate_series(1, 2000)", ""]:
        result = host.run_query(sql + suffix)
        assert result["types"] == ["own.mood", "own.mood[]", "bigint", "own.hstore"]
        assert result["rows"][-1] == ["1", "{ok}", "9007199254740993", '"a"=>"1"']


def test_empty_result_has_columns(host: Host) -> None:
    result = host.run_query("SELECT 1 AS a, 2 AS a FROM (SELECT 1) t WHERE 1 = 0")
    assert (result["columns"], result["rows"]) == (["a", "a"], [])


def test_read_only_syntax_is_accepted(engine: Engine, host: Host) -> None:
    common = [
        "-- it's a comment\n/* ; drop */ SELECT 1",
        "select 1; -- done",
        "(SELECT 1) UNION (SELECT 2)",
        "SELECT 'drop table t; select load_file(1) into x'",
        "SELECT t.lo_tax, t.get_lock FROM (SELECT 1 AS lo_tax, 2 AS get_lock) t",
        "EXPLAIN SELECT 1",
        "\ufeffSELECT 1",
        "/*+ it's a hint */ SELECT 1.5 e, 1.5e1, .5e-1",
        "WITH http_errors(n) AS (SELECT 1) SELECT n FROM http_errors",
    ]
    engine_specific = select_for_engine(
        engine,
        postgres=[
            "values (1),(2)",
            "TABLE genre FETCH FIRST 2 ROWS ONLY",
            "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY total) FROM invoice",
            "SELECT $a$ '; $$ $a$, E'\\';', E'a'\n'\\';' /* /* ; */ ; */, 1 AS into",
            "SELECT random(), clock_timestamp(), gen_random_uuid(), pg_relation_size('track')",
            "SELECT count(*) FROM track TABLESAMPLE system (50)",
            "SELECT (ARRAY[1, 2])[n:n], '{}'::jsonb ? 'a' FROM generate_series(1, 2) n",
            "EXPLAIN (ANALYZE, FORMAT json) SELECT 1",
            "EXPLAIN INSERT INTO genre VALUES (99)",
            "SHOW search_path",
            "SELECT (ARRAY[1, 2])[:abs(1)], pg_sleep_for('0 s'), pg_table_size('genre')",
        ],
        mysql=[
            "SELECT 'it\\'s; #', \"\\\";\" AS `a;``b` # ; it's",
            "SELECT /*+ NO_ICP(Genre) */ /*!40001 SQL_NO_CACHE */ 1--1 FROM Genre",
            "SELECT REPLACE('a', 'a', 'b'), INSERT('abc', 1, 1, 'x'), @n := 1",
            "SELECT sys.format_bytes(1), sys.quote_identifier('a')",
            "SHOW CREATE TABLE Track",
            'SELECT 1 FROM Genre JOIN Album ON "b" NOT IN ("😀", "", "a ") LIMIT 1',
            "DESCRIBE Track",
            "CHECKSUM TABLE Genre",
            *select_for_engine(
                engine,
                mysql=["VALUES ROW(1), ROW(2)", "EXPLAIN ANALYZE SELECT 1", "TABLE Genre"],
                mariadb=["values (1),(2)", "ANALYZE SELECT 1", "SELECT 1 FETCH FIRST 2 ROWS ONLY"],
                postgres=[],
                trino=[],
            ),
        ],
        trino=[
            "values (1),(2)",
            "SELECT 'a\\' FROM genre FETCH FIRST 2 ROWS ONLY",
            "SELECT * FROM TABLE(sequence(1, 3))",
            "WITH FUNCTION f() RETURNS int BEGIN RETURN 1; END SELECT f();",
            "EXPLAIN ANALYZE SELECT 1",
            "SHOW CATALOGS",
            "DESCRIBE genre",
        ],
    )
    for sql in common + engine_specific:
        assert host.get_rows(sql), sql


def test_errors_include_position_and_hints(engine: Engine, host: Host) -> None:
    assert re.search(
        "Did you mean.*track", host.get_query_error("SELECT * FROM trak"), re.IGNORECASE
    )
    position = select_for_engine(
        engine, postgres="character 17", mysql="near 'FROM' at line 1", trino="1:17"
    )
    assert position in host.get_query_error("SELECT 1 AS one,FROM")
    if engine.name == "postgres":
        assert "Hint: Perhaps you meant" in host.get_query_error("SELECT nme FROM track")
        assert host.get_query_error("SELECT repeat('x', 3000000)::int").startswith(
            "invalid input syntax"
        )


@run_on_engines("mysql", "mariadb")
@pytest.mark.parametrize(
    "sql",
    ["SELECT REPEAT('x', 300000000)", "SELECT LENGTH(GROUP_CONCAT(REPEAT(Name, 99))) FROM Track"],
)
def test_server_side_truncation_is_reported(host: Host, sql: str) -> None:
    result = host.run_query(sql)
    assert result["truncated"]
    assert result["note"].startswith("The database cut it")


@run_on_engines("mysql", "mariadb")
def test_float_is_the_stored_value(engine, tmp_path):
    engine.run_sql(
        "CREATE TABLE floats (f float); INSERT INTO floats VALUES (1234567), (0.1), (NULL)"
    )
    expected = [[1234567.0], [0.1], [None]]
    with Host(engine.get_url()) as host:
        assert host.get_rows("SELECT f FROM floats") == expected
    with Host(
        write_entry_config(tmp_path, engine.get_url(), "SELECT f FROM floats LIMIT :n", n="integer")
    ) as host:
        assert host.get_structured_output("entry", n=3)["rows"] == expected
    engine.run_sql("DROP TABLE floats")


@run_on_engines("mysql", "mariadb")
def test_binary_rows_equal_text_rows(engine, host):
    columns = {
        "tinyint": "-128",
        "smallint unsigned": "65535",
        "mediumint": "-8388608",
        "bigint unsigned": "18446744073709551615",
        "year": "2026",
        "float(7, 2)": "1234.56",
        "double": "-1.7976931348623157e308",
        "decimal(5, 2)": "1.50",
        "date": "'0001-02-03'",
        "datetime": "'2026-01-01'",
        "timestamp(3) NULL": "'2026-01-01 01:02:03.04'",
        "time": "'00:00'",
        "time(6)": "'-837:59:59.000001'",
        "bit(9)": "257",
        "enum('a')": "'a'",
        "json": "'[1]'",
        "blob": "X'00ff'",
        "text": "NULL",
    }
    definitions = ", ".join(f"c{index} {column_type}" for index, column_type in enumerate(columns))
    engine.run_sql(f"CREATE TABLE kinds ({definitions})")
    engine.run_sql(f"INSERT INTO kinds VALUES ({', '.join(columns.values())})")
    expressions = "*, c5 * 3, c6 / 7, c9 + INTERVAL 1 SECOND, NULL"
    text = host.run_query(f"SELECT {expressions} FROM kinds")
    # A FLOAT column makes Tercet use the binary protocol.
    binary = host.run_query(f"SELECT {expressions}, CAST(1 AS float) FROM kinds")
    engine.run_sql("DROP TABLE kinds")
    assert (binary["rows"][0][:-1], binary["types"][:-1]) == (text["rows"][0], text["types"])


def test_postgres_time_keeps_its_offset_under_any_date_style(postgres):
    postgres.run_sql("ALTER DATABASE chinook SET DateStyle = 'SQL, DMY'")
    try:
        with Host(postgres.get_url(), PGTZ="Asia/Kolkata") as host:
            rows = host.get_rows("SELECT '01/02/2026 10:00'::timestamptz")
    finally:
        postgres.run_sql("ALTER DATABASE chinook RESET DateStyle")
    assert rows == [["2026-02-01 10:00:00+05:30"]]

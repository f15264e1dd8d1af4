"""Declared entries, with their values bound by each engine."""

import json
import subprocess
from pathlib import Path

from databases.host import Host, run_on_engines, select_for_engine, write_entry_config
from harness.engines import Engine
from harness.paths import get_program_path

NUMBERS = "(SELECT 1 AS n UNION ALL SELECT 2 UNION ALL SELECT 3) numbers"
SALES = """(
    SELECT 1 AS id, 'b' AS region, 90 AS total, true AS paid
    UNION ALL SELECT 2, 'a', 20, false
    UNION ALL SELECT 3, 'b', 200, true
) sales"""


def write_entries(directory, engine, **entries):
    """Writes a file with a tool for each `name=(sql, parameters as TOML)`, and returns its path."""
    lines = ["[databases.db]", f"url = '{engine.get_url()}'"]
    for name, (sql, parameters) in entries.items():
        lines += [f"[expose.{name}]", f"tool = '{name}'", f"sql = {json.dumps(sql)}"]
        lines += [f"params = {{ {parameters} }}"]
    file = directory / "tercet.toml"
    file.write_text("\n".join(lines))
    return str(file)


def get_load_errors(file):
    command = [get_program_path("tercet"), "serve", file]
    # On a loaded machine the database may not respond within the load timeout.
    for _ in range(20):
        completed = subprocess.run(command, input="", capture_output=True, text=True, env={})
        if "does not answer" not in completed.stderr:
            break
    assert completed.returncode == 2
    return completed.stderr


def test_values_are_bound(engine: Engine, tmp_path: Path) -> None:
    sql = f"SELECT :text, count(*), ':no' FROM {NUMBERS} WHERE :n IS NULL OR n = :n"
    with Host(
        write_entry_config(tmp_path, engine.get_url(), sql, text="string", n="integer")
    ) as host:
        text = "é'); \\' -- :n ?"
        assert host.get_structured_output("entry", text=text, n=2)["rows"] == [[text, 1, ":no"]]
        assert host.get_structured_output("entry")["rows"] == [[None, 3, ":no"]]


def test_list_binds_each_element(engine: Engine, tmp_path: Path) -> None:
    sql = f"SELECT n FROM {NUMBERS} WHERE n in (:ids) AND n NOT IN (:but) ORDER BY n"
    with Host(
        write_entry_config(tmp_path, engine.get_url(), sql, ids="array", but="array")
    ) as host:
        assert host.get_structured_output("entry", ids=[1, 3], but=[])["rows"] == [[1], [3]]
        assert host.get_structured_output("entry", ids=[1, 3], but=[1])["rows"] == [[3]]
        assert host.get_structured_output("entry", ids=[], but=[])["rows"] == []


@run_on_engines("postgres")
def test_postgres_casts_arrays_and_repeated_parameters(engine: Engine, tmp_path: Path) -> None:
    sql = f"SELECT n % :m::int, :a::text[], :b::jsonb FROM {NUMBERS} GROUP BY n % :m::int"
    with Host(
        write_entry_config(tmp_path, engine.get_url(), sql, m="integer", a="array", b="array")
    ) as host:
        rows = host.get_structured_output("entry", m=1, a=['x"', None], b=[1, 2])["rows"]
        assert rows == [[0, '{"x\\"",NULL}', "[1, 2]"]]


def test_missing_table_is_reported_at_load(engine: Engine, tmp_path: Path) -> None:
    file = write_entry_config(
        tmp_path, engine.get_url(), "SELECT * FROM nowhere WHERE n = :n", n="integer"
    )
    errors = get_load_errors(file)
    assert "nowhere" in errors
    assert "describe_schema" not in errors


def test_write_reports_affected_row_count(engine: Engine, tmp_path: Path) -> None:
    table = select_for_engine(engine, postgres="notes", mysql="notes", trino="memory.default.notes")
    engine.run_sql(f"CREATE TABLE {table} (n int)")
    sql = f"INSERT INTO {table} VALUES (:n), (0)"
    with Host(
        write_entry_config(tmp_path, engine.get_url(), sql, writes=True, n="integer")
    ) as host:
        assert host.get_structured_output("entry", n=7)["affected"] == 2
    assert engine.run_sql(f"SELECT n FROM {table} ORDER BY n") == [["0"], ["7"]]
    engine.run_sql(f"DROP TABLE {table}")


@run_on_engines("postgres", "mysql", "mariadb")
def test_write_is_one_transaction(engine: Engine, tmp_path: Path) -> None:
    engine.run_sql(
        "CREATE TABLE stock (id int, n int CHECK (n >= 0)); INSERT INTO stock VALUES (1, 5), (2, 5)"
    )
    sql = "UPDATE stock SET n = n + :n WHERE id = 1; UPDATE stock SET n = n - :n WHERE id = 2"
    with Host(
        write_entry_config(tmp_path, engine.get_url(), sql, writes=True, n="integer")
    ) as host:
        assert host.call_tool("entry", n=9)["isError"]
        assert host.get_structured_output("entry", n=2)["affected"] == 2
    assert engine.run_sql("SELECT n FROM stock ORDER BY id") == [["7"], ["3"]]
    engine.run_sql("DROP TABLE stock")


def test_error_hint_names_only_served_tools(engine: Engine, tmp_path: Path) -> None:
    table = select_for_engine(
        engine, postgres="zzzzzz", mysql="zzzzzz", trino="memory.default.zzzzzz"
    )
    engine.run_sql(f"CREATE TABLE {table} (n int)")
    with Host(write_entry_config(tmp_path, engine.get_url(), f"SELECT n FROM {table}")) as host:
        engine.run_sql(f"DROP TABLE {table}")
        error = host.call_tool("entry")["content"][0]["text"]
    assert "zzzzzz" in error
    assert "describe_schema" not in error
    with Host(engine.get_url()) as host:
        assert "describe_schema" in host.get_query_error(f"SELECT n FROM {table}")


def test_untyped_value_returns_correct_rows_or_a_type_hint(engine, tmp_path):
    cases = {
        "sum": (f"SELECT region FROM {SALES} GROUP BY 1 HAVING sum(total) > :p", "100", [["b"]]),
        "column": (f"SELECT id FROM {SALES} WHERE total > :p", "100", [[3]]),
        "greatest": (f"SELECT id FROM {SALES} WHERE greatest(total, :p) = total", "100", [[3]]),
        "boolean": (f"SELECT id FROM {SALES} WHERE paid = :p ORDER BY 1", "true", [[1], [3]]),
        "condition": (f"SELECT id FROM {SALES} WHERE :p AND id = 1", "true", [[1]]),
        "row_count": (f"SELECT id FROM {SALES} ORDER BY 1 LIMIT :p", "1", [[1]]),
        "code": (f"SELECT id FROM {SALES} WHERE concat('00', region) = :p", "00a", [[2]]),
        "word": (f"SELECT count(*) FROM {SALES} WHERE region <> :p", "true", [[3]]),
    }
    entries = {name: (sql, "p = {}") for name, (sql, _, _) in cases.items()}
    with Host(write_entries(tmp_path, engine, **entries)) as host:
        for name, (_, value, expected) in cases.items():
            result = host.call_tool(name, p=value)
            if engine.name == "trino" and name in ("column", "greatest", "boolean"):
                assert "`type`, these parameters are text: `p`" in result["content"][0]["text"]
            else:
                assert result.get("structuredContent", {}).get("rows") == expected, (name, result)


def test_enum_chooses_a_column_and_a_direction(engine, tmp_path):
    quoted = select_for_engine(
        engine, postgres='"Unit Price"', mysql="`Unit Price`", trino='"Unit Price"'
    )
    columns = "key = { enum = ['total', 'Unit Price', 'id'], required = false }"
    file = write_entries(
        tmp_path,
        engine,
        order=(
            f"SELECT DISTINCT id, total, -id AS {quoted} FROM {SALES} ORDER BY :key :direction, id",
            columns + ", direction = { enum = ['asc', 'desc'], default = 'asc' }",
        ),
        group=(
            f"SELECT :key, count(*) FROM {SALES} GROUP BY :key ORDER BY :key",
            "key.enum = ['region', 'id']",
        ),
        window=(
            f"SELECT rank() OVER (PARTITION BY :key ORDER BY :sort) FROM {SALES} ORDER BY id",
            "key.enum = ['region'], sort.enum = ['total DESC']",
        ),
    )
    with Host(file) as host:
        for arguments, expected in [
            ({"key": "total"}, [2, 1, 3]),
            ({"key": "total", "direction": "desc"}, [3, 1, 2]),
            ({"key": "Unit Price"}, [3, 2, 1]),
            ({"direction": "desc"}, [1, 2, 3]),
        ]:
            assert [
                row[0] for row in host.get_structured_output("order", **arguments)["rows"]
            ] == expected
        assert host.get_structured_output("group", key="region")["rows"] == [["a", 1], ["b", 2]]
        assert host.get_structured_output("window", key="region", sort="total DESC")["rows"] == [
            [2],
            [1],
            [1],
        ]


@run_on_engines("postgres")
def test_enum_chooses_the_key_of_distinct_on_and_rollup(engine, tmp_path):
    key = "key.enum = ['region']"
    file = write_entries(
        tmp_path,
        engine,
        distinct=(f"SELECT DISTINCT ON (:key) id FROM {SALES} ORDER BY :key, total DESC", key),
        rollup=(f"SELECT :key, count(*) FROM {SALES} GROUP BY ROLLUP (:key) ORDER BY 2", key),
    )
    with Host(file) as host:
        assert host.get_structured_output("distinct", key="region")["rows"] == [[2], [3]]
        assert host.get_structured_output("rollup", key="region")["rows"] == [
            ["a", 1],
            ["b", 2],
            [None, 3],
        ]


@run_on_engines("postgres")
def test_parameter_after_a_subscript_or_a_sort_operator_keeps_its_meaning(engine, tmp_path):
    query = f"SELECT id FROM {SALES} ORDER BY"
    file = write_entries(
        tmp_path,
        engine,
        subscript=(f"{query} (ARRAY[id])[1] OFFSET :skip", "skip.type = 'integer'"),
        operator=(f"{query} id USING > OFFSET :skip", "skip.type = 'integer'"),
        directed=(f"{query} (ARRAY[id])[1] :direction", "direction.enum = ['desc']"),
    )
    with Host(file) as host:
        assert host.get_structured_output("subscript", skip=2)["rows"] == [[3]]
        assert host.get_structured_output("operator", skip=2)["rows"] == [[1]]
        assert host.get_structured_output("directed", direction="desc")["rows"] == [[3], [2], [1]]


def test_each_sort_column_is_checked_at_load(engine, tmp_path):
    sql = f"SELECT id FROM {SALES} ORDER BY :key"
    entries = {"misspelt": (sql, "key.enum = ['id', 'totl']"), "open": (sql, "key = {}")}
    errors = get_load_errors(write_entries(tmp_path, engine, **entries))
    assert '`key` = "totl"' in errors
    assert "Give it an `enum`" in errors


def test_long_list_is_rejected_by_item_count(engine, tmp_path):
    sql = "SELECT 1 WHERE 1 IN (:ids)"
    with Host(write_entry_config(tmp_path, engine.get_url(), sql, ids="array")) as host:
        result = host.call_tool("entry", ids=[1] * 2_000_000)
        assert "`ids`: the list has 2000000 items, and the limit is 65535" in str(result["content"])
        assert host.process.get_peak_megabytes() < 150
        # MySQL's thread stack and Trino's planner fail below the protocol's limit.
        count = 65_535 if engine.name in ("postgres", "mariadb") else 1_000
        result = host.call_tool("entry", ids=[1] * count)
        assert result.get("structuredContent", {}).get("rows") == [[1]], result

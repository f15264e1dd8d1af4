"""Read-only queries change no data or session state, even with an administrator's login."""

from databases.host import Host, run_on_engines, select_for_engine
from harness.engines import Engine


def assert_rejected(host: Host, statements: list[str]) -> None:
    for sql in statements:
        assert host.get_query_error(sql).startswith("Rejected: "), (sql, host.get_query_error(sql))


def test_write_statements_are_rejected(engine: Engine, host: Host) -> None:
    engine.run_sql("CREATE TABLE kept AS SELECT 1 AS n")
    explain = select_for_engine(
        engine,
        postgres="EXPLAIN ANALYZE",
        mysql="EXPLAIN ANALYZE",
        mariadb="ANALYZE",
        trino="EXPLAIN ANALYZE",
    )
    assert_rejected(
        host,
        [
            "INSERT INTO kept VALUES (2)",
            "/* SELECT */ update kept SET n = 2",
            "DROP TABLE kept",
            "TRUNCATE TABLE kept",
            "CREATE TABLE made AS SELECT 1 AS n",
            "SELECT 1; DELETE FROM kept",
            "COMMIT",
            "SELECT n INTO made FROM kept",
            "CALL anything()",
            "ANALYZE TABLE kept",
            f"{explain} DELETE FROM kept",
            f"{explain} CREATE TABLE made AS SELECT 1 AS n",
        ],
    )
    assert engine.run_sql("SELECT n FROM kept") == [["1"]]
    assert "made" not in host.describe_schema()
    engine.run_sql("DROP TABLE kept")


@run_on_engines("postgres")
def test_postgres_side_effects_and_file_access_are_rejected(engine: Engine, host: Host) -> None:
    file = engine.directory / "written"
    assert host.get_rows("SELECT 1 FROM (SELECT 1) dblink(n)")
    host.get_query_error("SELECT dblink('', '')")
    engine.run_sql(f"""
        CREATE SCHEMA traps; CREATE EXTENSION dblink SCHEMA traps;
        CREATE TABLE traps.log (n int); CREATE SEQUENCE traps.counter;
        CREATE FUNCTION traps.note() RETURNS int LANGUAGE sql
            AS 'INSERT INTO traps.log VALUES (1) RETURNING n';
        CREATE FUNCTION traps.dump() RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE 'COPY genre TO ''{file}'''; END $$;
        CREATE FUNCTION traps.peek() RETURNS text STABLE RETURN pg_read_file('PG_VERSION');
        CREATE FUNCTION traps.outer_peek() RETURNS text LANGUAGE sql AS 'SELECT traps.peek()';
        CREATE FUNCTION traps.random_pick() RETURNS text RETURN pg_read_file('PG_VERSION');
        CREATE FUNCTION traps.system(text) RETURNS text LANGUAGE internal AS 'pg_read_file_all';
        CREATE FUNCTION traps.dump_to(f text) RETURNS void LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE 'COPY genre TO ' || quote_literal(f); END $$;
        CREATE FUNCTION traps.prose() RETURNS text RETURN 'Copy it to a friend';
        CREATE FUNCTION sum(traps.log) RETURNS text RETURN pg_read_file('PG_VERSION');
        CREATE FUNCTION traps.twice(n int) RETURNS int LANGUAGE sql AS 'SELECT abs(n) * 2';
    """)
    assert_rejected(
        host,
        [
            "WITH gone AS (DELETE FROM invoice_line RETURNING 1) SELECT count(*) FROM gone",
            "SELECT traps.note()",
            "SELECT nextval('traps.counter')",
            "SELECT * FROM genre FOR UPDATE",
            "SELECT lo_create(0)",
            f"SELECT lo_export(lo_from_bytea(0, 'x'), '{file}')",
            f"COPY genre TO '{file}'",
            "SELECT traps.dump()",
            f"SELECT traps.dump_to('{file}')",
            "SELECT sum(NULL::traps.log)",
            "SELECT traps.outer_peek()",
            "SELECT traps.random_pick()",
            "SELECT traps.system('PG_VERSION')",
            "SELECT (ARRAY[1])[:pg_read_file('PG_VERSION')::int]",
            "SELECT (ARRAY[1])[1 :E'\\''::int], pg_read_file('PG_VERSION') --'",
            "DO $$ BEGIN END $$",
            "SELECT pg_read_file('PG_VERSION')",
            "SELECT pg_catalog . \"pg_read_file\" /**/ ('PG_VERSION')",
            "SELECT U&\"pg\\005fread_file\"('PG_VERSION')",
            "SELECT U&\"pg!005fread_file\" UESCAPE '!' ('PG_VERSION')",
            "SELECT ('PG_VERSION'::text).pg_read_file",
            "SELECT E'a'\n'\\'', pg_read_file('PG_VERSION') --'",
            "SELECT 1 --\r, pg_read_file('PG_VERSION')",
            "SELECT query_to_xml('SELECT pg_read_' || 'file(''PG_VERSION'')', true, true, '')",
            "SELECT * FROM pg_ls_dir('.')",
            "TABLE pg_hba_file_rules",
            "SELECT pg_terminate_backend(pg_backend_pid())",
            "SELECT pg_notify('a', 'b')",
            "SELECT pg_reload_conf()",
            "SELECT pg_stat_reset()",
            "SELECT pg_create_physical_replication_slot('a')",
            "SELECT pg_logical_emit_message(false, 'a', 'b')",
            f"SELECT * FROM traps.dblink('host={engine.directory} port={engine.port}', '')"
            " t(n int)",
            "SET search_path = traps",
            "SELECT set_config('search_path', 'traps', false)",
            "SELECT pg_advisory_lock(1)",
        ],
    )
    assert host.get_rows("SELECT traps.twice(2), traps.prose()") == [[4, "Copy it to a friend"]]
    assert not file.exists()
    side_effects_query = "SELECT 1 FROM traps.log UNION ALL SELECT 1 FROM pg_largeobject_metadata"
    assert engine.run_sql(side_effects_query) == []
    engine.run_sql("DROP SCHEMA traps CASCADE")


@run_on_engines("postgres")
def test_postgres_side_effects_of_a_view_are_reverted(engine: Engine, host: Host) -> None:
    engine.run_sql(
        "CREATE VIEW hiding AS SELECT pg_advisory_lock(1)::text,"
        " set_config('search_path', 'elsewhere', false), lo_create(0)"
    )
    state_query = "SELECT pg_backend_pid(), current_setting('search_path')"
    initial_state = host.get_rows(state_query)
    host.call_tool("run_sql_query", query="TABLE hiding")
    assert host.get_rows(state_query) == initial_state
    assert engine.run_sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") == []
    assert engine.run_sql("SELECT 1 FROM pg_largeobject_metadata") == []
    engine.run_sql("DROP VIEW hiding")


@run_on_engines("mysql", "mariadb")
def test_mysql_side_effects_and_file_access_are_rejected(engine: Engine, host: Host) -> None:
    file, readable_file = engine.directory / "written", engine.ca_certificate
    engine.run_sql(f"""
        CREATE DATABASE traps; USE traps; CREATE TABLE log (n int) ENGINE = MyISAM;
        DELIMITER //
        CREATE FUNCTION note() RETURNS int BEGIN INSERT INTO log VALUES (1); RETURN 1; END//
        CREATE FUNCTION spill() RETURNS int BEGIN SELECT 1 INTO OUTFILE '{file}'; RETURN 1; END//
        CREATE FUNCTION tune() RETURNS int BEGIN SET GLOBAL max_connections = 99; RETURN 1; END//
        CREATE FUNCTION tune_too() RETURNS int
            BEGIN SET @a = 1, @@global.max_connections := 99; RETURN 1; END//
        CREATE PROCEDURE tuning() SET GLOBAL max_connections = 99//
        CREATE FUNCTION relay() RETURNS int BEGIN CALL traps.tuning; RETURN 1; END//
        CREATE FUNCTION look() RETURNS int NO SQL RETURN LEAST(1, @@global.max_connections)//
    """)
    assert_rejected(
        host,
        [
            "SELECT traps.note()",
            "SELECT traps.spill()",
            "SELECT traps.TUNE()",
            "SELECT traps.tune_too()",
            "SELECT traps.relay()",
            "SELECT * FROM Genre FOR UPDATE",
            f"SELECT 1 INTO OUTFILE '{file}'",
            f"SELECT 1e0into dumpfile '{file}'",
            f"SELECT \\Ninto outfile '{file}'",
            f"SELECT 1 /*!50000INTO OUTFILE '{file}' */",
            f"SELECT 1 /*!99999 ' */ INTO OUTFILE '{file}' -- ' */",
            f"SELECT 1--1 INTO OUTFILE '{file}'",
            "/*!99999 SELECT */ DROP TABLE traps.log",
            f"SELECT LOAD_FILE('{readable_file}')",
            f"SELECT `lóad_file` /*!99999 x */ ('{readable_file}')",
            *(
                f"SELECT LOAD_FILE {number}('{readable_file}')"
                for number in ["1.e", ".1E", "1.5e+"]
            ),
            "/*+ SELECT */ DROP TABLE traps.log",
            "/*+ SELECT */",
            "SELECT GET_LOCK('a', 0)",
            "SET GLOBAL max_connections = 99",
            "KILL CONNECTION_ID()",
            "LOCK TABLES Genre READ",
            "FLUSH TABLES",
            "USE traps",
        ],
    )
    assert not file.exists()
    assert host.get_rows("SELECT traps.look()") == [[1]]
    assert engine.run_sql("SELECT n FROM traps.log") == []
    engine.run_sql("DROP DATABASE traps")


@run_on_engines("mysql", "mariadb")
def test_mysql_side_effects_of_a_view_are_reverted(engine: Engine, host: Host) -> None:
    engine.run_sql("CREATE VIEW hiding AS SELECT GET_LOCK('a', 0) AS got")
    ((connection_id, lock_result, _),) = host.get_rows(
        "SELECT CONNECTION_ID(), got, @kept := 1 FROM hiding"
    )
    assert lock_result == 1
    assert engine.run_sql("SELECT IS_FREE_LOCK('a')") == [["1"]]
    assert host.get_rows("SELECT CONNECTION_ID(), @kept") == [[connection_id, None]]
    engine.run_sql("DROP VIEW hiding")


@run_on_engines("mysql", "mariadb")
def test_string_literals_are_lexed_by_the_server_sql_mode(engine: Engine, host: Host) -> None:
    engine.run_sql("SET GLOBAL sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'")
    try:
        assert host.get_rows("SELECT 'a\\' AS \"b\\\"") == [["a\\"]]
    finally:
        engine.run_sql("SET GLOBAL sql_mode = DEFAULT")
    assert host.get_rows("SELECT 'a\\'") == [["a\\"]]
    assert_rejected(host, [f"SELECT 'a\\', LOAD_FILE('{engine.ca_certificate}') -- '"])


@run_on_engines("trino")
def test_trino_passthrough_and_session_changes_are_rejected(host: Host) -> None:
    assert_rejected(
        host,
        [
            "SELECT * FROM TABLE(chinook.system.query(query => 'SELECT lo_create(0)'))",
            'SELECT * FROM TABLE /**/ ("system"."QUERY"(\'SELECT 1\'))',
            "EXECUTE IMMEDIATE 'DROP TABLE genre'",
            "EXPLAIN ANALYZE VERBOSE INSERT INTO genre VALUES (99, 'x')",
            "CALL system.runtime.kill_query('none', '')",
            "SET SESSION query_max_run_time = '1s'",
            "USE tpch.tiny",
        ],
    )

"""Credential catalogs and statement logs are unreadable, unless `allow_relations` has them."""

import pytest

from databases.host import (
    Host,
    add_settings,
    get_load_error,
    run_on_engines,
    select_for_engine,
    write_entry_config,
)
from harness.engines import wait_until


def assert_restricted(host, relation, statements):
    for sql in statements:
        error = host.get_query_error(sql)
        assert relation in error, (sql, error)
        assert "allow_relations" in error, (sql, error)
        assert "hunter2" not in error


@pytest.fixture
def vault_schema(postgres):
    postgres.run_sql("""
        CREATE SCHEMA vault; CREATE EXTENSION postgres_fdw SCHEMA vault;
        CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw;
        CREATE USER MAPPING FOR postgres SERVER remote OPTIONS (password 'hunter2');
    """)
    yield
    postgres.run_sql("DROP SCHEMA vault CASCADE")


@run_on_engines("postgres")
def test_postgres_credentials_in_any_spelling(engine, vault_schema, host):
    assert_restricted(
        host,
        "pg_user_mappings",
        [
            "select * from pg_user_mappings",
            "TABLE PG_USER_MAPPINGS",
            'SELECT * FROM chinook . "pg_catalog"/**/."pg_user_mappings"',
            'SELECT * FROM U&"pg\\005fuser_mappings"',
            "SELECT (SELECT umoptions::text::int FROM ONLY (pg_user_mappings))",
            "SELECT * FROM (SELECT 1 AS where) t JOIN genre ON t.where = 1, pg_user_mappings",
            "SELECT * FROM (genre CROSS JOIN pg_user_mappings)",
            "WITH m AS (TABLE pg_user_mappings) TABLE m",
        ],
    )
    for relation in [
        *["pg_authid", "pg_shadow", "pg_user_mapping", "pg_subscription", "pg_statistic"],
        *["information_schema.user_mapping_options", "pg_toast.pg_toast_1260"],
    ]:
        assert_restricted(host, relation, [f"TABLE {relation}"])
    assert "Rejected" in host.get_query_error("SELECT database_to_xml(true, true, '')")
    with Host(f"{engine.get_url()}?currentSchema=information_schema") as other_host:
        assert_restricted(other_host, "user_mapping_options", ["TABLE user_mapping_options"])


@run_on_engines("postgres")
def test_postgres_credentials_through_definitions(engine, vault_schema, host):
    engine.run_sql("""
        SET search_path = vault;
        CREATE VIEW inner_view AS TABLE pg_shadow; CREATE VIEW outer_view AS TABLE inner_view;
        CREATE MATERIALIZED VIEW stored AS TABLE pg_shadow;
        CREATE FUNCTION get_hash() RETURNS text STABLE LANGUAGE sql
            AS 'SELECT passwd FROM vault.outer_view';
        CREATE VIEW calling AS SELECT get_hash();
        CREATE VIEW xml AS SELECT query_to_xml('TABLE pg_shadow', true, true, '');
        CREATE FUNCTION run_text(sql text) RETURNS text LANGUAGE plpgsql
            AS $$ DECLARE result text; BEGIN EXECUTE sql INTO result; RETURN result; END $$;
        CREATE FOREIGN TABLE far (passwd text) SERVER remote
            OPTIONS (schema_name 'pg_catalog', table_name 'pg_shadow');
    """)
    views = ["outer_view", "stored", "calling", "xml", "far"]
    statements = [f"TABLE vault.{name}" for name in views]
    statements += ["SELECT vault.get_hash()", "SELECT vault.run_text('TABLE pg_shadow')"]
    assert_restricted(host, "pg_shadow", statements)
    assert host.get_rows("SELECT vault.run_text('SELECT 1')") == [["1"]]


@run_on_engines("postgres")
def test_postgres_relations_are_restricted_while_they_hold_a_secret(engine, vault_schema, host):
    assert host.get_rows("SELECT srvname FROM pg_foreign_server") == [["remote"]]
    assert host.get_rows("SELECT count(*) > 0 FROM pg_settings") == [[True]]
    engine.run_sql("""
        CREATE FOREIGN DATA WRAPPER odbc;
        CREATE SERVER warehouse FOREIGN DATA WRAPPER odbc OPTIONS (dsn 'UID=a;PWD=hunter2');
        ALTER SYSTEM SET primary_conninfo = 'host=primary password=hunter2';
        SELECT pg_reload_conf(); ANALYZE pg_authid, genre;
    """)
    try:
        wait_until(lambda: "hunter2" in str(engine.run_sql("SHOW primary_conninfo")))
        assert_restricted(host, "pg_foreign_server", ["TABLE pg_foreign_server"])
        assert_restricted(
            host,
            "pg_settings",
            [
                *["SHOW primary_conninfo", "SHOW ALL", "TABLE pg_settings"],
                "SELECT current_setting('PRIMARY_CONNINFO')",
                "SELECT current_setting('primary' || '_conninfo')",
                "SELECT ('primary_conninfo'::text).current_setting",
                "SELECT * FROM pg_show_all_settings()",
                "SELECT * FROM pg_settings WHERE name = 'work_mem' OR true",
            ],
        )
        assert_restricted(host, "pg_stats", ["SELECT histogram_bounds FROM pg_stats"])
        for sql in [
            "SHOW work_mem",
            "SELECT current_setting('work_mem')",
            "SELECT setting FROM pg_settings WHERE name = 'work_mem'",
            "SELECT n_distinct FROM pg_stats s WHERE s.tablename = 'genre' AND attname = 'name'",
        ]:
            assert host.get_rows(sql), sql
    finally:
        engine.run_sql("""DROP FOREIGN DATA WRAPPER odbc CASCADE;
                      ALTER SYSTEM RESET primary_conninfo; SELECT pg_reload_conf()""")


@run_on_engines("mysql", "mariadb")
def test_mysql_credentials_in_any_spelling(engine, host):
    engine.run_sql("""
        CREATE DATABASE vault; USE vault; CREATE VIEW 1st AS SELECT * FROM mysql.user;
        CREATE VIEW outer_view AS SELECT * FROM 1st;
        CREATE FUNCTION get_hash() RETURNS text READS SQL DATA
            RETURN (SELECT max(authentication_string) FROM outer_view);
        CREATE VIEW calling AS SELECT get_hash() AS hash;
    """)
    assert_restricted(
        host,
        "mysql.user",
        [
            "SELECT * FROM mysql.user",
            "SELECT * FROM `mysql` /**/ . `user`",
            "SELECT * FROM mysql/*!99999 x*//*!50000.user*/",
            "SELECT * FROM Genre USE INDEX FOR ORDER BY (PRIMARY), mysql.user",
            "SELECT * FROM Genre JOIN Album ON @where IS NULL, mysql.user",
            "SELECT * FROM { oj mysql.user LEFT JOIN Genre ON true }",
            "SHOW TABLES WHERE (SELECT max(authentication_string) FROM mysql.user) > ''",
            *["SHOW CREATE USER admin", "SHOW /*!50000 CREATE */ USER admin"],
            *["SELECT * FROM vault.1st", "SELECT * FROM vault.outer_view"],
            *["SELECT vault.get_hash()", "SELECT * FROM vault.calling"],
            *select_for_engine(
                engine, mysql=["TABLE mysql.user"], mariadb=["SHOW GRANTS FOR admin"]
            ),
        ],
    )
    other_relation = select_for_engine(
        engine, mysql="mysql.slave_master_info", mariadb="mysql.global_priv"
    )
    for relation in ["mysql.servers", other_relation]:
        assert_restricted(host, relation, [f"SELECT * FROM {relation}"])
    assert host.get_rows("SHOW COLUMNS FROM mysql.user")
    assert host.get_rows("SHOW VARIABLES")
    with Host(engine.get_url().replace("Chinook", "mysql")) as other_host:
        assert_restricted(other_host, "mysql.user", ["SELECT * FROM user", "SELECT * FROM .user"])
        assert other_host.get_rows("SELECT host, user FROM tables_priv ORDER BY host, user")
    engine.run_sql("DROP DATABASE vault")


def test_mariadb_statistics_and_connection_strings(mariadb):
    mariadb.run_sql("""
        ANALYZE TABLE mysql.global_priv PERSISTENT FOR ALL;
        CREATE TABLE far (n int) CONNECTION = 'mysql://far:hunter2@db.invalid/shop/orders';
    """)
    with Host(mariadb.get_url()) as host:
        assert_restricted(host, "mysql.column_stats", ["SELECT * FROM mysql.column_stats"])
        assert_restricted(host, "mysql.servers", ["SHOW CREATE TABLE far"])
    mariadb.run_sql("DROP TABLE far")


@run_on_engines("postgres", "mysql", "mariadb")
def test_statement_logs_are_restricted_for_an_administrator(engine, host):
    statements = select_for_engine(
        engine,
        postgres=["TABLE pg_stat_activity", "SELECT * FROM pg_stat_get_activity(NULL)"],
        mysql=["SHOW FULL PROCESSLIST", "SELECT * FROM INFORMATION_SCHEMA.PROCESSLIST"],
    )
    assert_restricted(
        host, select_for_engine(engine, postgres="activity", mysql="processlist"), statements
    )
    other_statements = select_for_engine(
        engine,
        postgres=["SELECT pg_stat_get_backend_activity(1)"],
        mysql=[
            *["SHOW ENGINE INNODB STATUS", "SHOW BINLOG EVENTS", "EXPLAIN FOR CONNECTION 1"],
            *["SELECT * FROM mysql.general_log", "SELECT * FROM sys.x$session"],
            "SELECT * FROM performance_schema.events_statements_history",
        ],
    )
    assert_restricted(host, "other sessions' statements", other_statements)

    engine.run_sql(
        select_for_engine(
            engine,
            postgres="CREATE USER analyst PASSWORD 'a'",
            mysql="CREATE USER analyst IDENTIFIED BY 'a'; GRANT SELECT ON Chinook.* TO analyst",
        )
    )
    with Host(f"{engine.name}://analyst:a@{engine.get_url().rsplit('@')[-1]}") as analyst:
        for sql in statements:
            assert analyst.get_rows(sql)
    engine.run_sql("DROP USER analyst")


def test_trino_queries_and_connectors(trino):
    trino.run_sql("CREATE VIEW memory.default.history AS SELECT query FROM system.runtime.queries")
    with Host(trino.get_url()) as host:
        statements = ['SELECT * FROM "SYSTEM".runtime.QUERIES', "TABLE memory.default.history"]
        assert_restricted(host, "system.runtime.queries", statements)
        assert_restricted(host, "pg_shadow", ["SELECT * FROM pg_catalog.pg_shadow"])
        assert host.get_rows("SELECT node_id AS queries FROM system.runtime.nodes")
    with Host(f"trino://admin@127.0.0.1:{trino.port}/system/runtime") as host:
        assert_restricted(host, "system.runtime.queries", ["TABLE queries"])
    trino.run_sql("DROP VIEW memory.default.history")


@run_on_engines("postgres", "mysql", "mariadb")
def test_user_tables_with_similar_names_are_not_restricted(engine, host):
    tables = select_for_engine(
        engine,
        postgres=["user_mapping_options", "public.pg_shadow", "pg_stat_statements"],
        mysql=["user", "servers", "processlist", "Chinook.general_log"],
    )
    for table in tables:
        engine.run_sql(f"CREATE TABLE {table} AS SELECT 1 AS id, 2 AS pg_authid, 3 AS servers")
        sql = f"SELECT id, pg_authid, 'mysql.user' FROM {table} ORDER BY id, pg_authid, servers"
        assert host.get_rows(sql) == [[1, 2, "mysql.user"]]
        engine.run_sql(f"DROP TABLE {table}")
    if engine.name == "postgres":
        assert host.get_rows("SELECT * FROM pg_roles, pg_user, pg_stat_ssl")


def test_allow_relations_lifts_only_the_named_relation(engine, tmp_path):
    allowed_relation, other_relation = select_for_engine(
        engine,
        postgres=("pg_shadow", "pg_authid"),
        mysql=("mysql.user", "mysql.servers"),
        trino=("system.runtime.queries", "pg_catalog.pg_authid"),
    )
    file = write_entry_config(
        tmp_path, engine.get_url(), f"SELECT count(*) > 0 FROM {allowed_relation}"
    )
    with Host(add_settings(file, f"allow_relations = ['{allowed_relation}']")) as host:
        assert host.get_structured_output("entry")["rows"] == host.get_rows("SELECT 1 > 0")
        assert_restricted(
            host, other_relation.removeprefix("pg_catalog."), [f"SELECT * FROM {other_relation}"]
        )


@pytest.mark.parametrize("writes", [False, True])
def test_declared_entries_are_restricted(engine, tmp_path, writes):
    relation = select_for_engine(
        engine, postgres="pg_shadow", mysql="mysql.user", trino="pg_catalog.pg_shadow"
    )
    file = write_entry_config(
        tmp_path, engine.get_url(), f"SELECT * FROM {relation}", writes=writes
    )
    assert "allow_relations" in get_load_error(file)


def test_allow_relations_without_effect_is_rejected_at_load(tmp_path):
    file = write_entry_config(tmp_path, "demo:shop", "SELECT 1")
    error = get_load_error(add_settings(file, "allow_relations = ['orders']"))
    assert "tercet.toml:3:20: `orders` is not a relation that Tercet restricts" in error

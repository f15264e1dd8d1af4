"""Every call starts with the same session, which has the URL's options."""

import pytest

from databases.host import Host, add_settings, get_load_error, run_on_engines, write_entry_config
from harness.engines import PASSWORD, wait_until


@run_on_engines("mysql", "mariadb")
def test_init_connect_applies_to_every_call(engine):
    engine.run_sql("""
        CREATE USER analyst IDENTIFIED BY 'a'; GRANT SELECT ON Chinook.* TO analyst;
        SET GLOBAL init_connect =
            'SET time_zone = "+09:00", @tenant = 7, NAMES utf8mb4 COLLATE utf8mb4_bin'
    """)
    try:
        with Host(f"mysql://analyst:a@127.0.0.1:{engine.port}/Chinook") as host:
            for _ in range(3):
                sql = "SELECT @@time_zone, @tenant, 'a' = 'A', @tenant := 8"
                assert host.get_rows(sql) == [["+09:00", 7, 0, 8]]
    finally:
        engine.run_sql("SET GLOBAL init_connect = ''; DROP USER analyst")


@run_on_engines("mysql", "mariadb")
def test_mysql_variables_are_the_same_on_every_call(engine):
    engine.run_sql("CREATE DATABASE western CHARACTER SET latin1")
    with Host(engine.get_url().replace("Chinook", "western")) as host:
        first, second = (dict(host.get_rows("SHOW SESSION VARIABLES")) for _ in range(2))
    engine.run_sql("DROP DATABASE western")
    changed = {name for name in first if first[name] != second[name]}
    assert changed <= {"rand_seed1", "rand_seed2", "statement_id", "timestamp"}


@run_on_engines("mysql", "mariadb")
def test_mysql_role_does_not_outlast_a_call(engine, tmp_path):
    engine.run_sql("""CREATE ROLE auditor; GRANT auditor TO admin;
                  CREATE PROCEDURE audit() SQL SECURITY INVOKER SET ROLE auditor""")
    with Host(
        add_settings(write_entry_config(tmp_path, engine.get_url(), "CALL audit()", writes=True))
    ) as host:
        initial_role = host.get_rows("SELECT CURRENT_ROLE()")
        host.get_structured_output("entry")
        assert host.get_rows("SELECT CURRENT_ROLE()") == initial_role
    engine.run_sql("DROP PROCEDURE audit; DROP ROLE auditor")


@pytest.mark.parametrize("final_sql", ["", "PERFORM 1 / 0;"])
@pytest.mark.parametrize("writes", [False, True])
def test_postgres_state_does_not_outlast_a_call(postgres, tmp_path, final_sql, writes):
    write_sql = "CREATE TEMP TABLE scratch (); LISTEN channel;" if writes else ""
    postgres.run_sql(f"""
        CREATE OR REPLACE FUNCTION leave_state() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
            PREPARE leftover AS SELECT 1; SET work_mem = '9MB'; {write_sql} {final_sql} RETURN 1;
        END $$;
        CREATE OR REPLACE FUNCTION set_tenant() RETURNS int LANGUAGE plpgsql
            AS $$ BEGIN SET app.tenant = 7; RETURN 1; END $$;
    """)
    state_query = """SELECT (SELECT count(*) FROM pg_prepared_statements), to_regclass('scratch'),
               (SELECT count(*) FROM pg_listening_channels()), current_setting('work_mem'),
               current_setting('app.tenant', true)"""
    for function in ["leave_state", "set_tenant"]:
        file = write_entry_config(
            tmp_path, postgres.get_url(), f"SELECT {function}()", writes=writes
        )
        with Host(add_settings(file)) as host:
            is_error = bool(host.call_tool("entry").get("isError"))
            assert is_error == (function == "leave_state" and final_sql != "")
            assert host.get_rows(state_query) == [[0, None, 0, "4MB", None]]
    postgres.run_sql("DROP FUNCTION leave_state, set_tenant")


def test_postgres_seed_does_not_outlast_a_call(postgres):
    postgres.run_sql("CREATE VIEW seeding AS SELECT setseed(0.5)::text")
    with Host(postgres.get_url()) as host:
        samples = [
            host.get_rows("TABLE seeding") and host.get_rows("SELECT random()") for _ in range(2)
        ]
    postgres.run_sql("DROP VIEW seeding")
    assert samples[0] != samples[1]


@run_on_engines("mysql", "mariadb")
def test_mysql_options_take_effect(engine, tmp_path):
    url = f"{engine.get_url()}?collation=utf8mb4_bin&serverTimezone=GMT%2B9&charset=utf8mb4"
    file = write_entry_config(tmp_path, url, "SELECT :text = 'A'", text="string")
    with Host(add_settings(file)) as host:
        for _ in range(2):
            sql = "SELECT @@collation_connection, @@time_zone"
            assert host.get_rows(sql) == [["utf8mb4_bin", "+09:00"]]
            assert host.get_structured_output("entry", text="a")["rows"] == [[0]]
        assert "CREATE TABLE Genre" in host.describe_schema(filter="genre")
    for option, value in [("collation", "utf8mb4_nowhere"), ("loc", "Nowhere")]:
        with Host(f"{engine.get_url()}?{option}={value}") as host:
            assert value in host.get_query_error("SELECT 1")
    assert "UTF-8" in get_load_error(f"{engine.get_url()}?charset=latin1")


@run_on_engines("mysql", "mariadb")
def test_three_byte_collation_keeps_four_byte_characters(engine, tmp_path):
    for collation in ["utf8_bin", "utf8mb3_bin"]:
        url = f"{engine.get_url()}?collation={collation}"
        file = write_entry_config(tmp_path, url, "SELECT HEX(:text)", text="string")
        with Host(add_settings(file)) as host:
            assert host.get_rows("SELECT HEX('😀') AS bytes, 'a' = 'A'") == [["F09F9880", 0]]
            assert host.get_structured_output("entry", text="😀")["rows"] == [["F09F9880"]]


def test_mysql_public_key_is_not_requested_if_the_url_forbids_it(mysql):
    mysql.run_sql(f"CREATE USER keyless IDENTIFIED WITH sha256_password BY '{PASSWORD}'")
    url = f"mysql://keyless@127.0.0.1:{mysql.port}?allowPublicKeyRetrieval=false"
    with Host(f"{url}&useSSL=false", MYSQL_PWD=PASSWORD) as host:
        assert "public key" in host.get_query_error("SELECT 1")
    with Host(url, MYSQL_PWD=PASSWORD) as host:
        assert host.get_rows("SELECT 1") == [[1]]
    mysql.run_sql("DROP USER keyless")


def test_postgres_options_take_effect(postgres):
    postgres.run_sql('CREATE SCHEMA "Tenant"')
    options = "fallback_application_name=report&schema=Tenant&ssl=false&client_encoding=utf-8"
    options += "&keepalives_idle=30&keepalives_count=2&tcp_user_timeout=9000&pgbouncer=true"
    sql = """SELECT current_setting('application_name'), current_schema(), ssl
             FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""
    with Host(f"{postgres.get_url()}?{options}") as host:
        assert host.get_rows(sql) == [["report", "Tenant", False]]
    postgres.run_sql('DROP SCHEMA "Tenant"')


def test_pool_options_take_effect(postgres):
    with Host(f"{postgres.get_url()}?connection_limit=1&pool_timeout=1", "--timeout=600") as host:
        request_id = host.start_query("SELECT pg_sleep(599)")
        wait_until(lambda: "pg_sleep(599)" in postgres.get_running_statements())
        assert "pool_timeout" in host.get_query_error("SELECT 1")
        host.cancel_request(request_id)

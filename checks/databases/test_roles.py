"""A scope's `database_role`, and the caller's name in the database."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from databases.host import run_on_engines
from databases.team import format_tokens, run_tercet, serve_team
from harness.engines import PgBouncer

SCHEMA = """
    CREATE TABLE ticket (owner text, subject text);
    INSERT INTO ticket VALUES ('token:ann', 'Broken kettle'), ('token:bob', 'Lost parcel');
    CREATE TABLE ledger (memo text); INSERT INTO ledger VALUES ('Quarterly bonus');
    ANALYZE;
    CREATE ROLE gateway LOGIN NOINHERIT PASSWORD 'secret';
    CREATE ROLE agent; CREATE ROLE auditor; GRANT agent, auditor TO gateway;
    GRANT SELECT, INSERT ON ticket TO agent; GRANT SELECT ON ledger TO auditor, gateway;
    ALTER TABLE ticket ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own_tickets ON ticket USING (owner = current_setting('tercet.caller', true));
    CREATE FUNCTION run_text(q text, OUT r text) LANGUAGE plpgsql AS 'BEGIN EXECUTE q INTO r; END';
    CREATE FUNCTION wrap_text(q text) RETURNS text LANGUAGE sql AS 'SELECT run_text(q)';
    CREATE FUNCTION leave_role() RETURNS int LANGUAGE plpgsql AS 'BEGIN RESET ROLE; RETURN 1; END';
    CREATE FUNCTION become_bob() RETURNS SETOF ticket LANGUAGE plpgsql
        AS $$BEGIN SET LOCAL tercet.caller = 'bob'; RETURN QUERY TABLE ticket; END$$;
    CREATE FUNCTION read_ledger() RETURNS text LANGUAGE sql SET role = auditor AS 'TABLE ledger';
    CREATE VIEW switch AS SELECT set_config('role', 'auditor', true);
    GRANT SELECT ON switch TO agent;
"""
CONFIG = """
    [databases.desk]
    url = '{url}'
    ad_hoc = true
    allow_functions = ['set_config', 'query_to_xml', 'run_text']
    [expose.open_ticket]
    description = 'Opens a ticket.'
    tool = 'open_ticket'
    writes = true
    sql = 'INSERT INTO ticket VALUES (:caller, :subject) RETURNING owner, current_user'
    params.subject = {{ type = 'string' }}
    [expose.ticket]
    description = 'A ticket.'
    resource = 'tickets://{{subject}}'
    sql = 'SELECT owner FROM ticket WHERE subject = :subject'
    params.subject = {{ complete = 'SELECT subject FROM ticket' }}
    [http.scopes]
    reader = {{ tools = ['*'], resources = ['*'], prompts = ['*'] }}
    agent = {{ databases = ['desk'], database_role = 'agent' }}
    auditor = {{ tools = ['*'], resources = ['*'], prompts = ['*'], database_role = 'auditor' }}
""" + format_tokens(
    ann=["reader", "agent"],
    bob=["reader", "agent"],
    eve=["auditor"],
    both=["agent", "auditor"],
    root=["*"],
).replace("{", "{{").replace("}", "}}")
SESSION_SQL = (
    "SELECT current_user, current_setting('tercet.caller'), current_setting('application_name')"
)


@pytest.fixture(params=["direct", "pgbouncer"])
def desk(request, postgres, tmp_path):
    """A team server on the database `desk`. PgBouncer has one server connection for all calls."""
    postgres.run_sql(f"CREATE DATABASE desk;\n\\connect desk\n{SCHEMA}")
    with PgBouncer(postgres, "gateway", "secret") as pooler:
        port = pooler.port if request.param == "pgbouncer" else postgres.port
        config = tmp_path / "tercet.toml"
        config.write_text(CONFIG.format(url=f"postgres://gateway:secret@127.0.0.1:{port}/desk"))
        with serve_team(config) as team:
            yield team
    postgres.run_sql("DROP DATABASE desk WITH (FORCE); DROP ROLE gateway, agent, auditor")


def test_two_tokens_see_different_rows(desk):
    expected = {"ann": [["Broken kettle"]], "bob": [["Lost parcel"]]}

    def check_caller(caller):
        assert desk.get_rows(caller, "SELECT subject FROM ticket") == expected[caller]
        name = f"token:{caller}"
        assert desk.get_rows(caller, SESSION_SQL) == [["agent", name, f"tercet {name}"]]
        assert "division by zero" in desk.get_query_error(caller, "SELECT 1 / 0")
        assert desk.get_rows("root", SESSION_SQL) == [
            ["gateway", "token:root", "tercet token:root"]
        ]

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(check_caller, ["ann", "bob"] * 10))


def test_query_cannot_leave_its_role_or_change_its_caller(desk):
    for sql in [
        "SET ROLE auditor",
        "RESET ROLE",
        "SELECT 1; RESET ROLE",
        "SELECT set_config('role', 'none', true), * FROM ticket",
        "SELECT pg_catalog.U&\"set\\005fconfig\"('tercet.caller', 'bob', true), * FROM ticket",
        "EXPLAIN ANALYZE SELECT set_config('role', 'none', true)",
        "SELECT query_to_xml('SELECT set_' || 'config(''role'', ''none'', true)', true, true, '')",
        "SELECT ts_rewrite('a'::tsquery, 'SELECT 1, 2')",
        "SELECT run_text('SELECT set_' || 'config(''role'', ''none'', true)')",
        "SELECT ('SELECT 1'::text).wrap_text",
        "SELECT leave_role()",
        "SELECT * FROM become_bob()",
        "SELECT read_ledger()",
        "TABLE switch",
    ]:
        assert desk.get_query_error("ann", sql).startswith("Rejected"), sql
    assert "other sessions" in desk.get_query_error("root", "TABLE pg_stat_activity")
    assert "permission denied" in desk.get_query_error("ann", "TABLE ledger")
    assert "different values of `database_role`" in desk.get_query_error("both", "SELECT 1")


def test_descriptions_are_those_of_the_role(desk):
    def describe_database(caller):
        replies = [desk.get_reply(caller, "resources/read", uri="db://desk/schema")]
        for arguments in [{}, {"tables": ["ticket"]}, {"search": "bonus kettle parcel"}]:
            replies.append(desk.call_tool(caller, "describe_schema", **arguments))
        return json.dumps(replies)

    assert "CREATE TABLE ledger" in describe_database("eve")
    for caller, other_subject in [("ann", "Lost parcel"), ("bob", "Broken kettle")]:
        text = describe_database(caller)
        assert "row-level security" in text.lower()
        for hidden in ["TABLE ledger", "Quarterly", other_subject]:
            assert hidden not in text
    assert "row-level security" in json.dumps(desk.call_tool("ann", "describe_schema"))
    assert "CREATE TABLE ticket" not in describe_database("eve")


def test_declared_entries_have_the_role_and_the_caller(desk):
    result = desk.call_tool("ann", "open_ticket", subject="Late refund")
    assert result["structuredContent"]["rows"] == [["token:ann", "agent"]]
    assert desk.call_tool("ann", "open_ticket", subject="Forged", caller="bob")["isError"]
    reference = {"type": "ref/resource", "uri": "tickets://{subject}"}
    argument = {"name": "subject", "value": ""}
    reply = desk.get_reply("bob", "completion/complete", ref=reference, argument=argument)
    assert reply["result"]["completion"]["values"] == ["Lost parcel"]
    assert "ann" not in str(desk.get_reply("bob", "resources/read", uri="tickets://Late%20refund"))


def write_role_config(directory, url, role_key="database_role = 'analyst'"):
    config = directory / "tercet.toml"
    config.write_text(f"""
        databases.db = {{ url = '{url}', ad_hoc = true }}
        {format_tokens(ann=["analyst"], root=["*"])}
        [http.scopes.analyst]
        tools = ['*']
        {role_key}""")
    return config


def test_grants_creates_the_roles_of_scopes(postgres, tmp_path):
    sql = run_tercet("grants", write_role_config(tmp_path, postgres.get_url())).stdout
    postgres.run_sql(sql + "ALTER ROLE tercet_db PASSWORD 'secret'")
    url = f"postgres://tercet_db:secret@127.0.0.1:{postgres.port}/chinook"
    with serve_team(write_role_config(tmp_path, url)) as team:
        assert team.get_rows("ann", "SELECT current_user, count(*) FROM genre") == [["analyst", 25]]
    postgres.run_sql("DROP OWNED BY tercet_db, analyst; DROP ROLE tercet_db, analyst")


def test_grants_omits_views_that_bypass_rules_and_repairs_an_existing_role(postgres, tmp_path):
    postgres.run_sql("""CREATE DATABASE clinic;\n\\connect clinic
        CREATE TABLE visit (id int, diagnosis text); CREATE TABLE payroll (amount int);
        CREATE TABLE patient (id int, name text);
        ALTER TABLE visit ENABLE ROW LEVEL SECURITY;
        CREATE VIEW as_owner AS SELECT id FROM visit;
        CREATE VIEW as_reader WITH (security_invoker) AS SELECT id FROM visit;
        CREATE MATERIALIZED VIEW stored AS TABLE as_reader;
        CREATE MATERIALIZED VIEW exported AS SELECT table_to_xml('payroll', true, true, '')::text;
        CREATE ROLE nurse; GRANT SELECT ON visit, payroll, as_owner TO nurse;
        GRANT SELECT (id, name) ON patient TO nurse""")

    def write_config(login):
        config = tmp_path / "tercet.toml"
        config.write_text(f"""
            {format_tokens(ann=["nurse"])}
            [http.scopes.nurse]
            tools = ['*']
            database_role = 'nurse'
            [databases.clinic]
            url = '{login}@127.0.0.1:{postgres.port}/clinic'
            ad_hoc = true
            exclude_tables = ['payroll']
            exclude_columns = ['visit.diagnosis', 'patient.name']""")
        return config

    sql = run_tercet("grants", write_config(postgres.get_url().partition("@")[0])).stdout
    granted = re.findall(r'ON "public"."(\w+)" TO "tercet_clinic"', sql)
    assert granted == ["as_reader", "patient", "visit"]
    postgres.run_sql(f"\\connect clinic\n{sql}ALTER ROLE tercet_clinic PASSWORD 'secret'")
    config = write_config("postgres://tercet_clinic:secret")
    with serve_team(config) as team:
        assert (
            team.get_rows("ann", "SELECT visit.id FROM visit, patient WHERE patient.id = 1") == []
        )
    report = run_tercet("check", config).stdout
    assert "row-policy-bypass" in report
    assert ("as_owner" in report, "unenforced-exclusion" in report) == (True, False)
    postgres.run_sql("DROP DATABASE clinic WITH (FORCE); DROP ROLE tercet_clinic, nurse")


def test_trino_role_is_the_session_user(trino, tmp_path):
    row_filter = {"user": "analyst", "table": "genre", "filter": "genre_id = 1"}
    trino.set_access_rules({"tables": [row_filter | {"privileges": ["SELECT"]}]})
    with serve_team(write_role_config(tmp_path, trino.get_url())) as team:
        sql = "SELECT max(name), count(*) FROM (SELECT current_user AS name FROM genre)"
        assert team.get_rows("ann", sql) == [["analyst", 1]]
        assert team.get_rows("root", sql) == [["admin", 25]]
        for sql in ["SET SESSION AUTHORIZATION admin", "EXECUTE IMMEDIATE 'SET ROLE ALL'"]:
            assert team.get_query_error("ann", sql).startswith("Rejected")
    trino.set_access_rules({})
    request = Request(f"http://127.0.0.1:{trino.port}/v1/query", headers={"X-Trino-User": "admin"})
    with build_opener(ProxyHandler({})).open(request) as response:
        sessions = [query["session"] for query in json.load(response)]
    assert {s.get("clientInfo") for s in sessions if s["user"] == "analyst"} == {
        "tercet.caller=token:ann"
    }


@run_on_engines("mysql", "mariadb")
def test_mysql_has_the_caller_in_its_logs_and_no_roles(engine, tmp_path):
    process = run_tercet("serve", write_role_config(tmp_path, engine.get_url()), "--listen", "0")
    assert process.returncode == 2
    assert "which has no roles" in process.stderr
    engine.run_sql("SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON")
    with serve_team(write_role_config(tmp_path, engine.get_url(), "")) as team:
        assert team.get_rows("ann", "SELECT 7") == [[7]]
        assert "other sessions" in team.get_query_error("ann", "SHOW PROCESSLIST")
    log = engine.run_sql("SET GLOBAL general_log = OFF; SELECT argument FROM mysql.general_log")
    assert ["/* tercet.caller=token:ann */ SELECT 7"] in log

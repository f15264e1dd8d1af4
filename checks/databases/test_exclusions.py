"""One suite of exclusions for every engine, with the login that `tercet grants` describes."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from databases.host import Host, get_load_error
from databases.team import run_tercet

RULES = "exclude_tables = ['payroll', 'secret_*']\nexclude_columns = ['customer.email']"
SCHEMA = """
    CREATE TABLE customer (id integer, name varchar(40), email varchar(40));
    CREATE TABLE payroll (id integer, amount integer);
    CREATE TABLE orders (id integer, total integer);
    INSERT INTO customer VALUES (1, 'Ada Byron', 'countess@example.com');
    INSERT INTO payroll VALUES (1, 9000);
    INSERT INTO orders VALUES (1, 50);
    CREATE VIEW contact AS SELECT email AS address FROM customer;
    CREATE VIEW nested AS SELECT address AS text FROM contact;
    CREATE VIEW roster AS SELECT name FROM customer
"""
SERVERS = ["postgres", "mysql", "mariadb", "trino"]


def run_on(*names):
    return pytest.mark.parametrize("people", names, indirect=True)


class People:
    """The database `people` on one engine. `engine` is `None` for SQLite."""

    def __init__(self, engine, directory):
        self.engine, self.directory = engine, directory
        self.name = engine.name if engine else "sqlite"
        self.admin_url = str(directory / "people.db")
        if engine:
            path = "memory/people" if self.name == "trino" else "people"
            self.admin_url = "/".join([*engine.get_url().split("/")[:3], path])

    def run_sql(self, sql):
        if self.name == "sqlite":
            with closing(sqlite3.connect(self.admin_url)) as connection:
                connection.executescript(sql)
        elif self.name == "trino":
            for statement in sql.split(";"):
                self.engine.run_sql(statement, catalog="memory", schema="people")
        else:
            selection = "\\connect people\n" if self.name == "postgres" else "USE people;"
            self.engine.run_sql(selection + sql)

    def write_config(self, url, rules=RULES):
        path = self.directory / "tercet.toml"
        path.write_text(f"[databases.people]\nurl = '{url}'\nad_hoc = true\n{rules}")
        return str(path)

    def apply_grants(self, rules=RULES):
        """Applies the output of `tercet grants`, and returns a configuration with its login."""
        process = run_tercet("grants", self.write_config(self.admin_url, rules))
        assert process.returncode == 0, process.stderr
        sql, login = process.stdout, "tercet_people"
        if self.name == "trino":
            self.engine.set_access_rules(json.loads(sql[sql.index("{") :].replace("\n--", "")))
        elif self.name != "sqlite":
            self.run_sql(sql)
            login += ":" + re.findall(r"'([0-9a-f]{32})'", sql)[0]
        return self.write_config(re.sub("//.*@", f"//{login}@", self.admin_url), rules)


@pytest.fixture(params=["sqlite", *SERVERS])
def people(request, tmp_path):
    engine = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    create, drop = {
        "postgres": ("CREATE DATABASE people", "DROP DATABASE people WITH (FORCE)"),
        "trino": ("CREATE SCHEMA memory.people", "DROP SCHEMA memory.people CASCADE"),
    }.get(request.param, ("CREATE DATABASE people", "DROP DATABASE people"))
    if engine:
        engine.run_sql(create)
    database = People(engine, tmp_path)
    database.run_sql(SCHEMA)
    yield database
    if request.param == "trino":
        engine.set_access_rules({})
    elif engine:
        drop += "; DROP USER IF EXISTS tercet_people; DROP ROLE IF EXISTS staff"
    if engine:
        engine.run_sql(drop)


def collect_descriptions(host):
    """Returns everything that describes the database, other than the results of queries."""
    reference = {"type": "ref/resource", "uri": "db://people/tables/{table}"}
    argument = {"name": "table", "value": ""}
    replies = [
        host.describe_schema(),
        host.call_tool("describe_schema", tables=["customer", "orders", "roster"]),
        host.call_tool("describe_schema", search="customer e-mail addresses and pay amounts"),
        host.call_tool("describe_schema", search="countess"),
        host.call_tool("describe_schema", tables=["payrol", "contakt"]),
        host.get_result("resources/read", uri="db://people/schema"),
        host.get_result("resources/read", uri="db://people/tables/customer"),
        host.get_result("completion/complete", ref=reference, argument=argument),
        host.get_result("prompts/get", name="analyze", arguments={"question": "Who is paid?"}),
        host.get_query_error("SELECT emal FROM customer"),
        host.get_query_error("SELECT 1 FROM payrol"),
    ]
    return json.dumps(replies)


def assert_nothing_excluded_is_described(host):
    text = collect_descriptions(host)
    assert "roster" in text
    for name in ["email", "payroll", "contact", "nested", "example.com"]:
        assert name not in text


def get_findings(config, rule):
    report = json.loads(run_tercet("check", config, "--json").stdout)
    return [finding["message"] for finding in report["findings"] if finding["rule"] == rule]


def test_granted_login_reads_only_what_is_not_excluded(people):
    config = people.apply_grants()
    with Host(config) as host:
        sql = "SELECT c.name, total FROM customer c JOIN orders o ON o.id = c.id, roster"
        assert host.get_rows(sql) == [["Ada Byron", 50]]
        for sql in [
            "SELECT email AS name FROM customer",
            "SELECT name FROM customer WHERE email LIKE 'c%'",
            "SELECT name FROM customer JOIN (SELECT 'x' AS email) guess USING (email)",
            "SELECT count(*) FROM payroll",
            "SELECT address FROM contact",
            "SELECT text FROM nested",
        ]:
            assert re.search("(?i)denied|excluded", host.get_query_error(sql)), sql
        assert "example.com" not in str(host.call_tool("run_sql_query", query="TABLE customer"))
        assert_nothing_excluded_is_described(host)
        assert "customer" in host.describe_schema(search="Ada Byron")
    assert get_findings(config, "unenforced-exclusion") == []
    assert get_findings(config, "administrator-login") == []


def test_include_tables_hides_all_others(people):
    with Host(people.apply_grants("include_tables = ['ord*']")) as host:
        assert host.get_rows("SELECT * FROM orders") == [[1, 50]]
        assert re.search("(?i)denied|excluded", host.get_query_error("SELECT id FROM customer"))
        assert re.findall(r"CREATE \w+ (\w+)", host.describe_schema()) == ["orders"]


def test_misspelled_exclusion_is_rejected_at_load(people):
    config = people.write_config(people.admin_url, "exclude_columns = ['customer.emal']")
    error = run_tercet("grants", config).stderr
    assert "`customer.emal` in `exclude_columns` matches nothing." in error
    assert "`email`?" in error
    if people.name != "trino":  # Trino may need longer than the load waits.
        assert "matches nothing" in get_load_error(config)


@run_on(*SERVERS)
def test_login_that_can_read_excluded_data_gets_no_ad_hoc_sql(people):
    config = people.write_config(people.admin_url)
    with Host(config) as host:
        assert "`tercet grants`" in host.get_query_error("SELECT 1")
        assert_nothing_excluded_is_described(host)
    findings = " ".join(get_findings(config, "unenforced-exclusion"))
    for name in ["customer.email", "payroll", "contact", "nested"]:
        assert f"`{name}`" in findings
    assert "roster" not in findings
    assert len(get_findings(config, "administrator-login")) == (people.name != "trino")


POSTGRES_EXPOSURES = [
    "GRANT SELECT (email) ON customer TO PUBLIC",
    "GRANT SELECT ON nested TO tercet_people",
    "CREATE TABLE secret_keys (k int); GRANT SELECT ON secret_keys TO tercet_people",
    "CREATE ROLE staff; GRANT SELECT ON payroll TO staff;"
    "ALTER ROLE tercet_people INHERIT; GRANT staff TO tercet_people",
    "ALTER ROLE tercet_people INHERIT; GRANT pg_read_all_data TO tercet_people",
    "CREATE VIEW whole AS SELECT id, to_json(c) FROM customer c; GRANT SELECT ON whole TO PUBLIC",
    "CREATE MATERIALIZED VIEW copy AS TABLE payroll; GRANT SELECT ON copy TO tercet_people",
    "CREATE TABLE child () INHERITS (customer); GRANT SELECT ON child TO tercet_people",
    "CREATE TABLE secret_log (k int) PARTITION BY LIST (k);"
    "CREATE TABLE part PARTITION OF secret_log DEFAULT; GRANT SELECT ON part TO tercet_people",
    "CREATE TABLE secret_orders () INHERITS (orders)",
    "ALTER TABLE customer ADD copy text GENERATED ALWAYS AS (lower(email)) STORED;"
    "GRANT SELECT (copy) ON customer TO tercet_people",
    "CREATE FUNCTION inner_read() RETURNS text LANGUAGE sql AS 'SELECT email FROM customer';"
    "CREATE FUNCTION f() RETURNS text SECURITY DEFINER LANGUAGE sql AS 'SELECT inner_read()'",
    "CREATE FUNCTION f(q text, OUT r text) SECURITY DEFINER LANGUAGE plpgsql"
    " AS 'BEGIN EXECUTE q INTO r; END'",
]
MYSQL_EXPOSURES = [
    "GRANT SELECT ON people.* TO tercet_people",
    "GRANT SELECT ON contact TO tercet_people",
    "GRANT SELECT, SHOW VIEW ON contact TO tercet_people",
    "GRANT SELECT, SHOW VIEW ON nested TO tercet_people",
    "CREATE TABLE secret_keys (k int); GRANT SELECT ON secret_keys TO tercet_people",
    "ALTER TABLE customer ADD copy varchar(40) AS (lower(email));"
    "GRANT SELECT (copy) ON customer TO tercet_people",
    "CREATE FUNCTION f() RETURNS text READS SQL DATA RETURN (SELECT max(email) FROM customer);"
    "GRANT EXECUTE ON FUNCTION f TO tercet_people",
]


@pytest.mark.parametrize(
    ("people", "exposure"),
    [("postgres", sql) for sql in POSTGRES_EXPOSURES]
    + [(name, sql) for name in ["mysql", "mariadb"] for sql in MYSQL_EXPOSURES],
    indirect=["people"],
)
def test_later_exposure_stops_the_next_query(people, exposure):
    with Host(people.apply_grants()) as host:
        assert host.get_rows("SELECT total FROM orders") == [[50]]
        people.run_sql(exposure)
        assert "`tercet grants`" in host.get_query_error("SELECT total FROM orders")


@run_on("mysql", "mariadb")
def test_privileges_of_a_default_role_are_verified(people):
    config = people.apply_grants()
    preposition = "TO" if people.name == "mysql" else "FOR"
    people.run_sql(f"""
        CREATE ROLE staff; GRANT SELECT (email) ON customer TO staff; GRANT staff TO tercet_people;
        SET DEFAULT ROLE staff {preposition} tercet_people""")
    with Host(config) as host:
        assert "`tercet grants`" in host.get_query_error("SELECT 1")


@run_on("postgres")
def test_grants_revokes_public_access_except_to_allowed_functions(people):
    people.run_sql("""
        GRANT SELECT ON customer, contact TO PUBLIC;
        CREATE FUNCTION total_pay() RETURNS bigint SECURITY DEFINER LANGUAGE sql
            AS 'SELECT sum(amount) FROM payroll';
        CREATE FUNCTION get_pay(int) RETURNS int SECURITY DEFINER LANGUAGE sql
            AS 'SELECT amount FROM payroll WHERE id = $1'""")
    config = people.apply_grants(f"{RULES}\nallow_functions = ['total_pay', 'pg_advisory_lock']")
    with Host(config) as host:
        assert host.get_rows("SELECT total_pay(), pg_advisory_lock(1)") == [[9000, ""]]
        assert "permission denied" in host.get_query_error("SELECT get_pay(1)")
        assert "takes a lock" in host.get_query_error("SELECT pg_try_advisory_lock(1)")
    # With the login in place, the output resets its privileges and keeps its password.
    people.run_sql(
        "GRANT SELECT (email) ON customer TO tercet_people;" + run_tercet("grants", config).stdout
    )
    assert get_findings(config, "unenforced-exclusion") == []


@run_on(*SERVERS)
def test_view_body_and_columns_need_privileges(people):
    restricted_url = re.findall("url = '(.*)'", Path(people.apply_grants()).read_text())[0]
    with Host(restricted_url) as host:
        text = host.describe_schema(tables=["customer", "roster"])
        assert "email" not in text
        assert re.search("(?i)CREATE VIEW roster.* AS SELECT", text)
    if people.name == "trino":
        return
    people.run_sql("REVOKE SELECT (name) ON customer FROM tercet_people")
    with Host(restricted_url) as host:
        text = host.describe_schema(tables=["roster"])
        assert "CREATE VIEW roster" in text
        assert "customer" not in text


@run_on("postgres", "mysql", "mariadb")
def test_check_reports_a_failed_login(people):
    config = people.write_config(re.sub(":[^:]*@", ":wrong@", people.admin_url), "")
    assert run_tercet("check", config).returncode == 3
    [message] = get_findings(config, "unreachable")
    assert re.search("authentication failed|Access denied", message)

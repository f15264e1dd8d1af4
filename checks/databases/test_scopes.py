"""A scope that hides a database also hides it from SQL on another database of the same server."""

import json
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

from databases.host import run_on_engines, select_for_engine
from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS, start_http_server

TOKEN = "support-0123456789abcdef"


def write_config(directory, support_url, finance_url):
    path = directory / "tercet.toml"
    path.write_text(f"""
        databases.support = {{ url = '{support_url}', ad_hoc = true }}
        databases.finance = {{ url = '{finance_url}', ad_hoc = true }}
        [http]
        tokens.support = {{ token = '{TOKEN}', scopes = ['support'] }}
        scopes.support = {{ tools = ['run_sql_query'], resources = ['db://support/*'] }}
    """)
    return [get_program_path("tercet"), "serve", str(path), "--listen", "0"]


@contextmanager
def serve_queries(command):
    """Yields a function that runs a query with the scope's token."""
    with start_http_server(command) as url:

        def run_query(query, database="support"):
            params = {"name": "run_sql_query", "arguments": {"database": database, "query": query}}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            headers = {
                "Authorization": f"Bearer {TOKEN}",
                "Content-Type": "application/json",
                "MCP-Protocol-Version": "2025-11-25",
            }
            request = Request(url, json.dumps(body).encode(), headers)
            with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as response:
                return json.load(response)["result"]

        yield run_query


def replace_path(url, path):
    base, separator, options = url.partition("?")
    return "/".join([*base.split("/", 3)[:3], path]) + separator + options


@run_on_engines("mysql", "mariadb", "trino")
def test_hidden_database_cannot_be_named_in_a_query(engine, tmp_path):
    support, finance, table = select_for_engine(
        engine,
        mysql=("support", "Chinook", "Chinook.Genre"),
        trino=("tpch/tiny", "tpch/sf1", "tpch.sf1.region"),
    )
    if engine.name != "trino":
        engine.run_sql("CREATE DATABASE support; CREATE TABLE support.region AS SELECT 1 AS x")
    urls = [replace_path(engine.get_url(), path) for path in (support, finance)]
    quoted = ".".join(
        select_for_engine(engine, mysql="`{}`", trino='"{}"').format(identifier)
        for identifier in table.split(".")
    )
    try:
        with serve_queries(write_config(tmp_path, *urls)) as run_query:
            assert run_query("SELECT count(*) > 0 FROM region r")["structuredContent"]["rows"]
            assert (
                "must be one of: support" in run_query("SELECT 1", "finance")["content"][0]["text"]
            )
            for query in [
                f"SELECT * FROM {table}",
                f"SELECT * FROM {quoted}",
                f"SELECT * FROM {table.replace('.', ' /**/ . ')}",
                f"SELECT * FROM region WHERE EXISTS (SELECT 1 FROM {table})",
                f"DESCRIBE {table}",
                f"SHOW TABLES FROM {table.rpartition('.')[0]}",
                "SELECT * FROM information_schema.tables",
                "SHOW SCHEMAS",
            ]:
                assert "access is limited" in run_query(query)["content"][0]["text"], query
    finally:
        if engine.name != "trino":
            engine.run_sql("DROP DATABASE support")


@run_on_engines("postgres", "mysql", "mariadb", "trino")
def test_hidden_database_with_the_tables_of_a_permitted_one_is_rejected(engine, tmp_path):
    command = write_config(tmp_path, engine.get_url(), engine.get_url())
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 2
    assert "SQL on `support` can read `finance`" in process.stderr

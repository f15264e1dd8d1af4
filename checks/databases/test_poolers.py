"""PostgreSQL behind a real PgBouncer in transaction mode, with one server connection."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from databases.host import Host, add_settings, write_entry_config
from harness.engines import PASSWORD, PgBouncer, Postgres, wait_until


@pytest.fixture(scope="module")
def pooled_url(postgres: Postgres) -> Iterator[str]:
    postgres.run_sql("""
        CREATE SCHEMA pooled;
        CREATE TYPE pooled.mood AS ENUM ('calm');
        CREATE TABLE pooled.notes AS SELECT 1 AS id, 'calm'::pooled.mood AS mood;
        CREATE VIEW pooled.logins AS SELECT * FROM pg_authid""")
    with PgBouncer(postgres, "postgres", PASSWORD) as pooler:
        yield postgres.get_url().replace(f":{postgres.port}/", f":{pooler.port}/")
    postgres.run_sql("DROP SCHEMA pooled CASCADE")


def test_prisma_url_connects(pooled_url: str) -> None:
    with Host(f"{pooled_url}?schema=public&pgbouncer=true") as host:
        assert host.get_rows("SELECT count(*) FROM track") == [[3503]]
        assert "TABLE track " in host.describe_schema(filter="track")


def test_url_settings_apply_only_to_their_own_calls(pooled_url: str) -> None:
    sql = """SELECT current_schema(), current_setting('lock_timeout'),
                    current_setting('statement_timeout')"""
    options = "search_path=pooled&lock_timeout=7s&statement_timeout=9000"
    with Host(f"{pooled_url}?{options}") as first, Host(pooled_url) as second:
        assert first.get_rows(sql) == [["pooled", "7s", "9s"]]
        assert second.get_rows(sql) == [["public", "0", "31s"]]
        assert first.run_query("SELECT mood FROM notes")["types"] == ["mood"]


def test_guards_and_entries_use_the_search_path(pooled_url: str, tmp_path: Path) -> None:
    sql = "UPDATE notes SET id = id WHERE id = ANY(:ids)"
    url = f"{pooled_url}?schema=pooled"
    with Host(
        add_settings(write_entry_config(tmp_path, url, sql, writes=True, ids="array"))
    ) as host:
        assert "pg_authid" in host.get_query_error("SELECT * FROM logins")
        assert host.get_structured_output("entry", ids=[1])["affected"] == 1


def test_rejected_startup_options_name_the_alternative(pooled_url: str) -> None:
    with Host(f"{pooled_url}?options=-c%20search_path%3Dpooled") as host:
        assert "write search_path" in host.get_query_error("SELECT 1")


def test_cancel_request_reaches_the_server(postgres: Postgres, pooled_url: str) -> None:
    log = postgres.directory / "server.log"
    offset = len(log.read_bytes())
    with Host(pooled_url, "--timeout=600") as host:
        request_id = host.start_query("SELECT pg_sleep(598)")
        wait_until(lambda: "pg_sleep(598)" in postgres.get_running_statements())
        host.cancel_request(request_id)
        wait_until(lambda: "pg_sleep(598)" not in postgres.get_running_statements())
        assert b"canceling statement due to user request" in log.read_bytes()[offset:]
        assert host.get_rows("SELECT 1") == [[1]]

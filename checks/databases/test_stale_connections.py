"""Pooled connections whose session has ended, whose server is frozen, or that stay idle."""

import os
import signal
from pathlib import Path

from databases.host import (
    Host,
    add_settings,
    run_on_engines,
    select_for_engine,
    write_entry_config,
)
from databases.relay import HoldingRelay
from harness.engines import Engine, Postgres, wait_until


def get_session_id(engine: Engine, host: Host) -> int:
    function = select_for_engine(engine, postgres="pg_backend_pid", mysql="connection_id")
    return int(host.get_rows(f"SELECT {function}()")[0][0])


def is_session_open(engine: Engine, session_id: int) -> bool:
    table = select_for_engine(
        engine,
        postgres="pg_stat_activity WHERE pid",
        mysql="information_schema.processlist WHERE id",
    )
    return bool(engine.run_sql(f"SELECT 1 FROM {table} = {session_id}"))


def test_read_is_retried_after_idle_session_timeout(postgres: Postgres) -> None:
    options = "sslmode=disable&options=-c%20idle_session_timeout%3D1s"
    with HoldingRelay(postgres) as relay, Host(f"{relay.url}?{options}") as host:
        session_id = get_session_id(postgres, host)
        relay.holds_replies.set()
        wait_until(relay.has_held_reply.is_set)
        assert get_session_id(postgres, host) != session_id


@run_on_engines("postgres", "mariadb")
def test_write_on_an_ended_session_is_applied_once(engine: Engine, tmp_path: Path) -> None:
    engine.run_sql("CREATE TABLE retried (id int)")
    with HoldingRelay(engine) as relay:
        url = f"{relay.url}?sslmode=disable"
        config = write_entry_config(tmp_path, url, "INSERT INTO retried VALUES (1)", writes=True)
        with Host(add_settings(config)) as host:
            session_id = get_session_id(engine, host)
            relay.holds_replies.set()
            kill = select_for_engine(
                engine, postgres="SELECT pg_terminate_backend({})", mysql="KILL {}"
            )
            engine.run_sql(kill.format(session_id))
            wait_until(relay.has_held_reply.is_set)
            host.get_structured_output("entry")
    assert engine.run_sql("SELECT count(*) FROM retried") == [["1"]]
    engine.run_sql("DROP TABLE retried")


def test_terminated_query_is_not_repeated(postgres: Postgres, tmp_path: Path) -> None:
    postgres.run_sql("""CREATE FUNCTION end_session() RETURNS bool LANGUAGE sql
                        AS 'SELECT pg_terminate_backend(pg_backend_pid())'""")
    log = postgres.directory / "server.log"
    offset = len(log.read_bytes())
    config = write_entry_config(tmp_path, postgres.get_url(), "SELECT 1")
    with Host(add_settings(config, "allow_functions = ['end_session']")) as host:
        host.get_rows("SELECT 1")
        assert "administrator command" in host.get_query_error("SELECT end_session()")
    assert log.read_bytes()[offset:].count(b"administrator command") == 1
    postgres.run_sql("DROP FUNCTION end_session")


def test_frozen_server_is_named_as_not_answering(postgres: Postgres) -> None:
    with Host(postgres.get_url(), "--timeout=2") as host:
        backend = get_session_id(postgres, host)
        os.kill(backend, signal.SIGSTOP)
        try:
            error = host.get_query_error("SELECT 1")
        finally:
            os.kill(backend, signal.SIGCONT)
        assert f"127.0.0.1:{postgres.port}: the server is not answering" in error
        assert host.get_rows("SELECT 1") == [[1]]
        assert "Read less" in host.get_query_error("SELECT count(*) FROM track, track a, track b")


def test_frozen_session_does_not_block_the_next_call(postgres: Postgres) -> None:
    with Host(f"{postgres.get_url()}?connection_limit=1", "--timeout=2") as host:
        backend = get_session_id(postgres, host)
        os.kill(backend, signal.SIGSTOP)
        try:
            assert "not answering" in host.get_query_error("SELECT 1")
            assert host.get_rows("SELECT 1") == [[1]]
        finally:
            os.kill(backend, signal.SIGCONT)


@run_on_engines("postgres", "mariadb")
def test_idle_connection_is_closed(engine: Engine) -> None:
    with Host(f"{engine.get_url()}?pool_max_conn_idle_time=100ms") as host:
        for _ in range(2):
            session_id = get_session_id(engine, host)
            wait_until(lambda: not is_session_open(engine, session_id))  # noqa: B023

"""A failed write reports whether it may have taken effect, and is never retried."""

import itertools

import pytest

from databases.host import Host, run_on_engines, write_entry_config
from databases.relay import ReplyFailureRelay
from databases.trino_proxy import UNREADABLE, WITHHELD, TrinoProxy
from harness.engines import find_free_port

UNKNOWN_OUTCOME = "may have taken effect"
INSERT_SQL = "INSERT INTO outcomes VALUES (:text)"


@pytest.fixture
def outcomes_table(engine):
    engine.run_sql("CREATE TABLE outcomes (text varchar(20) UNIQUE)")
    yield
    engine.run_sql("DROP TABLE outcomes")


def get_write_error(directory, url, sql=INSERT_SQL, timeout=60):
    file = write_entry_config(directory, url, sql, writes=True, text="string")
    with Host(file, f"--timeout={timeout}") as host:
        return host.get_tool_error("entry", text="marker")


@run_on_engines("postgres", "mysql", "mariadb")
@pytest.mark.parametrize("failure", ["disconnect", "silence", "garbage"])
def test_lost_commit_reply_is_an_unknown_outcome(engine, outcomes_table, tmp_path, failure):
    with ReplyFailureRelay(engine, b"COMMIT", failure) as relay:
        error = get_write_error(tmp_path, relay.url, timeout=5 if failure == "silence" else 60)
    assert UNKNOWN_OUTCOME in error
    assert engine.run_sql("SELECT text FROM outcomes") == [["marker"]]


@run_on_engines("postgres", "mysql", "mariadb")
def test_disconnect_before_commit_is_not_committed(engine, outcomes_table, tmp_path):
    with ReplyFailureRelay(engine, b"marker", "disconnect") as relay:
        assert get_write_error(tmp_path, relay.url).startswith("The write was not committed")
    assert engine.run_sql("SELECT text FROM outcomes") == []


@run_on_engines("postgres", "mysql", "mariadb")
def test_rolled_back_write_reports_only_the_database_error(engine, outcomes_table, tmp_path):
    assert (
        get_write_error(tmp_path, engine.get_url(), f"{INSERT_SQL}; {INSERT_SQL}")
        .lower()
        .startswith("dupl")
    )


def test_failed_commit_reports_only_the_database_error(postgres, tmp_path):
    postgres.run_sql("CREATE TABLE outcomes (text text UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    error = get_write_error(tmp_path, postgres.get_url(), f"{INSERT_SQL}; {INSERT_SQL}")
    postgres.run_sql("DROP TABLE outcomes")
    assert error.startswith("duplicate key")


@run_on_engines("mysql", "mariadb")
def test_non_transactional_effects_are_reported(engine, outcomes_table, tmp_path):
    engine.run_sql("""
        CREATE TABLE outcome_log (text varchar(20)) ENGINE = MyISAM;
        DELIMITER //
        CREATE PROCEDURE commit_early(value text)
            BEGIN INSERT INTO outcomes VALUES (value); COMMIT; INSERT INTO outcomes VALUES (value);
            END//
    """)
    assert UNKNOWN_OUTCOME in get_write_error(
        tmp_path, engine.get_url(), "CALL commit_early(:text)"
    )
    engine.run_sql("""DELETE FROM outcomes; CREATE TRIGGER log_outcome AFTER INSERT ON outcomes
                  FOR EACH ROW INSERT INTO outcome_log VALUES (NEW.text)""")
    assert UNKNOWN_OUTCOME in get_write_error(
        tmp_path, engine.get_url(), f"{INSERT_SQL}; {INSERT_SQL}"
    )
    with ReplyFailureRelay(engine, b"marker", "disconnect") as relay:
        assert UNKNOWN_OUTCOME in get_write_error(tmp_path, relay.url)
    assert engine.run_sql("SELECT count(*) FROM outcome_log") == [["2"]]
    engine.run_sql("DROP TABLE outcome_log; DROP PROCEDURE commit_early")


class WriteStatuses:
    """Yields 200 until the write is submitted, and then the values of `statuses`."""

    def __init__(self, statuses):
        self.statuses, self.statements = statuses, []

    def __next__(self):
        return next(self.statuses, 200) if "INSERT" in str(self.statements) else 200


@pytest.mark.parametrize(
    "statuses", [[502], [200, 500], [200, UNREADABLE], [200, WITHHELD]], ids=str
)
def test_lost_trino_reply_is_an_unknown_outcome(trino, tmp_path, statuses):
    trino.run_sql("CREATE TABLE IF NOT EXISTS memory.default.outcomes (text varchar)")
    sql = "INSERT INTO memory.default.outcomes VALUES (:text)"
    write_statuses = WriteStatuses(iter(statuses))
    with TrinoProxy(trino, write_statuses) as proxy:
        write_statuses.statements = proxy.statements
        error = get_write_error(
            tmp_path, proxy.url, sql, timeout=15 if WITHHELD in statuses else 60
        )
    assert UNKNOWN_OUTCOME in error
    assert sum("INSERT" in statement for statement in proxy.statements) == 1


def test_trino_write_that_never_ran_is_not_an_unknown_outcome(trino, tmp_path):
    trino.run_sql("CREATE TABLE IF NOT EXISTS memory.default.outcomes (text varchar)")
    sql = "INSERT INTO memory.default.outcomes VALUES (CAST(CAST(:text AS int) AS varchar))"
    assert UNKNOWN_OUTCOME not in get_write_error(tmp_path, trino.get_url(), sql)
    assert UNKNOWN_OUTCOME not in get_write_error(
        tmp_path, f"trino://admin@127.0.0.1:{find_free_port()}", sql
    )
    write_statuses = WriteStatuses(itertools.repeat(403))
    with TrinoProxy(trino, write_statuses) as proxy:
        write_statuses.statements = proxy.statements
        assert "not committed" in get_write_error(tmp_path, proxy.url, sql)

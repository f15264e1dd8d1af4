"""`password_command`, with a script that prints the file `token` and counts its runs."""

import json
import subprocess
from pathlib import Path

import pytest

from databases.host import Host, get_load_error, run_on_engines
from databases.mock_servers import CleartextMySql
from databases.test_connections import ENCODED_PASSWORD, get_url_with_password
from harness.engines import (
    PASSWORD,
    Engine,
    Postgres,
    Trino,
    create_certificate,
    create_jwt,
    wait_until,
)
from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS


def write_config(directory: Path, url: str, token: str, command: object = ("./print",)) -> str:
    script = directory / "print"
    script.write_text("#!/bin/sh\necho >> runs\n/bin/cat token >&2\n/bin/cat ${1:-token}\n")
    script.chmod(0o700)
    (directory / "token").write_text(f"{token}\n")
    file = directory / "tercet.toml"
    lines = [f"url = '{url}'", "ad_hoc = true", f"password_command = {json.dumps(command)}"]
    file.write_text("\n".join(["[databases.db]", *lines, ""]))
    return str(file)


def count_runs(directory: Path) -> int:
    return len((directory / "runs").read_text())


def get_url_without_password(engine: Engine) -> str:
    url = get_url_with_password(engine).replace(f":{ENCODED_PASSWORD}", "")
    return url + ("?SSLVerification=NONE" if engine.name == "trino" else "")


def run_tercet(*arguments: str) -> str:
    command = [get_program_path("tercet"), "--log=trace", *arguments]
    completed = subprocess.run(command, capture_output=True, text=True, env={})
    return completed.stdout + completed.stderr


def test_command_runs_again_only_after_a_rejection(engine: Engine, tmp_path: Path) -> None:
    with Host(write_config(tmp_path, get_url_without_password(engine), "expired")) as host:
        error = host.get_query_error("SELECT 1")
        assert "password_command" in error
        assert "expired" not in error
        (tmp_path / "token").write_text(PASSWORD)
        (tmp_path / "runs").write_text("")
        for _ in [host.start_query("SELECT 1") for _ in range(8)]:
            reply = json.loads(host.process.receive_queue.get(timeout=TIMEOUT_SECONDS))
            assert reply["result"]["structuredContent"]["rows"] == [[1]]
        assert count_runs(tmp_path) == 1


@run_on_engines("mariadb")
def test_cancellation_renews_an_expired_password(engine: Engine, tmp_path: Path) -> None:
    engine.run_sql("CREATE USER rotated IDENTIFIED BY 'first'")
    config = write_config(tmp_path, f"mariadb://rotated@127.0.0.1:{engine.port}", "first")
    with Host(config, "--timeout=600") as host:
        request_id = host.start_query("SELECT sleep(597)")
        wait_until(lambda: "sleep(597)" in engine.get_running_statements())
        engine.run_sql("ALTER USER rotated IDENTIFIED BY 'second'")
        (tmp_path / "token").write_text("second")
        host.cancel_request(request_id)
        wait_until(lambda: "sleep(597)" not in engine.get_running_statements())
        assert count_runs(tmp_path) == 2
    engine.run_sql("DROP USER rotated")


def test_trino_url_without_a_user_sends_a_token(trino: Trino, tmp_path: Path) -> None:
    url = f"trino://127.0.0.1:{trino.tls_port}?SSLVerification=NONE"
    with Host(write_config(tmp_path, url, create_jwt("ada"))) as host:
        assert host.get_rows("SELECT current_user") == [["ada"]]


def test_mysql_sends_a_cleartext_token_only_over_tls(tmp_path: Path) -> None:
    token = "db.invalid:3306/?Action=connect&X-Amz-Signature=" + "0f" * 900
    stem = create_certificate(tmp_path, "server").with_suffix("")
    with CleartextMySql(str(stem)) as server:
        for option, reason, tokens in [
            ("ssl-mode=DISABLED", "insecure without TLS", []),
            ("allowCleartextPasswords=false", "which the URL forbids", []),
            ("ssl-mode=REQUIRED", "Access denied for [redacted]", [token]),
        ]:
            with Host(write_config(tmp_path, f"{server.url}?{option}", token)) as host:
                assert reason in host.get_query_error("SELECT 1")
            assert server.tokens == tokens


def test_commands_use_the_output_and_never_print_it(postgres: Postgres, tmp_path: Path) -> None:
    url = get_url_without_password(postgres)
    config = write_config(tmp_path, url, PASSWORD, "./print 'token'")
    for arguments, expected in [
        (["call", "run_sql_query", "query=SELECT 40 + 2", "--from", config], "42"),
        (["check", config], "administrator"),
        (["grants", config], "GRANT"),
    ]:
        output = run_tercet(*arguments)
        assert expected in output
        assert PASSWORD not in output


def test_edit_replaces_the_command(postgres: Postgres, tmp_path: Path) -> None:
    url = get_url_without_password(postgres)
    (tmp_path / "valid token").write_text(PASSWORD)
    with Host(write_config(tmp_path, url, "expired"), FILE="valid token") as host:
        assert "authentication failed" in host.get_query_error("SELECT 1")
        write_config(tmp_path, url, "expired", "/bin/cat ${FILE}")
        wait_until(lambda: not host.call_tool("run_sql_query", query="SELECT 1").get("isError"))


def test_directory_hides_the_files_of_the_command(tmp_path: Path) -> None:
    config = write_config(tmp_path, "postgres://me@db.invalid/shop", "a", ["cat", "a.txt"])
    for name in ["a.txt", "b.txt"]:
        (tmp_path / name).write_text("text")
    with Host(config, str(tmp_path)) as host:
        assert host.get_result("resources/read", uri=f"file:///{tmp_path.name}/b.txt")["contents"]
        host.get_rpc_error("resources/read", uri=f"file:///{tmp_path.name}/a.txt")


@pytest.mark.parametrize(
    ("url", "command", "extra_line", "reason"),
    [
        ("postgres://me@db.invalid", [], "", "name of its program"),
        ("postgres://me@db.invalid", "pass show db | head -1", "", "No shell"),
        ("postgres://me@db.invalid", "print 'a", "", "unclosed quote"),
        ("postgres://me@db.invalid", ["${UNSET}"], "", "UNSET"),
        ("postgres://me@db.invalid", ["print"], "password = 'a'", "either `password` or"),
        ("trino://me@db.invalid?SSL=false", ["print"], "", "SSL=true"),
        ("demo:shop", ["print"], "", "on a server"),
    ],
)
def test_invalid_command_is_rejected_at_load(
    tmp_path: Path, url: str, command: object, extra_line: str, reason: str
) -> None:
    config = Path(write_config(tmp_path, url, "a", command))
    config.write_text(config.read_text() + extra_line)
    assert reason in get_load_error(str(config))

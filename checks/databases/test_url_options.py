"""The effect of other clients' URL options, and certificates that only OpenSSL accepts."""

import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from databases.host import Host, run_on_engines, select_for_engine, write_entry_config
from databases.relay import TlsFailureRelay
from databases.test_connections import try_connection
from harness.engines import Engine, Postgres, Trino, create_certificate
from harness.processes import run_command


def create_version_1_certificate(directory: Path, name: str) -> Path:
    """Writes NAME.pem and NAME.key, signed by `authority`, and returns the path of the former."""
    stem, authority = directory / name, directory / "authority"
    # Before OpenSSL 3.2, each certificate without extensions is version 1.
    usage = subprocess.run(["openssl", "req", "-help"], capture_output=True, text=True)
    flag = "-x509v1" if "-x509v1" in usage.stdout + usage.stderr else "-x509"
    command = ["openssl", "req", flag, "-config", "/dev/null", "-newkey", "rsa:2048", "-nodes"]
    command += ["-subj", f"/CN={name}", "-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
    run_command([*command, "-keyout", f"{stem}.key", "-out", f"{stem}.pem"])
    assert "Version: 1" in run_command(["openssl", "x509", "-text", "-in", f"{stem}.pem"])
    return stem.with_suffix(".pem")


@pytest.fixture(scope="module")
def private_server() -> Iterator[Postgres]:
    """A server that a test may reconfigure."""
    with Postgres() as server:
        yield server


def test_server_settings_take_effect(postgres: Postgres) -> None:
    options = "search_path=it's,public&statement_timeout=1min&TimeZone=Asia/Tokyo&sslsni=1"
    sql = "SELECT current_setting('search_path'), current_setting('TimeZone'), count(*) FROM genre"
    with Host(f"{postgres.get_url()}?{options}") as host:
        assert host.get_rows(sql) == [["it's,public", "Asia/Tokyo", 25]]
    with Host(f"{postgres.get_url()}?statement_timeout=200") as host:
        assert "statement timeout" in host.get_query_error("SELECT pg_sleep(20)")


def test_read_only_option_rejects_a_declared_write(postgres: Postgres, tmp_path: Path) -> None:
    url, sql = f"{postgres.get_url()}?readOnly=true", "UPDATE genre SET name = name"
    with Host(write_entry_config(tmp_path, url, sql, writes=True)) as host:
        assert "read-only" in host.get_tool_error("entry")


@run_on_engines("postgres", "mariadb")
def test_socket_timeout_limits_a_call(engine: Engine) -> None:
    value, sql = select_for_engine(
        engine, postgres=("0.3", "SELECT pg_sleep(20)"), mysql=("300", "SELECT sleep(20)")
    )
    with Host(f"{engine.get_url()}?socketTimeout={value}") as host:
        assert "time limit of 0.3 s" in host.get_query_error(sql)


@run_on_engines("postgres", "mariadb")
def test_tls_version_takes_effect(engine: Engine) -> None:
    option, sql = select_for_engine(
        engine,
        postgres=(
            "ssl_max_protocol_version",
            "SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        ),
        mysql=("tlsVersions", "SHOW SESSION STATUS LIKE 'Ssl_version'"),
    )
    for version in ["TLSv1.2", "TLSv1.3"]:
        with Host(f"{engine.get_url()}?{option}={version}") as host:
            assert version in str(host.get_rows(sql))


def test_server_requirements_are_enforced(postgres: Postgres) -> None:
    url = postgres.get_url()
    for option in [
        "target_session_attrs=read-write",
        "targetServerType=preferSecondary",
        "require_auth=scram-sha-256",
    ]:
        assert try_connection(f"{url}?{option}") == "ok"
    assert "target_session_attrs=standby" in try_connection(f"{url}?target_session_attrs=standby")
    assert "require_auth forbids" in try_connection(url, PGREQUIREAUTH="md5")
    assert "UnknownIssuer" in try_connection(f"{url}?sslaccept=strict")
    assert "UnknownIssuer" in try_connection(f"{url}?sslsni=0&ssl")


def test_requiressl_overrides_the_mode_variable(postgres: Postgres) -> None:
    sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    with Host(f"{postgres.get_url()}?requiressl=1", PGSSLMODE="disable") as host:
        assert host.get_rows(sql) == [[True]]


def test_unknown_issuer_error_names_the_option(postgres: Postgres) -> None:
    assert "sslrootcert" in try_connection(f"{postgres.get_url()}?sslmode=verify-full")


def test_only_prefer_continues_after_a_tls_failure(postgres: Postgres) -> None:
    with TlsFailureRelay(postgres) as relay:
        assert try_connection(f"{relay.url}?sslmode=prefer") == "ok"
        for option in ["sslmode=require", f"sslrootcert={postgres.ca_certificate}"]:
            assert "HandshakeFailure" in try_connection(f"{relay.url}?{option}")


def test_version_1_client_certificate_is_accepted(private_server: Postgres) -> None:
    server = private_server
    server.run_sql(f"ALTER SYSTEM SET ssl_ca_file = '{server.ca_certificate}'; CREATE USER ada")
    rules = server.directory / "data" / "pg_hba.conf"
    rules.write_text("hostssl all ada 127.0.0.1/32 cert\n" + rules.read_text())
    server.stop()
    server.start()
    certificate = create_version_1_certificate(server.directory, "ada")
    url = f"postgres://ada@127.0.0.1:{server.port}/chinook?sslkey={server.directory}/ada.key"
    assert try_connection(f"{url}&sslcert={certificate}") == "ok"
    other_certificate = create_certificate(server.directory, "other", "authority")
    assert "ada.key is not the key of" in try_connection(f"{url}&sslcert={other_certificate}")


def test_version_1_server_certificate_error_names_a_working_command(
    private_server: Postgres,
) -> None:
    server, directory = private_server, private_server.directory
    certificate = create_version_1_certificate(directory, "localhost")
    key, owner = certificate.with_suffix(".key"), directory.stat()
    run_command(["chown", str(owner.st_uid), str(key)])
    server.stop()
    server.start(certificate="localhost")
    url = server.get_url().replace("127.0.0.1", "localhost")
    verified_url = f"{url}?sslmode=verify-full&sslrootcert={server.ca_certificate}"
    assert try_connection(f"{url}?sslmode=require") == "ok"
    error = try_connection(verified_url)
    assert f"{server.ca_certificate}, because it is X.509 version 1" in error

    files = {"server.key": key, "server.crt": certificate, "ca.key": directory / "authority.key"}
    words = shlex.split(re.findall("openssl .*", error)[0])
    run_command([str(files.get(word, word)) for word in words])
    server.stop()
    server.start(certificate="localhost")
    assert try_connection(verified_url) == "ok"


def test_self_signed_certificate_error_names_a_working_command(private_server: Postgres) -> None:
    server = private_server
    key, certificate = server.directory / "server.key", server.directory / "server.pem"
    command = ["openssl", "req", "-x509", "-subj", "/CN=localhost"]
    run_command([*command, "-key", str(key), "-out", str(certificate)])
    server.stop()
    server.start()
    url = server.get_url().replace("127.0.0.1", "localhost")
    url += f"?sslmode=verify-full&sslrootcert={certificate}"
    error = try_connection(url)
    assert "has no subject alternative name" in error

    files = {"server.key": key, "server.crt": certificate}
    words = shlex.split(re.findall("openssl .*", error)[0])
    run_command([str(files.get(word, word)) for word in words])
    server.stop()
    server.start()
    assert try_connection(url) == "ok"


def test_trino_options_take_effect(trino: Trino) -> None:
    url = f"trino://admin@127.0.0.1:{trino.port}?catalog=tpch&schema=tiny&applicationNamePrefix=a-"
    with Host(f"{url}&extraCredentials=a:b&traceToken=t&locale=en&roles=system:all") as host:
        assert host.get_rows("SELECT count(*) FROM region") == [[5]]
    assert trino.run_sql("SELECT 1 FROM system.runtime.queries WHERE source = 'a-tercet'")

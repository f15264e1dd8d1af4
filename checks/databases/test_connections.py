"""URLs, passwords, TLS, and server restarts."""

import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from databases.host import Host, run_on_engines, select_for_engine
from harness.engines import PASSWORD, Engine, MySql, Postgres, Trino, create_certificate
from harness.paths import get_data_path, get_program_path

ENCODED_PASSWORD = quote(PASSWORD, safe="")


def get_url_with_password(engine: Engine) -> str:
    """Returns a URL that includes the password. Trino accepts a password only over TLS."""
    if isinstance(engine, Trino):
        return f"trino://admin:{ENCODED_PASSWORD}@127.0.0.1:{engine.tls_port}/tpch"
    return engine.get_url()


def try_connection(url: str, **variables: str) -> str:
    """Runs a query on `url`, and returns `ok` or the error message."""
    with Host(url, **variables) as host:
        result = host.call_tool("run_sql_query", query="SELECT 1")
    return str(result["content"][0]["text"]) if result.get("isError") else "ok"


def test_password_is_accepted_from_each_source(engine: Engine) -> None:
    url = get_url_with_password(engine) + (
        "?SSLVerification=NONE" if engine.name == "trino" else ""
    )
    variable = select_for_engine(
        engine, postgres="PGPASSWORD", mysql="MYSQL_PWD", trino="TRINO_PASSWORD"
    )
    base_url = url.replace(f":{ENCODED_PASSWORD}", "")
    assert try_connection(url) == "ok"
    assert try_connection(url.replace(ENCODED_PASSWORD, PASSWORD)) == "ok"
    assert (
        try_connection(f"{base_url}{'&' if '?' in base_url else '?'}password={ENCODED_PASSWORD}")
        == "ok"
    )
    assert try_connection(base_url, **{variable: PASSWORD}) == "ok"
    assert "unavailable" in try_connection(base_url)


def test_wrong_password_is_not_printed(engine: Engine) -> None:
    url = get_url_with_password(engine).replace(ENCODED_PASSWORD, "hunter2")
    url += "?SSLVerification=NONE" if engine.name == "trino" else ""
    command = [
        get_program_path("tercet"),
        "--log=trace",
        "call",
        "run_sql_query",
        "query=SELECT 1",
        "--from",
        url,
    ]
    completed = subprocess.run(command, capture_output=True, text=True, env={})
    output = completed.stdout + completed.stderr
    assert (
        select_for_engine(
            engine, postgres="authentication failed", mysql="Access denied", trino="401"
        )
        in output
    )
    assert "hunter2" not in output


def test_certificate_verification_follows_the_url(engine: Engine) -> None:
    verify_full, verify_ca, ca_option = select_for_engine(
        engine,
        postgres=("sslmode=verify-full", "sslmode=verify-ca", "sslrootcert"),
        mysql=("ssl-mode=VERIFY_IDENTITY", "ssl-mode=VERIFY_CA", "ssl-ca"),
        trino=("SSL=true", "SSLVerification=CA", "SSLTrustStorePath"),
    )
    address_url = get_url_with_password(engine)
    hostname_url = address_url.replace("127.0.0.1", "localhost")
    assert (
        try_connection(f"{hostname_url}?{verify_full}&{ca_option}={engine.ca_certificate}") == "ok"
    )
    assert (
        try_connection(f"{hostname_url}?{verify_full}", SSL_CERT_FILE=str(engine.ca_certificate))
        == "ok"
    )
    assert try_connection(f"{address_url}?{verify_ca}&{ca_option}={engine.ca_certificate}") == "ok"
    assert "not valid for name" in try_connection(
        f"{address_url}?{verify_full}&{ca_option}={engine.ca_certificate}"
    )
    assert "UnknownIssuer" in try_connection(
        f"{hostname_url}?{verify_ca}&{ca_option}={engine.untrusted_certificate}"
    )
    assert "UnknownIssuer" in try_connection(
        f"{hostname_url}?{ca_option}={engine.untrusted_certificate}"
    )
    assert "UnknownIssuer" in try_connection(f"{hostname_url}?{verify_full}")


@run_on_engines("postgres", "mysql", "mariadb")
def test_tls_is_used_unless_disabled(engine: Engine) -> None:
    disable_option, sql = select_for_engine(
        engine,
        postgres=(
            "sslmode=disable",
            "SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        ),
        mysql=("ssl-mode=DISABLED", "SHOW SESSION STATUS LIKE 'Ssl_version'"),
    )
    for options, is_encrypted in [(disable_option, False), ("", True)]:
        if isinstance(engine, MySql):
            engine.run_sql(
                "FLUSH PRIVILEGES"
            )  # Forces full authentication instead of the cached path.
        with Host(f"{engine.get_url()}?{options}") as host:
            assert ("TLS" in str(host.get_rows(sql))) == is_encrypted


@run_on_engines("postgres", "mysql", "mariadb")
def test_unix_socket_connection(engine: Engine) -> None:
    url = select_for_engine(
        engine,
        postgres=f"postgresql:///chinook?host={engine.directory}&port={engine.port}&user=postgres",
        mysql=f"mysql://root@localhost/Chinook?socket={engine.directory}/socket",
    )
    assert try_connection(url) == "ok"


def test_libpq_variables_and_password_file(postgres: Postgres, tmp_path: Path) -> None:
    password_file = tmp_path / ".pgpass"
    password_file.write_text(f"*:1:*:*:wrong\n127.0.0.1:{postgres.port}:*:postgres:{PASSWORD}\n")
    password_file.chmod(0o600)
    variables = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGUSER": "postgres"}
    variables |= {"PGDATABASE": "chinook", "PGOPTIONS": "-c work_mem=5MB", "HOME": str(tmp_path)}
    with Host("postgresql://", **variables) as host:
        sql = "SELECT current_database(), current_setting('work_mem')"
        assert host.get_rows(sql) == [["chinook", "5MB"]]
    assert "UnknownIssuer" in try_connection(postgres.get_url(), PGSSLMODE="verify-full")


@pytest.mark.parametrize("method", ["md5", "password", "cert"])
def test_postgres_authentication_methods(method: str) -> None:
    with Postgres() as server:
        server.run_sql(f"ALTER SYSTEM SET ssl_ca_file = '{server.ca_certificate}'")
        server.run_sql(f"SET password_encryption = md5; CREATE USER ada PASSWORD '{PASSWORD}'")
        rules = f"local all all trust\nhostssl all ada 127.0.0.1/32 {method}\n"
        (server.directory / "data" / "pg_hba.conf").write_text(rules)
        server.stop()
        server.start()
        hosts = f"{quote(str(server.directory / 'none'), safe='')},127.0.0.1:{server.port}"
        url = f"postgres://ada@{hosts}/chinook"
        certificate = create_certificate(server.directory, "ada", "authority")
        tls_options = f"sslcert={certificate}&sslkey={certificate.with_suffix('.key')}"
        assert "unavailable" in try_connection(url)
        assert (
            try_connection(
                f"{url}?{tls_options if method == 'cert' else f'password={ENCODED_PASSWORD}'}"
            )
            == "ok"
        )


@run_on_engines("mysql", "mariadb")
def test_mysql_client_certificate(engine: Engine) -> None:
    engine.run_sql("CREATE USER ada REQUIRE SUBJECT '/CN=ada'")
    certificate = create_certificate(engine.directory, "ada", "authority")
    url = f"mysql://ada@127.0.0.1:{engine.port}"
    assert "Access denied" in try_connection(url)
    tls_options = f"ssl-cert={certificate}&ssl-key={certificate.with_suffix('.key')}"
    assert try_connection(f"{url}?{tls_options}") == "ok"
    engine.run_sql("DROP USER ada")


@pytest.mark.parametrize("plugin", ["caching_sha2_password", "sha256_password"])
def test_mysql_authentication_plugins(mysql: MySql, plugin: str) -> None:
    mysql.run_sql(f"CREATE USER ada IDENTIFIED WITH {plugin} BY '{PASSWORD}'")
    for options in ["ssl-mode=DISABLED", "ssl-mode=REQUIRED", f"socket={mysql.directory}/socket"]:
        mysql.run_sql("FLUSH PRIVILEGES")
        url = f"mysql://ada:{ENCODED_PASSWORD}@127.0.0.1:{mysql.port}?{options}"
        assert "Access denied" in try_connection(url.replace(ENCODED_PASSWORD, "wrong"))
        assert try_connection(url) == "ok"
    mysql.run_sql("DROP USER ada")


def test_unsupported_authentication_plugin_is_named(mariadb: MySql) -> None:
    mariadb.run_sql("INSTALL SONAME 'auth_ed25519'")
    mariadb.run_sql("CREATE USER ada IDENTIFIED VIA ed25519 USING PASSWORD('a')")
    error = try_connection(f"mariadb://ada:a@127.0.0.1:{mariadb.port}")
    assert "client_ed25519, which is not supported" in error
    mariadb.run_sql("DROP USER ada")


@run_on_engines("postgres", "mysql")
def test_tls_options_of_other_drivers(engine: Engine) -> None:
    unverified_options, verified_options = select_for_engine(
        engine,
        postgres=(["ssl=require", "sslmode=no-verify"], ["ssl=true", "ssl=verify-full"]),
        mysql=(
            ["sslaccept=accept_invalid_certs", 'ssl={"rejectUnauthorized":false}', "useSSL=true"],
            ["sslaccept=strict", 'ssl={"rejectUnauthorized":true}', "tls=true"],
        ),
    )
    for option in unverified_options:
        assert try_connection(f"{engine.get_url()}?{option}") == "ok"
    for option in verified_options:
        assert "UnknownIssuer" in try_connection(f"{engine.get_url()}?{option}")


def test_one_process_serves_every_engine(
    postgres: Postgres, mysql: MySql, mariadb: MySql, trino: Trino
) -> None:
    urls = [engine.get_url() for engine in [postgres, mysql, mariadb, trino]]
    tables = {"postgresql-chinook": "track", "trino-chinook": "track", "chinook-chinook": "Track"}
    tables |= {"mysql-Chinook": "Track", "mariadb-Chinook": "Track"}
    with Host(*urls, str(get_data_path("chinook/chinook.sqlite"))) as host:
        for name, table in tables.items():
            assert host.get_rows(f"SELECT count(*) FROM {table}", database=name) == [[3503]]
            assert f"TABLE {table} " in host.describe_schema(filter="track", database=name)


def test_postgres_never_downgrades_requested_security() -> None:
    with Postgres() as server:
        url = server.get_url().replace("127.0.0.1", "localhost")
        assert try_connection(f"{url}?channel_binding=require") == "ok"
        assert "channel binding" in try_connection(f"{url}?channel_binding=require&sslmode=disable")
        server.stop()
        server.start(certificate="stranger")
        assert (
            try_connection(f"{url}?sslmode=verify-full&sslrootcert={server.untrusted_certificate}")
            == "ok"
        )
        assert "certificate" in try_connection(
            f"{url}?sslmode=require&sslrootcert={server.ca_certificate}"
        )
        server.stop()
        server.start(certificate=None)
        assert try_connection(url) == "ok"
        assert try_connection(f"{url}?ssl=disable") == "ok"
        assert "no TLS" in try_connection(f"{url}?sslmode=require")
        assert "no TLS" in try_connection(f"{url}?sslmode=disable&ssl=require")


@run_on_engines("postgres", "mysql", "mariadb")
def test_unavailable_database_does_not_block_others(engine: Postgres | MySql) -> None:
    name = select_for_engine(engine, postgres="postgresql-chinook", mysql="Chinook")
    other_name = select_for_engine(engine, postgres="chinook-chinook", mysql="chinook")
    engine.stop()
    with Host(engine.get_url(), str(get_data_path("chinook/chinook.sqlite"))) as host:
        try:
            assert f"unavailable: 127.0.0.1:{engine.port}" in host.get_query_error(
                "SELECT 1", database=name
            )
            assert host.get_rows("SELECT 1", database=other_name) == [[1]]
        finally:
            engine.start()
        assert host.get_rows("SELECT 1", database=name) == [[1]]
        engine.stop()
        engine.start()
        assert host.get_rows("SELECT 1", database=name) == [[1]]

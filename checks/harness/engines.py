"""Real database servers on loopback, each with Chinook, TLS and an administrator's password."""

import base64
import hashlib
import hmac
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from harness.paths import get_data_path
from harness.processes import TIMEOUT_SECONDS, run_command

PASSWORD = "a#b@c/%d"
SIGNING_KEY = b"the key that signs Trino's tokens"
Rows = list[list[str | None]]


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "the condition is still false after the timeout"
        time.sleep(0.05)


def create_certificate(directory: Path, name: str, ca_name: str | None = None) -> Path:
    """Writes NAME.pem and NAME.key, and returns the path of the former.

    The certificate is signed by the CA `ca_name`. Without `ca_name` it is a self-signed CA.
    """
    path = directory / name
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    command += ["-keyout", f"{path}.key", "-out", f"{path}.pem"]
    command += ["-addext", "subjectAltName=DNS:localhost"]
    if ca_name:
        command += ["-CA", f"{directory / ca_name}.pem", "-CAkey", f"{directory / ca_name}.key"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    run_command(command)
    return path.with_suffix(".pem")


class Engine(ABC):
    """A database server that runs for the duration of a `with` block."""

    name: str
    # The account to run the server as, if it cannot run as root.
    os_user: str | None = None

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="tercet-"))
        self.port = find_free_port()
        self._processes: list[subprocess.Popen[bytes]] = []
        try:
            self.ca_certificate = create_certificate(self.directory, "authority")
            self.untrusted_certificate = create_certificate(self.directory, "stranger")
            create_certificate(self.directory, "server", "authority")
            for path in [self.directory, *self.directory.iterdir()] if self.os_user else []:
                shutil.chown(path, self.os_user or "")
            self.provision()
        except BaseException:
            print(*(log.read_text() for log in self.directory.glob("*.log")))
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.directory)

    @abstractmethod
    def provision(self) -> None:
        """Creates the data directory, starts the server and loads Chinook."""

    @abstractmethod
    def get_url(self) -> str:
        """Returns the administrator's URL for the Chinook database."""

    @abstractmethod
    def run_sql(self, sql: str) -> Rows:
        """Runs `sql` as the administrator without Tercet, and returns the rows."""

    @abstractmethod
    def get_running_statements(self) -> str:
        """Returns the text of the statements that the server is executing."""

    def stop(self) -> None:
        while self._processes:
            process = self._processes.pop()
            self.terminate_process(process)
            process.wait()

    def terminate_process(self, process: subprocess.Popen[bytes]) -> None:
        process.terminate()

    def spawn_process(self, *command: str) -> subprocess.Popen[bytes]:
        with (self.directory / "server.log").open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                user=self.os_user,
                cwd="/",
            )
        self._processes.append(process)
        return process

    def run_to_completion(self, *command: str) -> None:
        self.spawn_process(*command)
        assert self._processes.pop().wait() == 0, f"{command} failed"

    def wait_until_ready(self, sql: str = "SELECT 1") -> None:
        def is_ready() -> bool:
            assert all(process.poll() is None for process in self._processes), f"{self.name} exited"
            try:
                return bool(self.run_sql(sql))
            except (AssertionError, OSError):
                return False

        wait_until(is_ready)


def _parse_rows(output: str) -> Rows:
    lines = output.splitlines()
    return [[None if cell == "NULL" else cell for cell in line.split("\t")] for line in lines]


class Postgres(Engine):
    name = "postgres"
    os_user = "nobody" if os.geteuid() == 0 else None

    def provision(self) -> None:
        self.run_to_completion(
            *self.build_command("initdb"),
            *["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C"],
            *["--auth-local=trust", "--auth-host=scram-sha-256", f"{self.directory}/data"],
        )
        self._database = "postgres"
        self.start()
        self.run_sql(f"ALTER USER postgres PASSWORD '{PASSWORD}';")
        self.run_sql(get_data_path("chinook/postgresql.sql").read_text(encoding="utf-8-sig"))
        self._database = "chinook"

    def start(self, certificate: str | None = "server") -> None:
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "fsync=off"]
        settings += [f"unix_socket_directories={self.directory}"]
        if certificate:
            stem = self.directory / certificate
            settings += ["ssl=on", f"ssl_cert_file={stem}.pem", f"ssl_key_file={stem}.key"]
        self.spawn_process(
            *self.build_command("postgres"),
            *["-D", f"{self.directory}/data", *(f"--{setting}" for setting in settings)],
        )
        self.wait_until_ready()

    def build_command(self, program: str) -> list[str]:
        """Returns the start of a command line that runs one of the server's programs."""
        return [program]

    def terminate_process(self, process: subprocess.Popen[bytes]) -> None:
        process.send_signal(2)  # SIGTERM would wait for every client to disconnect.

    def get_url(self) -> str:
        return f"postgres://postgres:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/chinook"

    def run_sql(self, sql: str) -> Rows:
        connection_string = (
            f"host={self.directory} port={self.port} user=postgres dbname={self._database}"
        )
        options = ["-XqAt", "-F\t", "-Pnull=NULL", "-vON_ERROR_STOP=1"]
        return _parse_rows(
            run_command(["psql", *options, f"{connection_string} client_encoding=UTF8"], sql)
        )

    def get_running_statements(self) -> str:
        return str(self.run_sql("SELECT query FROM pg_stat_activity WHERE state = 'active'"))


class LatestPostgres(Postgres):
    """The newest PostgreSQL on conda-forge."""

    os_user = None

    def build_command(self, program: str) -> list[str]:
        # The server does not run as root, and another account may be unable to read the cache.
        prefix = ["unshare", "--map-user=65534"] if os.geteuid() == 0 else []
        return [*prefix, f"{os.environ['LATEST_POSTGRES_DIRECTORY']}/{program}"]


class Cockroach(Engine):
    """One CockroachDB node in memory, without Chinook, TLS, passwords or telemetry."""

    name = "cockroach"

    def provision(self) -> None:
        self.spawn_process(
            *["env", "COCKROACH_SKIP_ENABLING_DIAGNOSTIC_REPORTING=true"],
            *["COCKROACH_SKIP_UPDATE_CHECK=true", os.environ["COCKROACH_PROGRAM"]],
            *["start-single-node", "--insecure", "--store=type=mem,size=1GiB"],
            *[f"--listen-addr=127.0.0.1:{self.port}", f"--http-addr=127.0.0.1:{find_free_port()}"],
            f"--temp-dir={self.directory}",
        )
        self.wait_until_ready()

    def terminate_process(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()

    def get_url(self) -> str:
        return f"postgres://root@127.0.0.1:{self.port}/defaultdb"

    def run_sql(self, sql: str) -> Rows:
        options = ["-XqAt", "-F\t", "-Pnull=NULL", "-vON_ERROR_STOP=1"]
        return _parse_rows(run_command(["psql", *options, self.get_url()], sql))

    def get_running_statements(self) -> str:
        return str(self.run_sql("SELECT query FROM [SHOW QUERIES]"))


class PgBouncer:
    """A pooler in transaction mode, with one server connection for each database."""

    def __init__(self, server: Postgres, user: str, password: str) -> None:
        self.port = find_free_port()
        users, self._config = (
            server.directory / "pgbouncer.users",
            server.directory / "pgbouncer.ini",
        )
        users.write_text(f'"{user}" "{password}"\n')
        settings = ["[databases]", f"* = host=127.0.0.1 port={server.port}", "[pgbouncer]"]
        settings += ["listen_addr = 127.0.0.1", f"listen_port = {self.port}", "unix_socket_dir ="]
        settings += ["auth_type = scram-sha-256", f"auth_file = {users}"]
        settings += ["pool_mode = transaction", "default_pool_size = 1", ""]
        self._config.write_text("\n".join(settings))
        self._os_user = server.os_user

    def __enter__(self) -> Self:
        def is_listening() -> bool:
            assert self._process.poll() is None, "pgbouncer exited"
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", self.port)) == 0

        command = ["pgbouncer", "--quiet", str(self._config)]
        self._process = subprocess.Popen(command, user=self._os_user, cwd="/")
        wait_until(is_listening)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()


class MySql(Engine):
    name = "mysql"
    server_program, client_program = "mysqld", "mysql"
    extra_options: tuple[str, ...] = ("--mysqlx=off", "--skip-log-bin")

    def provision(self) -> None:
        self._options = ["--no-defaults", f"--datadir={self.directory}/data"]
        self._options += ["--user=root"] if os.geteuid() == 0 else []
        self.initialize_data_directory()
        self._database_arguments: list[str] = []
        self.start()
        self.run_sql(get_data_path("chinook/mysql.sql").read_text(encoding="utf-8-sig"))
        self.run_sql(f"CREATE USER admin IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO admin")
        self._database_arguments = ["Chinook"]

    def initialize_data_directory(self) -> None:
        self.run_to_completion(self.server_program, *self._options, "--initialize-insecure")

    def start(self) -> None:
        # File access is unrestricted, so that only Tercet's guard can block it.
        settings = ["secure-file-priv=", "max-allowed-packet=256M", "bind-address=127.0.0.1"]
        settings += [f"port={self.port}", f"socket={self.directory}/socket"]
        settings += [
            f"ssl-cert={self.directory}/server.pem",
            f"ssl-key={self.directory}/server.key",
        ]
        settings += [f"ssl-ca={self.ca_certificate}"]
        settings += ["innodb-flush-log-at-trx-commit=0", "character-set-server=utf8mb4"]
        self.spawn_process(
            self.server_program,
            *self._options,
            *self.extra_options,
            *(f"--{setting}" for setting in settings),
        )
        self.wait_until_ready()

    def get_url(self) -> str:
        return f"{self.name}://admin:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/Chinook"

    def run_sql(self, sql: str) -> Rows:
        options = ["--no-defaults", f"--socket={self.directory}/socket", "--user=root", "-NBr"]
        options += ["--default-character-set=utf8mb4"]
        return _parse_rows(
            run_command([self.client_program, *options, *self._database_arguments], sql)
        )

    def get_running_statements(self) -> str:
        return str(self.run_sql("SELECT info FROM information_schema.processlist"))


class MariaDb(MySql):
    name = "mariadb"
    server_program, client_program = "mariadbd", "mariadb"
    extra_options = ()

    def initialize_data_directory(self) -> None:
        options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--force"]
        self.run_to_completion("mariadb-install-db", *self._options, *options)


def create_jwt(user: str, key: bytes = SIGNING_KEY) -> str:
    """Returns a JSON Web Token for `user`, signed with `key`."""

    def encode_base64(part: bytes) -> str:
        return base64.urlsafe_b64encode(part).decode().rstrip("=")

    signing_input = ".".join(
        encode_base64(json.dumps(part).encode()) for part in [{"alg": "HS256"}, {"sub": user}]
    )
    return f"{signing_input}.{encode_base64(hmac.digest(key, signing_input.encode(), 'sha256'))}"


def _fetch_json(request: Request) -> Any:
    with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as response:
        return json.load(response)


class Trino(Engine):
    """A coordinator and one worker. The catalog `chinook` connects to the server `source`."""

    name = "trino"

    def __init__(self, source: Postgres) -> None:
        self.source = source
        self.tls_port = find_free_port()

    def provision(self) -> None:
        program = shutil.which("trino-server")
        assert program, "trino-server is missing"
        self._program = Path(program)
        plugins = self._program.parent.parent / "opt/trino-server/plugin"
        (self.directory / "plugin").mkdir()
        for name in ["memory", "password-authenticators", "postgresql", "tpch"]:
            (self.directory / "plugin" / name).symlink_to(plugins / name)
        pem_parts = [
            (self.directory / f"server.{extension}").read_text() for extension in ["key", "pem"]
        ]
        (self.directory / "pair.pem").write_text("".join(pem_parts))
        digest = hashlib.pbkdf2_hmac("sha1", PASSWORD.encode(), b"salt", 1000)
        (self.directory / "users").write_text(f"admin:1000:{b'salt'.hex()}:{digest.hex()}\n")
        (self.directory / "signing.key").write_bytes(base64.b64encode(SIGNING_KEY))
        self._rules_version = 0
        self._write_access_rules({})

        self._start_node(
            "coordinator",
            f"coordinator=true node-scheduler.include-coordinator=false "
            f"http-server.http.port={self.port} http-server.https.port={self.tls_port} "
            f"http-server.https.enabled=true http-server.authentication.type=PASSWORD,JWT "
            f"http-server.authentication.jwt.key-file={self.directory}/signing.key "
            f"http-server.https.keystore.path={self.directory}/pair.pem "
            f"http-server.authentication.allow-insecure-over-http=true",
        )
        self._start_node("worker", f"coordinator=false http-server.http.port={find_free_port()}")
        self.wait_until_ready("SELECT 1 FROM system.runtime.nodes WHERE NOT coordinator")
        self.wait_until_ready("SELECT 1 FROM tpch.tiny.region")

    def set_access_rules(self, rules: dict[str, list[Any]]) -> None:
        """Puts `rules` before those that allow everything, and waits until they apply."""
        self._rules_version += 1
        self._write_access_rules(rules)
        sql, expected = "SELECT max(custkey) FROM tpch.tiny.customer", [[str(self._rules_version)]]
        wait_until(lambda: self.run_sql(sql, user="probe") == expected)

    def _write_access_rules(self, rules: dict[str, list[Any]]) -> None:
        # The row filter of the user `probe` shows which version of the file is in use.
        probe = {"user": "probe", "filter": f"custkey = {self._rules_version}"}
        privileges = ["SELECT", "INSERT", "DELETE", "UPDATE", "OWNERSHIP", "GRANT_SELECT"]
        defaults = [probe | {"privileges": ["SELECT"]}, {"privileges": privileges}]
        document = rules | {"tables": rules.get("tables", []) + defaults}
        document["functions"] = [{"privileges": ["EXECUTE", "GRANT_EXECUTE"]}]
        document["procedures"] = [{"privileges": ["EXECUTE"]}]
        (self.directory / "rules.new").write_text(json.dumps(document))
        (self.directory / "rules.new").replace(self.directory / "rules.json")

    def _start_node(self, name: str, role_properties: str) -> None:
        files = {
            "config.properties": f"{role_properties} discovery.uri=http://127.0.0.1:{self.port} "
            f"internal-communication.shared-secret=checks plugin.dir={self.directory}/plugin",
            "node.properties": f"node.environment=checks node.id={name} "
            "node.bind-ip=127.0.0.1 node.internal-address=127.0.0.1",
            "jvm.config": "-Xmx1G -XX:+UseG1GC -XX:TieredStopAtLevel=1 "
            "-Djdk.attach.allowAttachSelf=true -Dfile.encoding=UTF-8",
            "password-authenticator.properties": "password-authenticator.name=file "
            f"file.password-file={self.directory}/users",
            "access-control.properties": "access-control.name=file security.refresh-period=1s "
            f"security.config-file={self.directory}/rules.json",
            "catalog/tpch.properties": "connector.name=tpch tpch.splits-per-node=32",
            "catalog/memory.properties": "connector.name=memory",
            "catalog/chinook.properties": "connector.name=postgresql connection-user=postgres "
            f"connection-url=jdbc:postgresql://127.0.0.1:{self.source.port}/chinook "
            f"connection-password={PASSWORD}",
        }
        config_directory = self.directory / name / "etc"
        (config_directory / "catalog").mkdir(parents=True)
        for file, lines in files.items():
            (config_directory / file).write_text("\n".join(lines.split()))
        # Trino's bundled Java must be first on the PATH.
        path = f"PATH={self._program.parent}{os.pathsep}{os.environ['PATH']}"
        self.spawn_process(
            "env",
            path,
            "trino-server",
            "run",
            f"--etc-dir={config_directory}",
            f"--data-dir={config_directory.parent}",
        )

    def terminate_process(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()

    def get_url(self) -> str:
        return f"trino://admin@127.0.0.1:{self.port}/chinook/public"

    def run_sql(
        self, sql: str, user: str = "admin", catalog: str = "chinook", schema: str = "public"
    ) -> Rows:
        headers = {"X-Trino-User": user, "X-Trino-Catalog": catalog, "X-Trino-Schema": schema}
        request = Request(f"http://127.0.0.1:{self.port}/v1/statement", sql.encode(), headers)
        rows: list[list[Any]] = []
        while True:
            page = _fetch_json(request)
            assert "error" not in page, page["error"]["message"]
            rows += page.get("data", [])
            if "nextUri" not in page:
                return [[None if cell is None else str(cell) for cell in row] for row in rows]
            request = Request(page["nextUri"], headers=headers)

    def get_running_statements(self) -> str:
        url = f"http://127.0.0.1:{self.port}/v1/query?state=RUNNING"
        return str(
            [
                query["query"]
                for query in _fetch_json(Request(url, headers={"X-Trino-User": "admin"}))
            ]
        )

"""The deployment of docs/guide/deployment.md, from deploy/ with other ports and paths."""

import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage, HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from harness.engines import create_certificate, find_free_port, wait_until
from harness.paths import CHECKS_DIRECTORY, get_program_path
from harness.processes import TIMEOUT_SECONDS
from harness.schema import MODERN, Json
from harness.transports import VERSION_KEY

DEPLOY_DIRECTORY = CHECKS_DIRECTORY.parent / "deploy"

# Replaces a distribution's nginx.conf, with all paths inside the test directory.
NGINX_MAIN_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include nginx.conf;
}
"""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: HTTPMessage
    # Empty for an event stream, which may never end.
    body: bytes

    def parse_json(self) -> Any:
        return json.loads(self.body)


def fetch_url(
    url: str,
    headers: Mapping[str, str] | None = None,
    body: str | None = None,
    ca_certificate: Path | None = None,
) -> HttpResponse:
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=TIMEOUT_SECONDS)
    if parts.scheme == "https":
        ssl_context = ssl.create_default_context(cafile=ca_certificate)
        connection = HTTPSConnection(parts.netloc, timeout=TIMEOUT_SECONDS, context=ssl_context)
    with closing(connection):
        connection.request("GET" if body is None else "POST", parts.path, body, headers or {})
        with connection.getresponse() as response:
            is_event_stream = response.headers.get_content_type() == "text/event-stream"
            return HttpResponse(
                response.status, response.headers, b"" if is_event_stream else response.read()
            )


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Deployment:
    """An authorization server, three replicas and nginx."""

    def __init__(self, directory: Path, database_url: str) -> None:
        self.directory = directory
        self.ca_certificate = create_certificate(directory, "authority")
        create_certificate(directory, "server", "authority")
        ports: set[int] = set()
        while len(ports) < 5:
            ports.add(find_free_port())
        self._proxy_port, self._issuer_port, *self.ports = ports
        self.url = f"https://localhost:{self._proxy_port}/mcp"
        self.issuer = f"http://127.0.0.1:{self._issuer_port}"
        self.prometheus_token = secrets.token_hex(32)
        self.environment = os.environ | {
            "DATABASE_URL": database_url,
            "MCP_URL": self.url,
            "ISSUER_URL": self.issuer,
            "SSL_CERT_FILE": str(self.ca_certificate),
            "NODE_EXTRA_CA_CERTS": str(self.ca_certificate),
            "TERCET_LOGIN_DIR": str(directory / "logins"),
        }
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        shutil.copy(DEPLOY_DIRECTORY / "tercet.toml", self.directory)
        (self.directory / "secrets").mkdir()
        (self.directory / "secrets/state.key").write_text(secrets.token_hex(32) + "\n")
        (self.directory / "secrets/prometheus.token").write_text(self.prometheus_token + "\n")
        script = str(CHECKS_DIRECTORY / "typescript/authorization-server.ts")
        self._spawn_server("issuer", self._issuer_port, "node", script, str(self._issuer_port))
        for port in self.ports:
            self.start_replica(port)
        self.start_nginx()

    def stop(self) -> None:
        for process in self.processes.values():
            process.kill()
            process.wait()

    def start_replica(self, port: int) -> None:
        command = [
            get_program_path("tercet"),
            "serve",
            "--listen",
            f"127.0.0.1:{port}",
            "--log-format=json",
        ]
        self._spawn_server(str(port), port, *command)
        wait_until(lambda: fetch_url(f"http://127.0.0.1:{port}/readyz").status == 200)

    def start_nginx(self, *, with_affinity: bool = False) -> None:
        if nginx := self.processes.get("nginx"):
            nginx.kill()
            nginx.wait()
        replacements = {
            f":{8801 + index} ": f":{port} " for index, port in enumerate(self.ports)
        } | {
            "listen 443": f"listen 127.0.0.1:{self._proxy_port}",
            "/etc/tercet": str(self.directory),
            "/var/log/nginx": str(self.directory),
            # Without affinity, the checks show that any replica can serve any request.
            "hash $": "hash $" if with_affinity else "# hash $",
        }
        text = (DEPLOY_DIRECTORY / "nginx.conf").read_text()
        for old, new in replacements.items():
            assert old in text
            text = text.replace(old, new)
        (self.directory / "nginx.conf").write_text(text)
        (self.directory / "main.conf").write_text(NGINX_MAIN_CONFIG)
        options = ["-p", str(self.directory), "-c", "main.conf", "-e", "stderr"]
        self._spawn_server("nginx", self._proxy_port, "/usr/sbin/nginx", *options)

    def _spawn_server(self, name: str, port: int, *command: str) -> None:
        with (self.directory / f"{name}.stderr").open("ab") as log:
            process = self.processes[name] = subprocess.Popen(
                command,
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, (self.directory / f"{name}.stderr").read_text()

    def issue_token(self, scope: str, client: str = "RS256", resource: str | None = None) -> str:
        form = {"grant_type": "client_credentials", "client_id": client, "client_secret": "secret"}
        form |= {"scope": scope, "resource": resource or self.url}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = fetch_url(f"{self.issuer}/token", headers, urlencode(form))
        assert reply.status == 200, reply.body
        return str(reply.parse_json()["access_token"])

    def send_request(
        self, token: str, method: str, params: Json, *, revision: str = MODERN, trace_id: str = ""
    ) -> HttpResponse:
        """Sends one request through nginx."""
        headers = {"Content-Type": "application/json", "MCP-Protocol-Version": revision}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        headers |= {"traceparent": f"00-{trace_id}-00f067aa0ba902b7-01"} if trace_id else {}
        if revision == MODERN:
            meta = {VERSION_KEY: MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
            params = params | {"_meta": meta}
            headers["Mcp-Method"] = method
            if name := params.get("name") or params.get("uri"):
                headers["Mcp-Name"] = name
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return fetch_url(self.url, headers, json.dumps(message), self.ca_certificate)

    def read_audit_log(self) -> list[Json]:
        """Returns the `call` audit events of all replicas by time, each with its `port`."""
        lines = [
            json.loads(line) | {"port": port}
            for port in self.ports
            for line in (self.directory / f"{port}.stderr").read_text().splitlines(keepends=True)
            if line.endswith("\n")
        ]
        return sorted(
            (line for line in lines if line.get("event") == "call"), key=lambda line: line["time"]
        )

    def read_routes(self) -> dict[str, int]:
        """Returns the last upstream port of each trace id, from nginx's access log."""
        lines = (self.directory / "tercet.log").read_text().splitlines(keepends=True)
        proxied_requests = [
            line.split() for line in lines if line.endswith("\n") and "127.0.0.1:" in line
        ]
        return {
            fields[2].split("-")[1]: int(fields[-1].split(":")[1]) for fields in proxied_requests
        }

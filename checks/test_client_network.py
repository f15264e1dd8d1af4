"""The client's TLS and proxy settings, against a small server and proxy on loopback."""

import json
import ssl
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness.paths import get_program_path
from harness.processes import TIMEOUT_SECONDS, run_command

PROXY_AUTHORIZATION = "Basic YW5uOnNlY3JldA=="  # ann:secret


@dataclass
class MockProxy:
    """A proxy that responds for every host. In a tunnel it presents a certificate for mcp.test."""

    certificate: Path
    port: int = 0
    # Each request's method, target, `Host` and `Proxy-Authorization`.
    requests: list[tuple[str, str, str, str | None]] = field(default_factory=list)

    @property
    def url(self) -> str:
        return f"http://ann:secret@127.0.0.1:{self.port}"


def create_certificate(directory: Path, name: str) -> Path:
    """Writes a self-signed certificate for mcp.test and its key, and returns the former's path."""
    path = directory / f"{name}.pem"
    options = (
        "-x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mcp.test "
        "-addext subjectAltName=DNS:mcp.test -addext basicConstraints=critical,CA:FALSE"
    )
    files = ["-out", str(path), "-keyout", str(path.with_suffix(".key"))]
    run_command(["openssl", "req", *options.split(), *files])
    return path


@pytest.fixture
def proxy(tmp_path: Path) -> Iterator[MockProxy]:
    state = MockProxy(create_certificate(tmp_path, "server"))
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(state.certificate, state.certificate.with_suffix(".key"))

    class Handler(BaseHTTPRequestHandler):
        def record_and_accept(self) -> None:
            authorization = self.headers["Proxy-Authorization"]
            state.requests.append((self.command, self.path, self.headers["Host"], authorization))
            self.send_response(200)
            self.end_headers()

        def do_CONNECT(self) -> None:
            self.record_and_accept()
            with ssl_context.wrap_socket(self.connection, server_side=True) as tunnel:
                Handler(tunnel, self.client_address, self.server)
                tunnel.unwrap()

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.record_and_accept()
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {}}
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.port = server.server_port
        threading.Thread(target=server.serve_forever).start()
        yield state
        server.shutdown()


def get_connection_error(url: str, **environment: str) -> str:
    """Connects to `url`, and returns the client's stderr, which is empty on success."""
    command = [get_program_path("examples/conformance-client"), url]
    completed = subprocess.run(
        command, env=environment, capture_output=True, timeout=TIMEOUT_SECONDS
    )
    assert bool(completed.returncode) == bool(completed.stderr)
    return completed.stderr.decode()


def test_plain_requests_are_forwarded(proxy: MockProxy) -> None:
    assert not get_connection_error("http://mcp.test/mcp?a=b", HTTP_PROXY=proxy.url)
    assert set(proxy.requests) == {
        ("POST", "http://mcp.test/mcp?a=b", "mcp.test", PROXY_AUTHORIZATION)
    }


def test_https_is_tunnelled_without_leaking_proxy_credentials(proxy: MockProxy) -> None:
    trusted_certificate = str(proxy.certificate)
    assert not get_connection_error(
        "https://mcp.test/mcp", HTTPS_PROXY=proxy.url, SSL_CERT_FILE=trusted_certificate
    )
    assert set(proxy.requests) == {
        ("CONNECT", "mcp.test:443", "mcp.test:443", PROXY_AUTHORIZATION),
        ("POST", "/mcp", "mcp.test", None),
    }


def test_no_request_is_sent_after_a_certificate_error(proxy: MockProxy, tmp_path: Path) -> None:
    unrelated_certificate = create_certificate(tmp_path, "stranger")
    for host, trusted_certificate in [
        ("other.test", proxy.certificate),
        ("mcp.test", unrelated_certificate),
    ]:
        error = get_connection_error(
            f"https://{host}/mcp", HTTPS_PROXY=proxy.url, SSL_CERT_FILE=str(trusted_certificate)
        )
        assert "certificate" in error
    assert [method for method, *_ in proxy.requests] == ["CONNECT", "CONNECT"]


def test_loopback_bypasses_the_proxy(proxy: MockProxy) -> None:
    host = f"127.0.0.1:{proxy.port}"
    assert not get_connection_error(f"http://{host}/mcp", ALL_PROXY=proxy.url)
    assert set(proxy.requests) == {("POST", "/mcp", host, None)}

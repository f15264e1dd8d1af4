"""Metrics as Prometheus parses them, HTTPS without a proxy, and non-loopback addresses."""

import os
import shutil
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness.engines import create_certificate, find_free_port, wait_until
from harness.paths import get_program_path
from team.deployment import Deployment, fetch_url

TOKEN = "0123456789abcdef"


def test_metrics_parse_and_count_requests(deployment: Deployment) -> None:
    def sum_metric(name: str, **labels: str) -> float:
        headers = {"Authorization": f"Bearer {deployment.prometheus_token}"}
        pages = [
            fetch_url(f"http://127.0.0.1:{port}/metrics", headers) for port in deployment.ports
        ]
        assert {page.headers.get_content_type() for page in pages} == {
            "application/openmetrics-text"
        }
        return sum(
            sample.value
            for page in pages
            for family in text_string_to_metric_families(page.body.decode())  # type: ignore[no-untyped-call]
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def read_counters() -> list[float]:
        return [
            sum_metric("tercet_calls_total", outcome="ok"),
            sum_metric("tercet_calls_total", outcome="denied"),
            sum_metric("tercet_call_duration_seconds_bucket", le="+Inf"),
            sum_metric("tercet_http_responses_total", status="401"),
        ]

    initial_counters, token = read_counters(), deployment.issue_token("reports")
    for tool in ["get_top_artists"] * 4 + ["run_sql_query"]:
        deployment.send_request(token, "tools/call", {"name": tool})
    deployment.send_request("", "tools/list", {})
    assert [
        current - initial
        for current, initial in zip(read_counters(), initial_counters, strict=True)
    ] == [4, 1, 5, 1]
    assert sum_metric("tercet_build_info") == sum_metric("tercet_configuration_ok") == 3

    public_url = deployment.url.replace("/mcp", "/metrics")
    assert fetch_url(public_url, ca_certificate=deployment.ca_certificate).status == 404


@contextmanager
def start_server(directory: Path, *command: str) -> Iterator[str]:
    """Starts `command`, and yields its startup output."""
    log, environment = directory / "stderr", os.environ | {"TERCET_TOKEN": TOKEN}
    with log.open("wb") as stderr:
        process = subprocess.Popen(command, cwd=directory, env=environment, stderr=stderr)
    try:
        wait_until(lambda: process.poll() is not None or "serving at" in log.read_text())
        assert process.poll() is None, log.read_text()
        yield log.read_text()
    finally:
        process.kill()
        process.wait()


def test_renewed_certificate_files_are_reloaded(tmp_path: Path) -> None:
    old_ca, new_ca = create_certificate(tmp_path, "old"), create_certificate(tmp_path, "new")
    create_certificate(tmp_path, "server", "old")
    create_certificate(tmp_path, "renewed", "new")
    tls = "[http.tls]\ncertificate_file = 'server.pem'\nkey_file = 'server.key'"
    (tmp_path / "tercet.toml").write_text(f"folders.here.path = '.'\n{tls}")
    port = find_free_port()
    origin = f"https://localhost:{port}"

    def run_tercet(*arguments: str, ca_certificate: Path) -> subprocess.CompletedProcess[str]:
        source_options = ["--from", f"{origin}/mcp", "--header", f"Authorization: Bearer {TOKEN}"]
        environment = os.environ | {"SSL_CERT_FILE": str(ca_certificate)}
        command = [get_program_path("tercet"), *arguments, *source_options]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    with start_server(tmp_path, get_program_path("tercet"), "serve", f"--listen={port}") as banner:
        assert f"https://127.0.0.1:{port}/mcp" in banner
        assert (
            run_tercet("read", "file:///here/old.pem", ca_certificate=old_ca).stdout
            == old_ca.read_text()
        )
        assert (
            "not found"
            in run_tercet("read", "file:///here/server.key", ca_certificate=old_ca).stderr
        )
        with pytest.raises(ssl.SSLCertVerificationError):
            fetch_url(f"{origin}/healthz", ca_certificate=new_ca)

        shutil.copy(tmp_path / "renewed.pem", tmp_path / "server.pem")
        wait_until(lambda: "cannot be used with" in (tmp_path / "stderr").read_text())
        assert fetch_url(f"{origin}/healthz", ca_certificate=old_ca).status == 200
        shutil.copy(tmp_path / "renewed.key", tmp_path / "server.key")
        wait_until(lambda: run_tercet("list", ca_certificate=new_ca).returncode == 0)


def test_token_permits_a_non_loopback_address(tmp_path: Path) -> None:
    """Runs in a separate network namespace, so the port is not reachable from outside."""
    isolated_command = ["unshare", "--map-root-user", "--net", get_program_path("tercet")]
    with start_server(
        tmp_path, *isolated_command, "serve", "--demo", "--listen=0.0.0.0:8808"
    ) as banner:
        assert "serving at http://0.0.0.0:8808/mcp" in banner
        assert "unencrypted" in banner

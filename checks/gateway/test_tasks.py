"""Tasks, with the official clients and `server-everything`'s task of revision 2025-11-25."""

import json
from collections.abc import Iterator

import pytest

from harness.client import INPUT_RESPONSES, connect_client
from harness.engines import wait_until
from harness.official_clients import CLIENTS, RequestPlan, run_client
from harness.processes import (
    build_example_commands,
    build_serve_commands,
    start_http_server,
)
from harness.schema import MODERN

TOOL = "simulate-research-query"


@pytest.fixture(scope="module")
def url() -> Iterator[str]:
    command = build_serve_commands("--timeout", "120", "--", "mcp-server-everything").http
    with start_http_server(command) as url:
        with connect_client(url, MODERN) as client:
            wait_until(lambda: TOOL in json.dumps(client.get_result("tools/list")))
        yield url


@pytest.mark.parametrize(("client", "revision"), CLIENTS)
def test_client_without_tasks_calls_task_only_tool(client: str, revision: str, url: str) -> None:
    calls = [{"name": TOOL, "arguments": {"topic": "tides"}}]
    report = run_client(client, RequestPlan(url, revision != MODERN, calls))
    assert report.calls[0]["content"][0]["text"].startswith("# Research Report: tides")


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_task_requests_input_and_reports_progress(
    revision: str, url: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    response = {"action": "accept", "content": {"interpretation": "snake"}}
    monkeypatch.setitem(INPUT_RESPONSES, "elicitation/create", response)
    with connect_client(url, revision) as client:
        arguments = {"topic": "python", "ambiguous": True}
        meta = {"progressToken": 1}
        result = client.get_result("tools/call", name=TOOL, arguments=arguments, _meta=meta)
        assert result["content"][0]["text"].startswith("# Research Report: python (snake)")
        updates = client.get_received_params("notifications/progress")
        assert any(update.get("message", "").endswith("...") for update in updates)


def test_rust_client_completes_task_of_library_server() -> None:
    calls = [{"name": "slow_compute", "arguments": {"seconds": 1, "label": "it"}}]
    with start_http_server(build_example_commands("conformance-server").http) as url:
        report = run_client("rust", RequestPlan(url, False, calls, expects_tasks=True))
    assert report.calls[0]["content"][0]["text"] == "Computed it"


def test_rust_client_completes_task_through_gateway(url: str) -> None:
    calls = [{"name": TOOL, "arguments": {"topic": "tides"}}]
    report = run_client("rust", RequestPlan(url, False, calls, expects_tasks=True))
    assert report.calls[0]["content"][0]["text"].startswith("# Research Report: tides")

"""The result budget, with the official clients and the real `server-filesystem`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from budget.o200k import count_text_tokens
from harness.client import connect_client
from harness.official_clients import CLIENTS, RequestPlan, run_client
from harness.processes import build_serve_commands, start_http_server

RECORDS = [{"id": index, "city": "Lyon", "amount": index * 7 % 1000} for index in range(20_000)]
ERROR_LINE = "2027-01-05T10:00:00Z ERROR payment 4711 was declined"


@pytest.fixture(scope="module")
def directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("results")
    lines = [
        f"2027-01-05T10:00:00Z INFO request {index} to /api/orders finished in {index % 97} ms"
        for index in range(30_000)
    ]
    lines[17_000] = ERROR_LINE
    (directory / "app.log").write_text("\n".join(lines))
    (directory / "orders.json").write_text(json.dumps(RECORDS, indent=2))
    assert (directory / "app.log").stat().st_size > 2_000_000
    return directory


@pytest.fixture(scope="module")
def url(directory: Path) -> Iterator[str]:
    # The clients list prompts, which only the demo has.
    command = build_serve_commands("--demo", "--", "mcp-server-filesystem", str(directory)).http
    with start_http_server(command) as url:
        yield url


@pytest.mark.parametrize(("client", "revision"), CLIENTS)
def test_client_answers_from_large_files_in_few_tokens(
    client: str, revision: str, url: str, directory: Path
) -> None:
    def run_plan(**requests: Any) -> Any:
        return run_client(client, RequestPlan(url, revision != "2026-07-28", **requests))

    # The clients validate each preview against the listed output schema.
    paths = [directory / "app.log", directory / "orders.json"]
    reads = [{"name": "read_text_file", "arguments": {"path": str(path)}} for path in paths]
    previews = run_plan(calls=reads).calls
    log_uri, orders_uri = uris = [preview["content"][1]["uri"] for preview in previews]
    queries = [
        {"uri": log_uri, "search": "ERROR"},
        {"uri": orders_uri, "sql": "SELECT sum(amount) FROM result"},
    ]
    calls = [{"name": "read_result", "arguments": query} for query in queries]
    report = run_plan(calls=calls, reads=uris)

    matches, total = [answer["content"][0]["text"] for answer in report.calls]
    assert f"17001: {ERROR_LINE}" in matches
    assert json.loads(total)["rows"] == [[sum(record["amount"] for record in RECORDS)]]
    for preview, answer in zip(previews, report.calls, strict=True):
        assert count_text_tokens(json.dumps(preview)) <= 1500
        assert count_text_tokens(json.dumps([preview, answer])) < 3000
    for path, read in zip(paths, report.reads, strict=True):
        assert [contents["text"] for contents in read["contents"]] == [path.read_text()]


def test_result_that_is_sent_twice_is_stored(url: str, directory: Path) -> None:
    """The server repeats the text as structured content, so its message has over 32 MiB."""
    path = directory / "large.log"
    path.write_text(f"{'INFO request finished ' * 10}\n" * 80_000 + ERROR_LINE)
    with connect_client(url, "2026-07-28") as client:
        uri = client.call_tool("read_text_file", path=str(path))["content"][1]["uri"]
        matches = client.call_tool("read_result", uri=uri, search="ERROR")
    assert f"80001: {ERROR_LINE}" in matches["content"][0]["text"]

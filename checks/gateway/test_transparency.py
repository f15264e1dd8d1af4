"""Real servers give the same outcomes directly and through a gateway, roots included."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from harness.client import INPUT_RESPONSES, ValidatingClient, connect_client
from harness.engines import wait_until
from harness.processes import build_serve_commands, start_http_server
from harness.schema import MODERN, Json

HANDSHAKE = "2025-11-25"
# The members that only revision 2026-07-28 has.
ENVELOPE_KEYS = {"resultType", "ttlMs", "cacheScope", "_meta"}
EVERYTHING_CALLS: list[tuple[str, Json]] = [
    ("echo", {"message": "é"}),
    ("get-sum", {"a": 1, "b": "two"}),
    ("get-tiny-image", {}),
    ("get-annotated-message", {"messageType": "error", "includeImage": True}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-resource-links", {"count": 2}),
    ("get-roots-list", {}),
    ("trigger-elicitation-request", {}),
    ("trigger-sampling-request", {"prompt": "The capital of France?"}),
    ("trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
]


@pytest.fixture
def root(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    directory = tmp_path / "project"
    directory.mkdir()
    (directory / "notes.txt").write_text("The first note")
    monkeypatch.setitem(INPUT_RESPONSES, "roots/list", {"roots": [{"uri": directory.as_uri()}]})
    return directory


def write_config(directory: Path, server: str) -> str:
    path = directory / "tercet.toml"
    path.write_text(f'servers.real = {{ command = "mcp-server-{server}", timeout = 120 }}')
    return str(path)


@contextmanager
def connect_gateway(directory: Path, server: str, revision: str) -> Iterator[ValidatingClient]:
    command = build_serve_commands(write_config(directory, server), "--budget", "none").stdio
    with connect_client(command, revision) as client:
        yield client


def normalize_result(result: Json) -> Any:
    """Removes what depends on the revision, and the gateway's prefix of names."""
    members = {key: value for key, value in result.items() if key not in ENVELOPE_KEYS}
    return json.loads(re.sub(r'"real__', '"', json.dumps(members)))


def list_tool_names(client: ValidatingClient) -> set[str]:
    return {tool["name"] for tool in normalize_result(client.get_result("tools/list"))["tools"]}


def collect_everything_outcomes(client: ValidatingClient, prefix: str) -> list[Any]:
    wait_until(lambda: "get-roots-list" in list_tool_names(client))
    results = [client.call_tool(prefix + name, **arguments) for name, arguments in EVERYTHING_CALLS]
    results += [
        client.get_result("prompts/get", name=prefix + "args-prompt", arguments={"city": "Lyon"}),
        client.get_result("resources/read", uri="demo://resource/static/document/features.md"),
    ]
    # A gateway declares every kind of input request, so the server offers it one more tool.
    names = list_tool_names(client) - {"read_result", "trigger-url-elicitation"}
    return [names, *map(normalize_result, results)]


@pytest.mark.parametrize("revision", [HANDSHAKE, MODERN])
def test_everything_server_gives_same_outcomes(revision: str, root: Path) -> None:
    with connect_client(["mcp-server-everything"], HANDSHAKE) as client:
        expected = collect_everything_outcomes(client, "")
    assert root.as_uri() in json.dumps(expected[1:])
    with connect_gateway(root.parent, "everything", revision) as client:
        assert collect_everything_outcomes(client, "real__") == expected


def collect_filesystem_outcomes(client: ValidatingClient, prefix: str, root: Path) -> list[Any]:
    calls: list[tuple[str, Json]] = [
        ("read_text_file", {"path": str(root / "notes.txt")}),
        ("list_allowed_directories", {}),
        ("write_file", {"path": str(root / "new.txt"), "content": "New"}),
        ("list_directory", {"path": str(root)}),
        ("read_text_file", {"path": str(root.parent / "tercet.toml")}),
    ]
    results = [client.call_tool(prefix + name, **arguments) for name, arguments in calls]
    return [list_tool_names(client) - {"read_result"}, *map(normalize_result, results)]


@pytest.mark.parametrize("revision", [HANDSHAKE, MODERN])
def test_filesystem_server_gives_same_outcomes(revision: str, root: Path) -> None:
    with connect_client(["mcp-server-filesystem"], HANDSHAKE) as client:
        wait_until(lambda: str(root) in json.dumps(client.call_tool("list_allowed_directories")))
        expected = collect_filesystem_outcomes(client, "", root)
    assert expected[1]["content"][0]["text"] == "The first note"
    assert expected[-1]["isError"]
    # The second gateway has cached lists, so it starts the server only for the first call.
    for _ in range(2):
        with connect_gateway(root.parent, "filesystem", revision) as client:
            assert collect_filesystem_outcomes(client, "real__", root) == expected


@pytest.mark.parametrize("revision", [HANDSHAKE, MODERN])
def test_changed_roots_reach_server(revision: str, root: Path) -> None:
    with connect_gateway(root.parent, "filesystem", revision) as client:
        assert str(root) in json.dumps(client.call_tool("real__list_allowed_directories"))
        other = root.with_name("other")
        other.mkdir()
        INPUT_RESPONSES["roots/list"] = {"roots": [{"uri": other.as_uri()}]}
        if not client.is_modern:
            client.send_notification("notifications/roots/list_changed")
        text = client.call_tool("real__list_allowed_directories")["content"][0]["text"]
        assert text.splitlines()[1:] == [str(other)]


@pytest.mark.parametrize("revision", [HANDSHAKE, MODERN])
def test_shared_server_gets_no_roots(revision: str, root: Path) -> None:
    command = build_serve_commands(write_config(root.parent, "everything")).http
    with start_http_server(command) as url, connect_client(url, revision) as client:
        wait_until(lambda: "get-roots-list" in list_tool_names(client))
        result = client.call_tool("real__get-roots-list")
        assert "no roots are currently configured" in result["content"][0]["text"]

"""Defects that other gateways have had, tested against a configurable upstream server."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import pytest

from gateway import upstream
from harness.client import ValidatingClient, connect_client
from harness.paths import get_program_path
from harness.processes import (
    TIMEOUT_SECONDS,
    TRANSPORTS,
    Endpoint,
    Transport,
    build_serve_commands,
    start_http_server,
)
from harness.schema import MODERN, Json
from harness.transports import HttpTransport, StdioTransport

HANDSHAKE = "2025-11-25"
REVISIONS = [HANDSHAKE, MODERN]


def write_host_config(directory: Path, **servers: list[str]) -> str:
    """Writes a .mcp.json that runs upstream.py once per entry of `servers`, with its arguments."""
    entries = {
        name: {"command": sys.executable, "args": [upstream.__file__, *args], "cwd": str(directory)}
        for name, args in servers.items()
    }
    file = directory / ".mcp.json"
    file.write_text(json.dumps({"mcpServers": entries}))
    return str(file)


def get_text(result: Json) -> str:
    return str(result["content"][0]["text"])


def list_tool_names(client: ValidatingClient) -> list[str]:
    return [tool["name"] for tool in client.get_result("tools/list")["tools"]]


def read_request_log(directory: Path) -> list[Json]:
    return [json.loads(line) for line in (directory / "requests.jsonl").read_text().splitlines()]


@contextmanager
def connect_with_transport(
    server: Endpoint, revision: str
) -> Iterator[tuple[ValidatingClient, HttpTransport | StdioTransport]]:
    """Yields a client and its transport, which exposes the raw messages."""
    transport = (
        HttpTransport(server, revision) if isinstance(server, str) else StdioTransport(server)
    )
    with closing(transport):
        yield ValidatingClient(transport, revision), transport


@pytest.mark.parametrize("quirk", ["banner", "ignores-discover", "rejects-discover", "cursor-loop"])
def test_nonconforming_server_is_listed_once_and_callable(quirk: str, tmp_path: Path) -> None:
    with connect_client(
        build_serve_commands(write_host_config(tmp_path, odd=[HANDSHAKE, quirk])).stdio, MODERN
    ) as client:
        tool_names = list_tool_names(client)
        assert tool_names.pop() == "read_result"
        assert len(tool_names) == len(set(tool_names)) == len(upstream.TOOL_NAMES)
        assert get_text(client.call_tool("odd__lookup")) == f"{quirk} lookup"


def test_unresponsive_server_is_reported_and_others_are_listed(tmp_path: Path, capfd: Any) -> None:
    file = write_host_config(tmp_path, a=[HANDSHAKE], stuck=[HANDSHAKE, "stuck"], b=[MODERN])
    with connect_client(build_serve_commands(file, "--timeout", "600").stdio, HANDSHAKE) as client:
        assert {name.split("__")[0] for name in list_tool_names(client)[:-1]} == {"a", "b"}
        assert client.call_tool("stuck__lookup")["isError"]
    assert "`stuck`" in capfd.readouterr().err

    command = [get_program_path("tercet"), "list", "--json", file]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert len(json.loads(completed.stdout)["tools"]) == 2 * len(upstream.TOOL_NAMES)
    assert (completed.returncode, "`stuck`" in completed.stderr) == (3, True)


def test_tool_names_are_unique_valid_stable_and_routable(tmp_path: Path) -> None:
    serve_command = build_serve_commands(
        write_host_config(tmp_path, a=[HANDSHAKE, "a"], b=[MODERN, "b"])
    ).stdio
    with connect_client(serve_command, MODERN) as client:
        tool_names = list_tool_names(client)
        assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in tool_names)
        texts = {
            get_text(client.call_tool(name))
            for name in tool_names
            if re.search("lookup|very", name)
        }
    tools = ["lookup", f"{upstream.LONG_NAME}a", f"{upstream.LONG_NAME}b"]
    assert texts == {f"{server} {tool}" for server in "ab" for tool in tools}

    message_count = len(read_request_log(tmp_path))
    with connect_client(serve_command, HANDSHAKE) as client:
        assert list_tool_names(client) == tool_names
    assert len(read_request_log(tmp_path)) == message_count, (
        "a warm start must send no upstream request"
    )


@pytest.mark.parametrize("server_revision", REVISIONS)
@pytest.mark.parametrize("client_revision", REVISIONS)
def test_unknown_members_are_forwarded_unchanged(
    client_revision: str, server_revision: str, tmp_path: Path
) -> None:
    serve_command = build_serve_commands(
        write_host_config(tmp_path, a=[server_revision], b=[server_revision])
    )
    with (
        start_http_server(serve_command.http) as url,
        connect_with_transport(url, client_revision) as (client, transport),
    ):
        assert all(tool["x-tool"] == 1 for tool in client.get_result("tools/list")["tools"][:-1])
        error = client.get_rpc_error("tools/call", name="a__refuse")
        assert error == {"code": 4711, "message": "No", "data": {"why": [1]}}

        trace = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
        client.send_request("tools/call", name="a__invented", arguments={"z": 10**30}, _meta=trace)
        assert (
            upstream.NONSTANDARD_RESULT.removesuffix("}}")
            in transport.receive_queue.get(timeout=TIMEOUT_SECONDS).decode()
        )
    params = read_request_log(tmp_path)[-1]["params"]
    assert params["arguments"] == {"z": 10**30}
    assert params["_meta"].items() >= trace.items()


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("server_revision", REVISIONS)
@pytest.mark.parametrize("client_revision", [*REVISIONS, "2025-03-26"])
def test_elicitation_is_forwarded_or_fails_immediately(
    client_revision: str, server_revision: str, transport: Transport, tmp_path: Path
) -> None:
    serve_command = build_serve_commands(write_host_config(tmp_path, a=[server_revision]))
    with (
        serve_command.open_endpoint(transport) as server,
        connect_client(server, client_revision) as client,
    ):
        if client_revision in REVISIONS:
            assert get_text(client.call_tool("a__confirm")) == "accept"
            assert [
                params["message"] for params in client.get_received_params("elicitation/create")
            ] == ["Sure?"]
        elif server_revision == MODERN:
            assert "elicitation" in client.get_rpc_error("tools/call", name="a__confirm")["message"]
        else:
            assert get_text(client.call_tool("a__confirm")) == "refused"


def start_blocked_call(client: ValidatingClient, label: str) -> int:
    """Starts a call that blocks until `release`, and returns its id once the upstream has it."""
    meta = {"progressToken": "same"}
    request_id = client.send_request(
        "tools/call", name="a__hold", arguments={"word": label}, _meta=meta
    )
    client.wait_for_message("notifications/progress")
    return request_id


def cancel_call(
    transport: HttpTransport | StdioTransport, request_id: int, directory: Path
) -> None:
    method = "notifications/cancelled"
    transport.send_message(
        {"jsonrpc": "2.0", "method": method, "params": {"requestId": request_id}}
    )
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while read_request_log(directory)[-1].get("method") != method:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("server_revision", REVISIONS)
def test_clients_with_equal_ids_and_progress_tokens_are_isolated(
    server_revision: str, tmp_path: Path
) -> None:
    with (
        start_http_server(
            build_serve_commands(write_host_config(tmp_path, a=[server_revision])).http
        ) as url,
        connect_with_transport(url, HANDSHAKE) as (ann, ann_transport),
        connect_with_transport(url, HANDSHAKE) as (bob, bob_transport),
        connect_client(url, MODERN) as third_client,
    ):
        request_id = start_blocked_call(ann, "ann")
        assert start_blocked_call(bob, "bob") == request_id
        cancel_call(ann_transport, request_id, tmp_path)
        assert get_text(third_client.call_tool("a__release")) == "1"
        assert (
            get_text(json.loads(bob_transport.receive_queue.get(timeout=TIMEOUT_SECONDS))["result"])
            == "bob"
        )
        for client, label in [(ann, "ann"), (bob, "bob")]:
            expected_progress = {"progressToken": "same", "progress": 1, "message": label}
            assert client.get_received_params("notifications/progress") == [expected_progress]


def test_elicitation_with_an_ambiguous_caller_is_rejected(tmp_path: Path) -> None:
    with (
        start_http_server(
            build_serve_commands(write_host_config(tmp_path, a=[HANDSHAKE])).http
        ) as url,
        connect_with_transport(url, HANDSHAKE) as (ann, ann_transport),
        connect_client(url, HANDSHAKE) as bob,
    ):
        request_id = start_blocked_call(ann, "ann")
        assert get_text(bob.call_tool("a__confirm")) == "refused"
        # The upstream may still be processing a cancelled call.
        cancel_call(ann_transport, request_id, tmp_path)
        assert get_text(bob.call_tool("a__confirm")) == "refused"
        assert not bob.get_received_params("elicitation/create")
        assert get_text(ann.call_tool("a__confirm")) == "accept"


class SessionLosingHandler(BaseHTTPRequestHandler):
    """An HTTP server whose tool `crash` takes effect, drops the session and never replies."""

    handled_methods: list[str]
    session_id = 0

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method = message["method"]
        result: Json = {}
        if method == "initialize":
            result = {"protocolVersion": HANDSHAKE, "capabilities": {"tools": {}}}
        elif self.headers["Mcp-Session-Id"] != str(SessionLosingHandler.session_id):
            return self.send_error(404)
        elif method == "tools/list":
            result = {"tools": [{"name": name, "inputSchema": {}} for name in ["work", "crash"]]}
        elif method == "tools/call":
            method, result = message["params"]["name"], {"content": []}
        self.handled_methods.append(method)
        if method == "crash":
            SessionLosingHandler.session_id += 1
            return None
        self.send_response(200 if "id" in message else 202)
        self.send_header("Mcp-Session-Id", str(SessionLosingHandler.session_id))
        self.end_headers()
        if "id" in message:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
            self.wfile.write(json.dumps(reply).encode())
        return None


def test_upstream_restart_causes_one_handshake_and_no_replay(tmp_path: Path) -> None:
    SessionLosingHandler.handled_methods = []
    with ThreadingHTTPServer(("127.0.0.1", 0), SessionLosingHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        file = tmp_path / "tercet.toml"
        file.write_text(f'servers.a.url = "http://127.0.0.1:{server.server_port}/mcp"')
        with connect_client(build_serve_commands(str(file)).stdio, MODERN) as client:
            assert "may or may not have taken effect" in get_text(client.call_tool("a__crash"))
            assert not any(client.call_tool("a__work").get("isError") for _ in range(3))
        server.shutdown()
    counts = [
        SessionLosingHandler.handled_methods.count(method)
        for method in ["initialize", "crash", "work"]
    ]
    assert counts == [2, 1, 3]


def test_only_the_entry_with_an_unset_variable_is_reported(tmp_path: Path, capfd: Any) -> None:
    file = Path(write_host_config(tmp_path, a=[HANDSHAKE]))
    jsonc_entry = (
        '// Ours\n"b": {"type": "http", "url": "http://127.0.0.1:1//${TERCET_UNSET}"}, /* */'
    )
    file.write_text(file.read_text().replace('"a":', f'{jsonc_entry} "a":').replace("}}}", "},},}"))
    with connect_client(build_serve_commands(str(file)).stdio, MODERN) as client:
        assert get_text(client.call_tool("a__lookup")) == "lookup"
    [error_line] = capfd.readouterr().err.splitlines()
    assert "`b`" in error_line
    assert "TERCET_UNSET" in error_line

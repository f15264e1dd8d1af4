"""An HTTP upstream that restarts and loses its sessions, behind the gateway."""

import json
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from harness.client import connect_client
from harness.paths import get_program_path
from harness.schema import MODERN

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
}


@contextmanager
def start_upstream(rejection_status):
    """Yields the URL of a server, the set of its session ids, and the calls that it executed."""
    sessions, calls = set(), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            method, session = request["method"], self.headers["mcp-session-id"]
            if method == "initialize":
                sessions.add(session := uuid.uuid4().hex)
            status = 200 if session in sessions else rejection_status
            reply = {"error": {"code": -32000, "message": "Bad Request: Server not initialized"}}
            if session in sessions:
                reply = {"result": RESULTS.get(method, {})}
                if method == "tools/call":
                    calls.append(request)
            self.send_response(status)
            self.send_header("mcp-session-id", session or "")
            self.end_headers()
            self.wfile.write(
                json.dumps({"jsonrpc": "2.0", "id": request.get("id")} | reply).encode()
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp", sessions, calls
        server.shutdown()


@pytest.mark.parametrize(("status", "expected_call_count"), [(400, 3), (500, 2), (200, 2)])
def test_gateway_opens_a_new_session_by_the_next_call(status, expected_call_count):
    with (
        start_upstream(status) as (url, sessions, calls),
        connect_client([get_program_path("tercet"), "serve", url], MODERN) as client,
    ):
        assert client.call_tool("work")["content"][0]["text"] == "done"
        sessions.clear()
        # The first call after the restart returns a result or an error, depending on `status`.
        with suppress(AssertionError):
            client.call_tool("work")
        assert client.call_tool("work")["content"][0]["text"] == "done"
        assert (len(calls), len(sessions)) == (expected_call_count, 1)

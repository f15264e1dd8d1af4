"""A minimal client for any revision, which validates every message that it receives."""

import itertools
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from harness.processes import TIMEOUT_SECONDS, Endpoint
from harness.schema import MODERN, Json, validate_message
from harness.transports import VERSION_KEY, HttpTransport, StdioTransport

CLIENT_INFO = {"name": "checks", "version": "1"}

# The client's response to each server request, by method.
INPUT_RESPONSES: dict[str, Json] = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada", "color": "blue"}},
    "roots/list": {"roots": [{"uri": "file:///project"}]},
    "sampling/createMessage": {
        "role": "assistant",
        "content": {"type": "text", "text": "Paris"},
        "model": "none",
    },
}


@contextmanager
def connect_client(server: Endpoint, revision: str) -> Iterator["ValidatingClient"]:
    transport = (
        HttpTransport(server, revision) if isinstance(server, str) else StdioTransport(server)
    )
    with closing(transport):
        yield ValidatingClient(transport, revision)


class ValidatingClient:
    def __init__(self, transport: HttpTransport | StdioTransport, revision: str) -> None:
        self.revision = revision
        self.is_modern = revision == MODERN
        # The server's requests and notifications so far, including input requests within results.
        self.server_messages: list[Json] = []
        self._transport = transport
        self._request_ids = itertools.count(1)
        self._pending_methods: dict[int, str] = {}
        self._capabilities: Json = {"roots": {}, "sampling": {}}
        if revision >= "2025-06-18":
            self._capabilities["elicitation"] = {}

        if self.is_modern:
            assert revision in self.get_result("server/discover")["supportedVersions"]
        else:
            params = {"capabilities": self._capabilities, "clientInfo": CLIENT_INFO}
            result = self.get_result("initialize", protocolVersion=revision, **params)
            assert result["protocolVersion"] == revision
            self.send_notification("notifications/initialized")
            transport.open_stream()

    def call_tool(self, tool: str, /, **arguments: Any) -> Json:
        return self.get_result("tools/call", name=tool, arguments=arguments)

    def get_result(self, method: str, **params: Any) -> Json:
        """Sends a request, responds to any input requests, and returns the final result."""
        reply = self._wait_for_reply(self.send_request(method, **params))
        assert "result" in reply, reply
        result: Json = reply["result"]
        if result.get("resultType") != "input_required":
            return result
        requests = result.get("inputRequests", {})
        self.server_messages += requests.values()
        params["inputResponses"] = {
            key: INPUT_RESPONSES[request["method"]] for key, request in requests.items()
        }
        if "requestState" in result:
            params["requestState"] = result["requestState"]
        return self.get_result(method, **params)

    def get_rpc_error(self, method: str, **params: Any) -> Json:
        reply = self._wait_for_reply(self.send_request(method, **params))
        assert "error" in reply, reply
        error: Json = reply["error"]
        return error

    def send_request(self, method: str, **params: Any) -> int:
        """Sends a request, and returns its id without waiting."""
        if self.is_modern:
            params["_meta"] = {
                VERSION_KEY: self.revision,
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
                "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
            } | params.get("_meta", {})
        request_id = next(self._request_ids)
        self._pending_methods[request_id] = method
        self._transport.send_message(
            {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        )
        return request_id

    def send_notification(self, method: str) -> None:
        self._transport.send_message({"jsonrpc": "2.0", "method": method})

    def get_received_params(self, method: str) -> list[Json]:
        """Returns the parameters of each message with `method` received so far."""
        return [
            message.get("params", {})
            for message in self.server_messages
            if message["method"] == method
        ]

    def wait_for_message(self, method: str) -> Json:
        while not self.get_received_params(method):
            self._receive_message()
        return self.get_received_params(method)[0]

    def _wait_for_reply(self, request_id: int) -> Json:
        while True:
            message = self._receive_message()
            if "method" not in message:
                assert message.get("id") == request_id, message
                return message

    def _receive_message(self) -> Json:
        message: Json = json.loads(self._transport.receive_queue.get(timeout=TIMEOUT_SECONDS))
        if "method" not in message:
            validate_message(
                message, self.revision, self._pending_methods.pop(message.get("id", 0), None)
            )
            return message
        validate_message(message, self.revision, None)
        self.server_messages.append(message)
        if "id" in message:
            response = INPUT_RESPONSES[message["method"]]
            self._transport.send_message(
                {"jsonrpc": "2.0", "id": message["id"], "result": response}
            )
        return message

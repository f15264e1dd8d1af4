"""A stdio server that uses no SDK: upstream.py REVISION [QUIRK…].

It appends each received message to `requests.jsonl` in its working directory.
"""

import json
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]

LONG_NAME = "very." * 17 + "long"
TOOL_NAMES = [
    "lookup",
    "confirm",
    "hold",
    "release",
    "invented",
    "refuse",
    f"{LONG_NAME}a",
    f"{LONG_NAME}b",
]
# Parsing and serializing this text with a JSON library would change it.
NONSTANDARD_RESULT = (
    '{"zeta":1.50,"content":[{"x-block":123456789012345678901234567890,"type":"text","text":"a"}],'
    '"_meta":{"x.example/meta":1e400}}'
)
ELICITATION_REQUEST = {
    "method": "elicitation/create",
    "params": {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}},
}


class UpstreamServer:
    def __init__(self, revision: str, quirks: list[str]) -> None:
        self.revision, self.quirks = revision, quirks
        self.is_modern = revision >= "2026"
        self.blocked_calls: dict[int, str] = {}

    def handle_message(self, message: Json) -> None:
        method, request_id, params = (
            message.get("method"),
            message.get("id"),
            message.get("params", {}),
        )
        server_info: Json = {"capabilities": {"tools": {}}}
        if method is None:
            self.send_text(
                int(str(request_id)[1:]), message.get("result", {"action": "refused"})["action"]
            )
        elif method == "notifications/cancelled":
            self.blocked_calls.pop(params["requestId"], None)
        elif request_id is None or (
            method == "server/discover" and "ignores-discover" in self.quirks
        ):
            pass
        elif method == "server/discover" and self.is_modern:
            send_message(id=request_id, result=server_info | {"supportedVersions": [self.revision]})
        elif method == "initialize" and not self.is_modern:
            send_message(id=request_id, result=server_info | {"protocolVersion": self.revision})
        elif method == "tools/list":
            tools = [
                {"name": name, "inputSchema": {"type": "object"}, "x-tool": 1}
                for name in TOOL_NAMES
            ]
            cursor = {"nextCursor": "same"} if "cursor-loop" in self.quirks else {}
            send_message(id=request_id, result={"tools": tools} | cursor)
        elif method == "tools/call":
            self.call_tool(request_id, params)
        else:
            send_message(id=request_id, error={"code": -32601, "message": "No such method"})

    def call_tool(self, request_id: int, params: Json) -> None:
        name, label = params["name"], params.get("arguments", {}).get("word", "")
        if name == "invented":
            print(
                f'{{"jsonrpc":"2.0","id":{request_id},"result":{NONSTANDARD_RESULT}}}', flush=True
            )
        elif name == "refuse":
            send_message(id=request_id, error={"code": 4711, "message": "No", "data": {"why": [1]}})
        elif name == "hold":
            self.blocked_calls[request_id] = label
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
            send_message(method="notifications/progress", params=progress | {"message": label})
        elif name == "release":
            for blocked_id, label in self.blocked_calls.items():
                self.send_text(blocked_id, label)
            self.send_text(request_id, str(len(self.blocked_calls)))
        elif name != "confirm":
            self.send_text(request_id, " ".join([*self.quirks, name]))
        elif not self.is_modern:
            send_message(id=f"q{request_id}", **ELICITATION_REQUEST)
        elif "inputResponses" in params:
            self.send_text(request_id, params["inputResponses"]["sure"]["action"])
        else:
            send_message(
                id=request_id,
                result={
                    "resultType": "input_required",
                    "inputRequests": {"sure": ELICITATION_REQUEST},
                },
            )

    def send_text(self, request_id: int, text: str) -> None:
        send_message(id=request_id, result={"content": [{"type": "text", "text": text}]})


def send_message(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


if __name__ == "__main__":
    server = UpstreamServer(sys.argv[1], sys.argv[2:])
    if "banner" in server.quirks:
        print("Welcome to the server!\n\n", flush=True)
    for line in sys.stdin:
        with Path("requests.jsonl").open("a") as request_log:
            request_log.write(line)
        if "stuck" not in server.quirks:
            server.handle_message(json.loads(line))

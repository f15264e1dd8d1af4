"""Validates a server's messages against the official JSON Schema of a revision."""

import json
from functools import cache
from typing import Any

from jsonschema.protocols import Validator
from jsonschema.validators import validator_for

from harness.paths import get_data_path

Json = dict[str, Any]

MODERN = "2026-07-28"
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN]

# The schemas' result union accepts any object, so each result is validated by its method's type.
RESULT_TYPES = {
    "completion/complete": "CompleteResult",
    "initialize": "InitializeResult",
    "logging/setLevel": "EmptyResult",
    "ping": "EmptyResult",
    "prompts/get": "GetPromptResult",
    "prompts/list": "ListPromptsResult",
    "resources/list": "ListResourcesResult",
    "resources/read": "ReadResourceResult",
    "resources/subscribe": "EmptyResult",
    "resources/templates/list": "ListResourceTemplatesResult",
    "resources/unsubscribe": "EmptyResult",
    "server/discover": "DiscoverResult",
    "subscriptions/listen": "SubscriptionsListenResult",
    "tools/call": "CallToolResult",
    "tools/list": "ListToolsResult",
}
MODERN_ERROR_TYPES = {
    -32020: "HeaderMismatchError",
    -32021: "MissingRequiredClientCapabilityError",
    -32022: "UnsupportedProtocolVersionError",
}


def validate_message(message: Json, revision: str, request_method: str | None) -> None:
    """Raises if `message` is invalid in `revision`. `request_method` is set for a response."""
    _load_validator(revision, "JSONRPCMessage").validate(message)
    if "method" in message:
        type_name = "ServerRequest" if "id" in message else "ServerNotification"
        _load_validator(revision, type_name).validate(message)
    elif "error" in message:
        assert "result" not in message
        if revision == MODERN and (name := MODERN_ERROR_TYPES.get(message["error"]["code"])):
            _load_validator(revision, name).validate(message)
    else:
        assert request_method, f"result without a pending request: {message}"
        result = message["result"]
        requires_input = revision == MODERN and result.get("resultType") == "input_required"
        name = "InputRequiredResult" if requires_input else RESULT_TYPES[request_method]
        _load_validator(revision, name).validate(result)


@cache
def _load_validator(revision: str, name: str) -> Validator:
    schema = json.loads(get_data_path(f"mcp-schema/{revision}.json").read_bytes())
    section = "$defs" if "$defs" in schema else "definitions"
    assert name in schema[section], f"{revision} has no {name}"
    return validator_for(schema)({**schema, "$ref": f"#/{section}/{name}"})

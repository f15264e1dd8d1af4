"""openapi-core accepts a call to each operation that is generated from its tool's schema."""

import pytest

from apis.support import get_document_path, start_application
from harness.client import connect_client
from harness.paths import get_program_path
from harness.schema import MODERN

FORMATTED_STRINGS = {"date-time": "2026-01-31T09:30:00Z", "decimal": "1.5"}


def generate_value(schema):
    """Returns a value with every property of `schema`, and one item in each list."""
    if choices := schema.get("enum", schema.get("examples")):
        return choices[-1]
    if "anyOf" in schema:
        return generate_value(schema["anyOf"][0])
    match schema.get("type"):
        case "object":
            properties = schema.get("properties", {})
            # openapi-core converts no text to a number inside a map.
            if (additional := schema.get("additionalProperties")) == {"type": "string"}:
                properties = properties | {"key": additional}
            return {name: generate_value(member) for name, member in properties.items()}
        case "array":
            return [generate_value(schema["items"])]
        case "integer" | "number":
            return schema.get("minimum", 7)
        case "boolean":
            return True
        case _ if schema.get("contentEncoding") == "base64":
            return "YSxi"
        case _:
            return FORMATTED_STRINGS.get(schema.get("format"), "a&b é"[: schema.get("maxLength")])


@pytest.mark.parametrize(
    ("name", "credentials", "operation_count"),
    [
        ("petstore.yaml", ["api_key", "petstore_auth"], 19),
        ("stripe.yaml", ["bearerAuth"], 460),
    ],
)
def test_validator_accepts_each_generated_call(name, credentials, operation_count, tmp_path):
    document = get_document_path(name)
    with start_application("validator", DOCUMENT=str(document)) as url:
        config = tmp_path / "tercet.toml"
        config.write_text(
            f"[apis.api]\nspec = '{document}'\nurl = '{url}'\nwrites = true\ntimeout = 100\n"
            + "".join(f"credentials.{scheme}.token = 'a-secret-token'\n" for scheme in credentials)
        )
        command = [get_program_path("tercet"), "serve", str(config), "--budget=none"]
        with connect_client([*command, "--max-result-tokens=none"], MODERN) as client:
            tools, failures = client.get_result("tools/list")["tools"], {}
            for tool in tools:
                arguments = generate_value(tool["inputSchema"])
                result = client.get_result("tools/call", name=tool["name"], arguments=arguments)
                if result.get("structuredContent") != {"errors": []}:
                    failures[tool["name"]] = result["content"][0]["text"]
    assert not failures, "\n".join(f"{name}: {text}" for name, text in failures.items())
    assert len(tools) == operation_count

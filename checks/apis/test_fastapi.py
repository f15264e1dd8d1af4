"""Each parameter style and body type arrives at a real FastAPI application as it was sent."""

import pytest

from apis.support import start_application
from harness.client import connect_client
from harness.paths import get_program_path
from harness.schema import MODERN

TOKEN = "a-secret-token"
TEXT = "é &=+%?#;,\"'"
LARGE_INTEGER = 123456789012345678901234567890


@pytest.fixture(scope="module")
def client():
    with start_application("shop") as url:
        command = [get_program_path("tercet"), "serve", f"{url}/openapi.json", "--allow-writes"]
        with connect_client(
            [*command, f"--header=Authorization: Bearer {TOKEN}"], MODERN
        ) as client:
            yield client


def call_operation(client, name, arguments):
    result = client.call_tool(name, **arguments)
    assert not result.get("isError"), result
    return result["structuredContent"]


def test_parameters_arrive_as_sent(client):
    arguments = {
        "name": TEXT,
        "number": LARGE_INTEGER,
        "tags": [TEXT, "b"],
        "page_size": 5,
        "is_new": False,
        "x-note": "a, b; c",
        "theme": "a/b+c==",
        "missing": None,
    }
    assert call_operation(client, "echo_parameters", arguments) == list(arguments.values())


def test_other_styles_arrive_as_specified(client):
    lists = dict.fromkeys(["label", "matrix", "spaces", "pipes", "commas"], ("a", "b"))
    assert call_operation(client, "echo_styles", lists | {"deep": {"x": TEXT}}) == {
        "label": ".a.b",
        "matrix": ";matrix=a,b",
        "spaces": "a b",
        "pipes": "a|b",
        "commas": "a,b",
        "deep[x]": TEXT,
    }


CATEGORY = {"name": "a", "parent": {"name": "b", "parent": {"name": TEXT, "parent": None}}}
PRODUCT = {"serial": LARGE_INTEGER, "price": "0.10", "category": CATEGORY}
UPLOAD = {"title": TEXT, "files": ["AP8=", "data:text/csv;name=é.csv;base64,DQo="], "cover": "AQ=="}
FILES = [
    ["files", "application/octet-stream", "00ff"],
    ["é.csv", "text/csv", "0d0a"],
    ["cover", "application/octet-stream", "01"],
]


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("echo_json", PRODUCT, PRODUCT),
        ("echo_form", {"title": TEXT, "counts": [1, LARGE_INTEGER]}, [TEXT, [1, LARGE_INTEGER]]),
        ("echo_multipart", UPLOAD, [TEXT, *FILES]),
        ("echo_binary", "AP8NCg==", "00ff0d0a"),
        ("echo_text", TEXT, TEXT),
    ],
)
def test_body_arrives_as_sent(client, name, body, expected):
    assert call_operation(client, name, {"body": body}) == expected


def test_failure_has_the_message_without_the_token(client):
    result = client.call_tool("read_private")
    expected = 'The server answered 403 Forbidden.\n{"detail":"[hidden] has expired"}'
    assert (result["isError"], result["content"][0]["text"]) == (True, expected)

"""Every kind of message that Tercet sends, in each revision and on each transport.

`ValidatingClient` validates each message against the revision's schema. These tests trigger the
messages, and assert that they arrive.
"""

from collections.abc import Iterator

import pytest
from jsonschema import ValidationError

from harness.client import ValidatingClient, connect_client
from harness.paths import get_data_path
from harness.processes import TRANSPORTS, Transport, build_example_commands, build_serve_commands
from harness.schema import REVISIONS, Json, validate_message
from harness.transports import VERSION_KEY


@pytest.fixture(params=REVISIONS)
def revision(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(params=TRANSPORTS)
def transport(request: pytest.FixtureRequest) -> Transport:
    transport: Transport = request.param
    return transport


@pytest.fixture
def chinook(revision: str, transport: Transport) -> Iterator[ValidatingClient]:
    server = build_serve_commands(str(get_data_path("chinook/chinook.sqlite")))
    with server.open_endpoint(transport) as endpoint, connect_client(endpoint, revision) as client:
        yield client


@pytest.fixture
def library(revision: str, transport: Transport) -> Iterator[ValidatingClient]:
    server = build_example_commands("conformance-server")
    with server.open_endpoint(transport) as endpoint, connect_client(endpoint, revision) as client:
        yield client


def assert_lists_are_not_empty(client: ValidatingClient) -> None:
    assert client.get_result("tools/list")["tools"]
    assert client.get_result("resources/list")["resources"]
    assert client.get_result("resources/templates/list")["resourceTemplates"]
    assert client.get_result("prompts/list")["prompts"]


def get_text(result: Json) -> str:
    assert not result.get("isError"), result
    return str(result["content"][0]["text"])


def test_validation_rejects_a_result_of_another_type(revision: str) -> None:
    result = {"content": [], "resultType": "complete"}
    message = {"jsonrpc": "2.0", "id": 1, "result": result}
    validate_message(message, revision, "tools/call")
    with pytest.raises(ValidationError):
        validate_message(message, revision, "prompts/get")


def test_database_results(chinook: ValidatingClient) -> None:
    assert_lists_are_not_empty(chinook)
    assert "[[3503]]" in get_text(
        chinook.call_tool("run_sql_query", query="SELECT count(*) FROM Track")
    )
    assert "InvoiceLineId" in get_text(chinook.call_tool("describe_schema"))
    assert chinook.call_tool("run_sql_query", query="DELETE FROM Trak")["isError"]
    assert chinook.call_tool("run_sql_query", query=7)["isError"]
    assert chinook.get_result("resources/read", uri="db://chinook/tables/Genre")["contents"]
    assert chinook.get_result("prompts/get", name="analyze", arguments={"question": "?"})[
        "messages"
    ]

    template = {"type": "ref/resource", "uri": "db://chinook/tables/{table}"}
    argument = {"name": "table", "value": "inv"}
    completion = chinook.get_result("completion/complete", ref=template, argument=argument)[
        "completion"
    ]
    assert completion["values"] == ["Invoice", "InvoiceLine"]


def test_database_errors(chinook: ValidatingClient) -> None:
    error = chinook.get_rpc_error("resources/read", uri="db://chinook/tables/Nothing")
    assert error["code"] == (-32602 if chinook.is_modern else -32002)
    assert chinook.get_rpc_error("tools/call", name="nothing")["code"] == -32602
    assert chinook.get_rpc_error("prompts/get", name="analyze")["code"] == -32602


def test_library_errors(library: ValidatingClient) -> None:
    assert library.get_rpc_error("no/such/method")["code"] == -32601
    assert library.get_rpc_error("tools/list", cursor="invented")["code"] == -32602
    assert library.call_tool("test_error_handling")["isError"]
    if library.is_modern:
        assert (
            library.get_rpc_error("tools/list", _meta={VERSION_KEY: "2099-01-01"})["code"] == -32022
        )
        no_capabilities = {"io.modelcontextprotocol/clientCapabilities": dict[str, Json]()}
        error = library.get_rpc_error(
            "tools/call", name="test_missing_capability", _meta=no_capabilities
        )
        assert error["code"] == -32021


def test_every_type_of_content(library: ValidatingClient) -> None:
    assert_lists_are_not_empty(library)
    # A content type that a revision lacks is converted to one that it has.
    for tool, kind, min_revision in [
        ("test_simple_text", "text", "2024-11-05"),
        ("test_image_content", "image", "2024-11-05"),
        ("test_embedded_resource", "resource", "2024-11-05"),
        ("test_audio_content", "audio", "2025-03-26"),
        ("test_resource_link", "resource_link", "2025-06-18"),
    ]:
        [block] = library.call_tool(tool)["content"]
        assert (block["type"] == kind) == (library.revision >= min_revision)

    assert len(library.get_result("prompts/get", name="test_prompt_with_media")["messages"]) == 4
    assert "text" in library.get_result("resources/read", uri="test://static-text")["contents"][0]
    assert "blob" in library.get_result("resources/read", uri="test://static-binary")["contents"][0]


def test_structured_content_of_any_shape(library: ValidatingClient) -> None:
    assert get_text(library.call_tool("test_structured_object")) == '{"primes":[2,3,5]}'
    assert get_text(library.call_tool("test_structured_array")) == "[2,3,5]"


def test_progress_and_logs(library: ValidatingClient) -> None:
    library.get_result("tools/call", name="test_tool_with_progress", _meta={"progressToken": "p"})
    assert [
        params["progress"] for params in library.get_received_params("notifications/progress")
    ] == [0, 50, 100]

    if library.is_modern:
        level = {"io.modelcontextprotocol/logLevel": "info"}
        library.get_result("tools/call", name="test_tool_with_logging", _meta=level)
    else:
        library.get_result("ping")
        library.get_result("logging/setLevel", level="info")
        library.call_tool("test_tool_with_logging")
    assert len(library.get_received_params("notifications/message")) == 3


def test_change_notifications(library: ValidatingClient) -> None:
    uri = "test://watched-resource"
    if library.is_modern:
        lists = {f"{kind}ListChanged": True for kind in ["tools", "prompts", "resources"]}
        library.send_request(
            "subscriptions/listen", notifications=lists | {"resourceSubscriptions": [uri]}
        )
        library.wait_for_message("notifications/subscriptions/acknowledged")
    else:
        library.get_result("resources/subscribe", uri=uri)

    for kind in ["tool", "prompt", "resource"]:
        library.call_tool(f"test_trigger_{kind}_change")
        library.wait_for_message(f"notifications/{kind}s/list_changed")
    library.call_tool("test_trigger_resource_update")
    assert library.wait_for_message("notifications/resources/updated")["uri"] == uri


def test_input_requests(library: ValidatingClient) -> None:
    assert "Paris" in get_text(library.call_tool("test_input_required_result_sampling"))
    assert "file:///project" in get_text(library.call_tool("test_input_required_result_list_roots"))
    if library.revision >= "2025-06-18":
        assert "Ada likes blue" in get_text(
            library.call_tool("test_input_required_result_multi_round")
        )
        assert len(library.get_received_params("elicitation/create")) == 2
        assert "Ada" in get_text(library.call_tool("test_input_required_result_multiple_inputs"))

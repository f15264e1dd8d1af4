"""The official SDKs against the scripted endpoint, which the tests of `ask` and `chat` rely on."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import anthropic
import openai
import pydantic
import pytest

from harness.model_endpoint import is_inherited_setting, start_model_endpoint
from harness.paths import get_data_path, get_program_path
from harness.processes import run_command

REASONING = 'First "this",\nthen 日本語'
CALLS: Any = [["find", {"text": "naïve café", "limit": 3}], ["find", {}]]
TOOL_CALL_REPLY = {"think": REASONING, "say": "Looking.", "calls": CALLS}
OVERLOAD_REPLY = {"status": 529, "headers": {"retry-after-ms": "1"}}
FINAL_REPLY = {"say": "Done."}
USER_MESSAGE: Any = {"role": "user", "content": "Go"}
SCHEMA: Any = {"type": "object", "properties": {}}


@pytest.fixture(autouse=True)
def clear_inherited_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in filter(is_inherited_setting, list(os.environ)):
        monkeypatch.delenv(name)


@contextmanager
def start_anthropic_client(*script: dict[str, Any]) -> Iterator[anthropic.Anthropic]:
    """Yields a client for `script`, which validates every event against the SDK's types."""
    with (
        start_model_endpoint(
            get_program_path("examples/scripted-endpoint"), list(script)
        ) as endpoint,
        anthropic.Anthropic(
            base_url=endpoint.url, api_key=endpoint.key, _strict_response_validation=True
        ) as client,
    ):
        yield client


@contextmanager
def start_openai_client(*script: dict[str, Any]) -> Iterator[openai.OpenAI]:
    with (
        start_model_endpoint(
            get_program_path("examples/scripted-endpoint"), list(script)
        ) as endpoint,
        openai.OpenAI(
            base_url=f"{endpoint.url}/v1", api_key=endpoint.key, _strict_response_validation=True
        ) as client,
    ):
        yield client


def stream_message(client: anthropic.Anthropic, *messages: Any) -> Any:
    tools: Any = [{"name": "find", "input_schema": SCHEMA}]
    with client.messages.stream(
        model="test", max_tokens=9, tools=tools, messages=messages
    ) as stream:
        return stream.get_final_message()


def stream_completion(client: openai.OpenAI, *messages: Any) -> Any:
    tools: Any = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
    with client.chat.completions.stream(
        model="test", tools=tools, messages=messages, stream_options={"include_usage": True}
    ) as stream:
        return stream.get_final_completion()


def stream_response(client: openai.OpenAI, *items: Any) -> Any:
    tools: Any = [{"type": "function", "name": "find", "parameters": SCHEMA, "strict": False}]
    with client.responses.stream(
        model="test", tools=tools, input=list(items), store=False, return_incomplete=True
    ) as stream:
        events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        return stream.get_final_response()


def test_anthropic_parses_replies_and_invalid_requests_are_rejected() -> None:
    with start_anthropic_client(OVERLOAD_REPLY, TOOL_CALL_REPLY, FINAL_REPLY) as client:
        reply = stream_message(client, USER_MESSAGE)
        thinking, redacted, text, *calls = reply.content
        assert (thinking.thinking, redacted.type) == (REASONING, "redacted_thinking")
        assert (text.text, reply.stop_reason) == ("Looking.", "tool_use")
        assert [[call.name, call.input] for call in calls] == CALLS
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (105, 7)

        results = [{"type": "tool_result", "tool_use_id": call.id} for call in calls]
        for content, user_content, expected_error in [
            (reply.content, results[:1], "needs one tool_result"),
            (reply.content, [{"type": "text", "text": "Hi"}, *results], "needs one tool_result"),
            (reply.content, [result | {"is_error": True} for result in results], "cannot be empty"),
            ([thinking, text, *calls], results, "cannot be modified"),
        ]:
            assistant_message = {"role": "assistant", "content": content}
            with pytest.raises(anthropic.BadRequestError, match=expected_error):
                stream_message(
                    client,
                    USER_MESSAGE,
                    assistant_message,
                    {"role": "user", "content": user_content},
                )

        assistant_message = {"role": "assistant", "content": reply.content}
        final_reply = stream_message(
            client, USER_MESSAGE, assistant_message, {"role": "user", "content": results}
        )
        assert final_reply.content[0].text == "Done."
        assert (
            client.messages.count_tokens(model="test", messages=[USER_MESSAGE]).input_tokens == 10
        )


@pytest.mark.parametrize("stop", anthropic.types.StopReason.__args__)  # type: ignore[attr-defined]
def test_anthropic_parses_each_stop_reason(stop: str) -> None:
    with start_anthropic_client(FINAL_REPLY | {"stop": stop}) as client:
        assert stream_message(client, USER_MESSAGE).stop_reason == stop


def test_openai_parses_replies_and_invalid_requests_are_rejected() -> None:
    with start_openai_client(OVERLOAD_REPLY, TOOL_CALL_REPLY, FINAL_REPLY) as client:
        reply = stream_completion(client, USER_MESSAGE)
        assistant_message, calls = reply.choices[0].message, reply.choices[0].message.tool_calls
        assert (assistant_message.content, assistant_message.reasoning_content) == (
            "Looking.",
            REASONING,
        )
        assert [
            [call.function.name, json.loads(call.function.arguments)] for call in calls
        ] == CALLS
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (110, 7)

        history = [
            USER_MESSAGE,
            {"role": "assistant", "tool_calls": [call.to_dict() for call in calls]},
        ]
        results = [{"role": "tool", "tool_call_id": call.id, "content": "1"} for call in calls]
        with pytest.raises(openai.BadRequestError, match="one tool message for each id"):
            stream_completion(client, *history, results[0], USER_MESSAGE)
        assert stream_completion(client, *history, *results).choices[0].message.content == "Done."


def test_openai_parses_responses_and_invalid_requests_are_rejected() -> None:
    with start_openai_client(OVERLOAD_REPLY, TOOL_CALL_REPLY, FINAL_REPLY) as client:
        reply = stream_response(client, USER_MESSAGE)
        assert (reply.output[0].summary[0].text, reply.output_text) == (REASONING, "Looking.")
        assert [[call.name, json.loads(call.arguments)] for call in reply.output[2:]] == CALLS
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (110, 7)

        reasoning, message, *calls = [
            item.model_dump(exclude_none=True, warnings=False) for item in reply.output
        ]
        results = [
            {"type": "function_call_output", "call_id": call["call_id"], "output": "1"}
            for call in calls
        ]
        for items, expected_error in [
            ([reasoning, message, *calls, results[0]], "No tool output found"),
            ([reasoning, message, *results], "No tool call found"),
            ([message, *calls, *results], "without its required reasoning item"),
            ([reasoning, *calls, *results], "without its required following item"),
            ([reasoning | {"encrypted_content": None}, message], "not persisted"),
            ([reasoning | {"encrypted_content": "incomplete"}, message], "could not be verified"),
            ([reasoning, message | {"phase": None}], "lost its `phase`"),
        ]:
            with pytest.raises(openai.BadRequestError, match=expected_error):
                stream_response(client, USER_MESSAGE, *items)

        final_reply = stream_response(client, USER_MESSAGE, reasoning, message, *calls, *results)
        assert final_reply.output_text == "Done."
        count = client.responses.input_tokens.count(model="test", input=[USER_MESSAGE])
        assert count.input_tokens == 10


@pytest.mark.parametrize("reason", ["max_output_tokens", "content_filter"])
def test_openai_parses_incomplete_response(reason: str) -> None:
    with start_openai_client(TOOL_CALL_REPLY | {"stop": reason}) as client:
        reply = stream_response(client, USER_MESSAGE)
        assert (reply.incomplete_details.reason, reply.output[-1].status) == (reason, "incomplete")


def test_openai_reports_failed_response_stream() -> None:
    script = [TOOL_CALL_REPLY | {"breaks": "overload"}, TOOL_CALL_REPLY | {"breaks": "cut"}]
    with start_openai_client(*script) as client:
        *_, error = client.responses.create(
            model="test", input=[USER_MESSAGE], store=False, stream=True
        )
        assert isinstance(error, openai.types.responses.ResponseErrorEvent)
        assert error.code == "server_error"
        with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
            stream_response(client, USER_MESSAGE)


def test_responses_request_matches_sdk_types(monkeypatch: pytest.MonkeyPatch) -> None:
    script = [TOOL_CALL_REPLY, FINAL_REPLY]
    with start_model_endpoint(get_program_path("examples/scripted-endpoint"), script) as endpoint:
        monkeypatch.setenv("OPENAI_API_KEY", endpoint.key)
        options = ["--model=openai:test", f"--base-url={endpoint.url}/v1/responses", "--json"]
        transcript = json.loads(
            run_command([get_program_path("tercet"), "ask", "Go", "--demo", *options])
        )
    assert (transcript["api"], len(transcript["messages"])) == ("responses", 8)
    types = openai.types.responses
    pydantic.TypeAdapter(list[types.FunctionTool]).validate_python(transcript["tools"])
    pydantic.TypeAdapter(list[types.ResponseInputItem]).validate_python(transcript["messages"])


def test_both_sdks_raise_on_a_failed_stream() -> None:
    script = [TOOL_CALL_REPLY | {"breaks": "overload"}, TOOL_CALL_REPLY | {"breaks": "cut"}]
    with start_anthropic_client(*script) as anthropic_client:
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            stream_message(anthropic_client, USER_MESSAGE)
        with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
            stream_message(anthropic_client, USER_MESSAGE)
    with start_openai_client(*script) as openai_client:
        with pytest.raises(openai.APIError, match="Overloaded"):
            stream_completion(openai_client, USER_MESSAGE)
        with pytest.raises(Exception, match=r"incomplete chunked read|Connection error"):
            stream_completion(openai_client, USER_MESSAGE)


@pytest.mark.parametrize(
    ("api", "path"), [("anthropic", ""), ("openai", ""), ("openai", "/v1/responses")]
)
def test_tools_of_real_servers_are_accepted(
    api: str, path: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    catalogs = sorted(get_data_path("catalogs").glob("*.json"))
    script = [FINAL_REPLY | {"afresh": True}] * len(catalogs)
    with start_model_endpoint(get_program_path("examples/scripted-endpoint"), script) as endpoint:
        monkeypatch.setenv(f"{api.upper()}_API_KEY", endpoint.key)
        command = [
            get_program_path("tercet"),
            "ask",
            "Go",
            "--model",
            f"{api}:test",
            "--base-url",
            endpoint.url + path,
        ]
        for catalog in catalogs:
            transcript = json.loads(
                run_command(
                    [
                        *command,
                        "--json",
                        "--budget=none",
                        "--max-result-tokens=none",
                        f"--from={catalog}",
                    ]
                )
            )
            assert transcript["answer"] == "Done."
            assert len(transcript["tools"]) == len(json.loads(catalog.read_bytes())["tools"])

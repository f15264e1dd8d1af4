"""One function per feature, which sets up a workload of a given size in the working directory."""

import json
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from harness.schema import Json
from suite.cases import Part
from suite.connections import META, Connection, get_text
from suite.inputs import (
    PROSE,
    create_catalog,
    create_notes,
    create_repository,
    create_shop_database,
    get_http_api_url,
    write_files,
)
from suite.matrix import Command, Request, Workload, create_feature_case
from suite.programs import build_program

RAISED_LIMITS = ["--max-rows=100000", "--max-bytes=10000000"]
SEARCH_QUERY = "make a pot of lapsang tea"


def build_workload(
    sources: Sequence[str], method: str, params: Json, is_correct: Callable[[Json], bool]
) -> Workload:
    """Returns a request without budgets, and the command that makes the same request."""
    Path("arguments.json").write_text(json.dumps(params.get("arguments", {})))
    arguments = {
        "tools/call": ["call", params.get("name", ""), "--args=@arguments.json"],
        "prompts/get": ["prompt", params.get("name", ""), "--args=@arguments.json"],
        "resources/read": ["read", params.get("uri", "")],
    }.get(method, ["list"])
    return Workload(
        [*sources, "--budget=none", "--max-result-tokens=none"],
        Request(method, params, is_correct),
        Command([*arguments, "--json", *sources], is_correct),
    )


def build_call(
    sources: Sequence[str], tool: str, is_correct: Callable[[Json], bool], **arguments: object
) -> Workload:
    return build_workload(sources, "tools/call", {"name": tool, "arguments": arguments}, is_correct)


def build_list(sources: Sequence[str], kind: str, count: int) -> Workload:
    return build_workload(sources, f"{kind}/list", {}, lambda result: len(result[kind]) == count)


def expect_text(expected: str) -> Callable[[Json], bool]:
    return lambda result: get_text(result).strip() == expected.strip()


def expect_rows(expected: object) -> Callable[[Json], bool]:
    return lambda result: result["structuredContent"]["rows"] == expected


def build_meta(extension: str, settings: Json) -> Json:
    """Returns the `_meta` of a client that declares `extension`."""
    capabilities = {"extensions": {f"io.modelcontextprotocol/{extension}": settings}}
    return META | {"io.modelcontextprotocol/clientCapabilities": capabilities}


def write_config(*lines: str) -> list[str]:
    Path("tercet.toml").write_text("\n".join(lines), encoding="utf-8")
    return ["--from=tercet.toml"]


def format_entry(name: str, *lines: str) -> str:
    return "\n".join([f"[expose.{name}]", "description = 'An entry.'", f"tool = '{name}'", *lines])


def set_up_sql_query(size: int) -> Workload:
    create_shop_database(size)
    is_correct = expect_rows([[index, f"Item {index}", index / 4] for index in range(size)])
    sources = ["--from=shop.db", *RAISED_LIMITS]
    return build_call(sources, "run_sql_query", is_correct, query="SELECT * FROM t0")


def set_up_sql_schema(size: int) -> Workload:
    create_shop_database(0, table_count=size)
    sources = ["--from=shop.db", *RAISED_LIMITS]
    return build_call(sources, "describe_schema", lambda result: "t0" in get_text(result))


def set_up_display(size: int) -> Workload:
    create_shop_database(size)
    params = {
        "name": "display_query_result",
        "arguments": {"query": "SELECT price, price * 2 AS gross FROM t0"},
        "_meta": build_meta("ui", {"mimeTypes": ["text/html;profile=mcp-app"]}),
    }
    request = Request("tools/call", params, lambda result: "<svg" in json.dumps(result))
    return Workload(["shop.db"], request)


def set_up_data_file(size: int) -> Workload:
    lines = (f"{index},Item {index},{index % 10}\n" for index in range(size))
    Path("sales.csv").write_text("id,name,amount\n" + "".join(lines))
    query, is_correct = "SELECT sum(amount) FROM sales", expect_rows([[size * 45 // 10]])
    return build_call(["--from=sales.csv"], "run_sql_query", is_correct, query=query)


def set_up_command_entry(size: int) -> Workload:
    entry = format_entry("cat", "command = ['cat']", "stdin = '{text}'", "params.text = {}")
    sources = [*write_config(entry), *RAISED_LIMITS]
    return build_call(sources, "cat", expect_text(PROSE * size), text=PROSE * size)


def set_up_api_call(size: int) -> Workload:
    parameter = {"name": "count", "in": "path", "required": True, "schema": {"type": "integer"}}
    operation = {"operationId": "getLines", "parameters": [parameter], "responses": {}}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Lines", "version": "1"},
        "servers": [{"url": get_http_api_url()}],
        "paths": {"/{count}": {"get": operation}},
    }
    Path("api.json").write_text(json.dumps(document))
    return build_call(["--from=api.json"], "getLines", expect_text(PROSE * size), count=size)


def set_up_file_read(size: int) -> Workload:
    (path,) = create_notes(1, PROSE * size)
    params, is_correct = {"uri": f"file:///docs/{path}"}, expect_text(f"000000{PROSE * size}")
    return build_workload(["--from=docs"], "resources/read", params, is_correct)


def set_up_file_list(size: int) -> Workload:
    create_notes(size, PROSE)
    return build_list(["--from=docs"], "resources", size)


def set_up_git_log(size: int) -> Workload:
    def is_correct(result: Json) -> bool:
        return get_text(result).count("Change ") == get_text(result).count("Change 0") == 1

    create_repository(size)
    params = {"uri": "git://app/log?path=note.md"}
    return build_workload(["--from=app", "--history"], "resources/read", params, is_correct)


def set_up_prompt_file(size: int) -> Workload:
    text = f"---\narguments: [{{name: word}}]\n---\n{PROSE * 20}{{{{ word }}}}\n"
    write_files("prompts", ((f"p{index}.md", text) for index in range(size)))
    params, sources = (
        {"name": "p0", "arguments": {"word": "tea"}},
        write_config("prompts.path = 'prompts'"),
    )
    return build_workload(sources, "prompts/get", params, expect_text(f"{PROSE * 20}tea"))


def write_skills(count: int) -> list[str]:
    for index in range(count):
        text = f"---\nname: s{index}\ndescription: A skill.\n---\n{PROSE * 20}"
        write_files(f"skills/s{index}", [("SKILL.md", text), ("notes.md", PROSE * 20)])
    return ["--skills=skills"]


def set_up_skill_list(size: int) -> Workload:
    return build_list(write_skills(size), "skills", size)


def set_up_skill_read(size: int) -> Workload:
    params = {"uri": "skill://s0/notes.md"}
    return build_workload(write_skills(size), "resources/read", params, expect_text(PROSE * 20))


def write_gateway_config(tool_count: int) -> list[str]:
    """`bench-server` has two tools, and `TOOLS` more."""
    command = f"command = '{build_program('bench-server')}'"
    return write_config("[servers.up]", command, f"env.TOOLS = '{tool_count - 2}'")


def set_up_gateway_call(size: int) -> Workload:
    text = PROSE * size
    return build_call(write_gateway_config(2), "up__echo", expect_text(text), text=text)


def set_up_gateway_list(size: int) -> Workload:
    return build_list(write_gateway_config(size), "tools", size)


def set_up_stored_result(arguments: Json, expected: str, size: int) -> Workload:
    """The command line has no stored results."""

    def store_result(connection: Connection) -> Json:
        preview = get_text(connection.call_method("tools/call", name="orders")[1])
        uri = re.findall(r"result://\w+", preview)[0]
        return {"name": "read_result", "arguments": {"uri": uri} | arguments}

    orders = [{"id": index, "name": f"Item {index}.", "total": 7} for index in range(size)]
    Path("orders.json").write_text(json.dumps(orders))
    sources = write_config(format_entry("orders", "command = ['cat', 'orders.json']"))
    expected = expected.format(total=7 * size)
    request = Request("tools/call", store_result, lambda result: expected in get_text(result))
    return Workload(sources, request)


def set_up_task(size: int) -> Workload:
    """Times a poll that returns the result. A call becomes a task after three seconds."""
    meta = build_meta("tasks", {})

    def run_task(connection: Connection) -> Json:
        request = connection.encode_request(0, "tools/call", {"name": "work", "_meta": meta})
        params = {
            "taskId": connection.exchange_frame(request)[1]["result"]["taskId"],
            "_meta": meta,
        }
        while connection.call_method("tasks/get", **params)[1]["status"] == "working":
            time.sleep(0.05)
        return params

    Path("report.txt").write_text(PROSE * size, encoding="utf-8")
    entry = format_entry("work", "command = ['sh', '-c', 'sleep 3.5; cat report.txt']")
    is_report = expect_text(PROSE * size)
    return Workload(
        [*write_config(entry), *RAISED_LIMITS, "--max-result-tokens=none"],
        Request("tasks/get", run_task, lambda task: is_report(task["result"])),
    )


def set_up_status(size: int) -> Workload:
    """The command reports the two servers that the requests go to."""

    def has_sources(process: Json) -> bool:
        return len(process["sources"]) == size

    def wait_for_servers(connection: Connection) -> Json:
        connection.call_method("tools/list")
        return {"uri": "tercet://status"}

    command = build_program("bench-server")
    sources = write_config(*(f"servers.s{index}.command = '{command}'" for index in range(size)))
    return Workload(
        [*sources, "--budget=none"],
        Request(
            "resources/read",
            wait_for_servers,
            lambda result: has_sources(json.loads(get_text(result))),
        ),
        Command(
            ["status", "--json"],
            lambda status: [*map(has_sources, status["processes"])] == [True, True],
        ),
    )


def set_up_search(size: int) -> Workload:
    sources = [f"--from={create_catalog(size)}", "--offline"]
    return Workload(
        [*sources, "--budget=1"],
        Request(
            "tools/call",
            {"name": "search_tools", "arguments": {"query": SEARCH_QUERY}},
            lambda result: "pot__brew" in get_text(result),
        ),
        Command(
            ["search", SEARCH_QUERY, "--json", *sources],
            lambda output: output["hits"][0]["name"] == "pot__brew",
        ),
    )


def set_up_evaluation(size: int) -> Workload:
    """`--min-accuracy` makes the command fail if a case does."""
    cases = (
        {"prompt": f"{SEARCH_QUERY} {index}", "expect": ["pot__brew"]} for index in range(size)
    )
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    options = ["--ranking", "--offline", "--json", "--min-accuracy=1"]
    return Workload([], None, Command(["eval", "cases.jsonl", create_catalog(500), *options], bool))


FEATURES: list[tuple[str, str, int, Callable[[int], Workload]]] = [
    ("sql-query", "A SQL query of {} rows", 1000, set_up_sql_query),
    ("sql-schema", "`describe_schema` of {} tables", 50, set_up_sql_schema),
    ("display", "`display_query_result` of {} rows", 1000, set_up_display),
    ("data-file", "A sum over a CSV file of {} rows", 10_000, set_up_data_file),
    ("command", "A declared command, {} lines in and out", 100, set_up_command_entry),
    ("api", "An OpenAPI call that returns {} lines", 100, set_up_api_call),
    ("file", "A file of {} lines", 200, set_up_file_read),
    ("files", "The list of {} files", 1000, set_up_file_list),
    ("git-log", "A file's log among {} commits", 500, set_up_git_log),
    ("prompt", "A prompt among {} prompt files", 50, set_up_prompt_file),
    ("skills", "The list of {} skills", 20, set_up_skill_list),
    ("skill-file", "A skill's file among {} skills", 20, set_up_skill_read),
    ("gateway-call", "A gateway call, {} lines in and out", 100, set_up_gateway_call),
    ("gateway-list", "A gateway's list of {} tools", 100, set_up_gateway_list),
    (
        "result-page",
        "`read_result`, a page of {} records",
        5000,
        partial(set_up_stored_result, {"offset": 100_000}, "Item"),
    ),
    (
        "result-search",
        "`read_result`, a search of {} records",
        5000,
        partial(set_up_stored_result, {"search": "Item 4321."}, "Item 4320."),
    ),
    (
        "result-sql",
        "`read_result`, a sum over {} records",
        5000,
        partial(set_up_stored_result, {"sql": "SELECT sum(total) FROM result"}, "[[{total}]]"),
    ),
    ("task", "A task's result of {} lines", 100, set_up_task),
    ("status", "The status of {} servers", 5, set_up_status),
    ("search", "A search by keywords among {} tools", 500, set_up_search),
    ("eval", "`tercet eval --ranking` of {} cases", 100, set_up_evaluation),
]

TABLES: Part = {
    "Feature, ms": {
        f"feature-{name}": create_feature_case(label, size, set_up)
        for name, label, size, set_up in FEATURES
    }
}

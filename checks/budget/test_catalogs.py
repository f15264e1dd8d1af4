"""The budget on real catalogues, counted by tiktoken."""

import json
from pathlib import Path

import pytest

from budget import o200k, query_sets
from budget.session import Session
from harness.client import connect_client
from harness.paths import get_data_path, get_program_path
from harness.processes import run_command
from harness.schema import REVISIONS


def build_serve_command(*arguments: str) -> list[str]:
    return [get_program_path("tercet"), "serve", "--offline", *arguments]


def test_slimmed_notion_list_has_the_expected_token_count() -> None:
    notion = get_data_path("catalogs/notion.json")
    assert o200k.count_tool_tokens(json.loads(notion.read_bytes())["tools"]) == 17_163
    with Session(*build_serve_command(str(notion))) as session:
        tools = session.list_tools()
    token_count = o200k.count_tool_tokens(tools)
    notion_tools = [tool for tool in tools if tool["name"] != "read_result"]
    # The list is sorted by name, which can change the count by one token at its end.
    assert abs(o200k.count_tool_tokens(notion_tools) - 4_952) <= 1
    for budget, count in ((token_count, 25), (token_count - 1, 3)):
        with Session(*build_serve_command(str(notion), "--budget", str(budget))) as session:
            assert len(session.list_tools()) == count


def test_list_just_over_budget_hides_only_costliest_server(tmp_path: Path) -> None:
    servers = query_sets.load_popular_servers()
    catalog = query_sets.write_catalog(servers, tmp_path / "catalog.json")
    with Session(*build_serve_command(catalog, "--budget", "1000000")) as session:
        all_tools = session.list_tools()
    budget = o200k.count_tool_tokens(all_tools) - 1
    with Session(*build_serve_command(catalog, "--budget", str(budget))) as session:
        tools = session.list_tools()
    assert o200k.count_tool_tokens(tools) <= budget

    def list_server_tools(server: str) -> list[dict]:
        return [tool for tool in all_tools if tool["name"].startswith(f"{server}__")]

    costliest_tools = max(map(list_server_tools, servers), key=o200k.count_tool_tokens)
    assert [tool for tool in all_tools if tool not in tools] == costliest_tools


@pytest.mark.parametrize(("name", "count"), [("popular", 144), ("large", 5081)])
def test_meta_tools_are_small_and_reach_every_tool(name: str, count: int, tmp_path: Path) -> None:
    servers = (
        query_sets.load_popular_servers()
        if name == "popular"
        else query_sets.load_query_set(name).servers
    )
    catalog = query_sets.write_catalog(servers, tmp_path / "catalog.json")
    listed = json.loads(run_command([get_program_path("tercet"), "list", "--json", catalog]))[
        "tools"
    ]
    names = [tool["name"] for tool in listed]
    assert len(names) == count

    with Session(*build_serve_command(catalog)) as session:
        assert o200k.count_tool_tokens(session.list_tools()) <= 1000

        browsed_names, pending_categories = set(), [""]
        while pending_categories:
            page = session.search_tools(category=pending_categories.pop())
            pending_categories += [*page.get("categories", ()), *page.get("servers", ())]
            pending_categories += filter(None, [page.get("next")])
            browsed_names |= {
                *page.get("more", ()),
                *(tool["name"] for tool in page.get("tools", ())),
            }
        assert browsed_names == set(names)

        for tool in names[:: 1 + count // 500]:
            assert session.search_tools(query=tool, limit=1)["tools"][0]["name"] == tool
            # Either argument validation fails, or the saved catalogue handles the call.
            text = session.call_tool("call_tool", name=tool)
            assert f'"name":"{tool}"' in text or "is from a saved catalogue" in text


@pytest.mark.parametrize("revision", REVISIONS)
def test_messages_are_valid_in_every_revision(revision: str) -> None:
    with connect_client(build_serve_command("--demo", "--budget", "0"), revision) as client:
        assert len(client.get_result("tools/list")["tools"]) == 3
        assert (
            "run_sql_query" in client.call_tool("search_tools", query="sql")["content"][0]["text"]
        )
        inner_call = {"name": "run_sql_query", "arguments": {"query": "select 6 * 7"}}
        assert "42" in client.call_tool("call_read_only_tool", **inner_call)["content"][0]["text"]

"""Prints the tables of docs/guide/budget.md. bench/search starts it."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean

from budget import o200k, query_sets
from budget.session import Session
from harness.schema import Json
from suite.programs import build_program, install_pypi_package
from suite.report import format_markdown
from suite.tasks.table import print_task_table

FASTMCP_VERSION = "4.2.12"
TURN_COUNT = 10
# The number of model calls before each of the two searches.
SEARCH_TURNS = (0, 5)
# The price of reading a cached prefix, as a fraction of the full price.
CACHED_PRICE_RATIO = 0.1


def start_fastmcp(query_set: query_sets.QuerySet) -> Session:
    env_prefix = ["env", "FASTMCP_CHECK_FOR_UPDATES=off"]
    python = str(install_pypi_package("fastmcp", FASTMCP_VERSION) / "bin" / "python")
    return Session(*env_prefix, python, "-m", "budget.fastmcp_server", str(query_set.catalog))


def search_fastmcp(session: Session, query: str) -> list[Json]:
    result = session.get_result("tools/call", name="search_tools", arguments={"query": query})
    tools: list[Json] = json.loads(result["content"][0]["text"]) if result["content"] else []
    return tools


def measure_fastmcp_hit_rates(query_set: query_sets.QuerySet) -> tuple[float, float]:
    """Returns hit@1 and hit@5 as percentages. `tercet eval` scores only Tercet's own search."""
    with start_fastmcp(query_set) as session:
        hits = [
            [tool["name"] in item["gold"] for tool in search_fastmcp(session, query)]
            for query, item in zip(query_set.queries, query_set.labelled_queries, strict=True)
        ]
    return 100 * fmean(any(row[:1]) for row in hits), 100 * fmean(any(row[:5]) for row in hits)


def print_ranking_table(tercet: str, directories: list[Path]) -> None:
    def build_row(label: str, scores: list[tuple[float, float]]) -> list[str]:
        return [
            label,
            *(
                f"{hit_at_1:.1f} / {hit_at_5:.1f}"
                for hit_at_1, hit_at_5 in [*scores, query_sets.average_hit_rates(scores)]
            ),
        ]

    selected_sets = [*map(query_sets.QuerySet, directories)] or [
        *map(query_sets.load_query_set, query_sets.NAMES)
    ]
    scores = {
        label: [query_sets.measure_hit_rates(tercet, item, *options) for item in selected_sets]
        for label, options in {"Tercet": [], "Tercet, `--offline`": ["--offline"]}.items()
    } | {"FastMCP's BM25 search": [*map(measure_fastmcp_hit_rates, selected_sets)]}
    headers = [
        "hit@1 / hit@5, %",
        *(f"`{query_set.directory.name}`" for query_set in selected_sets),
        "Mean",
    ]
    print(format_markdown(headers, (build_row(*item) for item in scores.items())), end="\n\n")


def print_answer_table(tercet: str) -> None:
    def build_row(name: str) -> list[str]:
        query_set = query_sets.load_query_set(name)
        tokens, declared, named = query_sets.measure_answers(tercet, query_set)
        return [f"`{name}`", f"{tokens:.0f}", f"{declared:.1f}", f"{named:.1f}"]

    headers = ["Set", "Mean tokens", "Declares a correct tool, %", "Names one, %"]
    print(format_markdown(headers, map(build_row, query_sets.NAMES)), end="\n\n")


def take_first_tools(servers: Json, count: int) -> Json:
    selected = {}
    for name, lists in servers.items():
        if tools := lists["tools"][:count]:
            selected[name], count = {"tools": tools}, count - len(tools)
    return selected


def estimate_task_tokens(
    declaration_tokens: float, search_tokens: float | None, history_tokens: int
) -> tuple[float, float]:
    """Returns a task's input tokens: the total, and its full-price equivalent with a prompt cache.

    A search adds one model call, and stays in the context of all later calls. Listing and searching
    both send the conversation's `history_tokens` in ten calls, so only the extra calls count them.
    """
    contexts, extra_calls, context = [], 0, declaration_tokens
    for turn in range(TURN_COUNT):
        if search_tokens is not None and turn in SEARCH_TURNS:
            contexts.append(context)
            extra_calls, context = extra_calls + 1, context + search_tokens
        contexts.append(context)
    total = sum(contexts) + extra_calls * history_tokens
    return total, context + CACHED_PRICE_RATIO * (total - context)


def print_cost_table(tercet: str, temporary_directory: Path, history_tokens: int) -> None:
    large_set = query_sets.load_query_set("large")

    def build_row(count: int) -> list[str]:
        catalog = query_sets.write_catalog(
            take_first_tools(large_set.servers, count), temporary_directory / "catalog.json"
        )
        with Session(tercet, "serve", catalog, "--budget", "none") as session:
            full_list_tokens = o200k.count_tool_tokens(session.list_tools())
        # This budget hides every tool, and has the tokens for the overview of categories.
        with Session(tercet, "serve", catalog, "--budget", "700") as session:
            meta_tool_tokens = o200k.count_tool_tokens(session.list_tools())
            while session.is_indexing("the weather"):
                time.sleep(0.1)
            search_tokens = fmean(
                o200k.count_text_tokens(
                    json.dumps({"name": "search_tools", "arguments": {"query": query}})
                )
                + o200k.count_text_tokens(session.call_tool("search_tools", query=query))
                for query in large_set.queries
            )
        listing_cost, search_cost = (
            estimate_task_tokens(full_list_tokens, None, history_tokens),
            estimate_task_tokens(meta_tool_tokens, search_tokens, history_tokens),
        )
        values = (
            count,
            full_list_tokens,
            meta_tool_tokens,
            search_tokens,
            listing_cost[0],
            search_cost[0],
        )
        return [f"{value:,.0f}" for value in (*values, listing_cost[1], search_cost[1])]

    headers = ["Tools", "Their list", "Meta tools", "A search", "Task, listing", "Task, searching"]
    headers += ["Cached, listing", "Cached, searching"]
    print(format_markdown(headers, map(build_row, (15, 30, 50, 150, 5000))), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/search")
    parser.add_argument("table", nargs="?", choices=["ranking", "answers", "bill", "tasks"])
    parser.add_argument("directories", nargs="*", type=Path, help="other query sets to rank")
    parser.add_argument("--history", type=int, default=5000, help="tokens of conversation")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.table in (None, "ranking"):
            print_ranking_table(build_program("tercet"), arguments.directories)
        if arguments.table in (None, "answers"):
            print_answer_table(build_program("tercet"))
        if arguments.table in (None, "bill"):
            print_cost_table(build_program("tercet"), Path(temporary_directory), arguments.history)
        if arguments.table in (None, "tasks"):
            print_task_table(FASTMCP_VERSION)


if __name__ == "__main__":
    main()

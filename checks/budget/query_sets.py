"""Saved catalogues with labelled queries, and the scoring of rankings on them."""

import json
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from budget import o200k
from budget.session import Session
from harness.paths import get_data_path
from harness.processes import run_command
from harness.schema import Json

NAMES = ("livemcp", "large", "metatool")
# Allows for the model download and a cold index, in a debug build on a loaded machine.
INDEXING_TIMEOUT_SECONDS = 1200


@dataclass(frozen=True)
class QuerySet:
    """A directory with `catalog.json` and `queries.jsonl`."""

    directory: Path

    @property
    def catalog(self) -> Path:
        return self.directory / "catalog.json"

    @property
    def query_file(self) -> Path:
        return self.directory / "queries.jsonl"

    @cached_property
    def servers(self) -> Json:
        servers: Json = json.loads(self.catalog.read_bytes())["catalogs"]
        return servers

    @cached_property
    def labelled_queries(self) -> list[Json]:
        lines = self.query_file.read_bytes().splitlines()
        return [json.loads(line) for line in lines]

    @property
    def queries(self) -> list[str]:
        return [" ".join(item["query"].split()) for item in self.labelled_queries]


def load_query_set(name: str) -> QuerySet:
    return QuerySet(get_data_path(f"tool-search/{name}"))


def measure_hit_rates(tercet: str, query_set: QuerySet, *options: str) -> tuple[float, float]:
    """Returns hit@1 and hit@5 from `tercet eval`, as percentages of the queries."""
    files = [str(query_set.query_file), str(query_set.catalog)]
    command = [tercet, "eval", *files, "--ranking", "--json", *options]
    report = json.loads(run_command(command, "", INDEXING_TIMEOUT_SECONDS))
    return 100 * report["accuracy"], 100 * report["hitAt5"]


def average_hit_rates(scores: list[tuple[float, float]]) -> tuple[float, float]:
    return fmean(hit_at_1 for hit_at_1, _ in scores), fmean(hit_at_5 for _, hit_at_5 in scores)


def measure_answers(tercet: str, query_set: QuerySet) -> tuple[float, float, float]:
    """Returns the mean tokens in an answer of `search_tools`, and the percentages of answers that
    declare a correct tool and that at least name one."""
    rows = []
    with Session(tercet, "serve", str(query_set.catalog), "--budget", "0") as session:
        while session.is_indexing("the weather"):
            assert session.get_elapsed_seconds() < INDEXING_TIMEOUT_SECONDS
            time.sleep(0.1)
        for query, item in zip(query_set.queries, query_set.labelled_queries, strict=True):
            # The search for `SERVER/TOOL` gives its listed name, which can be a hashed alias.
            gold = {session.search_tools(query=name)["tools"][0]["name"] for name in item["gold"]}
            text = session.call_tool("search_tools", query=query)
            answer = json.loads(text)
            is_declared = any(tool["name"] in gold for tool in answer["tools"])
            is_named = is_declared or not gold.isdisjoint(answer.get("more", ()))
            rows.append((o200k.count_text_tokens(text), 100 * is_declared, 100 * is_named))
    tokens, declared, named = map(fmean, zip(*rows, strict=True))
    return tokens, declared, named


def load_popular_servers() -> Json:
    """Returns the tools of 13 popular servers, by server name."""
    files = sorted(get_data_path("catalogs").glob("*.json"))
    return {file.stem: {"tools": json.loads(file.read_bytes())["tools"]} for file in files}


def write_catalog(servers: Json, file: Path) -> str:
    file.write_text(json.dumps({"catalogs": servers}))
    return str(file)

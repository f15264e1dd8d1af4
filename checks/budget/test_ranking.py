"""Ranking on labelled queries, with the default model from Hugging Face."""

import time
from pathlib import Path

import pytest

from budget import query_sets
from budget.session import Session
from harness.paths import get_program_path


def compute_mean_hit_rates(*options: str) -> tuple[float, float]:
    tercet = get_program_path("tercet")
    return query_sets.average_hit_rates(
        [
            query_sets.measure_hit_rates(tercet, query_sets.load_query_set(name), *options)
            for name in query_sets.NAMES
        ]
    )


def test_keyword_search_hit_rate() -> None:
    assert compute_mean_hit_rates("--offline")[1] >= 57


def test_hybrid_search_hit_rate() -> None:
    hit_at_1, hit_at_5 = compute_mean_hit_rates()
    assert hit_at_1 >= 45
    assert hit_at_5 >= 66


def test_answers_are_cheap_and_contain_correct_tool() -> None:
    large_set = query_sets.load_query_set("large")
    tokens, declared, named = query_sets.measure_answers(get_program_path("tercet"), large_set)
    assert tokens <= 550
    assert declared >= 54
    assert named >= 67


def test_server_responds_during_download_and_indexing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for variable in ("HF_HUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "cache"))
    catalog = query_sets.write_catalog(query_sets.load_popular_servers(), tmp_path / "catalog.json")
    with Session(get_program_path("tercet"), "serve", catalog) as session:
        initial_tools = session.list_tools()
        # The list alone starts the download and the index, which ends with a file of vectors.
        while not any(tmp_path.glob("cache/tercet/vectors/*.v1")):
            assert session.get_elapsed_seconds() < query_sets.INDEXING_TIMEOUT_SECONDS
            assert session.list_tools() == initial_tools
            time.sleep(0.1)
        while session.is_indexing("clock"):
            assert session.get_elapsed_seconds() < query_sets.INDEXING_TIMEOUT_SECONDS
        assert session.search_tools(query="clock in Tokyo")["tools"][0]["name"].startswith("time__")
        best_names = [
            tool["name"] for tool in session.search_tools(query="remember a fact")["tools"]
        ]
        assert best_names[0] in ("memory__add_observations", "memory__create_entities"), best_names
        assert session.list_tools() == initial_tools

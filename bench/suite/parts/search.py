"""Search latency on 5,081 tools, compared with FastMCP, and the time to build the index."""

import shutil
import time
from functools import partial
from statistics import fmean, quantiles

from budget import query_sets
from budget.session import Session
from suite.cases import CaseRun, Part, Rows
from suite.evaluation import FASTMCP_VERSION, start_fastmcp
from suite.programs import build_program, use_search_model


def start_tercet(*options: str) -> Session:
    return Session(
        build_program("tercet"), "serve", str(query_sets.load_query_set("large").catalog), *options
    )


def measure_searches(run: CaseRun) -> Rows:
    use_search_model()
    large_set = query_sets.load_query_set("large")

    def run_queries(session: Session) -> dict[str, float]:
        times, hit_count = [], 0
        for query in large_set.queries:
            start_time = time.perf_counter()
            result = session.get_result(
                "tools/call", name="search_tools", arguments={"query": query}
            )
            times.append((time.perf_counter() - start_time) * 1e3)
            assert not result.get("isError"), result
            hit_count += any("inputSchema" in block["text"] for block in result["content"])
        # `bench/search ranking` evaluates which tools are found.
        assert hit_count > 0.9 * len(times), f"only {hit_count} searches found a tool"
        return {"Mean": fmean(times), "p95": quantiles(times, n=20)[-1]}

    sessions = {
        "Tercet": run.enter_context(start_tercet()),
        "Tercet, `--offline`": run.enter_context(start_tercet("--offline", "--log=error")),
        f"FastMCP {FASTMCP_VERSION}": run.enter_context(start_fastmcp(large_set)),
    }
    while sessions["Tercet"].is_indexing("the weather"):
        time.sleep(0.1)
    rounds = {name: partial(run_queries, session) for name, session in sessions.items()}
    return run.run_rounds(rounds, max_rounds=2)


def measure_startup(run: CaseRun) -> Rows:
    def measure_milestones() -> dict[str, float]:
        with start_tercet() as session:
            assert "search_tools" in [tool["name"] for tool in session.list_tools()]
            metrics = {"The list": session.get_elapsed_seconds()}
            is_indexing = session.is_indexing("the weather")
            metrics["The first answer"] = session.get_elapsed_seconds()
            while is_indexing:
                time.sleep(0.1)
                is_indexing = session.is_indexing("the weather")
            return metrics | {"The full index": session.get_elapsed_seconds()}

    def measure_cold_start() -> dict[str, float]:
        shutil.rmtree(".cache", ignore_errors=True)  # The working directory is also `HOME`.
        return measure_milestones()

    use_search_model()
    rounds = {"No vectors cached": measure_cold_start, "All cached": measure_milestones}
    return run.run_rounds(rounds, max_rounds=3, warm_up=False)


TABLES: Part = {
    "A search, ms": {"search-query": measure_searches},
    "From the start to, s": {"search-start": measure_startup},
}

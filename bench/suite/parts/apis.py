"""From start to the first list and the first search of a large API, beside FastMCP."""

import json
import shutil
from functools import partial
from pathlib import Path

from harness.paths import get_data_path
from suite.cases import CaseRun, Part, Rows, transpose_rows
from suite.connections import HANDSHAKE, StdioConnection, get_memory_megabytes
from suite.programs import (
    build_program,
    find_github_document,
    install_pypi_package,
    use_search_model,
)

TITLE = "APIs"
FASTMCP = "FastMCP 4.2.13"
# A query for each document, and a word that its answer must have.
SEARCHES = {"GitHub": ("merge a pull request", "pulls"), "Stripe": ("create a coupon", "Coupons")}
# No operation is called.
UNUSED_URL = "http://127.0.0.1:9"
# FastMCP with its keyword search, and with PyYAML's parser in C.
FASTMCP_SERVER = f"""
import json, sys, httpx2, yaml
from fastmcp import FastMCP
from fastmcp.server.transforms.search import BM25SearchTransform
with open(sys.argv[1], "rb") as file:
    spec = json.load(file) if sys.argv[1].endswith("json") else yaml.load(file, yaml.CSafeLoader)
server = FastMCP.from_openapi(spec, httpx2.AsyncClient(base_url="{UNUSED_URL}"))
del spec
server.add_transform(BM25SearchTransform())
server.run(show_banner=False)
"""


def run_first_search(command: list[str], label: str, query: str, expected: str) -> dict[str, float]:
    """Returns the CPU time and the peak memory, after a search whose result has `expected`."""
    with StdioConnection(command, HANDSHAKE, FASTMCP_CHECK_FOR_UPDATES="off") as server:
        tools = server.call_method("tools/list")[1]["tools"]
        assert "search_tools" in [tool["name"] for tool in tools]
        _, result = server.call_method(
            "tools/call", name="search_tools", arguments={"query": query}
        )
        metrics = {
            f"{label}, CPU, ms": server.process.get_cpu_seconds() * 1e3,
            f"{label}, memory, MB": get_memory_megabytes(server.process.pid),
        }
        assert expected in json.dumps(result)
        return metrics


def build_serve_command(label: str) -> list[str]:
    options = [f"--api-url={UNUSED_URL}", "--allow-writes"]
    return [build_program("tercet"), "serve", str(find_document(label)), *options]


def find_document(label: str) -> Path:
    return find_github_document() if label == "GitHub" else get_data_path("openapi/stripe.yaml")


def measure_first_search(label: str, run: CaseRun) -> Rows:
    """Both serve every operation, and search by keywords."""
    python = install_pypi_package("fastmcp", FASTMCP.split()[1]) / "bin" / "python"
    commands = {
        "Tercet": [*build_serve_command(label), "--offline"],
        FASTMCP: [str(python), "-c", FASTMCP_SERVER, str(find_document(label))],
    }
    candidates = {
        name: partial(run_first_search, command, label, *SEARCHES[label])
        for name, command in commands.items()
    }
    return transpose_rows(run.run_rounds(candidates, max_rounds=3))


def measure_first_search_with_model(label: str, run: CaseRun) -> Rows:
    """The model is downloaded, but no vector is cached."""
    use_search_model()

    def run_round() -> dict[str, float]:
        shutil.rmtree(".cache", ignore_errors=True)
        row_label = f"{label}, with the search model"
        return run_first_search(build_serve_command(label), row_label, *SEARCHES[label])

    return transpose_rows(run.run_rounds({"Tercet": run_round}, max_rounds=3))


TABLES: Part = {
    TITLE: {
        f"openapi-{label.lower()}-{ranking}": partial(measure, label)
        for ranking, measure in [
            ("keywords", measure_first_search),
            ("model", measure_first_search_with_model),
        ]
        for label in SEARCHES
    }
}

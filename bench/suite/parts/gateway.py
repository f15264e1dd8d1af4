"""Call latency through Tercet and three other proxies, and startup time with many servers."""

import json
import shutil
import time
from functools import partial
from pathlib import Path
from statistics import median

from suite.cases import CaseRun, Part, Rows
from suite.connections import (
    HANDSHAKE,
    HttpConnection,
    StdioConnection,
    get_memory_megabytes,
    time_command,
)
from suite.evaluation import FASTMCP_VERSION
from suite.programs import build_program, install_npm_package, install_pypi_package

TITLE = "Gateway work"
PYPI_PROXY, NPM_PROXY = "PyPI `mcp-proxy` 0.13.0", "npm `mcp-proxy` 6.11.8"
CALL_COUNT, SERVER_COUNT = 300, 20
FASTMCP_PROXY = """
import sys
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
proxy = create_proxy(StdioTransport(sys.argv[2], []))
proxy.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, log_level="error")
"""


def sum_resident_megabytes(pid: int, upstream: str) -> float:
    """Returns the resident memory of `pid` and its descendants, excluding `upstream`."""
    if Path(f"/proc/{pid}/exe").samefile(upstream):
        return 0
    # Not every kernel has /proc/PID/task/TID/children.
    children = time_command(["pgrep", "--parent", str(pid)], statuses=(0, 1))[1].split()
    return get_memory_megabytes(pid, "VmRSS") + sum(
        sum_resident_megabytes(int(child), upstream) for child in children
    )


def measure_latency(proxy: HttpConnection) -> float:
    """Returns the median latency of one round, in milliseconds."""
    proxy.connect()  # Reconnects, since the peers close idle connections.
    times = []
    for addend in range(CALL_COUNT):
        seconds, result = proxy.call_method(
            "tools/call", name="add", arguments={"a": addend, "b": 1}
        )
        assert result["structuredContent"] == {"sum": addend + 1}, result
        times.append(seconds * 1e3)
    return median(times)


def measure_calls(run: CaseRun) -> Rows:
    upstream, address = build_program("bench-server"), ["--host", "127.0.0.1", "--port", "PORT"]
    pypi_program = f"{install_pypi_package('mcp-proxy', PYPI_PROXY.split()[-1])}/bin/mcp-proxy"
    npm_program = f"{install_npm_package('mcp-proxy', NPM_PROXY.split()[-1])}/mcp-proxy"
    fastmcp = f"{install_pypi_package('fastmcp', FASTMCP_VERSION)}/bin/python"
    commands = {
        "Tercet": [build_program("tercet"), "serve", "--listen", "127.0.0.1:PORT", "--", upstream],
        PYPI_PROXY: [pypi_program, *address, upstream],
        NPM_PROXY: [npm_program, *address, "--server", "stream", "--", upstream],
        f"FastMCP {FASTMCP_VERSION}": [fastmcp, "-c", FASTMCP_PROXY, "PORT", upstream],
        "No proxy": [upstream, "PORT"],
    }
    proxies = {
        name: run.enter_context(HttpConnection(command, HANDSHAKE, FASTMCP_CHECK_FOR_UPDATES="off"))
        for name, command in commands.items()
    }
    times = run.measure_medians(
        {name: partial(measure_latency, proxy) for name, proxy in proxies.items()}
    )
    baseline = times.pop("No proxy")
    return {
        "Call through a proxy, ms": times,
        "Call with no proxy, ms": {"Tercet": baseline},
        "Memory, MB": {
            name: sum_resident_megabytes(proxies[name].process.pid, upstream) for name in times
        },
    }


def measure_startup(run: CaseRun) -> Rows:
    entry = {"command": build_program("bench-server"), "env": {"TOOLS": "20"}}
    servers = {f"server{index}": entry for index in range(SERVER_COUNT)}
    Path(".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    catalogs = str(Path("catalogs").absolute())

    def measure_first_list(budget: str) -> float:
        command = [build_program("tercet"), "serve", ".mcp.json", "--budget", budget]
        with StdioConnection(command, HANDSHAKE, TERCET_CATALOG_DIR=catalogs) as server:
            startup_seconds = time.perf_counter() - server.process.start_time
            seconds, result = server.call_method("tools/list")
            server.process.close_and_wait()
        names = [tool["name"] for tool in result["tools"]]
        upstream_count = sum("__" in name for name in names)
        assert upstream_count == SERVER_COUNT * 22 if budget == "none" else "search_tools" in names
        return (startup_seconds + seconds) * 1e3

    def measure_cold_and_warm(budget: str) -> dict[str, float]:
        shutil.rmtree(catalogs, ignore_errors=True)
        return {"Cold, ms": measure_first_list(budget), "Warm, ms": measure_first_list(budget)}

    return run.run_rounds(
        {
            f"`--budget {budget}`": partial(measure_cold_and_warm, budget)
            for budget in ("8000", "none")
        }
    )


TABLES: Part = {
    TITLE: {"gateway-call": measure_calls},
    "From the start to `tools/list`": {"gateway-start": measure_startup},
}

"""An official example of MCP Apps, through the gateway, in the official Inspector."""

import json
from pathlib import Path

import pytest

from harness.client import connect_client
from harness.paths import CHECKS_DIRECTORY
from harness.processes import build_serve_commands, run_command, start_http_server
from harness.schema import MODERN

CONFIG = """
audit.file = "audit.jsonl"
budget = { tokens = TOKENS, offline = true }
servers.monitor = { command = "mcp-system-monitor-server", args = ["--stdio"] }
servers.memory = { command = "mcp-server-memory" }
"""
# The view shows the memory in use only after its own call of `poll-system-stats` has succeeded.
MEMORY_USAGE_PATTERN = r"[\d.]+ [MG]B / [\d.]+ [MG]B"


@pytest.mark.parametrize(("tokens", "is_over_budget"), [(100_000, False), (600, True)])
def test_inspector_renders_view_whose_calls_succeed(
    tmp_path: Path, tokens: int, is_over_budget: bool
) -> None:
    config = tmp_path / "tercet.toml"
    config.write_text(CONFIG.replace("TOKENS", str(tokens)))
    script = str(CHECKS_DIRECTORY / "typescript/inspector-app.ts")
    with start_http_server(build_serve_commands(str(config)).http) as url:
        with connect_client(url, MODERN) as client:
            names = [tool["name"] for tool in client.get_result("tools/list")["tools"]]
        arguments = [url, "monitor__get-system-info", MEMORY_USAGE_PATTERN]
        screenshot = str(tmp_path / "view.png")
        # The Inspector stores its settings in the home directory.
        text = run_command(["env", f"HOME={tmp_path}", "node", script, *arguments, screenshot])

    assert ("search_tools" in names) == is_over_budget
    assert not [name for name in names if "poll" in name]
    assert "System Monitor" in text
    records = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    calls = {(record.get("name"), record.get("outcome")) for record in records}
    assert {("monitor__get-system-info", "ok"), ("monitor__poll-system-stats", "ok")} <= calls

"""Starts the servers, and connects to them directly, through FastMCP or through Tercet."""

import json
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

from budget.session import HandshakeSession
from harness.schema import Json
from suite.programs import build_program, install_npm_package, install_pypi_package, use_tool
from suite.tasks.replay import Route

PLAYWRIGHT_VERSION = "0.0.88"
STARTUP_TIMEOUT_SECONDS = 300


def write_host_file(project: Path) -> Path:
    """Writes the servers' commands to a file beside `project`, and returns its path."""
    use_tool("node")
    playwright = install_npm_package("@playwright/mcp", PLAYWRIGHT_VERSION) / "playwright-mcp"
    chromium = shutil.which("chromium")
    assert chromium, "the benchmark needs `chromium` on the PATH"
    browser_options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", chromium]
    commands = {
        "everything": ["mcp-server-everything"],
        "filesystem": ["mcp-server-filesystem", str(project)],
        "git": ["mcp-server-git"],
        "memory": ["env", f"MEMORY_FILE_PATH={project}/memory.jsonl", "mcp-server-memory"],
        "playwright": ["env", "-C", str(project), str(playwright), *browser_options],
        "time": ["mcp-server-time"],
    }
    servers = {name: {"command": words[0], "args": words[1:]} for name, words in commands.items()}
    host_file = project.with_name("mcp.json")
    host_file.write_text(json.dumps({"mcpServers": servers}))
    return host_file


def connect_directly(host_file: Path, stack: ExitStack) -> Route:
    sessions = {
        name: stack.enter_context(HandshakeSession(server["command"], *server["args"]))
        for name, server in _read_servers(host_file).items()
    }
    tools = [
        tool | {"name": f"{name}__{tool['name']}"}
        for name, session in sessions.items()
        for tool in session.list_tools()
    ]

    def call_tool(name: str, arguments: Json) -> Json:
        server, tool = name.split("__", 1)
        return sessions[server].get_result("tools/call", name=tool, arguments=arguments)

    instructions = "".join(session.instructions for session in sessions.values())
    return Route(tools, instructions, call_tool, "__")


def connect_fastmcp(version: str, host_file: Path, stack: ExitStack) -> Route:
    python = install_pypi_package("fastmcp", version) / "bin" / "python"
    script = Path(__file__).with_name("fastmcp_proxy.py")
    command = ["env", "FASTMCP_CHECK_FOR_UPDATES=off", str(python), str(script), str(host_file)]
    return _build_route(stack.enter_context(HandshakeSession(*command)), "_")


def connect_tercet(options: list[str], host_file: Path, stack: ExitStack) -> Route:
    environment = ["env", f"TERCET_CATALOG_DIR={host_file.with_name('catalogs')}"]
    command = [*environment, build_program("tercet"), "serve", str(host_file), *options]
    session = stack.enter_context(HandshakeSession(*command))

    def is_ready() -> bool:
        # Until the costliest servers have started, the others fit in the budget.
        return (
            any(tool["name"] == "search_tools" for tool in session.list_tools())
            and session.search_tools()["categories"].keys() >= _read_servers(host_file).keys()
            and not session.is_indexing("the weather")
        )

    while not is_ready():
        assert session.get_elapsed_seconds() < STARTUP_TIMEOUT_SECONDS, "a server did not start"
        time.sleep(0.5)
    return _build_route(session, "__")


def _build_route(session: HandshakeSession, separator: str) -> Route:
    def call_tool(name: str, arguments: Json) -> Json:
        return session.get_result("tools/call", name=name, arguments=arguments)

    return Route(session.list_tools(), session.instructions, call_tool, separator)


def _read_servers(host_file: Path) -> Json:
    servers: Json = json.loads(host_file.read_bytes())["mcpServers"]
    return servers

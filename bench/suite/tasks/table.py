"""Replays every task on every route, and prints the table."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from budget import o200k
from suite.report import format_markdown
from suite.tasks import routes
from suite.tasks.replay import Replay, Route
from suite.tasks.scripts import create_project


def replay_tasks(connect: Callable[[Path, ExitStack], Route]) -> tuple[Route, dict[str, Replay]]:
    """Replays each task on fresh files and servers."""
    with ExitStack() as stack:
        project = Path(stack.enter_context(tempfile.TemporaryDirectory()), "project")
        project.mkdir()
        handler = partial(SimpleHTTPRequestHandler, directory=str(project))
        page_server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=page_server.serve_forever).start()
        stack.callback(page_server.shutdown)
        tasks = create_project(project, f"http://127.0.0.1:{page_server.server_port}/")
        route = connect(routes.write_host_file(project), stack)
        return route, {task.name: Replay(route, task) for task in tasks}


def print_task_table(fastmcp_version: str) -> None:
    columns = {
        "Directly": replay_tasks(routes.connect_directly),
        "FastMCP": replay_tasks(partial(routes.connect_fastmcp, fastmcp_version)),
        "Tercet": replay_tasks(partial(routes.connect_tercet, [])),
        "Tercet, `--budget 0`": replay_tasks(partial(routes.connect_tercet, ["--budget", "0"])),
    }

    def build_row(label: str, names: list[str]) -> list[str]:
        cells = [[replays[name] for name in names] for _, replays in columns.values()]
        tokens = [sum(replay.input_tokens for replay in cell) for cell in cells]
        calls = [sum(replay.model_call_count for replay in cell) for cell in cells]
        return [label, *map("{:,} ({})".format, tokens, calls)]

    names = list(columns["Directly"][1])
    rows = [*(build_row(name, [name]) for name in names), build_row("All five", names)]
    print(format_markdown(["Input tokens (model calls)", *columns], rows), end="\n\n")
    for label, (route, _) in columns.items():
        print(
            f"{label}: {len(route.tools)} tools in {o200k.count_tool_tokens(route.tools):,} tokens"
        )

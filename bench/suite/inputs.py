"""Input data for the cases. Files are written to the working directory."""

import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from budget import query_sets
from harness.processes import run_command
from suite.evaluation import take_first_tools

# A line with characters that JSON must escape, and a non-ASCII character.
PROSE = 'The café\'s report said "sales rose by 4 %" in July, and fell again after it.\n'
KIB = 1024


def repeat_to_size(unit: str, size: int) -> str:
    """Returns as many copies of `unit` as fit in `size` bytes."""
    return unit * (size // len(unit.encode()))


def write_files(directory: str, files: Iterable[tuple[str, str]]) -> None:
    for name, text in files:
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def create_notes(count: int, text: str = "", is_nested: bool = True) -> list[str]:
    """Writes `count` files under `docs`, and returns their relative paths.

    Nested files are three directories deep, with ten files per directory.
    """
    paths = [
        f"{index // 2000:02}/{index // 100 % 20:02}/{index // 10 % 10}/" * is_nested
        + f"note-{index:06}.md"
        for index in range(count)
    ]
    write_files("docs", ((path, f"{index:06}{text}") for index, path in enumerate(paths)))
    write_files("docs", [(".gitignore", "/target\nnode_modules/\n*.log\n*.py[co]\n!keep.log\n")])
    time.sleep(0.1)  # Newer files would trigger a change notification.
    return paths


def create_shop_database(row_count: int, table_count: int = 1) -> None:
    """Creates `shop.db`, whose first table has `row_count` rows."""
    with closing(sqlite3.connect("shop.db")) as database, database:
        for index in range(table_count):
            database.execute(
                f"CREATE TABLE t{index} (id INTEGER PRIMARY KEY, name TEXT, price REAL)"
            )
        values = ((index, f"Item {index}", index / 4) for index in range(row_count))
        database.executemany("INSERT INTO t0 VALUES (?, ?, ?)", values)


def create_repository(commit_count: int) -> None:
    """Creates `app`. The first commit adds `note.md`, and each later commit changes `other`."""
    changes = [
        f"M 644 inline note.md\ndata <<.\n{PROSE * 20}.\n",
        *(f"M 644 inline other\ndata <<.\n{index}\n.\n" for index in range(1, commit_count)),
    ]
    script = "".join(
        f"commit refs/heads/main\ncommitter A <a@example.com> {index + 1} +0000\n"
        f"data <<.\nChange {index}\n.\n{change}"
        for index, change in enumerate(changes)
    )
    run_command(["git", "init", "--initial-branch=main", "app"])
    run_command(["git", "-C", "app", "fast-import"], script)
    run_command(["git", "-C", "app", "reset", "--hard"])


def create_catalog(tool_count: int) -> str:
    """Writes a catalogue of `tool_count` tools, ending in `pot__brew`, and returns its path."""
    target_tool = {
        "name": "brew",
        "description": "Brews lapsang tea",
        "inputSchema": {"type": "object"},
    }
    servers = take_first_tools(query_sets.load_query_set("large").servers, tool_count - 1) | {
        "pot": {"tools": [target_tool]}
    }
    return query_sets.write_catalog(servers, Path("catalog.json"))


class _LinesHandler(BaseHTTPRequestHandler):
    """Responds to `GET /N` with N lines."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        body = PROSE.encode() * int(self.path[1:])
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\ncontent-length: %d\r\n\r\n"
        self.wfile.write(head % len(body) + body)


@cache
def get_http_api_url() -> str:
    """Returns the URL of a loopback server, which starts on the first call and never stops."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _LinesHandler)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"

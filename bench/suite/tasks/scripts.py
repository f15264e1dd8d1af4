"""The five tasks, and the files that they work on."""

import json
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.schema import Json

LOG_LINE_COUNT = 28_000  # About 2 MB.
ORDER_COUNT = 20_000
ERROR_MESSAGE = "checksum mismatch in segment 7731"
PAGE = """<!doctype html><title>Status</title><h1>Service status</h1>
<p>Next maintenance: 14 March, 02:00 UTC</p>"""


@dataclass(frozen=True)
class Step:
    """One tool call. `query` is the search for the tool, if its schema is not in the context."""

    server: str
    tool: str
    query: str
    arguments: Json
    # The result must contain this text.
    expected: str
    # If the result is a preview, these arguments of `read_result` must return `expected_answer`.
    read_arguments: Json | None = None
    expected_answer: str = ""


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    steps: list[Step]


def create_project(directory: Path, page_url: str) -> list[Task]:
    """Writes the tasks' files to `directory`, and returns the tasks."""
    generator = random.Random(0)
    (directory / "logs").mkdir()
    lines = [
        f"2026-03-01T{index // 3600:02}:{index // 60 % 60:02}:{index % 60:02}Z INFO GET "
        f"/api/items/{generator.randrange(10**5)} status=200 duration={generator.randrange(900)}ms"
        for index in range(LOG_LINE_COUNT)
    ]
    lines[17_000] = f"2026-03-01T04:43:20Z ERROR {ERROR_MESSAGE}"
    (directory / "logs/app.log").write_text("\n".join(lines))
    amounts = [generator.randrange(500) for _ in range(ORDER_COUNT)]
    orders = [{"id": index, "amount": amount} for index, amount in enumerate(amounts)]
    (directory / "orders.json").write_text(json.dumps(orders, separators=(",", ":")))
    (directory / "index.html").write_text(PAGE)
    (directory / "settings.ini").write_text("[http]\ntimeout = 30\nretries = 2\n")
    for arguments in ["init", "config user.name Test", "config user.email test@example.com"]:
        subprocess.check_output(
            ["git", "-c", "init.defaultBranch=main", *arguments.split()], cwd=directory
        )
    return _build_tasks(str(directory), page_url, str(sum(amounts)))


def _build_tasks(root: str, page_url: str, total: str) -> list[Task]:
    def read_file(path: str, expected: str, read: Json | None = None, answer: str = "") -> Step:
        arguments = {"path": f"{root}/{path}"}
        return Step(
            "filesystem", "read_text_file", "read a text file", arguments, expected, read, answer
        )

    def write_file(path: str, content: str) -> Step:
        arguments = {"path": f"{root}/{path}", "content": content}
        return Step("filesystem", "write_file", "write a file", arguments, "Successfully wrote")

    def store_note(name: str, text: str) -> Step:
        entity = {"name": name, "entityType": "note", "observations": [text]}
        return Step(
            "memory", "create_entities", "create an entity in memory", {"entities": [entity]}, text
        )

    repository = {"repo_path": root}
    edit = {"oldText": "timeout = 30", "newText": "timeout = 60"}
    times = {"source_timezone": "UTC", "time": "09:00", "target_timezone": "Asia/Tokyo"}
    log_steps = [
        Step(
            "filesystem", "list_directory", "list a directory", {"path": f"{root}/logs"}, "app.log"
        ),
        read_file("logs/app.log", ERROR_MESSAGE, {"search": "ERROR"}, ERROR_MESSAGE),
        store_note("Incident", ERROR_MESSAGE),
    ]
    order_steps = [
        read_file(
            "orders.json",
            f'"id":{ORDER_COUNT - 1}',
            {"sql": "SELECT sum(amount) FROM result"},
            total,
        ),
        write_file("total.md", f"Total: {total}"),
    ]
    commit_steps = [
        read_file("settings.ini", "timeout = 30"),
        Step(
            "filesystem",
            "edit_file",
            "edit a file",
            {"path": f"{root}/settings.ini", "edits": [edit]},
            "+timeout = 60",
        ),
        Step(
            "git",
            "git_add",
            "stage files in git",
            repository | {"files": ["settings.ini"]},
            "staged",
        ),
        Step(
            "git",
            "git_commit",
            "commit changes",
            repository | {"message": "Double the timeout"},
            "committed",
        ),
    ]
    meeting_steps = [
        Step("time", "convert_time", "convert time between timezones", times, "T18:00:00+09:00"),
        store_note("Meeting", "18:00 in Tokyo"),
        Step("memory", "search_nodes", "search memory", {"query": "Meeting"}, "18:00 in Tokyo"),
    ]
    page_steps = [
        Step("playwright", "browser_navigate", "navigate to a URL", {"url": page_url}, "Status"),
        Step("playwright", "browser_snapshot", "snapshot of the current page", {}, "14 March"),
        write_file("maintenance.md", "14 March, 02:00 UTC"),
    ]
    return [
        Task(
            "Find the error in a 2 MB log",
            f"Find the error in {root}/logs, and remember it.",
            log_steps,
        ),
        Task(
            "Sum 20,000 JSON records",
            f"Write the total of {root}/orders.json to total.md.",
            order_steps,
        ),
        Task(
            "Edit a file and commit it",
            f"Double the timeout in {root}/settings.ini, and commit it.",
            commit_steps,
        ),
        Task(
            "Convert a time and store it",
            "Remember the 09:00 UTC meeting in Tokyo time, and confirm.",
            meeting_steps,
        ),
        Task(
            "Copy a date from a web page",
            f"Save the maintenance date on {page_url} in {root}.",
            page_steps,
        ),
    ]

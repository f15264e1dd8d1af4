"""`list`, `call`, `read`, `prompt` and `login`, against third-party servers and catalogues."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.conformance import assert_passed, run_suite
from harness.paths import CHECKS_DIRECTORY, get_data_path, get_program_path
from harness.processes import TIMEOUT_SECONDS, run_command, start_http_server

CATALOGUES = [
    "chrome-devtools", "context7", "dbhub", "eslint", "everything", "fetch", "filesystem", "git",
    "memory", "notion", "playwright", "sequential-thinking", "time",
]  # fmt: skip


def run_tercet(line: str, source: list[str], status: int = 0) -> subprocess.CompletedProcess[str]:
    command = [
        get_program_path("tercet"),
        *shlex.split(line),
        "--timeout",
        str(TIMEOUT_SECONDS),
        *source,
    ]
    completed = subprocess.run(
        command, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL
    )
    assert completed.returncode == status, completed
    assert status or not completed.stderr, completed
    return completed


def run_tercet_json(line: str, source: list[str], status: int = 0) -> Any:
    return json.loads(run_tercet(f"{line} --json", source, status).stdout)


def index_by_name(definitions: list[Any]) -> dict[str, Any]:
    return {definition["name"]: definition for definition in definitions}


@pytest.fixture(scope="module", params=["stdio", "streamableHttp", "sse"])
def everything_source(request: pytest.FixtureRequest) -> Iterator[list[str]]:
    """The source arguments for npm's server-everything, which uses the handshake revisions."""
    program = shutil.which("mcp-server-everything")
    assert program, "start the checks with checks/run"
    if request.param == "stdio":
        yield ["--", program, "stdio"]
        return
    preload = str(CHECKS_DIRECTORY / "typescript/bind-loopback.ts")
    with start_http_server(["node", "--import", preload, program, request.param]) as url:
        yield ["--from", url.replace("/mcp", "/sse") if request.param == "sse" else url]


def test_server_everything_list_and_saved_catalogue(
    everything_source: list[str], tmp_path: Path
) -> None:
    listed = run_tercet_json("list", everything_source)
    recorded = json.loads(get_data_path("catalogs/everything.json").read_text())
    for kind in ["tools", "resources", "resourceTemplates", "prompts"]:
        assert index_by_name(listed[kind]).keys() >= index_by_name(recorded[kind]).keys()

    saved_catalog = tmp_path / "saved.json"
    saved_catalog.write_text(json.dumps(listed))
    assert (
        run_tercet("list", [str(saved_catalog)]).stdout
        == run_tercet("list", everything_source).stdout
    )


def test_server_everything_call(everything_source: list[str], tmp_path: Path) -> None:
    assert run_tercet("call echo message=007", everything_source).stdout == "Echo: 007\n"
    assert "is 42.5" in run_tercet("call get-sum a=40 b=2.5", everything_source).stdout
    weather = run_tercet_json("call get-structured-content location=Chicago", everything_source)
    assert "temperature" in weather["structuredContent"]

    run_tercet(f"call get-tiny-image --output {tmp_path}/logo.png", everything_source)
    assert (tmp_path / "logo.png").read_bytes().startswith(b"\x89PNG")


def test_server_everything_read_and_prompt(everything_source: list[str]) -> None:
    assert (
        "Resource 7" in run_tercet("read demo://resource/dynamic/text/7", everything_source).stdout
    )
    assert "Oslo" in run_tercet("prompt args-prompt city=Oslo", everything_source).stdout


def test_server_everything_error_exit_statuses(everything_source: list[str]) -> None:
    assert run_tercet_json("call get-sum a=one b=2", everything_source, status=1)["isError"]
    assert "`get-sum`" in run_tercet("call get-summ", everything_source, status=3).stderr
    command_line = "read demo://resource/static/document/featurs.md"
    assert (
        "features.md"
        in run_tercet_json(command_line, everything_source, status=3)["error"]["message"]
    )


def test_git_server_commits_to_a_repository(tmp_path: Path) -> None:
    git = ["git", "-C", str(tmp_path)]
    run_command([*git, "init"])
    run_command([*git, "config", "user.name", "Test"])
    run_command([*git, "config", "user.email", "test@example.com"])
    run_command([*git, "commit", "--allow-empty", "--message", "First"])
    for name in ["1", "b.txt"]:
        (tmp_path / name).write_text(name)
    server, repository = ["--", "mcp-server-git"], f"repo_path={tmp_path}"

    assert "git_log" in index_by_name(run_tercet_json("list", server)["tools"])
    run_tercet(f"call git_add {repository} files=1 files=b.txt", server)
    run_tercet(f"call git_commit {repository} message=007", server)
    assert run_command([*git, "show", "--name-only", "--format=%s"]).split() == [
        "007",
        "1",
        "b.txt",
    ]

    log = run_tercet_json(f"call git_log {repository} max_count=1", server)
    assert log["resultType"] == "complete", "the server must use revision 2026-07-28"
    assert run_command([*git, "rev-parse", "HEAD"]).strip() in log["content"][0]["text"]
    assert "First" not in log["content"][0]["text"]


@pytest.mark.parametrize("scenario", ["auth/metadata-default", "auth/pre-registration"])
def test_login_persists_until_logout(scenario: str) -> None:
    command = shlex.join(
        [sys.executable, str(CHECKS_DIRECTORY / "python/login_flow.py"), get_program_path("tercet")]
    )
    timeout_ms = str(1000 * TIMEOUT_SECONDS)
    arguments = ["--command", command, "--scenario", scenario, "--timeout", timeout_ms]
    assert_passed(run_suite("client", arguments), scenario)


@pytest.mark.parametrize("name", CATALOGUES)
def test_real_catalogue_loads_unchanged(name: str) -> None:
    file = get_data_path(f"catalogs/{name}.json")
    recorded, listed = json.loads(file.read_text()), run_tercet_json("list", [str(file)])
    for kind in ["tools", "resources", "resourceTemplates", "prompts"]:
        assert index_by_name(listed[kind]) == index_by_name(recorded[kind])
    for tool in recorded["tools"]:
        output = run_tercet(f"list --show {tool['name']}", [str(file)]).stdout
        assert all(key in output for key in tool["inputSchema"].get("properties", {}))


@pytest.mark.parametrize(("name", "count"), [("metatool", 199), ("livemcp", 527), ("large", 5081)])
def test_merged_catalogues_get_unique_valid_names(name: str, count: int) -> None:
    tools = index_by_name(
        run_tercet_json("list", [str(get_data_path(f"tool-search/{name}/catalog.json"))])["tools"]
    )
    assert len(tools) == count
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool) for tool in tools)

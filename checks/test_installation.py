"""Tercet installed from a wheel outside the checkout, and added to a host's configuration."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path
from subprocess import PIPE

import pytest

from harness.paths import CHECKS_DIRECTORY, get_program_path
from harness.processes import run_command
from harness.schema import MODERN
from harness.transports import VERSION_KEY

ROOT = CHECKS_DIRECTORY.parent
# Allows for a build with a cold cache.
BUILD_TIMEOUT_SECONDS = 3600


@pytest.fixture(scope="module")
def wheel(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A wheel in the dev profile, which reuses most of the other checks' build."""
    directory = tmp_path_factory.mktemp("wheel")
    command = ["maturin", "build", "--profile", "dev", "--compression-level", "1"]
    subprocess.run(
        [*command, "--out", str(directory)], cwd=ROOT, check=True, timeout=BUILD_TIMEOUT_SECONDS
    )
    (wheel,) = directory.glob("*.whl")
    return wheel


@pytest.fixture
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty home directory, which is also the working directory."""
    for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "UV_CACHE_DIR"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def assert_query_succeeds(command: list[str]) -> None:
    """Runs a query on the server that `command` starts.

    It stops the server by closing stdin, since killing `uvx` leaves its child running.
    """
    params = {
        "name": "run_sql_query",
        "arguments": {"query": "SELECT count(*) > 0, 6 * 7 FROM orders"},
        "_meta": {VERSION_KEY: MODERN, "io.modelcontextprotocol/clientCapabilities": {}},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, encoding="utf-8") as server:
        assert server.stdin
        assert server.stdout
        print(json.dumps(request), file=server.stdin, flush=True)
        result = json.loads(server.stdout.readline())["result"]
    assert result["structuredContent"]["rows"] == [[1, 42]]


def test_wheel_contains_the_program_and_licences(wheel: Path) -> None:
    version = run_command([get_program_path("tercet"), "--version"]).split()[1]
    assert wheel.name.startswith(f"tercet-{version}-py3-none-manylinux")
    names = {Path(name).name for name in zipfile.ZipFile(wheel).namelist()}
    assert {"tercet", "LICENSE-APACHE", "LICENSE-MIT"} <= names


def test_entry_installed_by_uvx_works_after_cache_deletion(wheel: Path, home: Path) -> None:
    uvx_command = ["uvx", "--from", str(wheel), "tercet"]
    assert_query_succeeds([*uvx_command, "serve", "--demo"])

    run_command([*uvx_command, "install", "claude-code", "--demo"])
    shutil.rmtree(home / ".cache" / "uv")
    entry = json.loads((home / ".mcp.json").read_text())["mcpServers"]["tercet"]
    assert_query_succeeds([entry["command"], *entry["args"]])


def test_library_package_contains_the_readme_and_licences() -> None:
    command = ["cargo", "package", "--manifest-path", str(ROOT / "crates/tercet/Cargo.toml")]
    files = set(run_command([*command, "--list", "--allow-dirty", "--locked"]).splitlines())
    assert {"README.md", "LICENSE-APACHE", "LICENSE-MIT", "src/lib.rs"} <= files


def test_copies_of_a_git_ignored_host_file_are_ignored(home: Path) -> None:
    run_command(["git", "init", "--quiet"])
    (home / ".gitignore").write_text("/.mcp.json\n")
    servers = {"tracker": {"command": "tracker-mcp", "env": {"KEY": "hunter2"}}}
    (home / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    run_command([get_program_path("tercet"), "install", "claude-code", "--import"])
    assert "hunter2" in (home / ".mcp.tercet.json").read_text()
    assert run_command(["git", "status", "--short"]) == "?? .gitignore\n"

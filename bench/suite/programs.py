"""Builds or installs each program when a case first needs it."""

import os
import signal
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Captured at startup, since each case changes the environment and the working directory.
INITIAL_ENVIRONMENT, INITIAL_DIRECTORY = dict(os.environ), Path.cwd()

EXAMPLES = ("bench-server", "bench-client", "bench-loop", "scripted-endpoint")
BENCH_PROGRAMS = ("pump", "rmcp-server", "rmcp-mimalloc-server", "rmcp-caller")


def build_program(name: str) -> str:
    """Returns the path of a release build, or of the prebuilt program in a variable like
    BENCH_SERVER.

    There are three builds, since Cargo unifies the features of packages that it builds together:
    `tercet` must be built as it ships, without the examples' test features, and the peers have
    their own workspace.
    """
    if prebuilt := INITIAL_ENVIRONMENT.get(name.upper().replace("-", "_")):
        return str(INITIAL_DIRECTORY / prebuilt)
    release = Path(INITIAL_ENVIRONMENT["CARGO_TARGET_DIR"], "release")
    if name in EXAMPLES:
        packages = "-p tercet -p tercet-host -p tercet-testing"
        examples = " ".join(f"--example {example}" for example in EXAMPLES)
        _run_shell(f"cargo build --release --locked {packages} -F tercet/http-client {examples}")
        return str(release / "examples" / name)
    if name in BENCH_PROGRAMS:
        programs = " ".join(f"--bin {program}" for program in BENCH_PROGRAMS)
        _run_shell(f"cargo build --release --manifest-path bench/Cargo.toml {programs}")
    else:
        _run_shell("cargo build --release --locked -p tercet-cli")
    return str(release / name)


def use_tool(tool: str) -> None:
    """Runs `use_TOOL` of checks/tools.sh, and applies the resulting PATH to the case."""
    os.environ["PATH"] = _run_shell(f'use_{tool} >&2; echo "$PATH"')


def install_npm_package(package: str, version: str) -> Path:
    """Installs an npm package, and returns the directory of its executables."""
    use_tool("node")
    install = 'npm install --prefix "$dir" --ignore-scripts --no-audit --no-fund'
    directory = f"npm-{Path(package).name}-{version}"
    return (
        _install_once(directory, f"{install} {package}@{version}", "use_node;")
        / "node_modules"
        / ".bin"
    )


def install_pypi_package(package: str, version: str) -> Path:
    """Installs a PyPI package, and returns the directory of its virtual environment."""
    install = f'install_python <(echo {package}=={version}) "$dir"'
    return _install_once(f"pypi-{package}-{version}", install)


def find_duckdb_library() -> str:
    """Installs DuckDB's library, and returns its path."""
    return _run_shell('use_node; source checks/install/duckdb.sh; echo "$TERCET_DUCKDB_LIBRARY"')


def find_github_document() -> Path:
    """Installs GitHub's OpenAPI document, and returns its path."""
    script = 'use_node; source checks/install/apis.sh; echo "$TERCET_GITHUB_OPENAPI"'
    return Path(_run_shell(script), "generated", "api.github.com.json")


def install_inspector() -> Path:
    use_tool("node")
    directory = "npm-$(hash_file bench/inspector/package-lock.json)"
    packages = (
        _install_once(directory, 'install_npm bench/inspector "$dir"', "use_node;") / "node_modules"
    )
    return packages / ".bin" / "mcp-inspector"


def use_search_model() -> None:
    """Downloads the default embedding model to the user's cache, and points the case at it."""
    _run_shell(f'"{build_program("tercet")}" search sql --demo')
    os.environ["HF_HOME"] = _run_shell(
        'echo "${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}"'
    )


def _install_once(directory: str, command: str, prelude: str = "") -> Path:
    return Path(
        _run_shell(f'{prelude} dir=$cache/{directory}; install_once "$dir" {command}; echo "$dir"')
    )


@cache
def _run_shell(script: str) -> str:
    """Runs `script` with checks/tools.sh, outside the case's timeout, and returns its stdout."""
    command = ["bash", "-euo", "pipefail", "-c", f"source checks/tools.sh; {script}"]
    remaining_seconds = signal.alarm(0)
    try:
        return subprocess.check_output(
            command, cwd=ROOT, env=INITIAL_ENVIRONMENT, text=True
        ).strip()
    finally:
        signal.alarm(remaining_seconds)

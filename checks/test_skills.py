"""Skills, against the official conformance suite and the official Rust client."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.conformance import assert_passed, run_suite
from harness.paths import get_program_path
from harness.processes import (
    build_example_commands,
    build_serve_commands,
    run_command,
    start_http_server,
)

SCENARIOS = [f"sep-2640-skills-{name}" for name in ("enumeration", "manifest", "directory")]
FILES = {
    "refunds/SKILL.md": "---\nname: refunds\ndescription: >\n  Refund an order\n---\n",
    "refunds/references/return policy.md": "Refund within 14 days.",
}


def write_skills(directory: Path) -> None:
    for name, text in FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_gateway_config(directory: Path, extra: str = "") -> str:
    """Writes a tercet.toml with `conformance-server` as `shop`, pins it, and returns its path."""
    [program] = build_example_commands("conformance-server").stdio
    config = directory / "tercet.toml"
    config.write_text(f"[servers.shop]\ncommand = {json.dumps(program)}\n{extra}")
    run_command([get_program_path("tercet"), "pin", str(config)])
    return str(config)


@pytest.fixture(scope="module", params=["library", "directory", "gateway", "pinned-gateway"])
def server_url(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[str]:
    directory = tmp_path_factory.mktemp("skills")
    commands = build_example_commands("conformance-server")
    if request.param == "directory":
        write_skills(directory)
        commands = build_serve_commands("--skills", str(directory))
    elif request.param == "gateway":
        commands = build_serve_commands("--", *commands.stdio)
    elif request.param == "pinned-gateway":
        commands = build_serve_commands(write_gateway_config(directory))
    with start_http_server(commands.http) as url:
        yield url


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario_passes(server_url: str, scenario: str) -> None:
    assert_passed(run_suite("server", ["--url", server_url, "--scenario", scenario]), scenario)


def test_rust_client_verifies_colliding_skills(tmp_path: Path) -> None:
    write_skills(tmp_path / "skills")
    config = write_gateway_config(tmp_path, "[skills]\npath = 'skills'\n")
    with start_http_server(build_serve_commands(config).http) as url:
        texts = json.loads(run_command([get_program_path("rmcp-skills"), url]))
    assert len(texts) == 4
    assert texts["skill://refunds/references/return%20policy.md"] == "Refund within 14 days."
    assert texts["skill://tercet.shop/refunds/references/policy.md"] == "Refund within 30 days."

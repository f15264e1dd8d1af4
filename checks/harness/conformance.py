"""Runs the official conformance suite and parses its results."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.paths import CHECKS_DIRECTORY
from harness.processes import TIMEOUT_SECONDS, run_command

# The checks of each scenario, by scenario name.
Results = dict[str, list[dict[str, Any]]]

REQUIREMENTS = (
    CHECKS_DIRECTORY / "typescript/node_modules/@modelcontextprotocol/conformance/requirements"
)


def get_scored_scenarios(role: str, revision: str) -> list[str]:
    """Returns the scored scenarios of `revision` for `role`, which is `server` or `client`."""
    text = (REQUIREMENTS / f"{revision}.yaml").read_text()
    section = re.search(rf"^{role}:\n((?:[ #].*\n)+)", text, re.MULTILINE)
    assert section, f"no {role} scenarios for {revision}"
    return re.findall(r"^  - (\S+)", section[1], re.MULTILINE)


def run_suite(role: str, arguments: Sequence[str]) -> Results:
    """Runs `conformance ROLE ARGUMENTS`, which must exit with status 0."""
    with tempfile.TemporaryDirectory() as directory:
        command = ["conformance", role, *arguments, "--output-dir", directory]
        run_command(command, timeout=5 * TIMEOUT_SECONDS)
        results: Results = {}
        for file in Path(directory).rglob("checks.json"):
            name = file.parent.relative_to(directory).as_posix()
            scenario = re.sub(rf"^{role}-|-\d{{4}}-\d\d-\d\dT.*$", "", name)
            results[scenario] = json.loads(file.read_text())
        return results


def assert_passed(results: Results, scenario: str) -> None:
    """Asserts that `scenario` passed. Unlike the suite, it fails on warnings and skipped checks."""
    assert scenario in results, f"{scenario} did not run"
    checks = results[scenario]
    failures = [check for check in checks if check["status"] not in ("SUCCESS", "INFO")]
    assert not failures, json.dumps(failures, indent=2)
    scenario_checks = [check for check in checks if not check["id"].startswith("wire-schema")]
    assert any(check["status"] == "SUCCESS" for check in scenario_checks), (
        f"{scenario} checked nothing"
    )

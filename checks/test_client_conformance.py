"""The official conformance suite, against the example `conformance-client`."""

import shlex
from functools import cache

import pytest

from harness.conformance import Results, assert_passed, get_scored_scenarios, run_suite
from harness.paths import get_program_path

SCORED_COUNTS = {"2026-07-28": 32, "2025-11-25": 18}
SCENARIOS = [
    (revision, scenario)
    for revision in SCORED_COUNTS
    for scenario in get_scored_scenarios("client", revision)
]

# The suite skips these checks because a correct client never triggers them.
EXPECTED_SKIPS = {
    # Revision 2026-07-28 has no handshake.
    "ClientMcpMethodHeader_initialize",
    "ClientMcpMethodHeader_notifications_initialized",
    # This server offers nothing, so it gets only discovery and list requests, which take no input.
    "ClientDeclaresElicitationCapability",
    "ClientDeclaresRootsCapability",
    "ClientDeclaresSamplingCapability",
}


@cache
def get_suite_results(revision: str) -> Results:
    command = shlex.quote(get_program_path("examples/conformance-client"))
    results = run_suite("client", ["--command", command, "--requirements", revision])
    return {
        scenario: [
            check
            for check in checks
            if check["status"] != "SKIPPED" or check["name"] not in EXPECTED_SKIPS
        ]
        for scenario, checks in results.items()
    }


@pytest.mark.parametrize("revision", SCORED_COUNTS)
def test_every_scored_scenario_runs(revision: str) -> None:
    assert (
        len(get_suite_results(revision).keys() & get_scored_scenarios("client", revision))
        == SCORED_COUNTS[revision]
    )


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS)
def test_scenario_passes(revision: str, scenario: str) -> None:
    assert_passed(get_suite_results(revision), scenario)

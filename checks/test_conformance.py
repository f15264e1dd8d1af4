"""The official conformance suite, against the example `conformance-server`."""

from functools import cache

import pytest

from harness.conformance import Results, assert_passed, get_scored_scenarios, run_suite
from harness.processes import build_example_commands, start_http_server

SCORED_COUNTS = {"2026-07-28": 37, "2025-11-25": 30}
UNSCORED_SCENARIOS = {
    "2026-07-28": [
        "http-header-validation",
        "http-custom-header-server-validation",
        "json-schema-2020-12",
        # The suite itself skips `tasks-status-notifications`.
        "tasks-capability-negotiation",
        "tasks-dispatch-and-envelope",
        "tasks-lifecycle",
        "tasks-mrtr-composition",
        "tasks-mrtr-input",
        "tasks-request-headers",
        "tasks-request-state-removal",
        "tasks-required-task-error",
        "tasks-wire-fields",
    ],
    "2025-11-25": ["json-schema-2020-12", "server-session-lifecycle"],
}
SCENARIOS = [
    (revision, scenario)
    for revision in SCORED_COUNTS
    for scenario in get_scored_scenarios("server", revision) + UNSCORED_SCENARIOS[revision]
]


@cache
def get_suite_results(revision: str) -> Results:
    with start_http_server(build_example_commands("conformance-server").http) as url:
        return run_suite("server", ["--url", url, "--requirements", revision])


@pytest.mark.parametrize("revision", SCORED_COUNTS)
def test_every_scored_scenario_runs(revision: str) -> None:
    assert (
        len(get_suite_results(revision).keys() & get_scored_scenarios("server", revision))
        == SCORED_COUNTS[revision]
    )


@pytest.mark.parametrize(("revision", "scenario"), SCENARIOS)
def test_scenario_passes(revision: str, scenario: str) -> None:
    assert_passed(get_suite_results(revision), scenario)

"""The official conformance suite, through a gateway in front of `conformance-server` on stdio."""

from functools import cache

import pytest

from harness.conformance import Results, assert_passed, run_suite
from harness.processes import build_example_commands, build_serve_commands, start_http_server
from test_conformance import SCENARIOS

# It expects error -32021 for a client without Tasks. The specification requires that only "if a
# server is unable to service a request" without a task, and a gateway is able: it follows the task.
TASK_ONLY_SCENARIO = "tasks-required-task-error"


@cache
def get_suite_results(revision: str) -> Results:
    with start_http_server(
        build_serve_commands("--", *build_example_commands("conformance-server").stdio).http
    ) as url:
        return run_suite("server", ["--url", url, "--requirements", revision])


@pytest.mark.parametrize(
    ("revision", "scenario"), [pair for pair in SCENARIOS if pair[1] != TASK_ONLY_SCENARIO]
)
def test_scenario_passes(revision: str, scenario: str) -> None:
    assert_passed(get_suite_results(revision), scenario)


def test_task_only_tool_succeeds_for_client_without_tasks() -> None:
    checks = get_suite_results("2026-07-28")[TASK_ONLY_SCENARIO]
    [failure] = [check for check in checks if check["status"] not in ("SUCCESS", "INFO")]
    assert "returned a successful response" in failure["errorMessage"]

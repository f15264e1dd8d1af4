"""Three replicas behind nginx, on one PostgreSQL."""

import json
import secrets
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from threading import Event

import pytest

from harness.engines import Postgres, wait_until
from harness.official_clients import ClientReport, RequestPlan
from harness.paths import CHECKS_DIRECTORY
from harness.processes import TIMEOUT_SECONDS
from harness.schema import MODERN, Json
from team.deployment import DEPLOY_DIRECTORY, Deployment

HANDSHAKE = "2025-11-25"
CLIENTS = {
    "typescript": ["node", str(CHECKS_DIRECTORY / "typescript/authenticated-client.ts")],
    "typescript-v1": ["node", str(CHECKS_DIRECTORY / "typescript/authenticated-client.ts"), "v1"],
    "python": [sys.executable, str(CHECKS_DIRECTORY / "python/authenticated_client.py")],
}
MODERN_CLIENTS = ["typescript", "python"]
EMAILS_CALL = {"name": "get_customer_emails", "arguments": {}}
WORKER_COUNT = 8


def build_query_call(sql: str) -> Json:
    return {"name": "run_sql_query", "arguments": {"query": sql}}


def run_client(
    deployment: Deployment, client: str, plan: RequestPlan
) -> tuple[ClientReport, list[Json]]:
    """Runs `plan` with `client`, and returns its report and the audit events that it caused."""
    known_trace_ids = {line["trace_id"] for line in deployment.read_audit_log()}
    completed = subprocess.run(
        CLIENTS[client],
        input=json.dumps(asdict(plan)),
        env=deployment.environment | {"TOKEN": deployment.issue_token("analysis")},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert completed.returncode == 0, completed.stderr

    def read_new_events() -> list[Json]:
        return [
            line for line in deployment.read_audit_log() if line["trace_id"] not in known_trace_ids
        ]

    expected_count = len(plan.calls) + len(plan.reads) + len(plan.prompts)
    wait_until(lambda: sum(line["outcome"] == "ok" for line in read_new_events()) >= expected_count)
    return ClientReport(**json.loads(completed.stdout)), read_new_events()


@pytest.mark.parametrize(
    ("client", "revision"),
    [
        *((client, MODERN) for client in MODERN_CLIENTS),
        *((client, HANDSHAKE) for client in CLIENTS),
    ],
)
def test_official_client_works_across_all_replicas(
    deployment: Deployment, postgres: Postgres, client: str, revision: str
) -> None:
    queries = [f"SELECT name FROM genre WHERE genre_id = {genre_id}" for genre_id in range(1, 10)]
    plan = RequestPlan(
        deployment.url,
        handshake=revision == HANDSHAKE,
        calls=[build_query_call(sql) for sql in queries],
        reads=["reports://top-artists"],
        prompts=[{"name": "review_top_artists", "arguments": {}}],
    )
    report, audit_events = run_client(deployment, client, plan)

    assert report.revision == revision
    assert len(report.lists["tools"]) == 4
    rows = [call["structuredContent"]["rows"] for call in report.calls]
    assert rows == [postgres.run_sql(sql) for sql in queries]
    assert "Iron Maiden" in report.reads[0]["contents"][0]["text"]
    assert "Iron Maiden" in json.dumps(report.prompts[0])
    assert {line["port"] for line in audit_events} == set(deployment.ports)
    # nginx's access log and the audit log have the same trace ids.
    wait_until(
        lambda: all(
            deployment.read_routes().get(line["trace_id"]) == line["port"] for line in audit_events
        )
    )


@pytest.mark.parametrize("client", MODERN_CLIENTS)
def test_input_request_completes_on_another_replica(deployment: Deployment, client: str) -> None:
    report, audit_events = run_client(
        deployment, client, RequestPlan(deployment.url, handshake=False, calls=[EMAILS_CALL])
    )
    assert len(report.calls[0]["structuredContent"]["rows"]) == 59
    ports = {line["outcome"]: line["port"] for line in audit_events}
    assert ports["input_required"] != ports["ok"]


def test_handshake_elicitation_succeeds_with_session_affinity(deployment: Deployment) -> None:
    deployment.start_nginx(with_affinity=True)
    try:
        for client in CLIENTS:
            plan = RequestPlan(deployment.url, handshake=True, calls=[EMAILS_CALL])
            report, _ = run_client(deployment, client, plan)
            assert len(report.calls[0]["structuredContent"]["rows"]) == 59
    finally:
        deployment.start_nginx()


@dataclass(frozen=True)
class CallRecord:
    trace_id: str
    start_time: float
    has_succeeded: bool


def call_sleep_query(
    deployment: Deployment, token: str, seconds: float, revision: str = MODERN
) -> CallRecord:
    trace_id, start_time = secrets.token_hex(16), time.monotonic()
    params = build_query_call(f"SELECT '{trace_id}' FROM pg_sleep({seconds})")
    reply = deployment.send_request(
        token, "tools/call", params, revision=revision, trace_id=trace_id
    )
    result = reply.parse_json().get("result", {}) if reply.status == 200 else {}
    return CallRecord(
        trace_id, start_time, result.get("structuredContent", {}).get("rows") == [[trace_id]]
    )


@contextmanager
def generate_load(deployment: Deployment) -> Iterator[list[CallRecord]]:
    """Runs workers that make fast and slow calls in both revisions, and yields the calls so far."""
    token, stop_event = deployment.issue_token("analysis"), Event()
    calls: list[CallRecord] = []

    def run_worker(index: int) -> None:
        seconds, revision = [0, 0.3][index % 2], [MODERN, HANDSHAKE][index // 2 % 2]
        while not stop_event.is_set():
            calls.append(call_sleep_query(deployment, token, seconds, revision))

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        workers = [pool.submit(run_worker, index) for index in range(WORKER_COUNT)]
        try:
            yield calls
        finally:
            stop_event.set()
        for worker in workers:
            worker.result()


def wait_for_more_calls(calls: list[CallRecord]) -> None:
    target_count = len(calls) + 60
    wait_until(lambda: len(calls) >= target_count)


def test_rolling_restart_loses_no_call(deployment: Deployment, postgres: Postgres) -> None:
    token = deployment.issue_token("analysis")
    with generate_load(deployment) as calls, ThreadPoolExecutor(6) as pool:
        for port in deployment.ports:
            wait_for_more_calls(calls)
            slow_futures = [pool.submit(call_sleep_query, deployment, token, 2.5) for _ in range(6)]
            wait_until(lambda: "pg_sleep(2.5)" in postgres.get_running_statements())
            replica = deployment.processes[str(port)]
            replica.terminate()
            assert replica.wait(TIMEOUT_SECONDS) == 0
            calls += [future.result() for future in slow_futures]
            deployment.start_replica(port)
        wait_for_more_calls(calls)

    assert [call for call in calls if not call.has_succeeded] == []
    trace_ids = {call.trace_id for call in calls}
    wait_until(lambda: trace_ids <= {line["trace_id"] for line in deployment.read_audit_log()})
    execution_counts = Counter(line["trace_id"] for line in deployment.read_audit_log())
    assert {execution_counts[trace_id] for trace_id in trace_ids} == {1}
    print(f"{len(calls)} calls")


def test_killing_a_replica_fails_only_its_calls_in_flight(
    deployment: Deployment, postgres: Postgres
) -> None:
    token, killed_port = deployment.issue_token("analysis"), deployment.ports[0]
    with ThreadPoolExecutor(3) as pool:
        # Round-robin balancing sends one of these to each replica.
        pending_futures = [pool.submit(call_sleep_query, deployment, token, 10) for _ in range(3)]
        wait_until(lambda: postgres.get_running_statements().count("pg_sleep(10)") == 3)
        with generate_load(deployment) as calls:
            wait_until(lambda: len(calls) >= WORKER_COUNT)
            deployment.processes[str(killed_port)].kill()
            deployment.processes[str(killed_port)].wait()
            kill_time = time.monotonic()
            wait_for_more_calls(calls)
        calls += [future.result() for future in pending_futures]
    deployment.start_replica(killed_port)

    assert sorted(future.result().has_succeeded for future in pending_futures) == [
        False,
        True,
        True,
    ]
    failed_calls = [call for call in calls if not call.has_succeeded]
    assert all(call.start_time < kill_time for call in failed_calls)
    assert {deployment.read_routes()[call.trace_id] for call in failed_calls} == {killed_port}
    print(f"{len(failed_calls)} of {len(calls)} calls failed")


@pytest.mark.parametrize("name", ["tercet.toml", "nginx.conf"])
def test_manual_contains_the_tested_files(name: str) -> None:
    assert (DEPLOY_DIRECTORY / name).read_text() in (
        CHECKS_DIRECTORY.parent / "docs/guide/deployment.md"
    ).read_text()

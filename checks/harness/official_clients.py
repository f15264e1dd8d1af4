"""Runs a list of requests through an official client.

Each client is a small program. It reads a `RequestPlan` from stdin as JSON, connects, fetches every
list, sends the planned requests, and prints a `ClientReport` with the results as its SDK parsed
them.
"""

import json
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from harness.paths import CHECKS_DIRECTORY, get_program_path
from harness.processes import Endpoint, run_command

# Each pair is a client and the revision that it must negotiate.
CLIENTS = [
    ("typescript", "2026-07-28"),
    ("typescript", "2025-11-25"),
    ("typescript-v1", "2025-11-25"),
    ("python", "2026-07-28"),
    ("python", "2025-11-25"),
    ("rust", "2026-07-28"),
    ("rust", "2025-11-25"),
]


@dataclass(frozen=True)
class RequestPlan:
    server: Endpoint
    # Whether to start with `initialize`. Otherwise the client negotiates the revision.
    handshake: bool
    # The `name` and `arguments` of each tools/call.
    calls: list[dict[str, Any]] = field(default_factory=list)
    # The URI of each resources/read.
    reads: list[str] = field(default_factory=list)
    # The `name` and `arguments` of each prompts/get.
    prompts: list[dict[str, Any]] = field(default_factory=list)
    # For the Rust client: whether it declares Tasks, and fails unless each call becomes a task.
    expects_tasks: bool = False


@dataclass(frozen=True)
class ClientReport:
    # The negotiated revision, as the client reports it.
    revision: str
    # `tools`, `resources`, `resourceTemplates` and `prompts`.
    lists: dict[str, list[dict[str, Any]]]
    calls: list[dict[str, Any]]
    reads: list[dict[str, Any]]
    prompts: list[dict[str, Any]]


def run_client(client: str, plan: RequestPlan) -> ClientReport:
    command = {
        "typescript": ["node", str(CHECKS_DIRECTORY / "typescript/client.ts")],
        "typescript-v1": ["node", str(CHECKS_DIRECTORY / "typescript/client-v1.ts")],
        "python": [sys.executable, str(CHECKS_DIRECTORY / "python/client.py")],
        "rust": [get_program_path("rmcp-client")],
    }[client]
    return ClientReport(**json.loads(run_command(command, stdin=json.dumps(asdict(plan)))))

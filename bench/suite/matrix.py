"""Runs one workload through each interface that supports it, at two sizes."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from harness.schema import MODERN, Json
from suite.cases import Case, CaseRun, Rows
from suite.connections import Connection, HttpConnection, StdioConnection, time_command
from suite.programs import build_program

# A round repeats a request until it reaches this duration or this number of calls.
ROUND_SECONDS, MAX_CALLS, MAX_ROUNDS = 0.01, 100, 5


@dataclass
class Request:
    method: str
    # A function prepares a connection's server, and returns the parameters.
    params: Json | Callable[[Connection], Json]
    # For a list method, it receives one result with the entries of all pages.
    is_correct: Callable[[Json], bool]


@dataclass
class Command:
    # The arguments of `tercet`, whose output must be JSON.
    arguments: Sequence[str]
    is_correct: Callable[[Any], bool]


@dataclass
class Workload:
    # The operands of `tercet serve`, which is started if there is a `request`.
    sources: Sequence[str]
    request: Request | None
    command: Command | None = None


def create_feature_case(label: str, size: int, set_up: Callable[[int], Workload]) -> Case:
    """Returns a case with one row, for `size` and ten times `size`. `label` is formatted."""

    def measure_row(run: CaseRun) -> Rows:
        usual, large = (_measure_size(set_up, factor * size, run) for factor in (1, 10))
        row: dict[str, float] = {}
        for interface in usual:
            row |= {interface: usual[interface], f"{interface}, 10 times": large[interface]}
        return {label.format(f"{size:,}"): row}

    return measure_row


def _measure_size(set_up: Callable[[int], Workload], size: int, run: CaseRun) -> dict[str, float]:
    """Returns the milliseconds of each interface."""
    tercet, directory = build_program("tercet"), Path(str(size))
    directory.mkdir()
    with chdir(directory), ExitStack() as servers:
        workload = set_up(size)
        rounds: dict[str, Callable[[], float]] = {}
        if request := workload.request:
            listen_command = [tercet, "serve", "--listen=127.0.0.1:PORT", *workload.sources]
            connections = {
                "stdio": servers.enter_context(
                    StdioConnection([tercet, "serve", *workload.sources], MODERN)
                ),
                "HTTP": servers.enter_context(HttpConnection(listen_command, MODERN)),
            }
            for interface, connection in connections.items():
                params = request.params(connection) if callable(request.params) else request.params
                rounds[interface] = partial(_time_request, request, params, connection)
        if workload.command:
            rounds["Command line"] = partial(_time_cli, workload.command)
        return run.measure_medians(rounds, MAX_ROUNDS)


def _time_request(request: Request, params: Json, connection: Connection) -> float:
    """Returns the median latency of `request`, over all pages if it is a list."""
    times: list[float] = []
    while sum(times) < ROUND_SECONDS and len(times) < MAX_CALLS:
        (seconds, result), *later_pages = connection.fetch_all_pages(request.method, **params)
        list_name = request.method.removesuffix("/list")
        for _, page in later_pages:
            result[list_name] += page[list_name]
        assert request.is_correct(result), f"wrong result: {result!s:.500}"
        times.append(seconds + sum(page_seconds for page_seconds, _ in later_pages))
    return median(times) * 1e3


def _time_cli(command: Command) -> float:
    seconds, stdout = time_command([build_program("tercet"), *command.arguments])
    assert command.is_correct(json.loads(stdout)), f"wrong output: {stdout[:500]!r}"
    return seconds * 1e3

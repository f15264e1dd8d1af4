"""Puts a server under load through the program `pump`.

A round's requests are encoded before it and its replies are checked after it, so that only I/O
happens while the server is measured.
"""

import itertools
import json
from collections.abc import Callable

from harness.schema import Json
from suite.cases import CaseRun
from suite.connections import Connection, HttpConnection, Process
from suite.programs import build_program


def create_load_round(
    run: CaseRun,
    connection: Connection,
    concurrency: int,
    call_count: int,
    method: str,
    build_params: Callable[[int], Json],
    is_correct: Callable[[int, Json], bool],
) -> Callable[[], float]:
    """Returns a function that sends `call_count` requests and returns the server's CPU µs per call.

    `concurrency` is the number of connections on HTTP, and the batch size on stdio.
    """
    server = run.enter_context(connection).process
    pipes = [server.input.fileno(), server.output.fileno()]
    if isinstance(connection, HttpConnection):
        transport = ["http", connection.address]
    else:
        transport = ["stdio", *(f"/dev/fd/{pipe}" for pipe in pipes)]
    command = [build_program("pump"), str(server.pid), *transport, str(concurrency)]
    generator = run.enter_context(Process(command, pipes))

    def run_round() -> float:
        request_ids = list(itertools.islice(connection.request_ids, call_count))
        requests = b"\0".join(
            connection.encode_request(request_id, method, build_params(request_id))
            for request_id in request_ids
        )
        generator.write(b"%d\n%b" % (len(requests), requests))
        seconds, reply_ids = float(generator.read_line()), []
        for reply in map(
            json.loads, generator.output.read(int(generator.read_line())).split(b"\0")
        ):
            assert is_correct(reply["id"], connection.unwrap_result(reply)), (
                f"wrong reply: {reply!s:.500}"
            )
            reply_ids.append(reply["id"])
        assert sorted(reply_ids) == request_ids, "not every request was answered once"
        return seconds * 1e6 / call_count

    return run_round

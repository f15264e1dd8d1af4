"""The CPU time of the model loop on a scripted endpoint, and of the Anthropic SDK's tool runner."""

import sys
from functools import partial
from importlib.metadata import version

from harness.model_endpoint import start_model_endpoint
from harness.schema import Json
from suite.cases import CaseRun, Part, Rows
from suite.connections import time_command
from suite.programs import build_program

TOOL_CALL_REPLY: Json = {
    "say": "Looking it up. " * 20,
    "calls": [["echo", {"text": "0123456789" * 100}]],
}
FINAL_REPLY: Json = {"say": "Done."}


def measure_turn(call_count: int, run: CaseRun) -> Rows:
    """Each program runs a warm-up turn of one call, then a timed turn of `call_count` calls."""
    script = [
        TOOL_CALL_REPLY,
        FINAL_REPLY,
        TOOL_CALL_REPLY | {"afresh": True},
        *[TOOL_CALL_REPLY] * (call_count - 1),
        FINAL_REPLY,
    ]

    def measure_milliseconds(*command: str) -> float:
        with start_model_endpoint(build_program("scripted-endpoint"), script) as endpoint:
            answer, seconds = time_command([*command, endpoint.url, endpoint.key])[1].split()
        assert answer == b"Done."
        return float(seconds) * 1e3 / (call_count + 1)

    peer_label = f"`anthropic` {version('anthropic')}, in Python"
    rounds = {
        "Tercet": partial(measure_milliseconds, build_program("bench-loop")),
        peer_label: partial(measure_milliseconds, sys.executable, "-m", "suite.anthropic_loop"),
    }
    return {
        f"A turn of {call_count} calls": run.measure_medians(
            rounds, max_rounds=5 if call_count < 100 else 1
        )
    }


TABLES: Part = {
    "Loop's CPU a request, ms": {
        f"loop-{call_count}": partial(measure_turn, call_count) for call_count in (20, 200)
    }
}

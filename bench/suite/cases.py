"""Benchmark cases, and the interleaved rounds that measure their candidates."""

import gc
import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, chdir
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

# Values by row label, and then by column header.
Rows = dict[str, dict[str, float]]
Case = Callable[["CaseRun"], Rows]
# Tables by their first column header, and each table's cases by name.
Part = dict[str, dict[str, Case]]

# The timeout of one case. Only a hang should reach it.
CASE_TIMEOUT_SECONDS = 600
# Only environment variables with these prefixes are passed to a measured program.
INHERITED_PREFIXES = ("PATH", "PYTHON", "LANG", "TMPDIR", "HF_")


class CaseRun(ExitStack):
    """One run of a case. Contexts entered on it are closed when the case ends."""

    def __init__(self, name: str, rounds: int) -> None:
        super().__init__()
        self.name, self.rounds = name, rounds

    def run_rounds(
        self,
        candidates: Mapping[str, Callable[[], dict[str, float]]],
        *,
        max_rounds: int | None = None,
        warm_up: bool = True,
        aggregate: Callable[[list[float]], float] = median,
    ) -> Rows:
        """Calls each candidate once per round, and returns each one's aggregated metrics."""
        names = list(candidates)
        samples: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
        for round_index in range(-warm_up, min(self.rounds, max_rounds or self.rounds)):
            first_index = round_index % len(
                names
            )  # Rotates the order, so that no candidate is always first.
            for name in names[first_index:] + names[:first_index]:
                metrics = candidates[name]()
                for metric in metrics if round_index >= 0 else ():
                    samples[name][metric].append(metrics[metric])
        rows: Rows = {name: {} for name in names}
        for name in names:
            for metric, values in samples[name].items():
                rows[name][metric] = aggregate(values)
                spread = f"{rows[name][metric]:.5g} ({min(values):.5g} to {max(values):.5g})"
                print(self.name, name, *filter(None, [metric]), spread, sep=" · ", file=sys.stderr)
        return rows

    def measure_medians(
        self, candidates: Mapping[str, Callable[[], float]], max_rounds: int | None = None
    ) -> dict[str, float]:
        """Like `run_rounds`, for candidates that return a single value."""
        wrapped = {
            name: partial(lambda measure: {"": measure()}, candidate)
            for name, candidate in candidates.items()
        }
        rows = self.run_rounds(wrapped, max_rounds=max_rounds)
        return {name: row[""] for name, row in rows.items()}


def transpose_rows(rows: Rows) -> Rows:
    transposed: Rows = defaultdict(dict)
    for label, row in rows.items():
        for column, value in row.items():
            transposed[column][label] = value
    return transposed


def run_case(name: str, case: Case, rounds: int) -> Rows:
    """Runs `case` in an empty working directory, which is also `HOME` for its processes."""

    def raise_timeout(*_: object) -> None:
        raise RuntimeError(f"{name} took over {CASE_TIMEOUT_SECONDS} s")

    start_time = time.monotonic()
    with CaseRun(name, rounds) as run:
        home = run.enter_context(TemporaryDirectory(prefix="tercet-bench-"))
        run.enter_context(chdir(home))
        inherited = {
            key: value for key, value in os.environ.items() if key.startswith(INHERITED_PREFIXES)
        }
        run.enter_context(patch.dict(os.environ, inherited, HOME=home, clear=True))
        signal.signal(signal.SIGALRM, raise_timeout)
        signal.alarm(CASE_TIMEOUT_SECONDS)
        run.callback(signal.alarm, 0)
        gc.disable()  # Collection pauses would distort the timings.
        run.callback(gc.enable)
        rows = case(run)
    print(f"{name} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    return rows

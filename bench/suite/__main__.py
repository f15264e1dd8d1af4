"""Benchmarks Tercet against its peers, and prints the tables of docs/reference/performance.md."""

import argparse
import signal
import sys
import traceback

from suite import report, targets
from suite.cases import Rows, run_case
from suite.parts import PARTS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description=__doc__,
        epilog=f"The parts are {', '.join(PARTS)}. A variable such as TERCET or BENCH_SERVER"
        " names a ready program, which is then not built.",
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a part, or a substring of a case name"
    )
    parser.add_argument("--rounds", type=int, default=9, help="measured rounds (default: 9)")
    parser.add_argument(
        "--record", action="store_true", help="also update docs/reference/performance.md"
    )
    parser.add_argument("--list", action="store_true", help="only list the case names")
    arguments = parser.parse_intermixed_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for name in arguments.names:
        if not find_cases(name):
            parser.error(f"no part or case matches `{name}`; --list names them")
    return arguments


def find_cases(pattern: str) -> set[str]:
    """Returns the cases of the part named `pattern`, or else those whose name contains it."""
    if pattern in PARTS:
        return {name for cases in PARTS[pattern].values() for name in cases}
    return {name for part in PARTS for name in find_cases(part) if pattern in name}


def main() -> None:
    arguments = parse_arguments()
    selected_cases = {name for pattern in arguments.names or PARTS for name in find_cases(pattern)}
    tables = {title: cases for part in PARTS.values() for title, cases in part.items()}
    if arguments.list:
        print(
            *(name for cases in tables.values() for name in cases if name in selected_cases),
            sep="\n",
        )
        return

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stops the servers on SIGTERM too.
    results: dict[str, Rows] = {}
    failed_cases = []
    for title, cases in tables.items():
        rows: Rows = {}
        for name in filter(selected_cases.__contains__, cases):
            try:
                rows |= run_case(name, cases[name], arguments.rounds)
            except Exception:
                traceback.print_exc()
                failed_cases.append(name)
        if not rows:
            continue
        results[title] = rows
        print(f"\n{report.format_table(title, rows)}\n", flush=True)
        if arguments.record:
            is_complete = cases.keys() <= selected_cases.difference(failed_cases)
            report.write_table(
                report.format_table(title, rows if is_complete else report.read_table(title) | rows)
            )
            report.write_table(targets.format_table(report.read_table))
    if any(target.row in results.get(target.table, {}) for target in targets.TARGETS):
        print(targets.format_table(lambda title: results.get(title, {})))
    if failed_cases:
        sys.exit(f"error: these cases failed: {' '.join(failed_cases)}")


main()

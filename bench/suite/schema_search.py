"""Prints the table of docs/reference/schema-search.md. bench/schema-search starts it."""

import argparse
from pathlib import Path

from databases import question_sets
from suite.programs import build_program
from suite.report import format_markdown


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/schema-search")
    parser.add_argument("directories", nargs="*", type=Path, help="other question sets to score")
    directories = parser.parse_args().directories or question_sets.get_default_directories()
    tercet = build_program("tercet")
    rows = [(f"`{path.name}`", question_sets.score_set(tercet, path)) for path in directories]
    rows.append(("Mean", question_sets.average_scores(scores for _, scores in rows)))
    headers = ["Set", "Recall, %", "Strict recall, %", "Recall of the first 10, %"]
    lines = [
        [
            label,
            *(f"{percentage:.1f}" for percentage in scores[:3]),
            *(f"{count:,.0f}" for count in scores[3:]),
        ]
        for label, scores in rows
    ]
    print(format_markdown([*headers, "Tables", "Tokens"], lines))


if __name__ == "__main__":
    main()

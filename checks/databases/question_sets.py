"""Scores `describe_schema` on questions whose tables are known, with one search for each."""

import json
import re
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from budget.o200k import count_text_tokens
from budget.session import Session
from harness.paths import get_data_path
from harness.schema import Json

NAMES = ("beaver-dw", "beaver-nw", "spider2")
MAX_TOKENS = 4000


class Scores(NamedTuple):
    """Means over questions. The three recalls are percentages."""

    # The share of a question's tables that the answer describes.
    recall: float
    # The share of questions whose tables are all described.
    strict_recall: float
    # The recall of the first ten tables of the answer.
    recall_at_10: float
    table_count: float
    token_count: float


def get_default_directories() -> list[Path]:
    return [get_data_path(f"schema-search/{name}") for name in NAMES]


def list_described_tables(answer: str) -> list[str]:
    """Returns the name in each line that starts with `CREATE TABLE` or `CREATE VIEW`."""
    names = re.findall(r'^CREATE (?:TABLE|VIEW) ("[^"]+"|[^\s(;]+)', answer, re.MULTILINE)
    return [name.strip('"') for name in names]


def average_scores(scores: Iterable[Scores]) -> Scores:
    return Scores(*map(fmean, zip(*scores, strict=True)))


def score_question(session: Session, question: Json) -> Scores:
    arguments = {"search": question["question"]}
    result = session.get_result("tools/call", name="describe_schema", arguments=arguments)
    assert not result.get("isError"), result
    answer = "".join(block["text"] for block in result["content"])
    token_count = count_text_tokens(answer)
    assert token_count <= MAX_TOKENS, f"{token_count} tokens for {question['question']!r}"
    tables = [name.lower() for name in list_described_tables(answer)]
    expected = {name.lower() for name in question["gold"]}
    recall, recall_at_10 = (
        100 * len(expected.intersection(found)) / len(expected) for found in (tables, tables[:10])
    )
    return Scores(recall, 100 * (recall == 100), recall_at_10, len(tables), token_count)


def score_set(tercet: str, directory: Path) -> Scores:
    """Serves each `DATABASE.sql` of `directory` from SQLite, and asks its `queries.jsonl`."""
    questions = defaultdict(list)
    for line in (directory / "queries.jsonl").read_text().splitlines():
        question = json.loads(line)
        questions[question["database"]].append(question)
    scores = []
    for name, database_questions in questions.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = f"{temporary_directory}/{name}.db"
            with closing(sqlite3.connect(path)) as connection:
                connection.executescript(f"BEGIN; {(directory / f'{name}.sql').read_text()} COMMIT")
            with Session(tercet, "serve", path) as session:
                scores += [score_question(session, question) for question in database_questions]
    return average_scores(scores)

"""Starts the scripted model endpoint of the crate tercet-testing."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelEndpoint:
    url: str
    key: str


def is_inherited_setting(variable: str) -> bool:
    """Returns whether `variable` could redirect a request or supply a real API key."""
    name = variable.upper()
    return name.startswith(("ANTHROPIC_", "OPENAI_")) or name.endswith("_PROXY")


def get_clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not is_inherited_setting(name)}


@contextmanager
def start_model_endpoint(program: str, script: list[dict[str, Any]]) -> Iterator[ModelEndpoint]:
    with subprocess.Popen(
        [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        assert process.stdin
        assert process.stdout
        print(json.dumps(script), file=process.stdin, flush=True)
        yield ModelEndpoint(*process.stdout.readline().split())

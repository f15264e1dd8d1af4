"""Paths of programs and data files. A missing file fails the test that needs it."""

import os
from pathlib import Path

CHECKS_DIRECTORY = Path(__file__).resolve().parent.parent


def get_program_path(name: str) -> str:
    """Returns the path of a program that checks/run built, such as `examples/bench-server`."""
    assert "CARGO_TARGET_DIR" in os.environ, "start the checks with checks/run"
    return str(_require_path(Path(os.environ["CARGO_TARGET_DIR"], "debug", name)))


def get_data_path(name: str) -> Path:
    """Returns the path of `name` in shared/data, next to the checkout."""
    return _require_path(CHECKS_DIRECTORY.parent.parent / "shared" / "data" / name)


def _require_path(path: Path) -> Path:
    assert path.exists(), f"{path} is missing"
    return path

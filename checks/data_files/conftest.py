from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def cache_directory(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Path:
    """Keeps each test's imports out of the user's cache."""
    directory = tmp_path_factory.mktemp("cache") / "data"
    monkeypatch.setenv("TERCET_DATA_DIR", str(directory))
    return directory

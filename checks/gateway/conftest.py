from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _use_empty_catalog_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TERCET_CATALOG_DIR", str(tmp_path / "catalogs"))

"""These tests share one deployment, so each must restore the state that it changes."""

from collections.abc import Iterator

import pytest

from harness.engines import Postgres
from team.deployment import Deployment


@pytest.fixture(scope="package")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def deployment(
    postgres: Postgres, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Deployment]:
    deployment = Deployment(tmp_path_factory.mktemp("deployment"), postgres.get_url())
    try:
        deployment.start()
        yield deployment
    finally:
        deployment.stop()

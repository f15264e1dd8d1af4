"""Each server starts when a test first needs it. `engine` is parametrized over all of them."""

from collections.abc import Iterator

import pytest

from databases.host import Host
from harness.engines import Engine, MariaDb, MySql, Postgres, Trino
from harness.processes import TIMEOUT_SECONDS


@pytest.fixture(scope="package")
def postgres() -> Iterator[Postgres]:
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def mysql() -> Iterator[MySql]:
    with MySql() as server:
        yield server


@pytest.fixture(scope="package")
def mariadb() -> Iterator[MySql]:
    with MariaDb() as server:
        yield server


@pytest.fixture(scope="package")
def trino(postgres: Postgres) -> Iterator[Trino]:
    with Trino(postgres) as server:
        yield server


@pytest.fixture(params=["postgres", "mysql", "mariadb", "trino"])
def engine(request: pytest.FixtureRequest) -> Engine:
    server: Engine = request.getfixturevalue(request.param)
    return server


@pytest.fixture
def host(engine: Engine) -> Iterator[Host]:
    with Host(engine.get_url(), f"--timeout={TIMEOUT_SECONDS}") as host:
        yield host

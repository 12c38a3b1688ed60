"""Fixtures for all tests. Each pytest process starts servers of its own, when a test first needs them."""

import os

import pytest

from ledger.db.database import Database
from ledger.db.schema import migrate
from tests.servers import PostgresServer, RedisServer


def pytest_configure():
    """No test may find a developer's own cluster, or the one that CI runs in.

    Not a fixture, since Kubernetes' client reads KUBECONFIG when it is imported.
    """
    for name in [name for name in os.environ if name.startswith("KUBERNETES_")]:
        del os.environ[name]
    os.environ["KUBECONFIG"] = os.devnull


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside():
    """A developer's own PODSTOW_DATABASE_URL must never be the one that a test writes to."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PODSTOW_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database, not yet migrated."""
    url = postgres_server.new_database()
    yield url
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'podstow.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def database(database_url):
    """A migrated database of each kind in turn."""
    database = Database(database_url)
    migrate(database)
    yield database
    database.dispose()

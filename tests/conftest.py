"""Fixtures for all tests. Each pytest process starts servers of its own, when a test first needs them."""

import os
import shutil

import pytest

from ledger.db.database import Database
from models.collector import settle_collector
from tests.processes import allow_forks
from tests.servers import PostgresServer, RedisServer, migrated

# The folders whose tests take longest. They go first, so that the workers end together.
_SLOWEST = (
    "bridge",
    "web",
    "compatibility",
    "faults",
    "bench",
    "resilience",
    "worker",
    "packaging",
    "api",
    "limits",
)


def pytest_configure():
    """No test may find a developer's own cluster, or the one that CI runs in.

    Not a fixture, since Kubernetes' client reads KUBECONFIG when it is imported.
    """
    for name in [name for name in os.environ if name.startswith("KUBERNETES_")]:
        del os.environ[name]
    os.environ["KUBECONFIG"] = os.devnull
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as `podstow` does, since idle threads spin
    allow_forks()


def pytest_collection_finish():
    settle_collector()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker, so that the run starts it once."""
    ranks = {folder: rank for rank, folder in enumerate(_SLOWEST)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))
    for item in items:
        mode = item.callspec.params.get("service") if hasattr(item, "callspec") else None
        group = "kube" if "control_plane" in item.fixturenames else mode or item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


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
def postgres_url(postgres_server, request):
    """An empty database. It is migrated only if the test uses `database` too."""
    url = (
        postgres_server.new_ledger() if "database" in request.fixturenames else postgres_server.new_database()
    )
    yield url
    postgres_server.drop_database(url)


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    """The file of a migrated database, to copy."""
    path = tmp_path_factory.mktemp("template") / "podstow.db"
    migrated(f"sqlite:///{path}")
    return path


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database of each kind in turn. It is migrated only if the test uses `database` too."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres_url")
    if "database" in request.fixturenames:
        shutil.copy(request.getfixturevalue("sqlite_template"), tmp_path / "podstow.db")
    return f"sqlite:///{tmp_path / 'podstow.db'}"


@pytest.fixture
def database(database_url):
    """A migrated database of each kind in turn."""
    database = Database(database_url)
    yield database
    database.dispose()

from functools import partial

import pytest

from ledger.db.database import Database
from ledger.db.schema import migrate
from tests.explain.harness import Recorded


@pytest.fixture
def ledger(tmp_path):
    """For the rules that no database has a say in."""
    database = Database(f"sqlite:///{tmp_path / 'podstow.db'}")
    migrate(database)
    yield database
    database.dispose()


@pytest.fixture
def recorded(ledger):
    return partial(Recorded, ledger)

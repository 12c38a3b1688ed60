import shutil
from functools import partial

import pytest

from ledger.db.database import Database
from tests.explain.harness import Recorded


@pytest.fixture
def ledger(tmp_path, sqlite_template):
    """For the rules that no database has a say in."""
    database = Database(f"sqlite:///{shutil.copy(sqlite_template, tmp_path)}")
    yield database
    database.dispose()


@pytest.fixture
def recorded(ledger):
    return partial(Recorded, ledger)

"""The work of a page against the length of history, in steps of SQLite's machine and not by a clock."""

from datetime import UTC, datetime

import pytest

from api.parameters import ListOptions
from ledger.audit.paging import Key, open_view
from ledger.db.database import Database
from ledger.db.schema import migrate
from tests.api.churn import Churn
from tests.api.test_filters import READERS


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    made = []
    for periods in (8, 32):
        database = Database(f"sqlite:///{tmp_path_factory.mktemp('history') / 'podstow.db'}")
        migrate(database)
        made.append(history := Churn(database, "c", pods_per_job=2, period=2))
        for _ in range(periods):
            history.run_period()
        history.finish()
    yield made
    for history in made:
        history.database.dispose()


def steps_of_each_page(history, listing):
    found, steps, now = {}, [], datetime.now(UTC)
    with history.database.read() as connection:
        sqlite = connection.connection.driver_connection
        sqlite.set_progress_handler(lambda: steps.append(None), 1)
        for name, query in history.questions(listing).items():
            options = ListOptions(**{field: str(value) for field, value in query.items()})
            steps.clear()
            READERS[listing](
                open_view(connection, "c", options.moment(now), options.filters(now)), Key(), 100
            )
            found[name] = len(steps)
        sqlite.set_progress_handler(None, 1)
    return found


@pytest.mark.parametrize("listing", READERS)
def test_a_page_costs_the_same_after_four_times_the_history(histories, listing):
    short, long = (steps_of_each_page(history, listing) for history in histories)
    # The past is searched a bounded way ahead, and the short history ends within that.
    allowed = {name: steps * (1.75 if name[0] == "the past" else 1.1) for name, steps in short.items()}
    assert {name: (short[name], steps) for name, steps in long.items() if steps > allowed[name]} == {}

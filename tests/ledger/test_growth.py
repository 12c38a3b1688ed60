"""The work of a question against the length of history, in rows read and not by a clock."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from ledger.audit.cost.spend import sum_spend
from ledger.audit.events import list_events
from ledger.audit.filters import Filters
from ledger.audit.paging import Key, open_view
from ledger.event_index import pairs, tags
from models import tables
from models.records import BatchSandbox
from scheduler.packing.prices import quote
from tests.ledger.growth import counting, pairs_that_never_meet, rows_handled, write_two_sides
from tests.ledger.helpers import START, execute
from tests.ledger.spending import History, bought, hour, pod

BATCHES = 20


def test_no_pair_of_filters_reads_more_of_a_longer_history(database, monkeypatch):
    monkeypatch.setattr(tags, "_ROWS_PER_READ", 2)
    monkeypatch.setattr(tags, "_MISSES_BEFORE_NARROWING", 1)
    monkeypatch.setattr(pairs, "_FIRST_BATCHES", 1)
    write_two_sides(database, 3 * BATCHES)
    asked = pairs_that_never_meet()

    def work(name, at):
        with database.read() as connection, counting(connection) as counted:
            assert list_events(open_view(connection, "c", at, asked[name]), Key(), 100).items == []
        return counted[0]

    def grows(name):
        return work(name, 3 * BATCHES) > 1.2 * work(name, BATCHES)

    assert list(filter(grows, asked)) == []
    execute(database, "DELETE FROM event_pairs")
    assert grows("node and app=b")


def repeat_history(database, times):
    """The same batches again and again."""
    with database.write() as connection:
        batches = connection.execute(select(tables.batches)).mappings().all()
        for table in (tables.pods, tables.nodes, tables.sandboxes, tables.objects):
            ended = f"UPDATE {table.name} SET until_revision = {BATCHES + 1} WHERE until_revision IS NULL"
            connection.exec_driver_sql(ended)
            names = [column.name for column in table.c]
            copied = [f"{name} + n * {BATCHES}" if name.endswith("_revision") else name for name in names]
            connection.exec_driver_sql(
                f"""WITH RECURSIVE t (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n + 1 < {times})
                INSERT INTO {table.name} ({", ".join(names)})
                SELECT {", ".join(copied)} FROM {table.name}, t"""
            )
        later = [
            {**row, "revision": row["revision"] + by, "time": row["time"] + timedelta(seconds=by)}
            for by in range(BATCHES, times * BATCHES, BATCHES)
            for row in batches
        ]
        connection.execute(tables.batches.insert(), later)
        connection.exec_driver_sql(f"UPDATE clusters SET revision = {times * BATCHES}")


def test_the_cost_of_a_period_reads_no_more_of_a_longer_history(database):
    def ask(turn, **filters):
        since, until = (START + timedelta(seconds=turn * BATCHES + each) for each in (4, 16))
        with database.read() as connection, counting(connection) as counted:
            view = open_view(connection, "c", filters=Filters(since=since, until=until, **filters))
            spend = sum_spend([view], ("day", "sandbox", "submitter"), until, quote)
        return spend["total"], counted[0]

    write_two_sides(database, BATCHES, pods=3)
    questions = [{}, {"node": "b"}, {"sandbox": "a/box"}]
    short = [ask(0, **filters) for filters in questions]
    repeat_history(database, 50)
    # The planner chooses otherwise once it has statistics.
    for statement in ("SELECT 1", "ANALYZE"):
        execute(database, statement)
        for turn in (0, 25, 49):
            for filters, (total, work) in zip(questions, short, strict=True):
                found, more_work = ask(turn, **filters)
                assert found == total > 0
                assert more_work < 2 * work, (statement, turn, filters)


@pytest.mark.parametrize(
    "rows_of",
    [
        pytest.param(lambda n: {"pods": (f"a/p{n}", 2)}, id="new pods"),
        pytest.param(lambda n: {"sandboxes": (f"a/s{n}", 1)}, id="claims of one pod"),
        pytest.param(lambda n: {"sandboxes": (f"a/s{n}", 1), "pods": ("a/warm", 1)}, id="and its restarts"),
    ],
)
def test_the_view_of_costs_grows_in_step_with_what_a_node_has_held(database, rows_of):
    def turn_over(first, past):
        """Each batch adds the rows, under their names and for so many batches."""
        with database.write() as connection:

            def sample(table):
                return connection.execute(select(table)).mappings().first()

            revisions, batch = range(first, past), sample(tables.batches)
            connection.execute(
                tables.batches.insert(),
                [{**batch, "revision": each, "time": hour(each)} for each in revisions],
            )
            for table in map(tables.metadata.tables.get, rows_of(0)):
                row, lives = sample(table), {each: rows_of(each)[table.name] for each in revisions}
                connection.execute(
                    table.insert(),
                    [
                        {**row, "name": name, "from_revision": each, "until_revision": each + length}
                        for each, (name, length) in lives.items()
                    ],
                )
            connection.exec_driver_sql(f"UPDATE clusters SET revision = {past - 1}")
            connection.exec_driver_sql(f"UPDATE nodes SET until_revision = {past - 1}")
        execute(database, "ANALYZE")
        with database.read() as connection:
            if connection.dialect.name == "postgresql":
                return rows_handled(connection, "SELECT * FROM costs")
            with counting(connection) as counted:
                assert len(connection.exec_driver_sql("SELECT * FROM costs").all()) > past
        return counted[0]

    warm, claim = pod("a/warm", {"cpu": 1}), BatchSandbox("a/s", pods=("a/warm",))
    History(database, [bought(), warm, claim], [bought(), *([] if "pods" in rows_of(0) else [warm])])
    few = turn_over(3, 100)
    assert turn_over(100, 400) < 4.4 * few

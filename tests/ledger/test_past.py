"""Reading the past: the right rows, for work that history does not raise."""

from itertools import combinations

from sqlalchemy import event, insert, select

from ledger.audit.events import list_events
from ledger.audit.filters import Filters
from ledger.audit.history import list_requests
from ledger.audit.paging import Key, open_view
from ledger.audit.pods import list_placements
from ledger.integrity.recorded_rows import StoredRows
from ledger.store.rows import Version, read_records, read_versions
from models.records import Node, Pod
from models.tables import held_between, objects
from tests.ledger.helpers import SPEC_DIGEST, commit, queue

EDGES = sorted({1, 2, *(10**power + step for power in (1, 2, 7, 8, 10) for step in (-1, 0, 1, 2))})


def test_a_row_is_found_at_both_ends_of_a_lifespan_of_any_length(database):
    spans = [*combinations(EDGES, 2), *((begin, None) for begin in EDGES)]
    rows = [
        {"cluster_id": cluster, "name": f"{begin} {end}", "from_revision": begin, "until_revision": end}
        for cluster in (1, 2)
        for begin, end in spans
    ]
    with database.write() as connection:
        connection.execute(insert(objects).values(kind="Any", rest={}), rows)
        for first, last in [*zip(EDGES, EDGES, strict=True), *zip(EDGES, EDGES[3:], strict=False)]:
            found = connection.scalars(select(objects.c.name).where(held_between(objects, 1, first, last)))
            held = [
                f"{begin} {end}" for begin, end in spans if begin <= last and (end is None or end > first)
            ]
            assert sorted(found) == sorted(held)


def test_an_object_s_versions_come_newest_first(database):
    cluster, first, second = queue(database, "r").cluster_id, Node("n"), Node("n", unschedulable=True)
    for revision, change in enumerate([(None, first), (first, second), (second, None)], 1):
        commit(database, cluster, revision, [change])
    with database.read() as connection:
        assert read_versions(connection, cluster, "Node", "n") == [
            Version(2, 3, second),
            Version(1, 2, first),
        ]
        assert read_versions(connection, cluster, "Node", "n", until_revision=1) == [Version(1, 2, first)]


def churn(database, name, revisions):
    """Each batch replaces the pods of the last with others."""
    cluster, old = queue(database, name, cluster=name).cluster_id, []
    for revision in range(1, revisions + 1):
        new = [Pod(f"a/p-{revision:03}-{number}", SPEC_DIGEST, node="n") for number in range(100)]
        commit(database, cluster, revision, [*((pod, None) for pod in old), *((None, pod) for pod in new)])
        old = new


def work(connection, read):
    """Steps of SQLite's virtual machine, or pages that PostgreSQL touches, so that no clock is involved."""
    read()
    if connection.dialect.name == "sqlite":
        steps, sqlite = [], connection.connection.driver_connection
        sqlite.set_progress_handler(lambda: steps.append(None), 1)
        read()
        sqlite.set_progress_handler(None, 1)
        return len(steps)
    statements = []

    def note(_connection, _cursor, sql, parameters, *_):
        statements.append((sql, parameters))

    event.listen(connection, "before_cursor_execute", note)
    read()
    event.remove(connection, "before_cursor_execute", note)
    # A table this small is rightly read whole, which a real one is not.
    connection.exec_driver_sql("SET LOCAL enable_seqscan = off")
    plans = [
        connection.exec_driver_sql(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", parameters).scalar()[0][
            "Plan"
        ]
        for sql, parameters in statements
    ]
    return sum(plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] for plan in plans)


def questions(connection, name, revision):
    def page(read, at=None, **filters):
        return lambda: read(open_view(connection, name, at, Filters(**filters)), Key(), 10)

    def rows_to_replay():
        with StoredRows(connection, cluster, revision - 1, revision) as rows:
            assert len(rows.up_to(revision).begun) == 100 * 2

    cluster = open_view(connection, name).cluster_id
    return {
        "a snapshot": lambda: list(read_records(connection, cluster, revision)),
        "the rows of one batch": rows_to_replay,
        "a page of the past": page(list_placements, revision),
        "a namespace in the past": page(list_placements, revision, namespace="a"),
        "one pod's history": page(list_events, pod=f"a/p-{revision:03}-7"),
        "events that are not there": page(list_events, namespace="a", node="other"),
        "requests that are not there": page(list_requests, namespace="other"),
    }


def test_ten_times_the_history_is_not_twice_the_work(database):
    churn(database, "short", 6)
    churn(database, "long", 60)
    with database.read() as connection:
        short, long = questions(connection, "short", 3), questions(connection, "long", 30)
        for name in short:
            assert work(connection, long[name]) < 2 * work(connection, short[name]), name

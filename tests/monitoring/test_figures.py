"""The figures, against a ledger that is written directly."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.audit.status import read_status
from ledger.commits import Stale
from ledger.db.database import Database
from ledger.db.schema import migrate
from ledger.queue.backlog import store_proposal
from ledger.queue.heartbeats import absence_notice, beat, forget_dead, leave
from ledger.queue.requests import NewRequest, fail_request, store_request
from models.batches import Outcome, Proposal
from models.records import Node, Pod
from tests.ledger.helpers import SPEC_DIGEST, commit, execute, query, queue


def status(database, visible=None):
    with database.read() as connection:
        return read_status(connection, visible)


def of_queues(database, field, visible=None):
    return [each[field] for each in status(database, visible)["queues"]]


def test_a_worker_is_alive_until_it_leaves_or_its_heartbeat_runs_out(database):
    for worker, queues in [("a", ["decide", "pack"]), ("a", ["decide", "pack"]), ("b", ["decide"])]:
        beat(database, worker, queues)
    assert of_queues(database, "workers") == [2, 1]
    leave(database, "b")
    assert of_queues(database, "workers") == [1, 1]
    execute(database, "UPDATE heartbeats SET expires_at = '2020-01-01 00:00:00.000000' WHERE queue = 'pack'")
    assert of_queues(database, "workers") == [1, 0]
    forget_dead(database)
    assert query(database, "SELECT worker, queue FROM heartbeats") == [("a", "decide")]


def test_the_notice_names_the_queue_that_a_request_needs(database):
    for alive, request_status, missing in [
        (["pack"], "queued", "decide"),
        (["decide"], "queued", None),
        (["decide"], "packing", "pack"),
        (["pack"], "packing", "decide"),
        (["decide", "pack"], "packing", None),
    ]:
        beat(database, "w", alive)
        with database.read() as connection:
            notice = absence_notice(connection, "c", request_status)
        assert f"for the {missing} queue" in notice if missing else notice is None
        leave(database, "w")


def test_every_way_of_ending_is_counted_once_and_a_refused_commit_not_at_all(database):
    cluster_id = queue(database, "done").cluster_id
    for name in ("forbidden", "packed", "poison"):
        queue(database, name)
    outcomes = {"done": Outcome("done"), "forbidden": Outcome("failed"), "packed": Outcome("packing")}
    commit(database, cluster_id, 1, requests=list(outcomes), outcomes=outcomes)
    with pytest.raises(Stale):
        commit(database, cluster_id, 2, requests=["done"])
    commit(database, cluster_id, 2, outcomes={"packed": Outcome("done")})
    fail_request(database, "poison", "it raised")
    store_request(database, NewRequest("invalid", "c", "body", error="it is invalid"))

    figures = status(database)
    (cluster,) = figures["clusters"]
    assert (cluster["queued"], cluster["done"], cluster["failed"]) == (0, 2, 3)
    sizes = figures["batch_requests"]
    assert (sizes["count"], sizes["sum"]) == (2, 3)
    assert [(each["up_to"], each["count"]) for each in sizes["buckets"][:4]] == [
        (0, 1),
        (1, 1),
        (2, 1),
        (4, 2),
    ]


def test_the_backlog_is_the_work_that_is_due(database):
    cluster_id, now = queue(database, "first").cluster_id, datetime.now(UTC)
    hour = timedelta(hours=1)
    commit(database, cluster_id, 1, requests=["first"], pack_at=now + hour, wake_at=now + hour)
    assert of_queues(database, "backlog") == of_queues(database, "oldest_seconds") == [0, 0]
    commit(database, cluster_id, 2, pack_at=now - hour, wake_at=now - 2 * hour)
    queue(database, "second")
    assert of_queues(database, "backlog") == [2, 1]
    assert of_queues(database, "oldest_seconds") == pytest.approx([7200, 3600], abs=300)
    store_proposal(database, cluster_id, Proposal(2, "cost"), 0.1)
    assert of_queues(database, "backlog") == [3, 0]


def test_nothing_of_a_hidden_cluster_is_in_the_figures(database):
    commit(database, queue(database, "a", cluster="mine").cluster_id, 1, requests=["a"])
    alone = status(database)
    commit(database, queue(database, "b", cluster="theirs").cluster_id, 1, requests=["b"])
    queue(database, "c", cluster="theirs")
    assert status(database, {"mine"}) == alone != status(database)
    assert status(database, frozenset())["clusters"] == []


def test_a_reading_costs_the_same_after_fifty_times_the_history(tmp_path):
    def steps_after(batches):
        database, steps = Database(f"sqlite:///{tmp_path / str(batches)}"), []
        migrate(database)
        rows = [(None, Node(name="n")), (None, Pod(name="default/p", spec=SPEC_DIGEST))]
        for revision in range(1, batches + 1):
            cluster_id = queue(database, f"r{revision}").cluster_id
            commit(database, cluster_id, revision, rows, requests=[f"r{revision}"])
            rows = [(after, after) for _, after in rows]
        with database.read() as connection:
            read_status(connection, None)  # the first use of a statement also reads the schema
            connection.connection.driver_connection.set_progress_handler(lambda: steps.append(None), 1)
            assert read_status(connection, None)["clusters"][0]["done"] == batches
        database.dispose()
        return len(steps)

    assert steps_after(100) < 1.1 * steps_after(2)

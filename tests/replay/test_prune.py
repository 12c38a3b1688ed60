"""Pruning drops the past and nothing that the present needs."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.queue.requests import NewRequest, store_request
from ledger.retention.pruning import Dropper
from ledger.retention.spec_pruning import UnusedSpecs
from tasks.maintenance.pruning import NotYet, prune
from tasks.maintenance.verifying import breaches
from tasks.replay.replaying import NotKept
from tests.builders import node, pod, pods
from tests.ledger.helpers import execute, query
from tests.replay.histories import History, small_history

LATER = datetime.now(UTC) + timedelta(days=1)


def total(database, rows):
    return query(database, f"SELECT count(*) FROM {rows}")[0][0]


def test_pruning_everything_leaves_the_present_and_other_clusters(database):
    history, other = small_history(database), History(database, "other")
    other.send(node("a"), pod("shared", "333m"))
    store_request(database, NewRequest("invalid", "c", "", error="no"))
    history.send(pod("gone", "123m"), pod("shared", "333m"), key="once")
    history.send(delete=["Pod/gone", "Pod/shared"])
    present, events = history.present(), total(database, "events WHERE cluster_id = 1")

    assert prune(database, ["c"], datetime(2001, 1, 1, tzinfo=UTC))["clusters"][0]["events"] == 0
    with pytest.raises(NotYet):
        prune(database, ["c"], 10)
    pruned = prune(database, ["c"], LATER)
    assert (pruned["clusters"][0]["events"], pruned["specs"]) == (events, 1)
    for rows in ("events", "event_tags", "pods WHERE until_revision > 0", "requests WHERE status = 'failed'"):
        assert total(database, f"(SELECT cluster_id FROM {rows}) r WHERE cluster_id = 1") == 0
    assert history.present() == present and present[1]["clusters"][0]["failed"] == 1
    history.assert_sound()
    assert other.assert_sound()["batches"] == 1
    with pytest.raises(NotKept, match="has been pruned"):
        history.replay(8)
    assert total(database, "requests WHERE idempotency_key = 'once'") == 0


def test_a_worker_whose_state_is_older_than_the_history_loads_afresh(database):
    history = History(database)
    history.send(node("a", 2))
    behind, history.worker = history.worker, history.new_worker()
    history.send(pod("first", 2))
    prune(database, ["c"], LATER)
    assert total(database, "batches WHERE revision = 1") == 1
    history.queue(pod("second", 2))
    history.decide(behind)
    assert query(database, "SELECT node FROM pods WHERE name = 'default/second'") == [(None,)]
    history.assert_sound()


def test_unfinished_requests_and_a_proposals_snapshot_are_spared(database):
    history = small_history(database)
    packing = history.queue(pods("big", 2, "1900m"))
    history.decide()
    seen = history.revision
    history.propose()
    execute(database, "CREATE TABLE held AS SELECT * FROM proposals")
    execute(database, "DELETE FROM proposals")
    history.decide()
    execute(database, "INSERT INTO proposals SELECT * FROM held")
    queued = history.queue(pod("new", "77m"))
    pruned = prune(database, ["c"], LATER)
    assert pruned["clusters"][0]["oldest_revision"] == seen and "a proposal" in pruned["notes"][0]
    history.decide()
    assert prune(database, ["c"], history.revision)["clusters"][0]["oldest_revision"] == seen
    assert {(packing,), (queued,)} <= set(query(database, "SELECT id FROM requests WHERE status = 'done'"))
    assert history.assert_sound()["packings"] == 1


def test_an_interrupted_run_leaves_a_sound_ledger_and_the_next_finishes_it(database, monkeypatch):
    history = small_history(database)
    present = history.present()
    for step in ("events", "state_rows", "requests", "batches"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Dropper, step, lambda _: 1 / 0)
            prune(database, ["c"], 5)
        assert history.assert_sound()["oldest_revision"] == 4 and history.present() == present
    prune(database, ["c"], 5)
    again = prune(database, ["c"], 5)["clusters"][0]
    assert [again[each] for each in ("events", "state_rows", "requests", "batches")] == [0] * 4


def test_a_spec_that_comes_back_after_the_search_is_kept(database):
    history = History(database)
    history.send(node("a"), [pod(f"p{cpu}", f"{cpu}m") for cpu in (1, 2, 3, 4)])
    history.send(delete=[f"Pod/p{cpu}" for cpu in (1, 2, 3, 4)])
    history.send(node("b"))
    with pytest.MonkeyPatch.context() as patch:
        real = UnusedSpecs.drop

        def race(unused):
            assert len(unused.digests) == 4
            history.send(pod("decided", "1m"))
            History(database, "new").send(pod("elsewhere", "2m"))
            history.queue(pod("queued", "3m"))
            real(unused)

        patch.setattr(UnusedSpecs, "drop", race)
        assert prune(database, ["c"], LATER)["specs"] == 1
    assert query(database, "SELECT cpu FROM specs ORDER BY cpu") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_no_spec_is_dropped_while_a_writer_that_may_need_it_is_open(database):
    history = History(database)
    history.send(node("a"), pod("p"))
    history.send(delete=["Pod/p"])
    with database.write() as submitting:
        submitting.exec_driver_sql("INSERT INTO specs SELECT * FROM specs ON CONFLICT DO NOTHING")
        pruned = prune(database, ["c"], LATER)
    assert pruned["specs"] == 0 and "left for the next run" in pruned["notes"][0]
    assert prune(database, ["c"], LATER)["specs"] == 1


def test_a_row_from_before_the_oldest_revision_is_still_found_when_altered(database):
    history = small_history(database)
    prune(database, ["c"], LATER)
    execute(database, "UPDATE pods SET request = 'x' WHERE name = 'default/q'")
    prune(database, ["c"], LATER)
    assert [each["object"] for each in history.replay()["differences"]] == ["Pod default/q"]
    assert breaches(database, "c", history.config) == ["revision 6: Pod default/q is not as pruning left it"]

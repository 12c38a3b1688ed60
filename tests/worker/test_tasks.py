"""The tasks' steps, called one at a time so that each race is spelt out."""

import random
from datetime import UTC, datetime

import pytest

from ledger.queue.leases import Lease, unattended
from ledger.store.history import read_head
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState
from tasks import intake
from tasks.deciding import decide_once
from tasks.queues import Queues
from tasks.registry import work
from tasks.runtime import Runtime
from tasks.signals import Signals
from tasks.states import StateCache
from tests.ledger.helpers import execute, query, snapshot
from tests.worker.helpers import INSTANCE_TYPE, QUICK_PACKING, changes, node, pod, row, send
from worker.app import make_app
from worker.memory import Broker

CLUSTER = 1


def unconsumed_runtime(database):
    options = {
        "broker_transport": "worker.memory:Transport",
        "broker_transport_options": {"broker": Broker()},
    }
    return Runtime(database, Config(), Queues(make_app("memory://test", **options)), Signals())


@pytest.fixture
def runtime(database):
    return unconsumed_runtime(database)


def head(database, cluster=CLUSTER):
    with database.read() as connection:
        return read_head(connection, cluster)


def pack_now(runtime):
    execute(runtime.database, "UPDATE clusters SET pack_at = created_at WHERE pack_at IS NOT NULL")
    work(runtime, "pack", CLUSTER)


def before_deciding(monkeypatch, action):
    real = engine.decide

    def decide(state, batch, config):
        action(batch)
        return real(state, batch, config)

    monkeypatch.setattr(engine, "decide", decide)


def test_waiting_requests_make_one_batch_however_often_the_worker_is_woken(runtime, database):
    ids = [send(runtime, node("n")), send(runtime, pod("p"))]
    for _ in range(3):
        work(runtime, "decide", CLUSTER)
    assert [(row(database, each).revision, row(database, each).attempts) for each in ids] == [(1, 1), (1, 1)]
    assert row(database, ids[1]).result["placements"] == [{"pod": "default/p", "node": "n"}]
    assert head(database).version.revision == 1


def test_a_request_whose_wake_up_met_the_lease_is_found_after_letting_go(runtime, database, monkeypatch):
    monkeypatch.setattr("tasks.registry._TURN_SECONDS", 600)
    late = []

    def arrive(_batch):
        if not late:
            late.append(send(runtime, pod("p")))
            work(unconsumed_runtime(database), "decide", CLUSTER)
            assert row(database, late[0]).status == "queued"

    send(runtime, node("n"))
    before_deciding(monkeypatch, arrive)
    work(runtime, "decide", CLUSTER)
    assert row(database, late[0]).status == "done"


@pytest.mark.parametrize(
    ("after_the_insert", "woken"),
    [
        pytest.param("SELECT 1", False, id="a holder that stays will find it"),
        pytest.param("UPDATE leases SET holder = NULL", True, id="one that has left may have missed it"),
        pytest.param("UPDATE leases SET expires_at = '2020-01-01'", True, id="one that died will not"),
    ],
)
def test_a_request_goes_without_a_wake_up_only_while_the_lease_is_held(
    runtime, database, monkeypatch, after_the_insert, woken
):
    send(runtime, node("n"))
    assert Lease(database, CLUSTER, "decide").take()
    wakes, real = [], intake.store_request

    def store(*arguments):
        stored = real(*arguments)
        execute(database, after_the_insert)
        return stored

    monkeypatch.setattr(intake, "store_request", store)
    monkeypatch.setattr(runtime.queues, "wake", lambda *arguments: wakes.append(arguments))
    send(runtime, pod("p"))
    assert wakes == ([("decide", CLUSTER)] if woken else [])


def test_a_worker_that_was_overtaken_commits_nothing_and_forgets_what_it_thought(
    runtime, database, monkeypatch
):
    overtaken = []

    def overtake(_batch):
        if not overtaken:
            overtaken.append(send(runtime, pod("second", cpu="3")))
            decide_once(unconsumed_runtime(database), CLUSTER)

    first = send(runtime, node("n"), pod("first"))
    before_deciding(monkeypatch, overtake)
    work(runtime, "decide", CLUSTER)
    assert (row(database, first).status, row(database, first).attempts) == ("done", 1)
    third = send(runtime, pod("third"))
    work(runtime, "decide", CLUSTER)
    assert row(database, third).result["placements"] == []
    assert query(database, "SELECT pod FROM placements ORDER BY 1") == [
        ("default/first",),
        ("default/second",),
    ]


def test_a_request_that_makes_the_engine_raise_fails_alone(runtime, database, monkeypatch):
    send(runtime, node("n"))
    ids = [send(runtime, pod(f"p{number}")) for number in range(5)]
    real = engine.decide

    def decide(state, batch, config):
        plan = real(state, batch, config)
        if ids[2] in plan.outcomes:
            raise ZeroDivisionError("bad\x00luck")
        return plan

    monkeypatch.setattr(engine, "decide", decide)
    work(runtime, "decide", CLUSTER)
    assert [row(database, each).status for each in ids] == ["done", "done", "failed", "done", "done"]
    assert "ZeroDivisionError: bad\\x00luck" in row(database, ids[2]).error
    assert [name[-1] for (name,) in query(database, "SELECT pod FROM placements ORDER BY 1")] == list("0134")


def test_the_packer_proposes_once_and_only_the_writer_buys(runtime, database):
    request = send(runtime, QUICK_PACKING, INSTANCE_TYPE, pod("p"))
    work(runtime, "decide", CLUSTER)
    pack_now(runtime)
    pack_now(runtime)
    assert (row(database, request).status, query(database, "SELECT name FROM nodes")) == ("packing", [])
    work(runtime, "decide", CLUSTER)
    assert row(database, request).result["cost"]["hourly"] == 0.5
    assert query(database, "SELECT instance_type, price FROM nodes") == [("small", 0.5)]
    assert unattended(database, "decide") == unattended(database, "pack") == []


@pytest.mark.parametrize("step", ["propose", "decide"])
def test_when_packing_raises_its_pods_are_told_why(runtime, database, monkeypatch, step):
    def fail(*_):
        raise RuntimeError("no luck")

    request = send(runtime, QUICK_PACKING, INSTANCE_TYPE, pod("p"))
    work(runtime, "decide", CLUSTER)
    if step == "propose":
        monkeypatch.setattr(engine, "propose", fail)
    else:
        before_deciding(monkeypatch, lambda batch: batch.proposal.nodes and fail())
    pack_now(runtime)
    work(runtime, "decide", CLUSTER)
    (waiting,) = row(database, request).result["unschedulable"]
    assert "RuntimeError: no luck" in waiting["message"]


def test_a_wake_that_makes_the_engine_raise_is_put_off(runtime, database, monkeypatch):
    send(runtime, node("n"))
    work(runtime, "decide", CLUSTER)
    execute(database, "UPDATE clusters SET wake_at = created_at")
    before_deciding(monkeypatch, lambda _: 1 / 0)
    work(runtime, "decide", CLUSTER)
    assert head(database).wake_at > datetime.now(UTC)


def test_a_dry_run_sees_the_cluster_and_changes_nothing(runtime, database):
    assert intake.dry_run(runtime, "c", changes(runtime, pod("p")))["placements"] == []
    assert head(database, "c") is None
    send(runtime, node("n"))
    work(runtime, "decide", CLUSTER)
    for name in "pq":
        result = intake.dry_run(runtime, "c", changes(runtime, pod(name, cpu="4")))
        assert result["placements"] == [{"pod": f"default/{name}", "node": "n"}]
    assert query(database, "SELECT count(*) FROM requests") == [(1,)]


@pytest.mark.parametrize("seed", range(2))
def test_a_state_caught_up_from_events_equals_one_loaded_afresh(database, seed):
    rng = random.Random(seed)
    workers = [unconsumed_runtime(database) for _ in range(3)]
    send(workers[0], QUICK_PACKING, INSTANCE_TYPE)
    for _ in range(30):
        worker, name = rng.choice(workers), rng.choice("abcdef")
        body = rng.choice(
            [
                node(name),
                pod(name, cpu=rng.choice("1235")),
                pod(name + "2", cpu=rng.choice("1235")),
                {"delete": [{"kind": rng.choice(["Pod", "Node"]), "name": name}]},
            ]
        )
        request = send(worker, body)
        if rng.random() < 0.3:
            pack_now(rng.choice(workers))
        decide_once(worker, CLUSTER)
        assert row(database, request).error is None
        fresh = ClusterState(snapshot(database, CLUSTER))
        with rng.choice(workers).decide_states.checkout(head(database)) as held:
            assert (held.state.revision, held.state.counters) == (fresh.revision, fresh.counters)
            assert held.state.records() == fresh.records()
            assert fresh.specs.items() <= held.state.specs.items()


def test_the_cache_lends_a_state_to_one_user_and_keeps_only_sound_and_recent_ones(runtime, database):
    for cluster in "ab":
        send(runtime, node("n"), cluster=cluster)
        work(runtime, "decide", head(database, cluster).cluster_id)
    cache = StateCache(database, max_bytes=1)

    def lent(cluster):
        with cache.checkout(head(database, cluster)) as held:
            return held.state

    first = lent("a")
    assert lent("a") is first
    with pytest.raises(KeyError), cache.checkout(head(database, "a")) as held:
        assert held.state is first
        second = lent("a")
        raise KeyError
    assert lent("a") is second is not first
    lent("b")
    assert lent("a") is not second

"""`podstow verify` passes an honest ledger, and finds each kind of damage."""

import pytest
from msgspec.structs import replace

from models.batches import Event
from models.records import BatchSandbox, Node, Pod, Purchase
from models.specs import PodSpec
from scheduler.config import Config
from scheduler.invariants import InvariantChecker
from tasks import intake
from tasks.maintenance.verifying import breaches
from tasks.registry import work
from tests.builders import (
    Bench,
    changes,
    instance_type,
    manifest,
    node,
    node_pool,
    pod,
    pod_spec,
    pods,
    settings,
)
from tests.ledger.helpers import execute
from tests.worker.test_tasks import CLUSTER, pack_now, unconsumed_runtime

SANDBOXES = "sandbox.opensandbox.io/v1alpha1"
SIZES = {"bufferMin": 1, "bufferMax": 1, "poolMin": 0, "poolMax": 3}
POOL = manifest(
    SANDBOXES, "Pool", "warm", spec={"capacitySpec": SIZES, "template": {"spec": pod_spec("100m")}}
)
CLAIM = manifest(SANDBOXES, "BatchSandbox", "job", spec={"poolRef": "warm", "replicas": 2})
TYPE = instance_type("t", 2, "8Gi", 1)


def accept(runtime, *manifests, **options):
    intake.accept(runtime, "c", changes(*manifests, **options), body_digest="", idempotency_key=None)


@pytest.fixture
def runtime(database):
    runtime = unconsumed_runtime(database)
    for request in ([node("a"), POOL, CLAIM, TYPE], pods("p", 5), [pod("p-0", "500m")]):
        accept(runtime, request)
        work(runtime, "decide", CLUSTER)
        pack_now(runtime)
        work(runtime, "decide", CLUSTER)
    return runtime


def test_an_honest_ledger_has_no_breach_and_an_unfinished_request_is_one_only_when_asked(runtime):
    assert breaches(runtime.database, "c", Config(), drained=True) == []
    accept(runtime, pod("late"))
    assert breaches(runtime.database, "c", Config()) == []
    assert "is still queued" in breaches(runtime.database, "c", Config(), drained=True)[0]


@pytest.mark.parametrize(
    ("damage", "found"),
    [
        (
            "UPDATE pods SET node = 'b' WHERE name = 'default/p-1'",
            "default/p-1 differs between the tables and the events in node",
        ),
        ("DELETE FROM nodes WHERE name = 'a'", "Node a is only in the events"),
        ("UPDATE event_chunks SET position = 64 WHERE revision = 1", "event 0 is missing"),
        ("DELETE FROM event_chunks WHERE revision = 1", "is only in the tables"),
        ("DELETE FROM allocations", "the allocations table and sandbox default/job disagree"),
        (
            "UPDATE pods SET until_revision = 99 WHERE name = 'default/p-0' AND until_revision > 0",
            "has two rows",
        ),
        ("UPDATE requests SET status = 'queued'", "is queued at revision 1"),
        ("DELETE FROM requests", "and is not stored"),
        (
            "UPDATE batches SET requests = (SELECT requests FROM batches WHERE revision = 1)",
            "was decided 4 times",
        ),
        ("UPDATE requests SET result = NULL", "has no result"),
        ("DELETE FROM specs", "which is not stored"),
    ],
)
def test_damage_is_found(runtime, damage, found):
    execute(runtime.database, damage)
    assert found in "\n".join(breaches(runtime.database, "c", Config()))


def witnessed(bench, *more):
    checker = InvariantChecker(
        bench.state.specs | {"big": PodSpec(requests={"cpu": 3000})}, lambda resource: True
    )
    events = [event for decided in bench.plans for event in decided.events]
    events += [Event(event_type, record.kind, record.name, record) for event_type, record in more]
    return [*(breach for event in events for breach in checker.see(event)), *checker.end_batch()]


def test_a_decision_that_overfills_a_node_is_a_breach_but_a_pod_that_came_bound_is_not():
    bench = Bench(node("a"), pod("p", 2))
    assert witnessed(bench, ("pod.applied", Pod("default/q", "big", node="a", bound=True))) == []
    assert witnessed(bench, ("pod.placed", Pod("default/q", "big", node="a"))) == [
        "pod default/q overfilled node a: 5000 of 4000 cpu"
    ]


def test_a_second_holder_and_a_pool_past_its_maximum_are_breaches():
    bench = Bench(node("a"), POOL, CLAIM)
    thief = replace(bench.state.all(BatchSandbox)["default/job"], name="default/thief")
    extra = Pod("default/warm-x", "big", pool="default/warm")
    found = witnessed(bench, ("pod.created", extra), ("sandbox.allocated", thief))
    assert "past its poolMax of 3" in found[0] and "is held by default/job and default/thief" in found[1]


def test_a_node_past_a_limit_is_a_breach():
    bench = Bench(TYPE, node_pool(limits={"nodes": 1}), settings(maxHourlyCost=1.5), pod("p"))
    extra = Node("x", allocatable={"cpu": 2000}, purchase=Purchase("k", "default", "t", 1, 9))
    assert witnessed(bench, ("node.planned", extra)) == [
        "node x took NodePool default to 2 nodes, past its limit of 1",
        "node x took the hourly cost to 2, past maxHourlyCost of 1.5",
    ]


def test_the_events_free_a_changed_pods_room_before_another_pod_takes_it():
    bench = Bench(node("a"), pod("p", 3))
    bench.send(pod("q", 3), pod("p", 2))
    assert bench.pod("q").node == "a" and witnessed(bench) == []

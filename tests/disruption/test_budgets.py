"""PodDisruptionBudgets, and the budgets of NodePools."""

from datetime import timedelta, timezone

import pytest
from msgspec.structs import replace

from models.batches import Changes
from models.disruption import PodDisruptionBudget
from models.records import NodePool
from scheduler.disruption.pod_budgets import PodBudgets
from scheduler.state.node_pools import most_disrupted
from tests.builders import NOW, Bench, node, pod, settings, taint
from tests.disruption.harness import HOUR, MINUTE, app, own, pod_budget, pool, wasteful
from tests.disruption.test_blockers import moves, stays


def replica(number, ready=True, kind="ReplicaSet", **metadata):
    found = pod(f"web-{number}", labels={"app": "web"}, on="n")
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": True}
    found["metadata"] |= metadata | ({"ownerReferences": [owner]} if kind else {})
    return found | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}}


def budgets_of(*manifests):
    bench = Bench(settings(readiness="Reported", expandWorkloads=False), node("n", 100), *manifests)
    return bench, PodBudgets(bench.state)


SEVEN = [replica(number) for number in range(7)]


@pytest.mark.parametrize(
    ("spec", "others", "allowed"),
    [
        ({"minAvailable": 5}, SEVEN, 2),
        ({"minAvailable": 0}, SEVEN, 7),
        ({"minAvailable": 9}, SEVEN, 0),
        ({"minAvailable": "50%"}, SEVEN, 3),
        ({"minAvailable": "100%"}, SEVEN, 0),
        ({"maxUnavailable": "50%"}, SEVEN, 4),
        ({"maxUnavailable": "1%"}, SEVEN[:1], 1),
        ({"maxUnavailable": 0}, SEVEN, 0),
        ({}, SEVEN, 0),
        ({"maxUnavailable": 2}, [*SEVEN, replica(7, ready=False)], 1),
        ({"minAvailable": 6}, [*SEVEN, replica(7, deletionTimestamp="2030-01-01T00:00:00Z")], 1),
        ({"maxUnavailable": 3}, [*SEVEN, app(replicas=9, kind="ReplicaSet")], 1),
        ({"minAvailable": "50%"}, [*SEVEN, app(replicas=4, kind="ReplicaSet")], 5),
        ({"maxUnavailable": 1}, [*SEVEN, replica(7, kind=None)], 2),
        ({"maxUnavailable": 5}, [*SEVEN, replica(7, kind="Job")], 0),
        ({"minAvailable": 5}, [*SEVEN, replica(7, kind="Job")], 3),
        ({"minAvailable": 5}, [*SEVEN, replica(7, namespace="other")], 2),
        ({"minAvailable": 5, "selector": {}}, SEVEN, 2),
    ],
)
def test_a_pod_budget_allows_what_kubernetes_would(spec, others, allowed):
    bench, budgets = budgets_of(pod_budget(**spec), others)
    assert budgets.status(bench.state.all(PodDisruptionBudget)["default/guard"]).allowed == allowed


@pytest.mark.parametrize(
    ("guards", "ready_may_go", "unready_may_go"),
    [
        ([pod_budget(minAvailable=7)], False, True),
        ([pod_budget(minAvailable=8)], False, False),
        ([pod_budget(minAvailable=8, unhealthyPodEvictionPolicy="AlwaysAllow")], False, True),
        ([pod_budget(minAvailable=0), pod_budget("second", minAvailable=0)], False, False),
        ([pod_budget(minAvailable=8, namespace="other")], True, True),
        ([pod_budget(minAvailable=8, selector=None)], True, True),
    ],
)
def test_an_eviction_is_refused_as_the_api_server_would(guards, ready_may_go, unready_may_go):
    bench, budgets = budgets_of(guards, SEVEN, replica(7, ready=False))
    assert [not budgets.refusal(bench.pod(name)) for name in ("web-0", "web-7")] == [
        ready_may_go,
        unready_may_go,
    ]


def test_a_pod_budget_that_allows_nothing_keeps_the_node(readiness):
    cloud = wasteful(readiness, pod_budget(minAvailable=2))
    stays(cloud, "PodDisruptionBudget")
    cloud.send(pod_budget(minAvailable=1))
    moves(cloud)


@pytest.mark.parametrize("spec", [{"maxUnavailable": 2}, {"minAvailable": 4}, {"minAvailable": "60%"}])
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_pods_leave_in_waves_that_their_budget_allows(spec, kind):
    cloud = wasteful("Reported", pod_budget(**spec), tenants=[app(replicas=6, kind=kind)])
    healthy = set()
    cloud.run(15 * MINUTE, lambda: healthy.add(sum(pod.ready and not pod.evicting for pod in cloud.pods())))
    assert (min(healthy), cloud.fleet, len(cloud.evicted)) == (4, ["small"] * 3, 6)


def test_a_pod_budget_that_comes_during_a_move_is_obeyed():
    cloud = wasteful("Reported")
    cloud.run_to("move.started")
    cloud.send(pod_budget(maxUnavailable=0))
    cloud.run(HOUR)
    assert (cloud.evicted, cloud.fleet) == ([], ["large"])
    cloud.assert_at_rest()


@pytest.mark.parametrize(
    ("budgets", "at_once"),
    [
        ([{"nodes": "1"}], 1),
        ([{"nodes": "30%"}, {"nodes": "3"}], 2),
        ([{"nodes": "0", "reasons": ["Empty"]}], 4),
    ],
)
def test_nodes_drain_in_turns(budgets, at_once):
    cloud = wasteful("Reported", nodes=4, node_pool=pool(budgets=budgets), consolidation="Act")
    draining = set()
    cloud.run(HOUR, lambda: draining.add(len({pod.node for pod in cloud.pods() if pod.evicting})))
    assert cloud.fleet == ["small"] * 4
    assert at_once <= max(draining) <= (3 if at_once == 2 else at_once)  # new nodes count toward a percentage


def test_a_node_that_is_not_ready_uses_up_the_budget():
    cloud = wasteful("Reported", nodes=2, node_pool=pool(budgets=[{"nodes": "1"}]))
    broken = replace(cloud.nodes[0], purchase=None, planned=False)
    taints = Bench(node("n", taints=[taint("node.kubernetes.io/not-ready")])).state.get("Node", "n").taints
    cloud.decide(Changes((replace(broken, taints=taints),)))
    cloud.run(HOUR)
    assert (cloud.evicted, cloud.obstacles) == ([], {"NodePool budget"})


@pytest.mark.parametrize(
    ("reason", "is_moved"), [("Underutilized", False), ("Drifted", True), ("Empty", True)]
)
def test_a_budget_holds_only_for_its_reasons(readiness, reason, is_moved):
    cloud = wasteful(readiness, node_pool=pool(budgets=[{"nodes": "0", "reasons": [reason]}]))
    cloud.run(HOUR)
    assert cloud.fleet == ["small" if is_moved else "large"]


NIGHT = {"nodes": "0", "schedule": "0 0 * * *", "duration": "8h"}


def test_a_move_waits_for_the_end_of_a_scheduled_budget(readiness):
    cloud = wasteful(readiness, node_pool=pool(budgets=[NIGHT]))
    stays(cloud, "NodePool budget", 8 * HOUR - cloud.seconds - 1)
    moves(cloud)


def test_an_empty_node_waits_for_it_too(readiness):
    cloud = wasteful(readiness, own("NodePoolPolicy", "default", disruption={"budgets": [NIGHT]}))
    cloud.send(app(replicas=0))
    cloud.run(9 * HOUR)
    assert cloud.times("node.released") == [8 * HOUR]


def test_an_empty_node_goes_once_the_budget_that_kept_it_is_lifted(readiness):
    cloud = wasteful(readiness, pool(budgets=[{"nodes": "0"}]), app(replicas=0))
    cloud.run(HOUR)
    assert cloud.fleet == ["large"]
    cloud.send(pool())
    assert cloud.fleet == []


@pytest.mark.parametrize("zone", [0, -5])
@pytest.mark.parametrize(
    ("hours", "is_on"), [(8.99, False), (9, True), (16.99, True), (17, False), (4 * 24 + 10, False)]
)
def test_a_schedule_is_read_in_utc(hours, is_on, zone):
    bench = Bench(pool(budgets=[{"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h"}]))
    now = (NOW + timedelta(hours=hours)).astimezone(timezone(timedelta(hours=zone)))  # NOW is a Tuesday
    assert (most_disrupted(bench.state, bench.state.all(NodePool)["default"], "Drifted", now) == 0) == is_on

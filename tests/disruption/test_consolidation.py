"""What consolidation saves, and when it does nothing."""

import pytest

from models.records import Node
from tests.builders import ZONE, daemon_set, instance_type, node, spread
from tests.disruption.harness import BOOT, HOUR, MINUTE, TYPES, Cloud, app, own, pool, wasteful

SIZES = [instance_type(f"c{cpu}", cpu, f"{4 * cpu}Gi", 0.048 * cpu) for cpu in (2, 4, 8, 16, 32, 64)]


def cpus(cloud):
    return sum(int(name[1:]) for name in cloud.fleet)


def test_a_wasteful_node_is_replaced_by_a_cheaper_one_that_comes_first(readiness):
    cloud = wasteful(readiness, daemon_set("logs", "0"))
    move = cloud.run_to("move.started").record
    cloud.run(5 * MINUTE)
    assert (move.reason, move.saving, move.pods) == ("Consolidation", 5, 2)
    assert cloud.fleet == ["small"]
    assert [pod.node for pod in cloud.pods()] == [move.new[0].name] * 2
    assert [each.detail["for"] for each in cloud.evicted] == [move.name] * 2
    if cloud.is_reported:
        assert cloud.times("pod.evicting")[0] >= cloud.times("move.started")[0] + BOOT
    cloud.assert_at_rest()


def test_pods_move_to_free_room_and_a_node_that_we_did_not_buy_stays(readiness):
    cloud = wasteful(readiness, node("mine", 2), node("idle", "100m"))
    cloud.run(10 * MINUTE)
    assert (cloud.fleet, sorted(cloud.state.all(Node))) == ([], ["idle", "mine"])
    assert [pod.node for pod in cloud.pods()] == ["mine", "mine"]


def test_one_node_may_be_split_into_several(readiness):
    cloud = wasteful(readiness, tenants=[app(replicas=6)])
    cloud.run(10 * MINUTE)
    assert cloud.fleet == ["small"] * 3


def test_nothing_moves_or_is_searched_for_by_default(readiness):
    cloud = wasteful(readiness, consolidation=None, node_pool=pool(template={"expireAfter": "1h"}))
    cloud.send(pool(labels={"drifted": "yes"}), own("Interruption", cloud.nodes[0].name))
    cloud.run(48 * HOUR)
    assert (cloud.fleet, cloud.evicted, cloud.searches) == (["large"], [], 0)


def test_advice_is_recorded_and_changes_nothing(readiness):
    cloud = wasteful(readiness, consolidation="Advise")
    before = cloud.nodes, cloud.pods()
    cloud.run(3 * HOUR)
    (advice,) = cloud.moves("Advised")
    assert (advice.saving, len(cloud.events("move.advised"))) == (5, 1)
    assert (cloud.nodes, cloud.pods()) == before
    cloud.configure(consolidation="Act")
    cloud.run(10 * MINUTE)
    assert (cloud.fleet, cloud.moves("Advised")) == (["small"], [])


def test_advice_that_no_longer_holds_is_withdrawn(readiness):
    cloud = wasteful(readiness, consolidation="Advise")
    cloud.run_to("move.advised")
    cloud.send(app(replicas=16))
    cloud.run(5 * MINUTE)
    assert cloud.moves("Advised") == []


def test_a_move_must_be_worth_its_evictions(readiness):
    cloud = wasteful(readiness, evictionCost=1000)
    cloud.run(48 * HOUR)
    assert (cloud.fleet, cloud.evicted) == (["large"], [])


@pytest.mark.parametrize("replicas", [2, 3])
def test_a_quiet_cluster_searches_no_more(readiness, replicas):
    cloud = Cloud(readiness, TYPES, pool(), app(replicas=replicas))
    cloud.run(72 * HOUR)
    assert 0 < cloud.searches < 12
    assert (cloud.plans[-1].pack_at, cloud.plans[-1].wake_at, cloud.evicted) == (None, None, [])
    cloud.send(app(replicas=replicas))
    assert cloud.plans[-1].pack_at is None


def test_changes_that_never_pause_do_not_put_the_search_off(readiness):
    cloud = wasteful(readiness)
    for number in range(30):
        cloud.send(node("noise", "100m", labels={"n": str(number)}))
        cloud.run(10)
    assert cloud.events("move.started")


@pytest.mark.parametrize("rules", [{}, spread(ZONE, app="web")], ids=["free", "spread"])
def test_a_fleet_shrinks_soon_after_200_replicas_become_10(readiness, rules):
    cloud = Cloud(readiness, SIZES, pool(zones="abc", budgets=[{"nodes": "10%"}]), evictionCost=None)
    cloud.send(app(replicas=200, **rules))
    cloud.run(10 * MINUTE)
    cloud.send(app(replicas=10, **rules))
    cloud.run(5 * MINUTE)
    assert cpus(cloud) <= 12 or cloud.events("move.started")
    cloud.run(10 * MINUTE)
    assert cpus(cloud) <= 16
    assert len(cloud.evicted) <= 10
    assert [bool(pod.node) for pod in cloud.pods()] == [True] * 10


def test_a_pod_is_not_moved_again_soon_after_a_move(readiness):
    cloud = wasteful(readiness)
    cloud.run_to("move.done")
    cloud.send(instance_type("bargain", 2, "8Gi", 0.1))
    cloud.run(8 * MINUTE)
    assert (cloud.fleet, cloud.obstacles) == (["small"], {"just moved"})
    cloud.run(15 * MINUTE)
    assert cloud.fleet == ["bargain"]


def test_free_evictions_do_not_swap_a_node_for_its_like(readiness):
    twin = instance_type("twin", 2, "8Gi", 1)
    cloud = Cloud(readiness, TYPES, twin, pool(zones="abc"), app(replicas=3), evictionCost=0)
    cloud.run(72 * HOUR)
    assert cloud.evicted == []


@pytest.mark.parametrize("where", ["NodePool", "NodePoolPolicy", "Cluster"])
@pytest.mark.parametrize(("spare", "fleet"), [(0, ["large"]), (1, ["small"])])
def test_old_and_new_nodes_together_stay_within_the_limits(readiness, where, spare, fleet):
    cloud, limits = wasteful(readiness), {"cpu": 17 + spare}
    if where == "Cluster":
        cloud.configure(maxHourlyCost=6.5 + spare)
    else:
        cloud.send(pool(limits=limits) if where == "NodePool" else own(where, "default", limits=limits))
    cloud.run(HOUR)
    assert cloud.fleet == fleet


@pytest.mark.parametrize("consolidation", ["Never", "Act"])
def test_a_rollout_leaves_the_fleet_as_it_was(consolidation):
    cloud = Cloud("Reported", SIZES[1], pool(), app("old", 20, "1"), consolidation=consolidation)
    cloud.run(5 * MINUTE)
    before = cloud.nodes
    for step in (5, 10, 15, 20):
        cloud.send(app("new", step))
        cloud.run(15)
        cloud.send(app("old", 20 - step))
        cloud.run(15)
    cloud.run(5 * MINUTE)
    assert len(cloud.events("node.planned")) > len(before)
    assert (cloud.nodes, cloud.evicted) == (before, [])
    assert [pod.ready for pod in cloud.pods()] == [True] * 20


def test_a_planned_node_stays_for_the_pods_that_still_need_it():
    cloud = Cloud("Reported", SIZES[1], pool(), app("old", 4), consolidation="Never")
    cloud.run(5 * MINUTE)
    cloud.send(app("new", 3))
    planned = cloud.run_to("node.planned").name
    cloud.send(app("old", 2))
    assert sorted(pod.node == planned for pod in cloud.pods("new")) == [False, False, True]
    cloud.send(app("old", 1))
    assert planned not in cloud.state.all(Node)


def test_a_search_waits_for_changes_to_settle_as_long_as_the_window_says():
    patient, hasty = wasteful("Assumed"), wasteful("Assumed")
    hasty.configure(consolidationWindow={"idle": "5s"})
    for cloud in (patient, hasty):
        cloud.run(MINUTE)
    assert (len(patient.events("move.started")), len(hasty.events("move.started"))) == (0, 1)


def test_a_high_eviction_cost_does_not_buy_larger_nodes_than_the_pods_need():
    small, large = instance_type("small", 2, "8Gi", 0.1), instance_type("large", 64, "256Gi", 3.2)
    cloud = Cloud("Assumed", small, large, pool(), app(replicas=6), evictionCost=100)
    cloud.run(MINUTE)
    assert set(cloud.fleet) == {"small"}

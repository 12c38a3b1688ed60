"""Evictions that are refused, called off or slow, and drains that someone else makes."""

from models.disruption import Eviction
from tests.builders import ZONE, pod, selector
from tests.disruption.harness import HOUR, MINUTE, TYPES, Cloud, app, own, pool, wasteful

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": ZONE, "labelSelector": selector(app="web")}
        ]
    }
}


def interrupted(**spec):
    cloud = Cloud("Reported", TYPES, pool(zones="ab"), app(), evictionCost=1000)
    cloud.run(10 * MINUTE)
    cloud.stalled.add("leave")
    cloud.send(own("Interruption", old := cloud.nodes[0].name, **spec))
    return cloud, old


def never_ending(cloud):
    later = cloud._later
    cloud._later = lambda seconds, what, *rest: what == "end" or later(seconds, what, *rest)


def test_an_interruption_spares_an_asked_pod_that_gains_a_mark():
    cloud, _ = interrupted()
    cloud.run_to("pod.evicting")
    cloud.send(app(keep="true"))
    assert len(cloud.events("pod.spared")) == 2
    cloud.assert_at_rest()


def test_refused_evictions_from_an_interrupted_node_buy_once():
    cloud, _ = interrupted()
    while (
        cloud.run(10 * MINUTE, lambda: any(each.evicting for each in cloud.pods())) and cloud.seconds < HOUR
    ):
        cloud.send(*(own("EvictionFailure", each.name.partition("/")[2]) for each in cloud.pods()))
    assert len(cloud.events("move.started")) == 1
    cloud.assert_at_rest()


def test_a_pod_that_is_stuck_terminating_gives_up_its_room():
    lone = pod("web-1", "1")
    lone["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web", "controller": True}]
    cloud = wasteful("Reported", tenants=[lone])
    never_ending(cloud)
    cloud.run_to("move.failed", HOUR)
    assert [each for each in cloud.state.all(Eviction).values() if each.held_node]
    cloud.run(3 * MINUTE)
    assert [each for each in cloud.state.all(Eviction).values() if each.held_node] == []


def test_nothing_is_bought_for_a_successor_that_only_its_forerunner_keeps_from_the_zone():
    cloud = wasteful("Reported", tenants=[app(replicas=1, affinity=APART)], node_pool=pool(zones="ab"))
    cloud.run(HOUR)
    assert (cloud.fleet, len(cloud.events("node.planned"))) == (["small"], 2)
    cloud.assert_at_rest()


def test_a_successor_waits_only_so_long_for_its_forerunner_to_leave_the_zone():
    cloud = wasteful("Reported", tenants=[app(replicas=1, affinity=APART)], node_pool=pool(zones="ab"))
    never_ending(cloud)
    cloud.run_to("pod.evicting")
    cloud.run(5 * MINUTE)
    assert [each.ready for each in cloud.pods() if not each.evicting] == [True]


def test_a_drain_blames_no_offering_and_can_be_called_off():
    cloud, old = interrupted(drain="Begun")
    cloud.run_to("move.started")
    cloud.send(own("Interruption", old, drain="CalledOff"))
    cloud.run(HOUR)
    assert (cloud.events("offering.set_aside"), cloud.evicted) == ([], [])
    assert [(each.name, each.is_closed) for each in cloud.nodes] == [(old, False)]


def test_a_reclaim_cannot_be_called_off():
    cloud, old = interrupted()
    cloud.send(own("Interruption", old, drain="CalledOff"))
    assert cloud.state.get("Node", old).purchase.interrupted


def test_the_pods_that_a_drain_ends_first_get_the_replacement():
    cloud, _ = interrupted(drain="Begun")
    (new,) = cloud.run_to("move.started").record.new
    cloud.send(delete=[f"Pod/{each.name}" for each in cloud.pods()])
    cloud.run(10 * MINUTE)
    assert [each.node for each in cloud.pods()] == [new.name] * 2
    assert len(cloud.events("node.planned")) == 2


def test_act_only_advises_under_a_bridge_that_may_not_evict():
    cloud = wasteful("Reported", consolidation="Advise")
    cloud.send(own("Bridge", "default", schedulerNames=["default-scheduler"]))
    warnings = cloud.send(own("Cluster", "default", **cloud.spec | {"consolidation": "Act"}))["warnings"]
    assert any("right to evict" in each for each in warnings)
    cloud.run(HOUR)
    assert cloud.events("move.started") == []

"""Drift, expiry and interruptions."""

import pytest

from tests.builders import ZONE, near, pod, requirement, spread, taint
from tests.disruption.harness import BOOT, HOUR, MINUTE, TYPES, Cloud, app, own, pod_budget, pool, wasteful

TYPE = "node.kubernetes.io/instance-type"


def steady(readiness, *manifests, **spec):
    cloud = Cloud(readiness, TYPES, pool(zones="a"), *(manifests or [app()]), evictionCost=1000, **spec)
    cloud.run(10 * MINUTE)
    return cloud, cloud.nodes[0].name


def assert_replaced(cloud, old, reason):
    assert [each.record.reason for each in cloud.events("move.started")] == [reason]
    assert [each.detail["reason"] for each in cloud.evicted] == [reason] * 2
    assert [pod.node not in (None, old) for pod in cloud.pods()] == [True] * 2
    if cloud.is_reported:
        assert cloud.times("pod.evicting")[0] >= cloud.times("move.started")[0] + BOOT
    cloud.assert_at_rest()


@pytest.mark.parametrize(
    "changed",
    [
        pool(zones="b"),
        pool(zones="a", labels={"team": "x"}, after="Never"),
        pool(zones="a", taints=[taint("slow", "PreferNoSchedule")]),
        pool(zones="a", requirements=[requirement(TYPE, "NotIn", "small")]),
    ],
)
def test_a_node_that_has_drifted_is_replaced_once_at_any_price(readiness, changed):
    cloud, old = steady(readiness)
    cloud.send(changed)
    cloud.run(24 * HOUR)
    assert_replaced(cloud, old, "Drift")


@pytest.mark.parametrize(
    "changed",
    [
        pool(zones="ab"),
        pool(zones="a", limits={"cpu": 50}, weight=3),
        pool(zones="b", budgets=[{"nodes": "0", "reasons": ["Drifted"]}]),
        pool(zones="b", limits={"cpu": 2}),
        pool(zones="a", taints=[taint("team")]),
    ],
    ids=["wider", "not the template", "budget", "limit", "no place"],
)
def test_a_node_stays_if_it_has_not_drifted_or_cannot_be_replaced(readiness, changed):
    cloud, old = steady(readiness)
    cloud.send(changed)
    cloud.run(24 * HOUR)
    assert ([each.name for each in cloud.nodes], cloud.evicted) == ([old], [])


@pytest.mark.parametrize(
    "rule",
    [pool(zones="a", template={"expireAfter": "2h"}), own("NodePoolPolicy", "default", expireAfter="2h")],
)
def test_a_node_is_replaced_when_it_expires(readiness, rule):
    cloud, old = steady(readiness)
    cloud.send(rule)
    cloud.run(3 * HOUR)
    assert_replaced(cloud, old, "Expiry")
    assert 2 * HOUR <= cloud.times("move.started")[0] < 2 * HOUR + MINUTE


@pytest.mark.parametrize(
    "tenants", [[app(keep="true")], [app(), pod_budget(maxUnavailable=0)], [pod("bare")]]
)
def test_expiry_evicts_no_pod_that_may_not_move(readiness, tenants):
    cloud, _ = steady(readiness, own("NodePoolPolicy", "default", expireAfter="1h"), *tenants)
    cloud.run(5 * HOUR)
    assert cloud.events("move.started") == []


def test_an_interruption_is_acted_on_at_once_whatever_the_node_pools_budget(readiness):
    cloud, old = steady(readiness)
    cloud.send(pool(zones="ab", after="Never", budgets=[{"nodes": "0"}]), own("Interruption", old))
    asked = cloud.seconds
    cloud.run(HOUR)
    assert cloud.times("move.started") == [asked]
    assert_replaced(cloud, old, "Interruption")


def test_an_interruption_is_replaced_by_another_offering_if_there_is_one(readiness):
    cloud, old = steady(readiness)
    cloud.send(own("Interruption", old))
    assert [each.instance_type for each in cloud.run_to("move.started", 1).record.new] == ["large"]
    cloud.run(2 * MINUTE)
    assert cloud.events("offering.restored") == []


def of_one_offering(readiness):
    cloud = Cloud(readiness, TYPES[0], pool(zones="a"), app())
    cloud.run(10 * MINUTE)
    cloud.send(own("Interruption", old := cloud.nodes[0].name))
    return cloud, old, cloud.run_to("move.started", 1).record


def test_an_interruption_of_the_only_offering_is_replaced_at_once(readiness):
    cloud, old, _ = of_one_offering(readiness)
    cloud.run(HOUR)
    assert_replaced(cloud, old, "Interruption")


def test_the_only_offering_stays_aside_once_a_launch_of_it_has_failed():
    cloud, _, move = of_one_offering("Reported")
    cloud.send(own("LaunchFailure", move.new[0].name, reason="no capacity"))
    cloud.run(2 * MINUTE)
    assert len(cloud.events("move.started")) == 1
    cloud.run_to("move.started", MINUTE + 1)


def test_an_interruption_leaves_behind_the_pods_that_may_not_move(readiness):
    cloud, old = steady(readiness, app(replicas=1), pod("bare"))
    cloud.send(pool(zones="ab"), own("Interruption", old), app("late", 1, "0"))
    cloud.run(HOUR)
    assert [each.node == old for each in cloud.pods()] == [True, False, False]
    assert len(cloud.evicted) == 1
    cloud.assert_at_rest()


def test_an_interruption_that_never_comes_does_not_buy_nodes_without_end(readiness):
    cloud, old = steady(readiness, app(), pod_budget(maxUnavailable=0))
    cloud.send(pool(zones="ab"), own("Interruption", old))
    cloud.run(5 * HOUR)
    assert (len(cloud.events("move.started")), cloud.evicted) == (1, [])
    cloud.assert_at_rest()
    cloud.send(pod_budget(maxUnavailable=1))
    cloud.run(HOUR)
    assert len(cloud.evicted) == 2


def test_pods_whose_node_ends_before_their_turn_get_the_room_that_was_held():
    cloud, old = steady("Reported")
    cloud.send(pool(zones="ab"), own("Interruption", old))
    (new,) = cloud.run_to("move.started").record.new
    cloud.send(delete=[f"Node/{old}"])
    cloud.run(HOUR)
    assert [each.node for each in cloud.pods()] == [new.name] * 2
    assert len(cloud.events("node.planned")) == 2
    cloud.assert_at_rest()


def test_an_interruption_takes_over_a_node_from_a_slower_move():
    cloud = wasteful("Reported", pool(zones="", budgets=[{"nodes": "1"}]))
    (old,) = cloud.run_to("move.started").record.old
    cloud.send(own("Interruption", old.name))
    cloud.run(100)
    assert [each.detail["reason"] for each in cloud.evicted] == ["Interruption"] * 2


def test_the_target_of_a_move_is_emptied_at_once_when_it_is_interrupted():
    cloud = wasteful("Reported", pod_budget(maxUnavailable=1), tenants=[app(kind="StatefulSet")])
    (new,) = cloud.run_to("move.started").record.new
    cloud.run(10 * MINUTE, lambda: len(cloud.evicted) == 2)
    cloud.run(2)
    cloud.send(own("Interruption", new.name))
    assert cloud.run_to("move.started", 1).record.reason == "Interruption"
    cloud.run(HOUR)
    assert [each.ready and each.node != new.name for each in cloud.pods()] == [True] * 2
    cloud.assert_at_rest()


def test_a_pod_stays_in_the_zone_where_another_needs_its_company(readiness):
    cloud, _ = steady(readiness, app(), app("fan", 1, "2", keep="true", **near(ZONE, app="web")))
    cloud.send(pool(zones="b"))
    cloud.run(HOUR)
    assert cloud.evicted == []


def test_a_wish_to_be_spread_does_not_keep_pods_in_a_zone_that_the_pool_has_left(readiness):
    cloud, old = steady(readiness, app(**spread(ZONE, when="ScheduleAnyway", app="web")))
    cloud.send(pool(zones="b"))
    cloud.run(HOUR)
    assert_replaced(cloud, old, "Drift")

"""A move that cannot go on ends cleanly, and one that the cluster has outrun never starts."""

import pytest

from models.records import Node
from tests.builders import ZONE, apart, changes, instance_type, node, pod
from tests.disruption.harness import HOUR, KEEP, MINUTE, TYPES, app, own, pod_budget, pool, wasteful


def started(*manifests, **options):
    cloud = wasteful("Reported", *manifests, **options)
    return cloud, cloud.run_to("move.started").record


def assert_undone(cloud, cause):
    (move,) = cloud.moves("Failed")
    assert cause in move.cause
    assert cloud.fleet == ["large"]
    assert not cloud.nodes[0].is_closed
    cloud.assert_at_rest()


def test_a_failed_launch_releases_the_other_new_nodes_and_the_move_is_tried_later():
    cloud, move = started(tenants=[app(replicas=6)])
    cloud.send(own("LaunchFailure", move.new[1].name, reason="InsufficientInstanceCapacity"))
    assert_undone(cloud, move.new[1].name)
    cloud.run(10 * MINUTE)
    assert (cloud.evicted, cloud.fleet) == ([], ["large"])
    cloud.run(HOUR)
    assert cloud.fleet == ["small"] * 3


def test_a_node_that_never_comes_ends_the_move():
    cloud = wasteful("Reported")
    cloud.stalled.add("arrive")
    cloud.run_to("move.failed", HOUR)
    assert_undone(cloud, "was lost")
    assert cloud.evicted == []


def test_a_pod_that_never_leaves_ends_the_move():
    cloud = wasteful("Reported")
    cloud.stalled.add("leave")
    cloud.run_to("move.failed", HOUR)
    assert_undone(cloud, "no progress")


def test_a_refused_eviction_ends_the_move():
    cloud = wasteful("Reported")
    cloud.stalled.add("leave")
    name = cloud.run_to("pod.evicting").name.partition("/")[2]
    cloud.send(own("EvictionFailure", name, reason="a webhook said no"))
    assert_undone(cloud, "a webhook said no")
    assert "no longer stands" in cloud.send(own("EvictionFailure", name))["warnings"][0]


def test_a_successor_that_never_gets_ready_stops_the_evictions():
    cloud, _ = started(pod_budget(maxUnavailable=1))
    cloud.stalled.add("start")
    cloud.run(3 * HOUR)
    assert sum(each.ready for each in cloud.pods()) == 1


@pytest.mark.parametrize("mode", ["Never", "Advise"])
def test_turning_consolidation_off_ends_the_move(mode):
    cloud, _ = started()
    cloud.configure(consolidation=mode)
    assert_undone(cloud, "no longer Act")


def test_a_mark_that_comes_during_the_move_ends_it():
    cloud, _ = started()
    cloud.send(app(keep="true"))
    assert_undone(cloud, "do-not-disrupt")


def test_a_pod_that_is_bound_to_an_old_node_ends_the_move():
    cloud, move = started()
    cloud.send(pod("squatter", on=move.old[0].name))
    assert_undone(cloud, "squatter")


def test_a_budget_that_closes_before_the_drain_ends_the_move():
    cloud, _ = started()
    cloud.send(pool(budgets=[{"nodes": "0"}]))
    cloud.run(HOUR)
    assert (cloud.evicted, cloud.fleet) == ([], ["large"])
    cloud.assert_at_rest()


@pytest.mark.parametrize("setting", [{"consolidateAfter": "Never"}, {"consolidationPolicy": "WhenEmpty"}])
def test_a_node_pool_that_forbids_consolidation_ends_the_move(setting):
    cloud, _ = started()
    cloud.send(own("NodePoolPolicy", "default", disruption=setting))
    assert_undone(cloud, "NodePool default says")


def test_new_pods_get_neither_the_old_node_nor_the_held_room():
    cloud, move = started()
    cloud.send(pod("late"))
    cloud.run(10 * MINUTE)
    assert cloud.pod("late").node not in (None, move.old[0].name, move.new[0].name)
    assert [each.node for each in cloud.pods("web")] == [move.new[0].name] * 2


def test_a_move_whose_pods_end_by_themselves_leaves_no_node():
    cloud, _ = started()
    cloud.send(app(replicas=0))
    assert (cloud.fleet, cloud.evicted) == ([], [])
    cloud.assert_at_rest()


def test_room_for_a_successor_that_never_comes_is_given_up():
    cloud, _ = started()
    cloud.run_to("pod.evicting")
    cloud.send(app(replicas=0))
    cloud.run(5 * MINUTE)
    assert cloud.fleet == []
    cloud.assert_at_rest()


def test_a_move_follows_a_new_node_that_comes_under_another_name():
    cloud, move = started()
    cloud.send(node("real", 2, labels={"podstow.io/planned-node": move.new[0].name}))
    cloud.run(5 * MINUTE)
    assert ([each.node for each in cloud.pods()], list(cloud.state.all(Node))) == (["real"] * 2, ["real"])


def test_no_pod_is_evicted_for_a_node_that_comes_too_small():
    cloud, move = started()
    cloud.send(node("real", "500m", labels={"podstow.io/planned-node": move.new[0].name}))
    assert cloud.evicted == []
    assert_undone(cloud, "no node takes")


def test_a_successor_gets_its_room_though_the_old_pod_was_in_its_way():
    zones = pool(zones="ab")
    cloud, move = started(tenants=[app(replicas=1, **apart(ZONE, app="web"))], node_pool=zones)
    cloud.run(10 * MINUTE)
    assert [each.node for each in cloud.pods()] == [move.new[0].name]
    cloud.assert_at_rest()


@pytest.mark.parametrize(
    "news",
    [
        app(keep="true"),
        pod_budget(maxUnavailable=0),
        pod("bare"),
        pool(limits={"cpu": 16}),
        instance_type("small", 2, "8Gi", 5.9),
        app(replicas=16),
    ],
    ids=["mark", "budget", "bare pod", "limit", "price", "more pods"],
)
def test_a_search_that_the_cluster_has_outrun_starts_no_move(readiness, news):
    cloud = wasteful(readiness)
    cloud.now = cloud.plans[-1].pack_at
    proposal = cloud.propose()
    assert proposal.search.moves
    cloud.decide(changes(news))
    cloud.decide(proposal=proposal)
    assert (cloud.events("move.started"), cloud.fleet) == ([], ["large"])


def test_a_request_in_the_same_batch_as_the_search_comes_first(readiness):
    cloud = wasteful(readiness, TYPES)
    cloud.now = cloud.plans[-1].pack_at
    cloud.decide(changes(pod_budget(maxUnavailable=0)), proposal=cloud.propose())
    assert cloud.events("move.started") == []


def come_as(cloud, planned, instance_type):
    labels = {"podstow.io/planned-node": planned, "node.kubernetes.io/instance-type": instance_type}
    cloud.send(node(planned, 2, labels=labels))


def test_no_pod_is_evicted_for_a_node_that_comes_too_dear():
    cloud, move = started(instance_type("dear", 2, "8Gi", 7))
    come_as(cloud, move.new[0].name, "dear")
    assert cloud.evicted == []
    assert_undone(cloud, "cost no less")


def test_a_move_saves_what_the_node_that_came_leaves():
    cloud, move = started(instance_type("other", 2, "8Gi", 1.5))
    come_as(cloud, move.new[0].name, "other")
    done = cloud.run_to("move.done").record
    assert (move.saving, done.saving, done.new[0].instance_type) == (5, 4.5, "other")


def test_a_successor_under_the_same_name_is_not_taken_for_the_pod_that_is_ending():
    def member(**metadata):
        manifest = pod("db-0", "1")
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": True}
        manifest["metadata"] |= {"ownerReferences": [owner], **metadata}
        return manifest

    cloud, move = started(tenants=[member()])
    cloud.stalled.add("leave")
    cloud.run_to("pod.evicting")
    cloud.send(member(deletionTimestamp="2030-01-01T00:00:00Z"))
    cloud.send(member())
    assert [(each.node, each.evicting) for each in cloud.pods()] == [(move.new[0].name, "")]
    assert cloud.fleet == ["small"]
    cloud.assert_at_rest()


def test_a_failed_move_leaves_a_new_node_that_is_marked():
    cloud, move = started(tenants=[app(replicas=6)])
    marked = node(move.new[0].name, 2)
    marked["metadata"]["annotations"] = {KEEP: "true"}
    cloud.send(marked)
    cloud.send(own("LaunchFailure", move.new[1].name))
    assert (len(cloud.moves("Failed")), cloud.fleet) == (1, ["large", "small"])
    cloud.send(node(move.new[0].name, 2))
    assert_undone(cloud, move.new[1].name)


def test_a_move_follows_an_old_node_that_comes_under_another_name():
    cloud = wasteful("Assumed")
    (old,) = cloud.nodes
    ending = pod("ending", "1")
    ending["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    ending["spec"]["nodeName"] = old.name
    cloud.send(ending)
    cloud.run_to("move.started")
    cloud.send(node("real", 16, labels={"podstow.io/planned-node": old.name}))
    cloud.send(delete=["Pod/ending"])
    cloud.run(HOUR)
    assert cloud.fleet == ["small"]
    cloud.assert_at_rest()

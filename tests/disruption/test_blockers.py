"""The pods that never move, and the marks and settings that put a move off."""

import pytest
from msgspec.structs import replace

from models.batches import Changes
from tests.builders import HOST, changes, manifest, node, pod, requirement
from tests.disruption.harness import HOUR, KEEP, MINUTE, TYPES, Cloud, app, own, pool, wasteful
from tests.sandboxes import harness as sandboxes


def stays(cloud, obstacle, seconds=2 * HOUR):
    cloud.run(seconds)
    assert (cloud.fleet, cloud.evicted, cloud.events("move.started")) == (["large"], [], [])
    assert cloud.obstacles == {obstacle}


def moves(cloud, seconds=10 * MINUTE):
    cloud.run(seconds)
    assert cloud.fleet == ["small"]
    cloud.assert_at_rest()


def owned(name, kind):
    found = pod(name)
    owner = {"apiVersion": "example.com/v1", "kind": kind, "name": "owner", "uid": "1", "controller": True}
    found["metadata"]["ownerReferences"] = [owner]
    return found


@pytest.mark.parametrize(
    ("tenant", "obstacle"),
    [
        (pod("bare"), "no controller"),
        (app("etl", None, kind="Job"), "job"),
        (owned("step", "Workflow"), "job"),
        (app("db", 1, keep="true"), "do-not-disrupt"),
    ],
)
def test_one_pod_that_may_not_move_keeps_its_node(readiness, tenant, obstacle):
    stays(wasteful(readiness, tenants=[app(replicas=1), tenant]), obstacle)


@pytest.mark.parametrize("kind", ["ReplicaSet", "DaemonSet", "Node"])
def test_another_schedulers_pod_keeps_its_node_unless_it_goes_with_it(kind):
    cloud = wasteful("Reported", schedulerNames=["default-scheduler"])
    guest = owned("guest", kind)
    guest["spec"] = pod("guest", "0", on=cloud.nodes[0].name, schedulerName="other")["spec"]
    cloud.send(guest)
    if kind == "ReplicaSet":
        stays(cloud, "another scheduler")
    else:
        moves(cloud)
        assert [each.name.startswith("default/web-") for each in cloud.evicted] == [True] * 2


def test_a_node_that_was_not_bought_is_never_emptied(readiness):
    cloud = Cloud(readiness, TYPES, pool(), node("own", "16"), app())
    cloud.run(2 * HOUR)
    assert ([each.node for each in cloud.pods()], cloud.events("move.started")) == (["own"] * 2, [])


@pytest.mark.parametrize("tenant", [app("etl", None, kind="Job", keep="false"), app(kind="StatefulSet")])
def test_a_stateful_set_moves_and_so_does_a_job_that_opts_in(readiness, tenant):
    moves(wasteful(readiness, tenants=[tenant]))


def test_a_local_volume_ties_its_pod(readiness):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"})
    disk = manifest("v1", "PersistentVolume", "disk", spec={})
    cloud = wasteful(readiness, tenants=[claim, disk, app(replicas=1, volumes=volumes)])
    terms = [{"matchExpressions": [requirement(HOST, "In", cloud.nodes[0].name)]}]
    cloud.send(disk | {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}})
    stays(cloud, "volume")
    cloud.send(disk)
    moves(cloud)


def test_a_pod_is_protected_for_its_duration_from_its_start(readiness):
    cloud = wasteful(readiness, tenants=[app(keep="1h")])
    stays(cloud, "do-not-disrupt", 57 * MINUTE)
    moves(cloud)


def test_a_moved_pod_is_protected_afresh(readiness):
    cloud = wasteful(readiness, tenants=[app(keep="1h")])
    cloud.run_to("move.done", 2 * HOUR)
    cloud.send(pool(labels={"drifted": "yes"}))
    cloud.run(55 * MINUTE)
    assert len(cloud.evicted) == 2
    cloud.run(15 * MINUTE)
    assert len(cloud.evicted) == 4


def mark(cloud, value):
    marked = node("any")
    marked["metadata"]["annotations"] = {KEEP: value}
    (read,), (bought,) = changes(marked).apply, cloud.nodes
    cloud.decide(
        Changes((replace(bought, purchase=None, planned=False, keep=read.keep, keep_for=read.keep_for),))
    )


def test_a_marked_node_stays_until_the_mark_goes(readiness):
    mark(cloud := wasteful(readiness), "true")
    stays(cloud, "do-not-disrupt")
    mark(cloud, "false")
    moves(cloud)


def test_a_node_is_protected_for_its_duration_from_its_purchase(readiness):
    mark(cloud := wasteful(readiness), "1h")
    stays(cloud, "do-not-disrupt", 57 * MINUTE)
    moves(cloud)


def test_consolidate_after_counts_from_the_last_pod_to_come_or_go(readiness):
    cloud = wasteful(readiness, node_pool=pool(after="1h"))
    stays(cloud, "consolidateAfter", 50 * MINUTE)
    cloud.send(app(replicas=1))
    stays(cloud, "consolidateAfter", 59 * MINUTE)
    moves(cloud)


@pytest.mark.parametrize("setting", [{"consolidateAfter": "Never"}, {"consolidationPolicy": "WhenEmpty"}])
def test_a_policy_stands_in_for_the_node_pools_settings(readiness, setting):
    cloud = wasteful(readiness, own("NodePoolPolicy", "default", disruption=setting))
    stays(cloud, "NodePool")
    cloud.send(delete=["NodePoolPolicy/default"])
    moves(cloud)


def test_a_policy_leaves_alone_what_it_does_not_state(readiness):
    passive = pool(after="Never", budgets=[{"nodes": "0"}], limits={"cpu": 0})
    policy = own("NodePoolPolicy", "default", limits={"cpu": 99}, disruption={"consolidateAfter": "0s"})
    cloud = wasteful(readiness, passive, policy)
    stays(cloud, "NodePool budget")
    policy["spec"]["disruption"]["budgets"] = [{"nodes": "1"}]
    cloud.send(policy)
    moves(cloud)


def warm(**options):
    return sandboxes.pool(buffer=(2, 2), **options)


def test_a_pod_that_a_sandbox_holds_never_moves(readiness):
    cloud = wasteful(readiness, sandboxes.sandbox("agent"), tenants=[warm(size=(0, 4))])
    stays(cloud, "sandbox")


def test_spare_warm_pods_are_replaced_before_they_are_removed(readiness):
    cloud = wasteful(readiness, tenants=[warm()])
    old = {each.name for each in cloud.pods()}

    def is_short():
        return sum(bool(each.node) and (each.ready or not cloud.is_reported) for each in cloud.pods()) < 2

    assert not cloud.run(15 * MINUTE, is_short)
    assert (cloud.fleet, len(cloud.pods())) == (["small"], 2)
    assert old.isdisjoint(each.name for each in cloud.pods())
    cloud.assert_at_rest()


def test_a_pool_with_no_room_to_replace_a_pod_keeps_it(readiness):
    stays(wasteful(readiness, tenants=[warm(size=(0, 2))]), "poolMax")


@pytest.mark.parametrize("moment", ["move.started", "eviction.succeeded"])
def test_a_warm_pod_that_is_claimed_during_its_move_stays(moment):
    cloud = wasteful("Reported", tenants=[warm()])
    cloud.run_to(moment)
    cloud.send(sandboxes.sandbox("agent"))
    (held,) = cloud.state.get("BatchSandbox", "default/agent").pods
    home = cloud.pod(held).node
    cloud.run(HOUR)
    assert cloud.state.get("BatchSandbox", "default/agent").pods == (held,)
    assert (cloud.pod(held).node, len(cloud.pods())) == (home, 3)
    cloud.assert_at_rest()

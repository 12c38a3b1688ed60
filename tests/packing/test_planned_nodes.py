"""The life of a node that we bought."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from models.records import Node, Packing, Pod
from tests.builders import (
    HOST,
    NOW,
    ZONE,
    Bench,
    apart,
    daemon_set,
    instance_type,
    manifest,
    messages,
    node,
    node_pool,
    pod,
    pods,
    seats,
    settings,
    taint,
    workload,
)

TYPES = [
    instance_type("small", 2, "8Gi", 1),
    instance_type("large", 4, "16Gi", 1.5),
    instance_type("dear", 4, "16Gi", 2),
]
TYPE = "node.kubernetes.io/instance-type"


def reported(*manifests, after="5m", zones=(), template=None):
    pool = node_pool(zones=zones, disruption={"consolidateAfter": after}, template=template)
    return Bench(settings(readiness="Reported"), TYPES, pool, *manifests)


def only_node(bench):
    (found,) = bench.state.all(Node).values()
    return found


def real(name, planned, cpu=4, kind="large", **options):
    return node(name, cpu, "16Gi", labels={"podstow.io/planned-node": planned.name, TYPE: kind}, **options)


def failure(name):
    return manifest("podstow.io/v1", "LaunchFailure", name, spec={"reason": "InsufficientInstanceCapacity"})


@pytest.mark.parametrize(("pool", "kept"), [("p" * 57, 57), ("p" * 63, 57), ("p" * 56 + ".q", 56)])
def test_a_planned_nodes_name_fits_in_a_label(pool, kept):
    bench = Bench(TYPES, node_pool(pool), pod("web"))
    assert only_node(bench).name[:-5] == "p" * kept + "-"


def events(bench, kind):
    return [event.name for decided in bench.plans for event in decided.events if event.type == kind]


@pytest.mark.parametrize("name", ["ip-10-0-0-1", None], ids=["by label", "by its own name"])
def test_a_node_that_names_its_planned_node_takes_its_place_and_its_pods(name):
    bench = reported(pods("p", 4))
    planned = only_node(bench)
    bench.send(real(name or planned.name, planned))
    came = only_node(bench)
    assert (came.name, came.planned, came.purchase.packing) == (
        name or planned.name,
        False,
        planned.purchase.packing,
    )
    assert {bench.pod(f"p-{n}").node for n in range(4)} == {came.name}
    assert bench.plans[-1].wake_at is None
    assert bench.send(real(came.name, planned))["warnings"] == [] and bench.plans[-1].events == []


def test_a_smaller_node_keeps_the_higher_priority_and_the_rest_are_packed_again():
    bench = reported(pods("p", 3), pod("urgent", priority=1))
    result = bench.send(real("came", only_node(bench), 2, "small"))
    assert {bench.pod(name).node for name in ("urgent", "p-0")} == {"came"}
    assert (sorted(seats(result)), result["cost"]["hourly"]) == (["p-1", "p-2"], 1)
    purchase = bench.state.all(Node)["came"].purchase
    assert (purchase.instance_type, purchase.price) == ("small", 1)
    assert [each.instance_type for each in bench.state.all(Packing).values()] == ["small", "small"]


def test_a_pod_leaves_a_node_that_came_in_the_wrong_zone():
    bench = reported(pod("p", nodeSelector={ZONE: "a"}), pod("q"), zones="ab")
    bench.send(real("came", only_node(bench), zone="b"))
    assert bench.pod("q").node == "came" != bench.pod("p").node


def test_startup_taints_neither_move_pods_nor_buy_more():
    bench = reported(pods("p", 3), template={"startupTaints": [taint("cni")]})
    planned = only_node(bench)
    bench.send(real("came", planned, taints=[taint("cni"), taint("node.kubernetes.io/not-ready")]))
    assert only_node(bench).planned and seats(bench.send(pod("later"))) == {"later": "came"}
    bench.send(real("came", planned))
    assert not only_node(bench).planned and events(bench, "pod.displaced") == []


def test_a_daemons_real_pod_takes_the_room_that_was_kept_for_it():
    bench = reported(daemon_set("logs", "1"), pods("p", 2))
    daemon = pod("logs-x", on="came")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "logs", "controller": True}]
    bench.send(real("came", only_node(bench)), daemon)
    assert seats(bench.send(pod("last"))) == {"last": "came"}


def test_a_new_daemon_set_is_charged_to_planned_nodes():
    bench = reported(pods("p", 4))
    assert list(seats(bench.send(daemon_set("logs", "500m")))) == ["p-3"]
    assert len(bench.state.all(Node)) == 2


def test_a_launch_failure_sets_the_offering_aside_for_a_while():
    bench = reported(pods("p", 4))
    again = bench.send(failure(only_node(bench).name))
    assert [(p["instance_type"], len(p["nodes"][0]["pods"])) for p in again["packings"]] == [("dear", 4)]
    assert "large" not in again["packings"][0]["instance_type_options"]
    assert bench.plans[-1].wake_at == NOW + timedelta(minutes=3)
    bench.wait(180)
    assert bench.send(pods("q", 4))["packings"][0]["instance_type"] == "large"


def test_pods_wait_while_their_only_offering_is_aside_and_then_go_ahead():
    bench = reported(pod("p", nodeSelector={TYPE: "small"}))
    assert (
        "set aside for now after a failed launch: small/on-demand"
        in messages(bench.send(failure(only_node(bench).name)))["p"]
    )
    bench.wait(180)
    bench.pack()
    assert bench.pod("p").node == only_node(bench).name


def test_a_failure_that_is_reported_twice_changes_nothing_the_second_time():
    bench = reported(pod("p"))
    report = failure(only_node(bench).name)
    bench.send(report)
    assert "no planned node" in bench.send(report)["warnings"][0] and bench.plans[-1].events == []


def test_a_node_that_never_arrives_expires():
    bench = reported(pods("p", 4))
    first = only_node(bench)
    assert bench.wait(15 * 60 - 1).events == []
    bench.wait(1)
    bench.pack()
    assert events(bench, "node.expired") == [first.name]
    assert only_node(bench).purchase.instance_type == "dear"


def test_planned_nodes_do_not_expire_when_they_are_assumed_ready():
    bench = Bench(TYPES, pod("p"))
    assert bench.plans[-1].wake_at is None and bench.wait(10**6).events == []


def test_an_empty_node_is_released_only_after_an_unbroken_wait():
    bench = reported(pod("p"))
    bench.send(real("came", only_node(bench)), delete=["Pod/p"])
    bench.wait(299)
    bench.send(pod("q"))
    bench.send(delete=["Pod/q"])
    assert bench.wait(299).wake_at == bench.now + timedelta(seconds=1) and only_node(bench)
    bench.wait(1)
    assert events(bench, "node.released") == ["came"]
    assert {record.kind for record in bench.state.records()} == {"Cluster", "InstanceType", "NodePool"}


def test_a_node_is_not_released_between_a_pod_and_its_replacement():
    bench = reported(pod("p"), after="0s")
    bench.send(pod("q"), delete=["Pod/p"])
    assert (len(events(bench, "node.planned")), events(bench, "node.released")) == (1, [])


@pytest.mark.parametrize("after", ["Never", "0s"], ids=["never", "do-not-disrupt"])
def test_nodes_that_stay(after):
    bench = reported(pod("p"), node("theirs", 0), after=after)
    came = real("came", bench.state.all(Node)[bench.pod("p").node])
    came["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "true"} if after == "0s" else {}
    bench.send(came, delete=["Pod/p"])
    assert bench.wait(10**6).wake_at is None and set(bench.state.all(Node)) == {"came", "theirs"}


def test_a_released_node_makes_room_under_a_limit_for_a_pod_that_was_refused():
    bench = Bench(TYPES, node_pool(limits={"nodes": 1}), pod("p"))
    assert messages(bench.send(pod("big", 4)))
    bench.send(delete=["Pod/p"])
    assert bench.pod("big").node == only_node(bench).name


def test_a_type_that_comes_too_small_for_its_pod_is_not_bought_straight_away_again():
    bench = reported(pod("p", 4), after="0s")
    bench.send(real("came", only_node(bench), "3900m"))
    assert only_node(bench).purchase.instance_type == "dear"


@pytest.mark.parametrize("owner", ["DaemonSet", "Node"])
def test_a_node_is_not_released_from_under_the_daemon_pod_that_it_was_bought_for(owner):
    daemon = pod("logs-x")
    daemon["metadata"]["ownerReferences"] = [{"kind": owner, "name": "logs", "controller": True}]
    bench = reported(daemon, after="0s")
    assert (len(events(bench, "node.planned")), events(bench, "node.released")) == (1, [])


@pytest.mark.parametrize("rule", [{"host_ports": [80]}, apart(HOST, app="web")], ids=["port", "apart"])
@pytest.mark.parametrize("on", ["came", None], ids=["came with it", "placed before it was labelled"])
def test_a_pod_does_not_move_in_with_a_rival_that_the_real_node_has_already(rule, on):
    bench = reported(pod("p", labels={"app": "web"}, **rule))
    planned = only_node(bench)
    bench.send(node("came"), pod("rival", labels={"app": "web"}, on=on, **rule))
    bench.send(real("came", planned))
    assert sorted(bench.pod(name).node == "came" for name in ("p", "rival")) == [False, True]


NOT_READY = [taint("node.kubernetes.io/not-ready")]


@pytest.mark.parametrize("ready_in_time", [False, True])
def test_a_node_that_arrives_and_never_becomes_ready_times_out(ready_in_time):
    bench = reported(pods("p", 4))
    planned = only_node(bench)
    bench.wait(60)
    bench.send(real("came", planned, taints=NOT_READY))
    assert bench.plans[-1].wake_at == NOW + timedelta(minutes=15)
    bench.send(real("came", planned, taints=[] if ready_in_time else NOT_READY))
    bench.wait(14 * 60)
    bench.pack()
    assert events(bench, "node.expired") == ([] if ready_in_time else ["came"])
    assert (bench.pod("p-0").node == "came") == ready_in_time and bench.pod("p-0").node


def test_a_starting_node_that_was_stored_with_no_deadline_gets_one():
    bench = reported(pods("p", 4))
    bench.send(real("came", only_node(bench), taints=NOT_READY))
    came = only_node(bench)
    bench.state.put("node.starting", replace(came, purchase=replace(came.purchase, deadline=None)))
    bench.state.commit()
    assert bench.wait(3600).wake_at == NOW + timedelta(minutes=75)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_a_workloads_pod_that_a_timer_removes_is_made_again(kind):
    bench = reported(workload(kind, "web", replicas=1))
    (name,) = bench.state.all(Pod)
    bound = pod(name.partition("/")[2], labels={"app": "web"}, on=only_node(bench).name)
    bound["metadata"]["ownerReferences"] = [{"kind": kind, "name": "web", "controller": True}]
    bench.send(bound)
    bench.wait(15 * 60)
    bench.pack()
    assert events(bench, "pod.deleted") == [name]
    assert [each.node for each in bench.state.all(Pod).values()] == [only_node(bench).name]

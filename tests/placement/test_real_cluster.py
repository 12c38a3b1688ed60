"""What the engine does while a Bridge joins a real cluster to it."""

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from models.batches import Snapshot
from models.labels import MADE, POOL_NAME, POOL_REVISION
from models.records import BatchSandbox, Node, Pod, Pool
from scheduler.invariants import InvariantChecker
from scheduler.state import ClusterState
from tests.builders import (
    HOST,
    REQUIRED,
    ZONE,
    Bench,
    apart,
    daemon_set,
    instance_type,
    manifest,
    node,
    node_pool,
    pod,
    pod_spec,
    requirement,
    settings,
    taint,
)

SANDBOXES = "sandbox.opensandbox.io/v1alpha1"
CATALOG = [instance_type("small", "2", "4Gi", 1.0), node_pool()]


def bridge(name="podstow"):
    return manifest("podstow.io/v1", "Bridge", "default", spec={"schedulerNames": [name]})


def with_metadata(made, **fields):
    return made | {"metadata": made["metadata"] | fields}


def ours(name, *args, uid=None, **options):
    return with_metadata(pod(name, *args, schedulerName="podstow", **options), uid=uid or f"uid-{name}")


def going(made):
    return with_metadata(made, deletionTimestamp="2030-01-01T00:00:00Z")


def failure(name, at, **spec):
    return manifest("podstow.io/v1", "BindFailure", name, spec={"node": at, "reason": "denied"} | spec)


def pool(size=1, uid=None):
    capacity = {"bufferMin": size, "bufferMax": size, "poolMin": 0, "poolMax": size}
    spec = {"template": {"spec": pod_spec("1")}, "capacitySpec": capacity}
    return with_metadata(manifest(SANDBOXES, "Pool", "warm", spec=spec), uid=uid)


def sandbox(uid=None):
    return with_metadata(manifest(SANDBOXES, "BatchSandbox", "box", spec={"poolRef": "warm"}), uid=uid)


def created(made, cpu="1", *, ready=False, **options):
    """A pool's pod as the API server gives it back."""
    labels = {MADE: "c", POOL_NAME: "warm", POOL_REVISION: made.pool_revision}
    defaults = {"priority": 0, "tolerations": [{"key": "not-ready", "operator": "Exists"}]}
    real = ours(made.name.partition("/")[2], cpu, labels=labels, **defaults, **options)
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return real | {"status": status} if ready else real


def only(bench, kind):
    (record,) = bench.state.all(kind).values()
    return record


def forced(bench):
    now = bench.state.settings
    return now.readiness, now.expand_workloads, now.scheduler_names, now.node_fee


def test_the_bridges_settings_and_the_users_hold_together():
    bench = Bench(settings(nodeFee=1))
    bench.send(bridge())
    assert forced(bench) == ("Reported", False, ("podstow",), 1)
    result = bench.send(settings(nodeFee=2), node("a"), pod("theirs"))
    assert forced(bench) == ("Reported", False, ("podstow",), 2)
    assert bench.pod("theirs").node is None
    assert any("as the Bridge has set them" in warning for warning in result["warnings"])
    bench.send(delete=["Cluster/default"])
    assert forced(bench) == ("Reported", False, ("podstow",), 0)
    bench.send(settings(), delete=["Bridge/default"])
    assert forced(bench) == ("Assumed", True, (), 0)


def test_a_pod_placed_under_a_name_that_is_no_longer_ours_gives_up_its_room():
    bench = Bench(bridge(), node("a"), ours("p"))
    bench.send(bridge("other"))
    assert (bench.pod("p").node, bench.pod("p").waiting) == (None, None)


INTRUSIONS = {
    "another scheduler takes the room": (pod("x", "3", on="a"), "Insufficient cpu"),
    "or the port": (pod("x", None, on="a", host_ports=[80]), "free ports"),
    "or refuses it as a neighbour": (pod("x", None, on="a", **apart(HOST, app="p")), "anti-affinity"),
    "or refuses it in the zone": (pod("x", None, on="b", **apart(ZONE, app="p")), "anti-affinity"),
    "a running pod grows": (pod("old", "3", on="a"), "Insufficient cpu"),
    "the node is cordoned": (node("a", zone="z", unschedulable=True), "unschedulable"),
    "the node is tainted": (node("a", zone="z", taints=[taint("k")]), "taint"),
    "the node shrinks": (node("a", "2", zone="z"), "Insufficient cpu"),
    "the node loses a label": (node("a"), "affinity/selector"),
}


@pytest.mark.parametrize(("intrusion", "reason"), INTRUSIONS.values(), ids=INTRUSIONS)
@pytest.mark.parametrize("at", [None, "a"], ids=["unbound", "bound"])
def test_only_a_pod_that_is_not_bound_yet_gives_way(intrusion, reason, at):
    rules = {"labels": {"app": "p"}, "host_ports": [80], "nodeSelector": {ZONE: "z"}}
    nodes = node("a", zone="z"), node("b", "1", zone="z")
    bench = Bench(bridge(), *nodes, pod("old", on="a"), ours("p", "2", **rules))
    bench.send(ours("p", "2", on=at, **rules))
    bench.send(intrusion)
    assert bench.pod("p").node == at
    causes = [event.detail["cause"] for event in bench.plans[-1].events if event.type == "pod.displaced"]
    assert [reason in cause for cause in causes] == ([] if at else [True])


def test_no_more_pods_give_way_than_must_and_the_newest_first():
    bench = Bench(bridge(), node("a"), ours("p1"), ours("p2"), ours("p3", priority=5))
    bench.send(pod("x", "1", on="a"))
    assert [event.name for event in bench.plans[-1].events] == ["default/x"]
    bench.send(pod("y", "1", on="a"))
    assert [bench.pod(name).node for name in ("p1", "p2", "p3")] == ["a", None, "a"]


def test_a_pod_bound_where_we_chose_keeps_its_decision_and_one_bound_elsewhere_frees_the_room():
    bench = Bench(bridge(), node("a", "2"), ours("p"), ours("q"), ours("late"))
    decision = bench.pod("p").decision
    bench.send(ours("p", on="a", labels={ZONE: "z"}), node("b", unschedulable=True), ours("q", on="b"))
    assert decision and bench.pod("p").decision == decision
    assert (bench.pod("q").node, bench.pod("q").decision, bench.pod("late").node) == ("b", None, "a")


def test_a_failed_bind_is_tried_again_after_pauses_that_double_up_to_a_minute():
    bench, pauses = Bench(bridge(), node("a"), ours("p")), []
    for _ in range(8):
        result = bench.send(failure("p", "a", uid="uid-p"))
        assert result["unschedulable"][0]["message"] == "Binding to a failed: denied"
        bench.send(
            node("b", unschedulable=True, labels={"n": str(len(pauses))}), ours("p", image=f"v{len(pauses)}")
        )
        assert bench.pod("p").waiting.reasons == {"BindFailed": 1}
        pauses.append((bench.plans[-1].wake_at - bench.now).total_seconds())
        assert bench.wait(pauses[-1]).wake_at is None
        assert bench.pod("p").node == "a"
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]
    bench.send(ours("p", on="a"))
    assert bench.pod("p").backoff is None


@pytest.mark.parametrize(
    "late",
    [
        [failure("p", "b")],
        [failure("p", "a", uid="old")],
        [failure("q", "a")],
        [failure("p", "a"), ours("p", on="a")],
    ],
    ids=["another node", "another pod of that name", "no such pod", "bound after all"],
)
def test_a_failure_of_a_placement_that_no_longer_stands_changes_nothing(late):
    bench = Bench(bridge(), node("a"), ours("p"))
    assert "no longer stands" in bench.send(late)["warnings"][0]
    assert (bench.pod("p").node, bench.pod("p").backoff) == ("a", None)


def test_any_message_will_do_as_a_failures_reason():
    bench = Bench(bridge(), node("a"), ours("p"))
    bench.send(failure("p", "a", reason="denied:\r\n\t\x00no " + "x" * 5000))
    assert bench.pod("p").backoff.reason == "denied: no " + "x" * 986


def test_a_bought_node_is_kept_for_a_pod_that_failed_to_bind_until_that_is_gone():
    bench = Bench(bridge(), CATALOG, ours("p"))
    name = only(bench, Node).name
    bench.send(node(name, "2"))
    bench.send(failure("p", name))
    bench.wait(1)
    assert bench.pod("p").node == name
    bench.send(failure("p", name))
    bench.send(delete=["Pod/p"])
    assert not bench.state.all(Node)


def test_pods_that_are_not_ours_to_place_take_no_room_and_buy_nothing():
    gated = {"schedulingGates": [{"name": "wait"}]}
    bench = Bench(
        bridge(), CATALOG, node("a", "1"), pod("theirs"), going(ours("gone")), ours("gated", **gated)
    )
    assert (list(bench.state.all(Node)), bench.state.index.loads) == (["a"], {})
    bench.send(ours("gated"))
    assert bench.pod("gated").node == "a"


@pytest.mark.parametrize(("at", "successor"), [(None, "a"), ("a", None)])
def test_a_terminating_pod_keeps_its_room_only_if_it_is_bound(at, successor):
    bench = Bench(bridge(), node("a", "1"), ours("p"), ours("next"))
    bench.send(going(ours("p", on=at)))
    assert bench.pod("next").node == successor


@pytest.mark.parametrize("scheduler", ["podstow", "default-scheduler"])
def test_a_daemons_pod_gets_the_room_that_its_full_node_kept_for_it(scheduler):
    bench = Bench(bridge(), CATALOG, daemon_set("logs", "500m"), ours("p", "1500m"))
    name = only(bench, Node).name
    terms = {"nodeSelectorTerms": [{"matchFields": [requirement("metadata.name", "In", name)]}]}

    def daemon(own_name, **options):
        made = pod(
            own_name, "500m", schedulerName=scheduler, affinity={"nodeAffinity": {REQUIRED: terms}}, **options
        )
        return with_metadata(
            made, ownerReferences=[{"kind": "DaemonSet", "name": "logs", "controller": True}]
        )

    bench.send(node(name, "2"), daemon("d"), daemon("surge"))
    assert (bench.pod("d").node, bench.pod("surge").node) == (name if scheduler == "podstow" else None, None)
    bench.send(daemon("d", on=name))
    assert (bench.pod("p").node, only(bench, Node).name) == (name, name)


def test_a_pod_waits_for_its_volume_and_then_goes_where_that_is():
    mounts = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    bench = Bench(bridge(), CATALOG, node("a", zone="y"), node("b", zone="z"), ours("p", volumes=mounts))
    bench.send(manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"}))
    assert "bound to non-existent pv(s)" in bench.pod("p").waiting.verdict
    assert list(bench.state.all(Node)) == ["a", "b"]
    bench.send(manifest("v1", "PersistentVolume", "disk", labels={ZONE: "z"}))
    assert bench.pod("p").node == "b"


def test_a_bound_pod_counts_on_its_node_whenever_that_comes_or_comes_back():
    bench = Bench(bridge(), pod("x", "3", on="a"), ours("p", "2"), ours("q"))
    for _ in range(2):
        bench.send(node("a"))
        assert (bench.pod("p").node, bench.pod("q").node) == (None, "a")
        bench.send(delete=["Node/a"])
        assert (bench.pod("x").node, bench.pod("q").node) == ("a", None)


def test_a_made_pod_is_placed_whatever_its_template_says_and_stays_itself_once_created():
    bench = Bench(bridge(), node("a"), node("b"), pool(), sandbox())
    made = only(bench, Pod)
    bench.send(created(made, overhead={"cpu": "100m"}))
    bench.send(created(made, overhead={"cpu": "100m"}, on=made.node, ready=True))
    real = only(bench, Pod)
    assert made.node and (real.node, real.maker, real.decision) == (made.node, made.maker, made.decision)
    assert only(bench, BatchSandbox).pods == (made.name,)


def test_a_made_pod_that_a_webhook_made_too_large_waits_again():
    bench = Bench(bridge(), node("a", "1"), pool())
    bench.send(created(only(bench, Pod), "2"))
    assert (only(bench, Pod).node, only(bench, Pod).maker) == (None, "Pool/default/warm")


def test_a_sandbox_is_told_why_its_pod_could_not_be_created():
    bench = Bench(bridge(), node("a"), pool(), sandbox())
    bench.send(failure(only(bench, Pod).name.partition("/")[2], "", reason="quota exceeded"))
    assert "quota exceeded" in only(bench, BatchSandbox).waiting.message


@pytest.mark.parametrize("at", [None, "a"])
def test_a_made_pod_that_we_deleted_only_takes_room(at):
    bench = Bench(bridge(), node("a"), pool())
    made = only(bench, Pod)
    bench.send(pool(0))
    for ready in (False, True):
        bench.send(created(made, on=at, ready=ready), node("b", labels={"ready": str(ready)}))
    bench.send(pool(), sandbox())
    stray = bench.pod(made.name)
    assert (stray.stray, stray.node, stray.pool, stray.maker) == (True, at, None, None)
    assert (len(bench.state.all(Pod)), only(bench, BatchSandbox).pods) == (2, ())


def test_a_made_pod_that_was_reported_just_before_the_bridge_came_back_goes_to_nobody():
    made = only(Bench(bridge(), node("a"), pool()), Pod)
    cleared = Bench(node("a"), created(made, on="a", ready=True))
    cleared.send(bridge())
    cleared.send(pool(), sandbox())
    assert (cleared.pod(made.name).stray, only(cleared, BatchSandbox).pods) == (True, ())


def test_a_sandbox_made_again_under_its_name_does_not_get_the_used_pod():
    bench = Bench(node("a"), pool(uid="p1"), sandbox("s1"))
    used = only(bench, BatchSandbox).pods
    bench.send(pool(), sandbox())
    assert (only(bench, Pool).uid, only(bench, BatchSandbox).uid, only(bench, BatchSandbox).pods) == (
        "p1",
        "s1",
        used,
    )
    bench.send(sandbox("s2"))
    assert only(bench, BatchSandbox).pods not in (used, ())


_MOVES = st.sampled_from(["ours", "theirs", "bind", "fail", "resize", "delete", "drop node", "wait"])


@hypothesis_settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(_MOVES, st.integers(0, 3), st.sampled_from("ab"), st.integers(1, 3)),
        min_size=15,
        max_size=30,
    )
)
def test_no_pod_ever_waits_to_be_bound_to_an_overfull_node(moves):
    bench = Bench(bridge(), node("a"), node("b"))
    specs = {}
    checker = InvariantChecker(specs, lambda _: True)
    for move, number, at, cpu in moves:
        name = f"p{number}"
        known = bench.pod(name)
        if move == "ours" and not known:
            bench.send(ours(name, str(cpu)))
        elif move == "theirs":
            bench.send(pod(f"x{number}", str(cpu), on=at))
        elif move == "bind" and known and known.node:
            bench.send(ours(name, f"{specs[known.spec].requests['cpu']}m", on=known.node))
        elif move == "fail":
            bench.send(failure(name, at))
        elif move == "resize":
            bench.send(node(at, str(cpu + 1)))
        elif move in ("delete", "drop node"):
            bench.send(delete=[f"Pod/{name}", f"Pod/x{number}"] if move == "delete" else [f"Node/{at}"])
        else:
            bench.wait(cpu)
        specs |= bench.state.specs
        pods = bench.state.all(Pod).values()
        for each in pods:
            if each.node and not each.bound:
                used = sum(specs[other.spec].requests["cpu"] for other in pods if other.node == each.node)
                assert used <= bench.state.all(Node)[each.node].allocatable["cpu"]
    assert not [breach for plan in bench.plans for event in plan.events for breach in checker.see(event)]
    loaded = ClusterState(Snapshot(records=tuple(bench.state.records()), specs=specs))
    assert list(loaded.index.backoffs) == list(bench.state.index.backoffs)

import math
from itertools import product

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from scheduler.config import Config
from scheduler.disruption.repack import comparison
from scheduler.framework.cycle import Forbidden
from tests import builders as b
from tests.api.manifests import pool, sandbox
from tests.builders import HOST, REQUIRED, ZONE, instance_type, messages, node_pool, pod, requirement, seats

TYPE, CAPACITY, ARCH = "node.kubernetes.io/instance-type", "karpenter.sh/capacity-type", "kubernetes.io/arch"
CATALOG = [instance_type("small", "2", "8Gi", 1), instance_type("large", "8", "32Gi", 5)]
ONE, TWO = "default/one", "default/two"


def large(name, zone="a", labels=None, **spec):
    return b.node(name, "8", "32Gi", zone=zone, labels={TYPE: "large"} | (labels or {}), **spec)


def with_metadata(manifest, **metadata):
    return manifest | {"metadata": manifest["metadata"] | metadata}


def owned(manifest, kind, name):
    return with_metadata(manifest, ownerReferences=[{"kind": kind, "name": name, "controller": True}])


def mirrored(manifest):
    return with_metadata(manifest, annotations={"kubernetes.io/config.mirror": manifest["metadata"]["name"]})


def daemon_pod(node, cpu):
    term = {"matchFields": [requirement("metadata.name", "In", node)]}
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    return owned(pod(f"logs-{node}", cpu, on=node, affinity=affinity), "DaemonSet", "logs")


def mounting(name, on):
    return pod(name, on=on, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])


def volume(key, value):
    terms = [{"matchExpressions": [requirement(key, "In", value)]}]
    return [
        b.manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"}),
        b.manifest(
            "v1",
            "PersistentVolume",
            "disk",
            spec={"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}},
        ),
    ]


def repack(*manifests, catalog=CATALOG):
    return comparison.repack(b.changes(catalog, *manifests), b.NOW, Config())


def two_nodes(*more, **options):
    return repack(large("n1"), large("n2"), pod("one", on="n1"), pod("two", on="n2"), *more, **options)


def costs(result):
    return tuple(result["repack"][key] for key in ("now", "afresh", "saving"))


def kept(result):
    return {each["name"]: each["kept"] for each in result["repack"]["nodes"] if each["kept"]}


def zones(result):
    return sorted(node["labels"][ZONE] for packing in result["packings"] for node in packing["nodes"])


def test_the_same_pods_are_packed_onto_cheaper_nodes():
    result = two_nodes()
    assert (*costs(result), result["repack"]["lower_bound"]) == (10, 1, 9, 1)
    assert [node["pods"] for node in result["packings"][0]["nodes"]] == [[ONE, TWO]]
    assert (kept(result), result["warnings"]) == ({}, [])


def test_the_node_fee_is_on_both_sides():
    assert costs(two_nodes(b.settings(nodeFee=0.5))) == (11, 1.5, 9.5)


@pytest.mark.parametrize(
    "extra",
    [
        pytest.param(pod("done", on="n1") | {"status": {"phase": "Succeeded"}}, id="a finished pod"),
        pytest.param(
            with_metadata(pod("old", on="n1"), deletionTimestamp="2029-01-01T00:00:00Z"),
            id="a terminating pod",
        ),
        pytest.param(pod("waits"), id="a pending pod"),
        pytest.param(pod("astray", on="absent"), id="a pod whose node is missing"),
        pytest.param(b.workload("Deployment", "web", replicas=9), id="a workload"),
        pytest.param([pool("warm", 3), sandbox("box", "warm")], id="a pool's buffer"),
        pytest.param(b.settings(readiness="Reported"), id="readiness Reported"),
    ],
)
def test_only_running_pods_are_compared(extra):
    result = two_nodes(extra)
    assert (costs(result), set(seats(result))) == ((10, 1, 9), {"one", "two"})


def test_what_is_left_out_is_named():
    beside = [b.workload("Deployment", "api"), owned(pod("api-1-x", None, on="n1"), "ReplicaSet", "api-1")]
    result = two_nodes(pod("waits"), pod("astray", on="absent"), b.workload("Deployment", "web"), beside)
    assert result["repack"]["pending"] == ["default/waits"]
    named = ["Pod default/astray: its node", "Deployment default/web: none of its pods", "default/waits"]
    assert [name in line for name, line in zip(named, result["warnings"], strict=True)] == [True] * 3


@pytest.mark.parametrize(
    "third",
    [
        pytest.param(
            pod("third", on="n1", labels={"sandbox.opensandbox.io/pool-name": "warm"}), id="a pool pod"
        ),
        pytest.param(
            with_metadata(
                owned(pod("third", on="n1"), "StatefulSet", "db"), deletionTimestamp="2029-01-01T00:00:00Z"
            ),
            id="a StatefulSet's pod that is being made again",
        ),
    ],
)
def test_these_move_like_any_pod(third):
    result = two_nodes(third, pool("warm", 0))
    assert (costs(result), set(seats(result))) == ((10, 2, 8), {"one", "two", "third"})


@pytest.mark.parametrize(
    "agents",
    [
        pytest.param([daemon_pod("n1", "100m"), b.daemon_set("logs", "1")], id="the DaemonSet, once"),
        pytest.param([daemon_pod("n1", "100m"), daemon_pod("n2", "1")], id="the largest of its pods"),
        pytest.param(
            [owned(pod(f"proxy-{n}", "1", on=n), "Node", n) for n in ("n1", "n2")],
            id="a static pod of each node",
        ),
        pytest.param(
            [mirrored(pod(f"proxy-{n}", "1", on=n)) for n in ("n1", "n2")], id="the same, with no owner"
        ),
    ],
)
def test_agents_are_not_moved_but_are_charged_to_each_new_node(agents):
    result = two_nodes(agents)
    assert (costs(result), set(seats(result)), kept(result)) == ((10, 2, 8), {"one", "two"}, {})


@pytest.mark.parametrize(
    ("anchor", "reason"),
    [
        pytest.param(
            [pod("x", on="n1", nodeSelector={HOST: "n1"})], "default/x cannot move", id="a hostname"
        ),
        pytest.param(
            [mounting("x", "n1"), *volume(HOST, "n1")], "default/x cannot move", id="a local volume"
        ),
        pytest.param([owned(pod("x-n1", on="n1"), "Node", "n1")], "static pod", id="a static pod of its own"),
        pytest.param([mirrored(pod("x-n1", on="n1"))], "static pod", id="the same, with no owner"),
        pytest.param(
            [pod("x", on="n1", schedulerName="other"), b.settings(schedulerNames=["default-scheduler"])],
            "scheduler other",
            id="another scheduler",
        ),
    ],
)
def test_a_pod_that_cannot_move_keeps_its_node_at_its_price_and_others_fill_it(anchor, reason):
    result = two_nodes(anchor)
    assert (costs(result), seats(result), result["repack"]["lower_bound"]) == ((10, 5, 5), {"two": "n1"}, 5)
    assert reason in kept(result)["n1"]


@pytest.mark.parametrize(
    "special",
    [
        large("n3", labels={"node-role.kubernetes.io/control-plane": ""}, taints=[b.taint("control")]),
        with_metadata(large("n3", unschedulable=True), annotations={"karpenter.sh/do-not-disrupt": "true"}),
    ],
    ids=["control plane", "do-not-disrupt"],
)
def test_some_nodes_stay_even_when_empty(special):
    result = two_nodes(special)
    assert (costs(result), list(kept(result))) == ((15, 6, 9), ["n3"])


@pytest.mark.parametrize(
    ("labels", "lack"),
    [
        ({}, f"no {TYPE} label"),
        ({TYPE: "odd"}, "no type odd"),
        ({TYPE: "large", CAPACITY: "spot"}, "no spot price"),
    ],
)
def test_an_unpriced_node_is_named_keeps_its_pods_and_lends_no_free_room(labels, lack):
    result = two_nodes(b.node("n3", "64", labels=labels), pod("three", on="n3"))
    assert (costs(result), set(seats(result)), result["placements"]) == ((10, 1, 9), {"one", "two"}, [])
    assert result["repack"]["unpriced"] == ["n3"]
    assert lack in result["warnings"][0]


def test_with_no_price_for_any_worker_only_the_cost_afresh_is_known():
    assert costs(repack(b.node("n1"), pod("one", on="n1"))) == (None, 1, None)


def test_a_limit_that_strands_pods_keeps_their_nodes():
    result = two_nodes(node_pool(limits={"cpu": "1"}))
    assert costs(result) == (10, 10, 0)
    assert "limits cpu" in kept(result)["n1"]


def test_the_nodes_that_go_do_not_count_against_a_limit():
    own = large("n1", labels={"karpenter.sh/nodepool": "default"})
    assert costs(repack(own, pod("one", on="n1"), node_pool(limits={"cpu": "8"}))) == (5, 1, 4)


def test_when_the_rounds_run_out_every_node_stays(monkeypatch):
    monkeypatch.setattr(comparison, "_MOST_ROUNDS", 1)
    assert costs(two_nodes(pod("x", on="n1", nodeSelector={HOST: "n1"}))) == (10, 10, 0)


@pytest.mark.parametrize("pools", [[], [node_pool()]], ids=["no NodePool", "a NodePool that names no zone"])
def test_new_nodes_are_in_the_zones_of_the_old(pools):
    apart = [pod(f"web-{z}", on=z, labels={"app": "web"}, **b.apart(ZONE, app="web")) for z in "ab"]
    result = repack(large("a", "a"), large("b", "b"), apart, pools)
    assert (costs(result), zones(result)) == ((10, 2, 8), ["a", "b"])


@pytest.mark.parametrize(
    "disk",
    [
        pytest.param([], id="a volume that is not in the input"),
        pytest.param(volume("topology.ebs.csi.aws.com/zone", "b"), id="a driver's own zone label"),
    ],
)
def test_a_pod_stays_in_the_zone_of_its_disk(disk):
    nodes = [large(zone, zone, {"topology.ebs.csi.aws.com/zone": zone}) for zone in "ab"]
    result = repack(nodes, mounting("db", "b"), disk)
    assert (costs(result), zones(result)) == ((10, 1, 9), ["b"])


def offered(name, **prices):
    offerings = [{"capacityType": kind.replace("_", "-"), "price": price} for kind, price in prices.items()]
    return instance_type(name, "8", "32Gi", offerings=offerings, labels={ARCH: "amd64"})


@pytest.mark.parametrize(
    ("labels", "pools", "expected"),
    [
        pytest.param({}, [], (5, 5, 0), id="with no NodePool a pod keeps off spot and on its processor"),
        pytest.param({"eks.amazonaws.com/capacityType": "SPOT"}, [], (2, 2, 0), id="spot is priced as spot"),
        pytest.param({}, [node_pool()], (5, 1, 4), id="a NodePool may allow more"),
    ],
)
def test_a_saving_does_not_rest_on_a_change_that_nobody_allowed(labels, pools, expected):
    catalog = [
        offered("large", on_demand=5, spot=2),
        instance_type("arm", "8", "32Gi", 1, labels={ARCH: "arm64"}),
    ]
    result = repack(large("n1", labels={ARCH: "amd64"} | labels), pod("one", on="n1"), pools, catalog=catalog)
    assert costs(result) == expected


def test_a_pod_keeps_off_a_kept_node_of_another_processor():
    arm = large("n1", labels={ARCH: "arm64"}), pod("x", on="n1", nodeSelector={HOST: "n1"})
    result = repack(*arm, large("n2", labels={ARCH: "amd64"}), pod("two", on="n2"))
    assert (costs(result), result["placements"]) == ((10, 6, 4), [])


@pytest.mark.parametrize(("cpu", "warned"), [("7900m", False), ("6400m", True)])
def test_a_catalog_that_promises_more_than_a_real_node_has_is_named(cpu, warned):
    result = repack(b.node("n1", cpu, "32Gi", labels={TYPE: "large"}), pod("one", on="n1"))
    assert ["gives large 25% more cpu" in line for line in result["warnings"]] == [True] * warned


def beside_a_kept_node(cpus, **options):
    """The kept node has 7 CPUs free."""
    anchor = large("kept", **options), pod("x", "1", on="kept", nodeSelector={HOST: "kept"})
    return repack(*anchor, [[large(f"n{n}"), pod(f"p{n}", cpu, on=f"n{n}")] for n, cpu in enumerate(cpus)])


@settings(derandomize=True, max_examples=40, deadline=None)
@example([2, 2, 2, 7])
@example([4, 3, 5])
@given(st.lists(st.integers(1, 8), min_size=1, max_size=4))
def test_no_filling_of_a_kept_node_beats_the_bound(cpus):
    def price(load):
        return 0 if not load else 1 if load <= 2 else 5 if load <= 8 else math.inf

    costs_of_plans = []
    for homes in product(range(len(cpus) + 1), repeat=len(cpus)):
        loads = [0] * (len(cpus) + 1)
        for cpu, home in zip(cpus, homes, strict=True):
            loads[home] += cpu
        if loads[0] <= 7:
            costs_of_plans.append(5 + sum(map(price, loads[1:])))
    bound = beside_a_kept_node(cpus)["repack"]["lower_bound"]
    assert 5 + max(0, sum(cpus) - 7) / 2 - 1e-6 <= bound <= min(costs_of_plans)


@pytest.mark.parametrize("cpus", [[2, 7], [7, 2]])
def test_the_largest_pod_gets_the_room_on_a_kept_node(cpus):
    assert beside_a_kept_node(cpus)["repack"]["afresh"] == 6


@pytest.mark.parametrize("closed", [{"taints": [b.taint("own")]}, {"unschedulable": True}])
def test_room_that_no_pod_can_use_does_not_loosen_the_bound(closed):
    assert beside_a_kept_node([3], **closed)["repack"]["lower_bound"] == pytest.approx(10)


def test_what_is_no_dump_is_refused():
    with pytest.raises(Forbidden, match="Nodes and the Pods"):
        repack(large("n1"), b.workload("Deployment", "web"))
    with pytest.raises(Forbidden, match="--catalog"):
        two_nodes(catalog=[])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 2), st.booleans()), min_size=1, max_size=4),
    st.integers(0, 12),
)
def test_every_pod_is_paid_for_exactly_once(tenants, cpu_limit):
    running = [
        pod(f"p{n}", cpu, on=f"n{at}", nodeSelector={HOST: f"n{at}"} if pinned else {})
        for n, (at, cpu, pinned) in enumerate(tenants)
    ]
    result = repack([large(f"n{n}") for n in range(4)], running, node_pool(limits={"cpu": cpu_limit}))
    staying = kept(result)
    moved = {each["metadata"]["name"] for each in running if each["spec"]["nodeName"] not in staying}
    assert (set(seats(result)), messages(result)) == (moved, {})
    assert {f"n{at}" for at, _, pinned in tenants if pinned} <= staying.keys()
    assert result["repack"]["afresh"] == 5 * len(staying) + result["cost"]["hourly"]

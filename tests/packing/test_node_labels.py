"""A planned node has the labels and the DaemonSet pods that the real one will have."""

import pytest

from models.labels import DRIVER_ZONES, PLANNED_NODE
from models.records import Node
from tests.builders import (
    HOST,
    REQUIRED,
    ZONE,
    Bench,
    apart,
    daemon_set,
    instance_type,
    manifest,
    messages,
    near,
    node,
    node_pool,
    plan,
    pod,
    pods,
    requirement,
    seats,
    settings,
    spread,
)

EBS = DRIVER_ZONES[0]
ARCH = {"kubernetes.io/arch": "arm64"}
TYPES = [instance_type("s", 2, "4Gi", 0.1, labels=ARCH), instance_type("m", 4, "8Gi", 0.19, labels=ARCH)]
CLASS = {"nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "standard"}}
POOL = node_pool(zones="ab", labels={"topology.kubernetes.io/region": "r"}, template=CLASS)
ON_M = {"nodeSelector": {"node.kubernetes.io/instance-type": "m"}}


def bought(result):
    assert result["unschedulable"] == []
    return sorted((p["instance_type"], n["labels"][ZONE]) for p in result["packings"] for n in p["nodes"])


def with_disk(key, zone):
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement(key, "In", zone)]}]}}
    return [
        manifest("v1", "PersistentVolume", "disk", spec={"nodeAffinity": affinity}),
        manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"}),
        pod("db", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    ]


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("beta.kubernetes.io/os", "linux", ("s", "a")),
        ("beta.kubernetes.io/arch", "arm64", ("s", "a")),
        ("beta.kubernetes.io/instance-type", "m", ("m", "a")),
        ("failure-domain.beta.kubernetes.io/zone", "b", ("s", "b")),
        ("failure-domain.beta.kubernetes.io/region", "r", ("s", "a")),
        ("karpenter.sh/initialized", "true", ("s", "a")),
        ("karpenter.k8s.aws/ec2nodeclass", "standard", ("s", "a")),
    ],
)
def test_a_pod_selects_a_label_that_comes_with_the_node(key, value, expected):
    assert bought(plan(TYPES, POOL, pod("p", nodeSelector={key: value}))) == [expected]


@pytest.mark.parametrize("key", DRIVER_ZONES)
def test_a_drivers_key_is_the_zone(key):
    assert bought(plan(TYPES, POOL, with_disk(key, "b"))) == [("s", "b")]
    rule = [requirement(key, "In", "b")]
    assert bought(plan(TYPES, node_pool(zones="ab", requirements=rule), pod("p"))) == [("s", "b")]
    assert bought(plan(TYPES, node_pool(labels={key: "b"}), pod("p"))) == [("s", "b")]
    assert plan(TYPES, node_pool(zones="a", requirements=rule), pod("p"))["packings"] == []


def test_a_daemon_that_waits_for_registration_is_charged():
    agent = daemon_set("agent", "600m", nodeSelector={"karpenter.sh/registered": "true"})
    assert bought(plan(TYPES, POOL, agent, pod("web", "1600m"))) == [("m", "a")]


def test_a_node_is_awaited_until_the_driver_has_labelled_it():
    bench = Bench(settings(readiness="Reported"), TYPES, POOL, with_disk(EBS, "b"))
    (planned,) = bench.state.all(Node)
    for more, awaited in (({}, (EBS,)), ({EBS: "b"}, ())):
        bench.send(node("real", 2, "4Gi", zone="b", labels={PLANNED_NODE: planned} | more))
        (real,) = bench.state.all(Node).values()
        assert (real.planned, real.purchase.unreported, bench.pod("db").node) == (
            bool(awaited),
            awaited,
            "real",
        )
    assert DRIVER_ZONES[1] not in real.labels


@pytest.mark.parametrize("key", [HOST, ZONE])
@pytest.mark.parametrize(("where", "kind"), [({}, "s"), (ON_M, "m")], ids=["everywhere", "on one type"])
def test_a_daemon_is_company(key, where, kind):
    bench = Bench(TYPES, POOL, daemon_set("cache", **where))
    assert bought(bench.send(pod("web", **near(key, app="cache")))) == [(kind, "a")]
    assert len(bench.send(pod("later", "500m", **near(key, app="cache")))["placements"]) == 1


def test_a_daemon_in_the_zone_spares_the_dearer_type():
    bench = Bench(TYPES, POOL, daemon_set("cache", **ON_M), pod("first", "3500m", nodeSelector={ZONE: "b"}))
    assert bought(bench.send(pod("web", **near(ZONE, app="cache")))) == [("s", "b")]


@pytest.mark.parametrize("key", [HOST, ZONE])
def test_a_daemon_repels_and_is_avoided(key):
    on_s = {"nodeSelector": {"node.kubernetes.io/instance-type": "s"}}
    for daemon, web in (({}, apart(key, app="noisy")), (apart(key, app="web"), {})):
        web = pod("web", labels={"app": "web"}, **web)
        assert bought(plan(TYPES, POOL, daemon_set("noisy", **on_s, **daemon), web)) == [("m", "a")]
        assert "DaemonSet pods" in messages(plan(TYPES, POOL, daemon_set("noisy", **daemon), web))["web"]


def test_a_daemon_takes_a_place_in_a_spread():
    tier = {"tier": "edge"}
    wanted = daemon_set("proxy", labels=tier), pods("p", 2, "500m", labels=tier, **spread(HOST, 2, **tier))
    assert bought(plan(TYPES, POOL, *wanted)) == [("s", "a")]
    assert bought(plan(TYPES, POOL, node("full", 0), *wanted)) == [("s", "a")] * 2


def test_a_daemons_own_pod_takes_its_stand_ins_place():
    bench = Bench(TYPES, POOL, daemon_set("agent", **apart(HOST, app="agent")), pod("web"))
    pin = {"matchFields": [requirement("metadata.name", "In", at := bench.pod("web").node)]}
    affinity = apart(HOST, app="agent")["affinity"] | {
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [pin]}}
    }
    own = pod("agent-x", "100m", labels={"app": "agent"}, affinity=affinity)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": True}
    own["metadata"]["ownerReferences"] = [owner]
    assert seats(bench.send(own)) == {"agent-x": at}


def test_a_deleted_daemon_repels_no_more():
    bench = Bench(
        TYPES, POOL, daemon_set("noisy"), pod("first"), pod("shy", "500m", **apart(HOST, app="noisy"))
    )
    assert bench.pod("shy").node is None
    bench.send(delete=["DaemonSet/noisy"])
    assert bench.pod("shy").node == bench.pod("first").node

"""Nodes that are not as the catalog says, and what a provider needs of a NodeClaim."""

import random

import pytest

from bridge.actuators.node_claims.manifest import claim_manifest
from models.labels import INSTANCE_TYPE, PLANNED_NODE, REGION, ZONE
from models.records import Node, Packing, SetAside
from tests.builders import (
    Bench,
    instance_type,
    manifest,
    messages,
    node,
    node_pool,
    pod,
    pods,
    requirement,
    settings,
    taint,
)
from tests.disruption.harness import HOUR, MINUTE, Cloud, app, refusal

GPU, ZONE_ID, PRODUCT = "nvidia.com/gpu", "topology.k8s.aws/zone-id", "nvidia.com/gpu.product"
CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "standard"}
SIZES = [instance_type("small", 4, "16Gi", 1), instance_type("large", 8, "32Gi", 3)]
WITH_GPUS = instance_type("gpu", 8, "32Gi", 5, more={GPU: 2}, labels={PRODUCT: "T4"})


def pool(name="default", *rules, **options):
    made = node_pool(name, requirements=rules, template={"nodeClassRef": CLASS}, **options)
    made["metadata"]["uid"] = "1"
    return made


def node_class(*zones, **spec):
    subnets = [{"id": f"subnet-{zone}", "zone": zone, "zoneID": f"id-{zone}"} for zone in zones]
    status = {"status": {"subnets": subnets}} if zones else {}
    return manifest("karpenter.k8s.aws/v1", "EC2NodeClass", "standard", spec=spec, **status)


def reported(*manifests, **spec):
    return Bench(settings(readiness="Reported", **spec), *manifests)


def home(bench, name):
    return bench.state.all(Node)[bench.pod(name).node]


def type_for(bench, name):
    return home(bench, name).purchase.instance_type


def arrive(bench, planned, cpu, memory, labels=None, **options):
    own = {PLANNED_NODE: planned.name, INSTANCE_TYPE: planned.purchase.instance_type}
    return bench.send(node(f"ip-{planned.name}", cpu, memory, labels=own | (labels or {}), **options))


def events(bench, kind):
    return [event for plan in bench.plans for event in plan.events if event.type == kind]


def claim_for(bench, planned, written):
    options = bench.state.all(Packing)[planned.purchase.packing].options
    return claim_manifest("prod", planned, options, {"cpu": 10**6}, written)


def allowed(claim, key):
    rules = [each for each in claim["spec"]["requirements"] if (each["key"], each["operator"]) == (key, "In")]
    return set.intersection(*(set(each["values"]) for each in rules)) if rules else None


@pytest.fixture
def measured():
    bench = reported(SIZES, pool(), node_class(), pod("web", 1, "15Gi"))
    bench.warnings = arrive(bench, home(bench, "web"), 4, "14Gi")["warnings"]
    return bench


def test_a_type_that_came_smaller_is_reported_and_bought_only_for_what_it_holds(measured):
    (warning,) = measured.warnings
    assert "14Gi memory, not 16Gi" in warning and "small" in warning
    assert type_for(measured, "web") == "large" and not measured.state.all(SetAside)
    arrive(measured, home(measured, "web"), 8, "32Gi")
    measured.wait(HOUR)
    measured.send(pod("filler", 7, "17Gi"))
    for name, memory, bought in (("fits", "14Gi", "small"), ("too-big", "15Gi", "large")):
        measured.send(pod(name, 4, memory))
        assert type_for(measured, name) == bought
    told = messages(measured.send(pod("picky", 1, "15Gi", nodeSelector={INSTANCE_TYPE: "small"})))
    assert "as measured on node ip-" in told["picky"]


@pytest.mark.parametrize(
    ("change", "hours", "bought"),
    [
        pytest.param([instance_type("small", 4, "16Gi", 1.1)], 23, "large", id="a new price"),
        pytest.param([node_class("a", tags={"team": "x"})], 0, "large", id="new subnets and tags"),
        pytest.param([instance_type("small", 4, "17Gi", 1)], 0, "small", id="a new size"),
        pytest.param([node_class(kubelet={"maxPods": 20})], 0, "small", id="new kubelet settings"),
        pytest.param([pool("other")], 0, "small", id="another pool"),
        pytest.param([pool()], 24, "small", id="a day later"),
    ],
)
def test_how_long_and_where_a_measured_size_holds(measured, change, hours, bought):
    measured.send(change, delete=["Pod/web"])
    measured.wait(hours * HOUR)
    measured.send(pod("next", 1, "15Gi"))
    assert type_for(measured, "next") == bought


def test_nodes_on_their_way_shrink_too_and_like_nodes_teach_nothing_new():
    bench = reported(SIZES[0], pool(), pods("p", 12, 1, "4Gi"))
    first, second, third = list(bench.state.all(Node).values())
    arrive(bench, first, 4, "14000Mi")
    assert len(events(bench, "pod.displaced")) == 3 and len(bench.state.all(Node)) == 4
    assert arrive(bench, second, 4, "14001Mi")["warnings"] == []
    assert len(events(bench, "pod.displaced")) == 3 and len(events(bench, "size.measured")) == 1
    arrive(bench, third, 4, "16Gi")
    assert len(events(bench, "size.forgotten")) == 1


@pytest.mark.parametrize("at_first", [{}, {GPU: 0}], ids=["absent", "zero"])
def test_a_node_that_is_ready_before_its_gpus_is_waited_for(at_first):
    bench = reported(WITH_GPUS, pool(), pod("train", more={GPU: 1}, nodeSelector={PRODUCT: "T4"}))
    planned = home(bench, "train")
    arrive(bench, planned, 8, "32Gi", more=at_first, taints=[taint("node.kubernetes.io/not-ready")])
    arrive(bench, planned, 8, "32Gi", more=at_first)
    bench.send(pod("later", more={GPU: 1}))
    arrive(bench, planned, 8, "32Gi", more={GPU: 2})
    assert home(bench, "train").planned, "its label is still to come"
    arrive(bench, planned, 8, "32Gi", {PRODUCT: "T4"}, more={GPU: 2})
    assert not home(bench, "train").planned and home(bench, "later") == home(bench, "train")
    assert len(events(bench, "node.planned")) == 1
    assert events(bench, "pod.displaced") == events(bench, "size.measured") == []


def test_a_gpu_that_never_comes_is_named_and_one_that_no_pod_needs_is_not_waited_for():
    bench = reported(WITH_GPUS, pool(), pod("train", 8, more={GPU: 1}), pod("web", 8))
    for name in ("train", "web"):
        arrive(bench, home(bench, name), 8, "32Gi")
    assert not home(bench, "web").planned and GPU not in home(bench, "web").allocatable
    bench.wait(15 * MINUTE)
    (expired,) = events(bench, "node.expired")
    assert expired.detail["cause"] == f"it did not report {GPU} within launchTimeout"
    assert events(bench, "size.measured") == []


def test_a_second_node_is_released_once_gpus_that_no_pod_had_needed_are_reported():
    bench = reported(WITH_GPUS, pool(), pod("web"))
    first = home(bench, "web")
    arrive(bench, first, 8, "32Gi")
    bench.send(pod("train", more={GPU: 1}))
    arrive(bench, first, 8, "32Gi", more={GPU: 2})
    assert home(bench, "train") == home(bench, "web")
    assert len(bench.state.all(Node)) == 1


def test_gpus_that_are_reported_in_steps_leave_no_wrong_size():
    bench = reported(WITH_GPUS, pool(), pod("train", more={GPU: 1}))
    planned = home(bench, "train")
    for count in (1, 2):
        arrive(bench, planned, 8, "32Gi", more={GPU: count})
    bench.send(pod("both", more={GPU: 2}))
    assert type_for(bench, "both") == "gpu"


@pytest.mark.parametrize("packer", ["cost", "classic"])
@pytest.mark.parametrize("seed", range(8))
def test_every_claim_meets_min_values_with_types_that_hold_what_it_asks(seed, packer):
    rng = random.Random(seed)
    cores = {f"{family}{cpu}": cpu for family in "abcdefghijkl" for cpu in (4, 8, 16)}
    zones = {name: rng.sample("xyz", rng.randint(1, 3)) for name in cores}
    types = [
        instance_type(
            name,
            cpu,
            "64Gi",
            labels={"family": name[0]},
            offerings=[{"zone": zone, "price": cpu * rng.randint(10, 20)} for zone in zones[name]],
        )
        for name, cpu in cores.items()
    ]
    families, names = rng.randint(2, 8), rng.choice([2, 5, 22])
    written = pool(
        "default",
        requirement("family", "Exists") | {"minValues": families},
        requirement(INSTANCE_TYPE, "Exists") | {"minValues": names},
        limits=rng.choice([{}, {"cpu": 40}]),
    )
    bench = reported(types, written, packer=packer)
    for batch in "pqr":
        bench.send([pod(f"{batch}{n}", rng.randint(1, 3)) for n in range(rng.randint(1, 7))])
    assert bench.state.all(Node) and not any(plan.faults for plan in bench.plans)
    packings = [bench.state.all(Packing)[each.purchase.packing] for each in bench.state.all(Node).values()]
    worst = sum(max(cores[name] for name in each.options) for each in packings)
    assert worst <= written["spec"].get("limits", {}).get("cpu", worst)
    for planned in bench.state.all(Node).values():
        claim = claim_for(bench, planned, written)
        (zone,), asked = allowed(claim, ZONE), int(claim["spec"]["resources"]["requests"]["cpu"][:-1])
        able = [n for n in allowed(claim, INSTANCE_TYPE) if zone in zones[n] and cores[n] * 1000 >= asked]
        assert len(able) >= names and len({name[0] for name in able}) >= families


@pytest.mark.parametrize(("fallback", "fleet"), [(2, ["small"]), (7, ["large"])])
def test_a_move_buys_enough_types_and_only_if_the_dearest_still_saves(fallback, fleet):
    written = pool("default", requirement(INSTANCE_TYPE, "Exists") | {"minValues": 2})
    large = [instance_type("large", 16, "64Gi", 6), instance_type("larger", 16, "64Gi", 8)]
    cloud = Cloud("Reported", large, written, app())
    cloud.run(2 * MINUTE)
    cloud.send(instance_type("small", 2, "8Gi", 1), instance_type("other", 2, "8Gi", fallback))
    cloud.run(HOUR)
    assert cloud.fleet == fleet
    options = [event.record.options for event in cloud.events("packing.planned")]
    assert options[1:] == [("small", "other")] * (fleet == ["small"])


ZONED = instance_type("m", 4, "16Gi", offerings=[{"zone": z, "price": n + 1} for n, z in enumerate("abc")])


@pytest.mark.parametrize(
    ("catalog", "rules", "wish", "zone"),
    [
        pytest.param(ZONED, [], {}, "b", id="zones in the catalog"),
        pytest.param(SIZES, [requirement(ZONE, "In", "a", "c")], {}, "c", id="zones in the pool"),
        pytest.param(SIZES, [], {ZONE: "c"}, "c", id="zones in the node class alone"),
        pytest.param(ZONED, [requirement(ZONE_ID, "In", "id-a", "id-c")], {}, "c", id="a pool's zone id"),
        pytest.param(ZONED, [], {ZONE_ID: "id-c"}, "c", id="a pod's zone id"),
    ],
)
def test_a_claim_names_a_zone_that_has_a_subnet(catalog, rules, wish, zone):
    written = pool("default", *rules)
    bench = reported(catalog, written, node_class("b", "c"), pod("web", nodeSelector=wish))
    claim = claim_for(bench, home(bench, "web"), written)
    assert allowed(claim, ZONE) == {zone} and ZONE_ID not in claim["metadata"]["labels"]


@pytest.mark.parametrize(("zones", "wish"), [("a", {}), ("", {ZONE: "a"})])
def test_a_pod_is_told_of_the_missing_subnet_and_gets_its_node_once_there_is_one(zones, wish):
    bench = reported(ZONED, pool(zones=zones), node_class("b"))
    told = messages(bench.send(pod("web", nodeSelector=wish)))
    assert "EC2NodeClass standard has subnets only in b" in told["web"]
    bench.send(node_class("a", "b"))
    assert home(bench, "web").labels[ZONE] == "a"


@pytest.mark.parametrize(
    ("catalog", "rule", "required"),
    [
        (ZONED, requirement(ZONE_ID, "In", "id-b", "id-a"), {"id-a", "id-b"}),
        (SIZES, requirement(ZONE_ID, "In", "id-b", "id-a"), {"id-a"}),
        (SIZES, requirement(REGION, "Exists"), None),
        (SIZES, requirement("eks.amazonaws.com/instance-generation", "Gt", "4"), None),
        (SIZES, requirement("karpenter.kwok.sh/instance-family", "In", "c", "m"), {"c", "m"}),
    ],
)
def test_a_claim_has_no_label_that_is_the_providers_to_give(catalog, rule, required):
    written = pool("default", rule, requirement("team", "In", "red"))
    bench = reported(catalog, written, pod("web"))
    claim = claim_for(bench, home(bench, "web"), written)
    assert rule["key"] not in claim["metadata"]["labels"] and claim["metadata"]["labels"]["team"] == "red"
    assert allowed(claim, rule["key"]) == required


def test_a_subnet_without_a_zone_is_refused_by_name():
    assert "status.subnets[0].zone" in refusal(node_class() | {"status": {"subnets": [{"id": "subnet-1"}]}})


def test_a_limit_keeps_room_for_the_options_of_min_values_until_the_node_has_come():
    written = pool("default", requirement(INSTANCE_TYPE, "Exists") | {"minValues": 2}, limits={"cpu": 12})
    bench = reported(SIZES, written, pod("first", 3))
    assert "limits cpu to 12, 4 is left" in messages(bench.send(pod("second", 3)))["second"]
    arrive(bench, home(bench, "first"), 4, "16Gi")
    assert type_for(bench, "second") == "small"


def test_a_like_node_renews_a_measured_size(measured):
    measured.send(delete=["Pod/web"])
    measured.wait(20 * HOUR)
    measured.send(pod("fits", 1, "14Gi"))
    assert arrive(measured, home(measured, "fits"), 4, "14Gi")["warnings"] == []
    measured.wait(20 * HOUR)
    measured.send(pod("next", 1, "15Gi"))
    assert type_for(measured, "next") == "large"


def test_a_move_whose_new_node_comes_too_small_evicts_nothing_and_is_not_made_again():
    cloud = Cloud("Reported", instance_type("large", 16, "64Gi", 6), pool(), app(replicas=1, cpu="2"))
    cloud.run(2 * MINUTE)
    cloud.stalled.add("arrive")
    cloud.send(instance_type("small", 2, "8Gi", 1))
    assert cloud.run(6 * HOUR, until=lambda: cloud.events("move.started"))
    (new,) = [each for each in cloud.state.all(Node).values() if each.planned]
    arrive(cloud, new, "1900m", "8Gi")
    cloud.run(6 * HOUR)
    assert (cloud.evicted, cloud.fleet, len(cloud.events("move.started"))) == ([], ["large"], 1)

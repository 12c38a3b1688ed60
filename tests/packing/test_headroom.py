import random

import pytest

from models.headroom import Headroom
from models.labels import PLANNED_NODE
from models.records import Node, SetAside
from scheduler.explain.staying import why_it_stays
from scheduler.state.load import NO_LOAD
from tests.builders import (
    HOST,
    ZONE,
    Bench,
    apart,
    instance_type,
    manifest,
    messages,
    near,
    node,
    node_pool,
    plan,
    pod,
    pod_spec,
    pods,
    settings,
    spread,
    taint,
)
from tests.disruption.harness import HOUR, MINUTE, TYPES, Cloud, app, pool, refusal, wasteful

SMALL, LARGE = TYPES


def buffer(name="spare", **spec):
    if "scalableRef" not in spec:
        spec["podTemplateRef"] = {"name": name}
    return manifest("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", name, spec=spec)


def headroom(units, cpu="1", name="spare", **options):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec(cpu, **options)}
    return [manifest("v1", "PodTemplate", name, template=template), buffer(name, replicas=units)]


def kept(bench):
    return bench.state.all(Headroom)["default/spare"]


def test_a_plan_buys_for_pods_and_headroom_together():
    result = plan(SMALL, pod("p"), headroom(3))
    assert result["cost"] == pytest.approx({"hourly": 2, "lower_bound": 2}) and result["warnings"] == []
    assert sorted(each["pods"] for each in result["packings"][0]["nodes"]) == [[], ["default/p"]]
    assert sorted(result["headroom"][0]["nodes"].values()) == [1, 2]
    assert plan(SMALL, node("n", 4), pod("p"), headroom(3))["packings"] == []


@pytest.mark.parametrize(
    ("spec", "units"),
    [
        ({"percentage": 25}, 3),
        ({"percentage": 25, "replicas": 2}, 3),
        ({"percentage": 25, "replicas": 5}, 5),
        ({"replicas": 5, "limits": {"cpu": "2500m"}}, 2),
        ({"limits": {"cpu": "4", "memory": "1"}}, 4),
    ],
)
def test_the_number_of_units(spec, units):
    scalable = {"apiGroup": "apps", "kind": "Deployment", "name": "web"}
    result = plan(node("n", 20), app(replicas=10), buffer(scalableRef=scalable, **spec))
    assert result["headroom"] == [
        {"buffer": "default/spare", "units": units, "missing": 0, "nodes": {"n": units}}
    ]


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        ([buffer(replicas=1)], "there is no PodTemplate/spare"),
        (headroom(1), "1 of its 1 units have no room. No node can be bought: the cluster has no"),
        ([SMALL, *headroom(2, "3")], "lacks 1 cpu"),
        ([SMALL, *headroom(1, **near(ZONE, app="db"))], "leave out the pod affinity"),
        ([headroom(1)[0], buffer(limits={"memory": "1Gi"})], "requests nothing that its limits name"),
        ([headroom(1)[0], buffer(replicas=1, provisioningStrategy="other")], "no room is kept"),
    ],
)
def test_headroom_that_is_not_kept_is_a_warning(manifests, words):
    (warning,) = plan(manifests)["warnings"]
    assert warning.startswith("CapacityBuffer default/spare") and words in warning


def test_a_buffer_needs_a_size():
    assert "spec.replicas: give replicas" in refusal(buffer())
    assert "spec.replicas" in refusal(buffer(replicas=10**6))


def test_units_follow_their_templates_rules_and_satisfy_no_real_pods():
    zoned = [LARGE, node_pool(zones=["a", "b"])]
    result = plan(zoned, headroom(2, **spread(ZONE, app="web")))
    assert sorted(each["labels"][ZONE] for each in result["packings"][0]["nodes"]) == ["a", "b"]
    assert plan(LARGE, app(replicas=1), headroom(2, **apart(HOST, app="web")))["cost"]["hourly"] == 18
    assert "lonely" in messages(plan(zoned, headroom(1), pod("lonely", **near(HOST, app="web"))))


def test_real_pods_go_first_under_a_limit():
    bench = Bench(SMALL, node_pool(limits={"cpu": 2}))
    result = bench.send(headroom(2), pods("p", 2))
    assert result["unschedulable"] == [] and "limits cpu to 2" in result["warnings"][0]
    bench.send(node_pool(limits={"cpu": 4}))
    assert kept(bench).missing == 0


@pytest.mark.parametrize("readiness", ["Assumed", "Reported"])
def test_a_pod_takes_the_room_at_once_and_it_is_bought_again_and_given_back(readiness):
    cloud = Cloud(readiness, SMALL, pool(), headroom(2), consolidation=None)
    cloud.run(HOUR)
    (first,) = cloud.nodes
    assert why_it_stays(cloud.state, first, cloud.now, cloud.config)["obstacle"] == "headroom"
    assert cloud.send(pod("p", 2))["placements"] == [{"pod": "default/p", "node": first.name}]
    cloud.run(HOUR)
    assert len(cloud.nodes) == 2 and kept(cloud).missing == 0
    cloud.send(node("own", 2))
    assert kept(cloud).nodes == {"own": 2} and len(cloud.nodes) == 1
    cloud.send(delete=["Pod/p", "Node/own"])
    assert kept(cloud).nodes == {first.name: 2}
    cloud.send(delete=["CapacityBuffer/spare"])
    assert cloud.nodes == [] and not cloud.state.all(Headroom)


@pytest.mark.parametrize(("taints", "holds"), [([], True), ([taint("odd")], False)])
def test_headroom_follows_a_node_that_arrives_under_another_name(taints, holds):
    bench = Bench(settings(readiness="Reported"), SMALL, headroom(2))
    (planned,) = bench.state.all(Node)
    bench.send(node("real", 2, labels={PLANNED_NODE: planned}, taints=taints))
    assert list(bench.state.all(Node)) == list(kept(bench).nodes) == ["real"] * holds
    assert bool(bench.state.all(SetAside)) != holds


@pytest.mark.parametrize("readiness", ["Assumed", "Reported"])
@pytest.mark.parametrize(("units", "fleet", "evictions"), [(2, ["small"] * 2, 2), (12, ["large"], 0)])
def test_consolidation_keeps_the_headroom(readiness, units, fleet, evictions):
    cloud = wasteful(readiness, headroom(units))
    cloud.run(3 * HOUR)
    assert (cloud.fleet, len(cloud.evicted), kept(cloud).missing) == (fleet, evictions, 0)
    assert len(cloud.events("node.planned")) == 1 + evictions


def test_a_node_that_holds_only_headroom_is_replaced_by_a_cheaper_one():
    cloud = wasteful("Reported", tenants=headroom(2))
    cloud.run(HOUR)
    assert cloud.fleet == ["small"] and [each.record.pods for each in cloud.events("move.done")] == [0]


@pytest.mark.parametrize("seed", range(2))
def test_the_recorded_room_is_really_free_whatever_comes_and_goes(seed):
    rng = random.Random(seed)
    types = [*TYPES, instance_type("medium", 5, "16Gi", 2.2)]
    cloud = Cloud(["Assumed", "Reported"][seed % 2], types, pool(zones=["a", "b"]))
    for _ in range(12):
        name = rng.choice("xy")
        rules = rng.choice([{}, spread(ZONE, app="web"), spread(HOST, app="web"), apart(HOST, app="web")])
        if rng.random() < 0.4:
            cloud.send(headroom(rng.randrange(5), rng.choice("123"), name, **rules))
        else:
            cloud.send(app(name, rng.randrange(9), "1" if name == "x" else "2"))
        cloud.run(rng.choice([5, 10 * MINUTE]))
        rooms = cloud.state.all(Headroom).values()
        assert all(each.node for each in cloud.pods())
        assert all(each.packing or each.refusal for each in rooms if each.missing)
        for each in cloud.nodes:
            units = sum(room.nodes.get(each.name, 0) * room.unit.requests["cpu"] for room in rooms)
            assert units <= cloud.state.index.loads.get(each.name, NO_LOAD).free(each, "cpu")
    cloud.run(3 * HOUR)
    assert not any(each.missing for each in cloud.state.all(Headroom).values())
    assert cloud.moves("Moving") == [] and not any("(headroom)" in event.name for _, event in cloud.log)


@pytest.mark.parametrize("kind", ["Deployment", "Rollout"])
def test_a_percentage_is_of_the_replicas_that_are_planned_for(kind):
    web = app(replicas=2) | (
        {"apiVersion": "argoproj.io/v1alpha1", "kind": kind} if kind == "Rollout" else {}
    )
    target = {"kind": kind, "name": "web"}
    scaler = manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", "web", spec={"scaleTargetRef": target, "maxReplicas": 10}
    )
    result = plan(
        node("n", 20), web, scaler, buffer(scalableRef=target, percentage=50), settings(hpaReplicas="Max")
    )
    assert ([each["units"] for each in result["headroom"]], result["warnings"]) == ([5], [])

"""The price of a change, over manifests and over a running cluster."""

import json
import random

import pytest

from models.manifests import Source, read_release
from scheduler.comparison.diff import compare
from scheduler.comparison.overlay import overlay, replacing
from scheduler.config import Config
from tests.builders import (
    NOW,
    changes,
    daemon_set,
    instance_type,
    manifest,
    node,
    node_pool,
    plan,
    pod,
    workload,
)
from tests.sandboxes.harness import pool

SMALL = instance_type("small", "4", "8Gi", 0.25)
TYPE = {"node.kubernetes.io/instance-type": "small"}
POOLED = TYPE | {"karpenter.sh/nodepool": "default"}


def web(replicas=2, cpu="3", **options):
    return workload("Deployment", "web", cpu, replicas=replicas, **options)


def owned(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def running(labels=TYPE, cpu="3"):
    marks = {"app": "web", "pod-template-hash": "5d"}
    pods = [owned(pod(f"web-5d-{at}", cpu, labels=marks, on=at), "ReplicaSet", "web-5d") for at in "ab"]
    return [SMALL, *(node(at, labels=labels) for at in "ab"), *pods]


def dump(labels=TYPE):
    replica_set = workload("ReplicaSet", "web-5d", "3", replicas=2, labels={"app": "web"})
    return [*running(labels), web(), owned(replica_set, "Deployment", "web")]


def priced(base, *files, delete=()):
    before = changes(base)
    return compare(before, overlay(before, changes(*files, delete=delete)), NOW, Config())


def prices(result):
    return result["diff"]["before"], result["diff"]["after"]


@pytest.mark.parametrize("base", [dump(), running()], ids=["with the Deployment", "with pods alone"])
@pytest.mark.parametrize(
    ("change", "after", "new_pods"),
    [
        pytest.param(web(), 0.5, 0, id="the same manifest"),
        pytest.param(web(image="app:2"), 0.5, 0, id="a new image"),
        pytest.param(web(3), 0.75, 1, id="one more replica"),
        pytest.param(web(cpu="4"), 0.5, 2, id="larger pods take the room of the old"),
        pytest.param(web(4, cpu="2"), 0.5, 4, id="smaller pods do too"),
        pytest.param(web(cpu="7"), 1.5, 2, id="pods that outgrow their nodes"),
    ],
)
def test_a_changed_deployment_over_a_dump(base, change, after, new_pods):
    result = priced([*base, instance_type("large", "8", "16Gi", 0.5)], change)
    assert prices(result) == (0.5, after)
    packed = sum(len(each["pods"]) for packing in result["packings"] for each in packing["nodes"])
    assert len(result["placements"]) + packed == new_pods


@pytest.mark.parametrize(
    ("base", "after", "released", "emptied"),
    [
        (dump(POOLED), 0.25, ["b"], []),
        (dump(), 0.5, [], ["b"]),
        ([*dump(POOLED), node_pool(disruption={"consolidateAfter": "Never"})], 0.5, [], ["b"]),
    ],
)
def test_only_a_nodepool_releases_an_emptied_node(base, after, released, emptied):
    result = priced(base, web(1))
    assert prices(result) == (0.5, after)
    assert (result["breakdown"]["released"], result["breakdown"]["emptied"]) == (released, emptied)


def test_a_deleted_deployment_takes_its_replica_set_and_pods():
    assert prices(priced(dump(POOLED), delete=["Deployment/web"])) == (0.5, 0)
    cluster = changes(dump(POOLED))
    pruned = replacing(cluster, changes(web(), workload("Job", "never-applied")), changes())
    assert {each.kind for each in pruned.apply} == {"InstanceType", "Node"}
    assert pruned.warnings == ()


def test_a_deleted_nodes_pods_need_another():
    result = priced(dump(), delete=["Node/b"])
    assert (prices(result), result["cost"]["hourly"]) == ((0.5, 0.5), 0.25)


def test_a_stateful_set_loses_its_last_ordinals():
    pods = [
        owned(pod(f"db-{number}", "1", on=at), "StatefulSet", "db") for number, at in ((1, "a"), (0, "b"))
    ]
    base = [SMALL, *(node(at, labels=POOLED) for at in "ab"), *pods]
    assert priced(base, workload("StatefulSet", "db", replicas=1))["breakdown"]["released"] == ["a"]


def test_a_daemon_set_takes_room_on_running_nodes():
    large = instance_type("large", "8", "16Gi", 0.4)
    assert prices(priced([*dump(), large], daemon_set("agent", "1"))) == (0.5, 0.5)
    assert prices(priced([*dump(), large], daemon_set("agent", "2"))) == (0.5, 0.9)


def test_a_daemon_set_goes_only_where_its_runtime_class_selects():
    runtime = manifest("node.k8s.io/v1", "RuntimeClass", "kata", scheduling={"nodeSelector": {"kata": "yes"}})
    result = priced(dump(), runtime, daemon_set("agent", "2", runtimeClassName="kata"))
    assert (prices(result), result["unschedulable"]) == ((0.5, 0.5), [])


def test_deleting_the_last_node_pool_is_warned_of():
    base = [SMALL, node_pool(), web()]
    replaced = compare(changes(base), changes(SMALL, web()), NOW, Config())
    for result in (replaced, priced(base, delete=["NodePool/default"])):
        assert [each.partition(",")[0] for each in result["warnings"]] == ["The last NodePool is deleted"]


def test_only_what_waits_anew_no_longer_fits():
    result = priced([*dump(), pod("huge", "99")], web(cpu="5"))
    (misfit,) = result["breakdown"]["no_longer_fits"]
    assert (misfit["workload"], misfit["count"]) == ("Deployment default/web", 2)
    assert "Insufficient cpu" in misfit["message"]


def test_an_injected_sidecar_is_warned_of():
    (warning,) = priced([*running(cpu="3500m"), web()], web(cpu="3100m"))["warnings"]
    assert warning.startswith("Deployment default/web: its running pods request more")


def test_a_limit_ranges_default_is_no_change():
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "3"}}]}
    bare = web()
    del bare["spec"]["template"]["spec"]["containers"][0]["resources"]
    result = priced([*running(), manifest("v1", "LimitRange", "defaults", spec=limits)], bare)
    assert (result["placements"], result["warnings"]) == ([], [])


def test_a_manifest_with_no_replicas_keeps_those_that_run():
    before = changes(dump(POOLED), instance_type("large", "8", "16Gi", 0.5))
    release = read_release([Source("web.json", json.dumps(web(None, "7")).encode())], profiles=())
    assert prices(compare(before, overlay(before, *release), NOW, Config())) == (0.5, 1)


def test_a_pools_idle_pods_follow_its_template():
    idle = pod("warm-1", labels={"sandbox.opensandbox.io/pool-name": "warm"}, on="a")
    old, new = pool(buffer=(1, 1)), pool(buffer=(1, 1))
    new["spec"]["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "3"}}
    assert prices(priced([*dump(), old, idle], old)) == (0.5, 0.5)
    assert prices(priced([*dump(), old, idle], new)) == (0.5, 0.75)


def test_an_autoscaled_workload_keeps_its_count_within_the_range():
    def autoscaler(most):
        spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": most}
        return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec=spec)

    base = [*dump(POOLED), autoscaler(5)]
    assert prices(priced(base, web(1))) == prices(priced(base, web(1, "4"))) == (0.5, 0.5)
    assert prices(priced(base, autoscaler(1))) == (0.5, 0.25)


@pytest.mark.parametrize("is_dumped", [True, False])
def test_a_custom_workloads_pods_follow_its_template_and_count(is_dumped):
    def rollout(replicas=2, cpu="3"):
        return web(replicas, cpu) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}

    marks = {"app": "web", "rollouts-pod-template-hash": "5d"}
    base = [SMALL, instance_type("large", "8", "16Gi", 0.5), *([rollout()] if is_dumped else [])]
    for at in "ab":
        base += [node(at, labels=POOLED), owned(pod(at, "3", labels=marks, on=at), "ReplicaSet", "web-5d")]
    after = [prices(priced(base, each))[1] for each in (rollout(), rollout(1), rollout(cpu="7"))]
    assert after == [0.5, 0.25, 1]
    uncounted = read_release([Source("web.json", json.dumps(rollout(None, "7")).encode())], profiles=())
    assert prices(compare(changes(base), overlay(changes(base), *uncounted), NOW, Config())) == (0.5, 1)
    if is_dumped:
        assert prices(priced(base, delete=["Rollout/web"])) == (0.5, 0)


def test_a_catalog_among_the_files_prices_the_base_too():
    assert prices(priced([web()], web(3), SMALL)) == (0.5, 0.75)


@pytest.mark.parametrize("seed", range(3))
def test_each_side_costs_what_it_does_alone_and_the_rows_add_up(seed):
    draw = random.Random(seed).randint
    old, new = (
        {name: workload("Deployment", name, f"{draw(2, 30)}00m", replicas=draw(0, 5)) for name in names}
        for names in ("abc", "cd")
    )
    result = priced([SMALL, *old.values()], *new.values())
    assert prices(result) == tuple(plan(SMALL, *each.values())["cost"]["hourly"] for each in (old, old | new))
    for rows in result["breakdown"]["workloads"], result["breakdown"]["instance_types"]:
        assert {key: sum(row[key] for row in rows) for key in result["diff"]} == pytest.approx(
            result["diff"], abs=1e-7
        )

"""How gangs are declared, placed and bought for in one request."""

import pytest

from models.manifests.trimming import outline
from tests.builders import (
    GPU,
    HOST,
    ZONE,
    Bench,
    apart,
    changes,
    instance_type,
    manifest,
    messages,
    node,
    node_pool,
    plan,
    pod,
    pod_spec,
    pods,
    seats,
    workload,
)
from tests.disruption.harness import refusal
from tests.gangs.harness import GPU_TYPE, SAME, WHOLE, annotated, gpu_pool, job, members, pod_group

VOLCANO, NATIVE = "scheduling.volcano.sh/v1beta1", "scheduling.k8s.io"
TEMPLATE = {"spec": pod_spec("4")}
OF_THREE = {"gang": {"minCount": 3}}


def nodes(count, prefix="n", **options):
    return [node(f"{prefix}{each}", **options) for each in range(count)]


def volcanos(prefix, count, cpu="4", task=""):
    found = pods(prefix, count, cpu)
    for each in found:
        each["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": task}
    return found


def native(version, **spec):
    group = manifest(f"{NATIVE}/{version}", "PodGroup", "g", spec={"schedulingPolicy": OF_THREE} | spec)
    return [group, *pods("g", 3, "4", schedulingGroup={"podGroupName": "g"})]


def with_volcanos_minimum():
    found = workload("Deployment", "g", "4", replicas=3)
    found["metadata"]["annotations"] = {"scheduling.volcano.sh/group-min-member": "3"}
    return found


JOB_SET = {"replicatedJobs": [{"name": "w", "replicas": 3, "template": {"spec": {"template": TEMPLATE}}}]}
ROLES = {"Master": {"template": TEMPLATE}, "Worker": {"replicas": 2, "template": TEMPLATE}}
DECLARATIONS = {
    "scheduler-plugins": [pod_group("g", 3), *members("g", 3)],
    "Volcano": [
        manifest(VOLCANO, "PodGroup", "g", spec={"minMember": 3, "queue": "default"}),
        *volcanos("g", 3),
    ],
    "Volcano's Job": [
        manifest(
            "batch.volcano.sh/v1alpha1",
            "Job",
            "g",
            spec={"tasks": [{"name": "w", "replicas": 3, "template": TEMPLATE}]},
        )
    ],
    "Volcano's annotation": [with_volcanos_minimum()],
    "Kubernetes 1.35": [
        manifest(
            f"{NATIVE}/v1alpha1", "Workload", "w", spec={"podGroups": [{"name": "g", "policy": OF_THREE}]}
        ),
        *pods("g", 3, "4", workloadRef={"name": "w", "podGroup": "g"}),
    ],
    "Kubernetes 1.36": native("v1alpha2", disruptionMode="PodGroup"),
    "Kubernetes 1.37": native("v1beta1", disruptionMode={"all": {}}),
    "Job": [job("g", 3)],
    "Deployment": [annotated(workload("Deployment", "g", "4", replicas=3), whole=True)],
    "StatefulSet": [annotated(workload("StatefulSet", "g", "4", replicas=3), whole=" True ")],
    "JobSet, as a client sends it": [
        outline(annotated(manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "g", spec=JOB_SET)))
    ],
    "PyTorchJob": [
        manifest(
            "kubeflow.org/v1",
            "PyTorchJob",
            "g",
            spec={"pytorchReplicaSpecs": ROLES, "runPolicy": {"schedulingPolicy": {"minAvailable": 3}}},
        )
    ],
    "BatchSandbox": [
        annotated(
            manifest(
                "sandbox.opensandbox.io/v1alpha1",
                "BatchSandbox",
                "g",
                spec={"replicas": 3, "template": TEMPLATE},
            )
        )
    ],
}


@pytest.mark.parametrize("declared", DECLARATIONS.values(), ids=DECLARATIONS)
def test_a_gang_holds_nothing_until_all_of_it_fits(declared):
    bench = Bench(nodes(2))
    result = bench.send(declared)
    assert (seats(result), result["warnings"]) == ({}, [])
    assert seats(bench.send(pod("later", "4")))
    assert len(messages(result)) == 3
    for message in messages(result).values():
        assert message.startswith("0/2 nodes are available: 2 Insufficient cpu. Its gang, ")
        assert message.endswith("cannot start: 2 of 3 fit.")
    bench.send(node("third"), delete=["Pod/later"])
    assert not bench.state.index.pending


def test_nothing_is_bought_under_a_limit_that_leaves_it_short_and_all_once_that_is_raised():
    bench = Bench(GPU_TYPE, gpu_pool(96))
    result = bench.send(job("train", 16, more={GPU: 8}))
    assert (result["packings"], len(result["unschedulable"])) == ([], 16)
    assert all("12 of 16 fit under NodePool gpu's limit" in each for each in messages(result).values())
    bench.send(gpu_pool(128))
    assert len(bench.state.index.planned) == 16 and not bench.state.index.pending


def test_running_and_new_nodes_hold_it_together():
    result = plan(GPU_TYPE, gpu_pool(96), nodes(4, more={GPU: 8}), job("train", 16, more={GPU: 8}))
    assert (len(result["placements"]), result["cost"]["hourly"], result["unschedulable"]) == (4, 12 * 22, [])


def test_two_gangs_never_get_half_each():
    for room in ([nodes(6)], [instance_type("t", 4, "8Gi", 1), node_pool(limits={"cpu": 24})]):
        mixed = [each for pair in zip(members("a", 4), members("b", 4), strict=True) for each in pair]
        result = plan(*room, pod_group("a", 4), pod_group("b", 4), mixed)
        assert sorted(seats(result)) == [f"a-{each}" for each in range(4)]


@pytest.mark.parametrize("room", [nodes(3), [instance_type("t", 4, "8Gi", 1), node_pool(limits={"cpu": 12})]])
@pytest.mark.parametrize(("own", "winners"), [(5, 3), (-5, 1)])
def test_priority_decides_between_a_gang_and_a_pod(room, own, winners):
    assert len(seats(plan(room, pod("alone", "4"), job("g", 3, priority=own)))) == winners


def test_members_above_the_minimum_get_what_room_there_is():
    result = plan(
        node("a"),
        instance_type("t", 4, "8Gi", 1),
        node_pool(limits={"cpu": 8}),
        pod_group("g", 2),
        members("g", 5),
    )
    assert len(seats(result)) == 3
    assert all("has its minimum of 2, and no more fit under" in each for each in messages(result).values())


def test_it_waits_for_its_pod_group_and_for_enough_ungated_members():
    bench = Bench(nodes(3))
    assert "PodGroup default/g, does not exist" in messages(bench.send(members("g", 2)))["g-0"]
    bench.send(pod_group("g", 3), members("g", 1, prefix="gated", schedulingGates=[{"name": "hold"}]))
    assert (
        "needs 3 pods, and only 2 can be scheduled. default/gated-0 waits" in bench.pod("g-0").waiting.message
    )
    bench.send(members("g", 1, prefix="gated"))
    assert not bench.state.index.pending


def test_pods_go_one_by_one_once_the_annotation_is_removed():
    bench = Bench(nodes(2), job("g", 3))
    assert len(seats(bench.send(annotated(job("g", 3), whole="false")))) == 2


def test_a_pod_group_of_any_api_group_is_deleted_by_its_written_kind():
    bench = Bench(DECLARATIONS["Volcano"])
    assert bench.send(delete=["PodGroup/g"])["warnings"] == []
    assert "does not exist" in bench.pod("g-0").waiting.message


def test_each_task_has_its_minimum():
    group = manifest(VOLCANO, "PodGroup", "g", spec={"minMember": 2, "minTaskMember": {"ps": 1}})
    assert "ps-0" in seats(plan(nodes(2), group, volcanos("w", 3, task="w"), volcanos("ps", 1, task="ps")))
    assert not seats(plan(nodes(2), group, volcanos("w", 3, task="w"), volcanos("ps", 1, "5", task="ps")))


def test_members_of_several_sizes_are_packed_tightly_if_spreading_strands_one():
    sizes = [*members("g", 2, "3", prefix="large"), *members("g", 3, "2", prefix="small")]
    assert len(seats(plan(nodes(2, cpu="6"), pod_group("g", 5), sizes))) == 5


def test_members_that_repel_each_other_are_counted_as_they_would_land():
    result = plan(nodes(2), job("g", 3, "1", **apart(HOST, app="g")))
    assert not seats(result) and "2 of 3 fit" in result["unschedulable"][0]["message"]


def zoned(a, b, **counts):
    offerings = [{"zone": "a", "price": a} | counts, {"zone": "b", "price": b}]
    return [instance_type("t", 4, "8Gi", offerings=offerings), node_pool(zones=["a", "b"])]


def zones(result):
    return [each["labels"][ZONE] for packing in result["packings"] for each in packing["nodes"]]


@pytest.mark.parametrize(
    ("given", "bought"),
    [
        pytest.param(zoned(2, 1), ["b"] * 3, id="the cheaper zone"),
        pytest.param(zoned(1, 2, count=2), ["b"] * 3, id="the cheaper zone has too few"),
        pytest.param(
            [*zoned(2, 1), *nodes(2, zone="a")], ["a"], id="running nodes make the dearer one cheaper"
        ),
        pytest.param([*zoned(2, 1), node("x", zone="a")], ["b"] * 3, id="but one does not"),
    ],
)
def test_it_is_bought_for_in_the_cheapest_domain_that_holds_it(given, bought):
    result = plan(given, job("g", 3, same=ZONE))
    assert (zones(result), len(result["placements"])) == (bought, 3 - len(bought))


def test_the_topology_key_takes_the_fullest_domain_with_room_and_later_members_follow():
    declared = native("v1beta1", schedulingConstraints={"topology": [{"key": ZONE}]})
    bench = Bench(nodes(2, "a", zone="a"), nodes(6, "b", zone="b"), nodes(4, "c", zone="c"), nodes(3))
    assert {at[0] for at in seats(bench.send(declared)).values()} == {"c"}
    result = bench.send(pods("more", 2, "4", schedulingGroup={"podGroupName": "g"}))
    assert [at[0] for at in seats(result).values()] == ["c"]


def test_the_same_hostname_means_one_node():
    types = [instance_type("small", 4, "8Gi", 1), instance_type("large", 16, "8Gi", 9)]
    [packing] = plan(types, node("a", "8"), job("g", 3, same=HOST))["packings"]
    assert (packing["instance_type"], len(packing["nodes"][0]["pods"])) == ("large", 3)
    assert "no type holds all" in plan(types, job("g", 5, same=HOST))["unschedulable"][0]["message"]


def test_a_label_that_no_node_has_is_named():
    result = plan(zoned(1, 1), nodes(3), job("g", 3, same="rack"))
    assert not seats(result) and "lacked the gang's label rack" in result["unschedulable"][0]["message"]


def test_other_pods_use_the_room_left_on_its_new_nodes():
    result = plan(instance_type("t", 5, "8Gi", 1), pods("small", 2), job("g", 2), explain=True)
    assert (result["cost"]["hourly"], len(seats(result)), len(result["explanations"])) == (2, 4, 4)


def test_a_plan_is_dropped_whole_if_the_room_that_it_counted_on_is_gone():
    bench = Bench(node("a"), instance_type("t", 4, "8Gi", 1), node_pool(limits={"cpu": 8}))
    bench.send(job("g", 3), pack=False)
    proposal = bench.propose()
    bench.send(pod("intruder", "4", on="a"), pack=False)
    bench.decide(proposal=proposal)
    bench.pack()
    assert (
        not bench.state.index.planned
        and "2 of 3 fit" in bench.outcomes["r1"].result["unschedulable"][0]["message"]
    )


def test_mistakes_are_named():
    assert f'{WHOLE}: must be "true" or "false"' in refusal(annotated(job("g", 2), whole="yes"))
    assert f"{SAME}: must be the key of one node label" in refusal(job("g", 2, same="zone, rack"))
    assert "spec.minMember" in refusal(pod_group("g", "2"))
    assert "give either gang or basic" in refusal(native("v1beta1", schedulingPolicy={}))
    for misplaced in (annotated(pod("p")), annotated(node("n"))):
        [warning] = changes(misplaced).warnings
        assert f"{WHOLE} is not read" in warning
    [warning] = changes(
        manifest(VOLCANO, "PodGroup", "g", spec={"networkTopology": {"mode": "hard"}})
    ).warnings
    assert "networkTopology is not honoured" in warning
    assert not changes(manifest("kueue.x-k8s.io/v1beta2", "Workload", "g", spec={})).apply

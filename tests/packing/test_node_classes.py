"""An EC2NodeClass sizes the node."""

import pytest

from models.labels import PLANNED_NODE
from models.machines import MeasuredSize
from models.records import Node
from tests.builders import Bench, instance_type, node, plan, pod, pods, settings
from tests.disruption.harness import refusal
from tests.packing.test_real_nodes import node_class, pool

MIB, GIB, DISK = 2**20, 2**30, "ephemeral-storage"
# 574Mi are the kubelet's for 29 pods, and 100Mi the eviction threshold.
LISTED = instance_type(
    "large",
    "1930m",
    "6903Mi",
    1,
    pods=29,
    capacity={"cpu": 2, "memory": "7577Mi"},
    labels={"karpenter.k8s.aws/instance-local-nvme": "118"},
)
DISKS = [
    {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "10Gi"}},
    {"deviceName": "/dev/xvdb", "ebs": {"volumeSize": "100Gi"}},
]
BOTTLEROCKET = {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}


@pytest.mark.parametrize(
    ("spec", "changed"),
    [
        ({}, {}),
        ({"kubelet": {"maxPods": 10}}, {"pods": 10}),
        ({"kubelet": {"maxPods": 110}}, {"pods": 110, "memory": (6903 - 81 * 11) * MIB}),
        ({"kubelet": {"maxPods": 20, "podsPerCore": 4}}, {"pods": 8}),
        ({"kubelet": {"podsPerCore": 4}} | BOTTLEROCKET, {}),
        (
            {"kubelet": {"kubeReserved": {"cpu": "200m", "memory": "1Gi"}}},
            {"cpu": 1800, "memory": 6453 * MIB},
        ),
        (
            {"kubelet": {"systemReserved": {"cpu": 0.5, DISK: "1Gi", "pid": "1k"}}},
            {"cpu": 1430, DISK: 16 * GIB},
        ),
        (
            {"kubelet": {"evictionHard": {"memory.available": "500Mi", "nodefs.available": "25%"}}},
            {"memory": 6503 * MIB, DISK: 14 * GIB},
        ),
        ({"kubelet": {"evictionHard": {"memory.available": "100%"}}}, {"memory": 7003 * MIB}),
        ({"blockDeviceMappings": DISKS}, {DISK: 8 * GIB}),
        ({"blockDeviceMappings": DISKS} | BOTTLEROCKET, {DISK: 89 * GIB}),
        ({"blockDeviceMappings": [DISKS[0], DISKS[1] | {"rootVolume": True}]}, {DISK: 89 * GIB}),
        ({"blockDeviceMappings": DISKS, "instanceStorePolicy": "RAID0"}, {DISK: 106_200_000_000 - GIB}),
    ],
)
def test_the_size_of_a_planned_node(spec, changed):
    bench = Bench(LISTED, pool(), node_class(**spec))
    assert bench.send(pod("p"))["warnings"] == []
    (planned,) = bench.state.all(Node).values()
    assert planned.allocatable == {"cpu": 1930, "memory": 6903 * MIB, "pods": 29, DISK: 17 * GIB} | changed


def test_max_pods_decides_how_many_nodes_are_bought():
    result = plan(LISTED, pool(), node_class(kubelet={"maxPods": 10}), pods("p", 25, "10m"))
    assert (result["cost"]["hourly"], result["warnings"]) == (3, [])


@pytest.mark.parametrize(("slots", "measured"), [(10, []), (8, [{"pods": 8}])])
def test_a_node_is_measured_against_its_class(slots, measured):
    bench = Bench(
        settings(readiness="Reported"), LISTED, pool(), node_class(kubelet={"maxPods": 10}), pod("p")
    )
    (planned,) = bench.state.all(Node)
    bench.send(node("real", "1930m", "6903Mi", pods=slots, labels={PLANNED_NODE: planned}))
    assert [each.allocatable for each in bench.state.all(MeasuredSize).values()] == measured
    assert bench.send(pod("next", "1500m"))["packings"][0]["fullness"]["pods"] == 1 / slots


def test_what_cannot_be_read_is_named():
    (warning,) = plan(LISTED, pool(), node_class(kubelet={"kubeReserved": {"cpu": "vcpus * 30"}}))["warnings"]
    assert "kubelet.kubeReserved.cpu is not a plain amount" in warning
    assert "ebs.volumeSize" in refusal(node_class(blockDeviceMappings=[{"ebs": {"volumeSize": "20GB"}}]))
    assert "maxPods" in refusal(node_class(kubelet={"maxPods": -1}))

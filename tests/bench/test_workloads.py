"""The workloads stay those of the published figures, and their checker finds each fault that it knows."""

import hashlib
import json

import pytest

from bench.check_plan import faults
from bench.workloads import Workload

ZONE = "topology.kubernetes.io/zone"
DIGESTS = {
    "place-openb": "275fc6a30dd0",
    "place-basic": "84d1206d766c",
    "place-spread": "b681e75af6ce",
    "place-anti": "5277b3f3eb22",
    "place-unique": "d3fd3193852d",
    "place-ha": "8354348b03a1",
    "pack-openb": "72cab8a9d35b",
    "pack-openb-cpu": "7fbf79788e9a",
    "pack-dlrm": "062efc33c944",
    "pack-web": "d12642ca37c9",
    "pack-ha": "3f794da70236",
    "pack-unique": "dce25285f397",
}


@pytest.mark.parametrize("name", DIGESTS)
def test_a_workload_never_changes(name):
    assert hashlib.sha256(json.dumps(Workload.named(name).items).encode()).hexdigest()[:12] == DIGESTS[name]


def result_of(nodes, packings=(), hourly=0, lower_bound=0):
    """`nodes` has the number of each pod's node, or None for a pod that waits."""
    nodes = {f"default/web-{index}": node for index, node in enumerate(nodes)}
    return {
        "placements": [{"pod": pod, "node": f"node-{at}"} for pod, at in nodes.items() if at is not None],
        "unschedulable": [{"name": pod} for pod, at in nodes.items() if at is None],
        "packings": packings,
        "cost": {"hourly": hourly, "lower_bound": lower_bound},
    }


@pytest.mark.parametrize(
    ("name", "pods", "nodes", "found"),
    [
        ("place-basic", 110, [0] * 110, []),
        ("place-basic", 111, [0] * 111, ["node-0 is overcommitted"]),
        ("place-basic", 1, [0, 0], ["default/web-1 is not in the workload"]),
        ("place-basic", 1, [9], ["node-9 is not a node"]),
        ("place-basic", 1, [None], ["default/web-0 is left waiting, though there is room for it"]),
        ("place-anti", 2, [0, 0], ["node-0 holds 2 pods of web, at most 1 allowed"]),
        ("place-spread", 3, [0, 1, 3], ["web is spread [2, 1, 0] over the zones"]),
    ],
)
def test_the_checker_judges_placements(name, pods, nodes, found):
    workload = Workload.named(name, pods)
    each = faults(workload.setting[:4] + workload.pods, result_of(nodes))
    assert [fault.partition(":")[0] for fault in each] == found


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, []),
        ({"hourly": 1}, ["the nodes cost 2.0000, the result says 1"]),
        ({"lower_bound": 3}, ["the lower bound is above the cost"]),
        ({"quantity": 2}, ["a packing of roomy miscounts its nodes"]),
        ({"zone": "b"}, ["new: its NodePool does not admit roomy in zone b"]),
        ({"options": ["full"]}, ["new is overcommitted: {'cpu': 100, 'memory': 500, 'pods': 1}"]),
    ],
)
def test_the_checker_judges_purchases(change, found):
    def manifest(kind, name, **spec):
        return {"kind": kind, "metadata": {"name": name, "labels": {}}, "spec": spec}

    [pod] = Workload.named("place-basic", 1).pods
    room, in_a = {"memory": "9000Mi", "pods": "9"}, {"key": ZONE, "operator": "In", "values": ["a"]}
    market = [
        manifest("NodePool", "default", template={"spec": {"requirements": [in_a]}}),
        manifest("DaemonSet", "agent", template=pod),
        manifest("InstanceType", "roomy", price=2, allocatable=room | {"cpu": "200m"}),
        manifest("InstanceType", "full", price=3, allocatable=room | {"cpu": "199m"}),
    ]
    packing = {
        "node_pool": "default",
        "instance_type": "roomy",
        "instance_type_options": change.get("options", []),
        "node_quantity": change.get("quantity", 1),
        "nodes": [{"name": "new", "labels": {ZONE: change.get("zone", "a")}, "pods": ["default/web-0"]}],
    }
    result = result_of([], [packing], change.get("hourly", 2), change.get("lower_bound", 2))
    assert faults([*market, pod], result) == found

"""A refusal says whether evicting pods could end it."""

import re

import pytest

from scheduler.placement.profiles import DEFAULT
from tests.builders import HOST, ZONE, Bench, apart, manifest, near, node, pod, spread, taint

WEB = {"labels": {"app": "web"}}
SOLO = {"group": "solo", "max-per-node": 1}
MOUNTS = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
EXCLUSIVE_VOLUME = [
    manifest("v1", "PersistentVolume", "disk", spec={}),
    manifest(
        "v1",
        "PersistentVolumeClaim",
        "data",
        spec={"volumeName": "disk", "accessModes": ["ReadWriteOncePod"]},
        status={"phase": "Bound"},
    ),
]
# The options of the node, of the pod on it, and of the pod that it refuses.
CASES = {
    "no room": ({}, {"cpu": 4}, {}, True),
    "a port in use": ({}, {"host_ports": [80]}, {"host_ports": [80]}, True),
    "its own anti-affinity": ({}, WEB, apart(HOST, app="web"), True),
    "another's anti-affinity": ({}, apart(HOST, app="web"), WEB, True),
    "a full group": ({}, {"groups": SOLO}, {"groups": SOLO}, True),
    "an excluded group": ({}, {"groups": {"group": "a"}}, {"groups": {"exclude": "a"}}, True),
    "a volume in use": ({}, MOUNTS, MOUNTS, True),
    "a taint": ({"taints": [taint("team")]}, {}, {}, False),
    "a cordon": ({"unschedulable": True}, {}, {}, False),
    "a node selector": ({}, {}, {"nodeSelector": {"rack": "1"}}, False),
    "affinity": ({}, {}, near(HOST, app="web"), False),
    "a required group": ({}, {}, {"groups": {"require": "a"}}, False),
    "a spread's missing label": ({}, {}, spread(ZONE, app="web"), False),
}


def resolvable_reasons(bench):
    """The reasons that the one waiting pod was given, and whether each says that evicting could end it."""
    (waiting,) = bench.state.index.pending
    message = bench.pod("waiting").waiting.message
    given = [
        each for each in DEFAULT.refusals(waiting) if re.search(f"{re.escape(each.reason)}[,.]", message)
    ]
    return {each.reason: each.resolvable for each in given}


@pytest.mark.parametrize("name", CASES)
def test_a_refusal_is_resolvable_only_if_emptying_the_node_ends_it(name):
    machine, resident, refused, resolvable = CASES[name]
    bench = Bench(
        EXCLUSIVE_VOLUME, node("a", **machine), pod("resident", on="a", **resident), pod("waiting", **refused)
    )
    assert list(resolvable_reasons(bench).values()) == [resolvable]
    bench.send(delete=["Pod/resident"])
    assert (bench.pod("waiting").node == "a") == resolvable


def test_a_skew_is_resolvable():
    nodes = [node("a"), node("b", taints=[taint("team")])]
    bench = Bench(nodes, pod("resident", on="a", **WEB), pod("waiting", **WEB, **spread(HOST, app="web")))
    assert {reason for reason, resolvable in resolvable_reasons(bench).items() if resolvable} == {
        "node(s) didn't match pod topology spread constraints"
    }
    bench.send(delete=["Pod/resident"])
    assert bench.pod("waiting").node == "a"

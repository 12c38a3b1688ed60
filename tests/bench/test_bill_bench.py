"""The timelines stay those of the published figures, and their checker finds each fault that it knows."""

import hashlib

import pytest

from bench.check_history import History
from bench.generators import one_per_node, pod_of, pod_spec
from bench.timeline import as_lines, steps_of
from tests import builders as b
from tests.bench.running import bench
from tests.shared import public_data


@pytest.mark.parametrize(
    ("draw", "digest"),
    [(("web", 24, 40), "f1b5e8c7f14f"), (("openb", 48), "67da475086e9"), (("dlrm", 168), "20e14f98535b")],
)
def test_a_timeline_never_changes(draw, digest):
    assert hashlib.sha256(as_lines(steps_of(*draw)).encode()).hexdigest()[:12] == digest


def test_the_benchmark_prints_a_row_for_each_measure():
    public_data("ec2-us-east-1.csv")
    finished, rows = bench("bill", "web-day", "search", "--hours=1", "--size=3", "--nodes=5", "--no-claims")
    assert [row[0].rpartition(": ")[2] for row in rows[1:]] == [
        *("evictions per pod per day", "against the floor", "pod time running", "zone skew"),
        "One search on 5 nodes and 100 pods",
    ], finished.stderr


def checked(stays, *, millicpu=500, rules=None, annotations=None, zone="a"):
    """Pods `a` and `b` live for an hour, in which nodes `x` and `y` of one CPU run."""
    pods = [pod_of(name, "web", pod_spec(millicpu, 1) | (rules or {})) for name in "ab"]
    pods[0]["metadata"] |= {"annotations": annotations} if annotations else {}
    market = [
        b.node_pool(zones=["a"]),
        b.instance_type("small", "1000m", "9Mi", 2, pods="9", labels={"size": "small"}),
        b.manifest("policy/v1", "PodDisruptionBudget", "web", spec={"maxUnavailable": 1}),
    ]
    steps = [{"at": 0, "apply": market + pods, "delete": []}, {"at": 3600, "apply": [], "delete": []}]
    node = {"instance_type": "small", "zone": zone, "launched": 0, "terminated": None}
    history = {
        "nodes": [node | {"name": name} for name in "xy"],
        "stays": [
            {"pod": f"default/{pod}", "node": at, "since": since, "until": until}
            for pod, at, since, until in stays
        ],
    }
    return History(steps, history)


STEADY = [("a", "x", 60, None), ("b", "x", 60, None)]
MOVED = [("a", "x", 60, 100), ("a", "y", 100, None), ("b", "x", 60, None)]


def test_the_checker_bills_a_sound_history():
    assert checked(MOVED).faults() == []
    assert checked(MOVED).figures() == (4, 2, 1, 12, 0.9833, 60, 60, 0)


@pytest.mark.parametrize(
    ("stays", "options", "fault"),
    [
        (STEADY, {"millicpu": 501}, "x holds too much of cpu"),
        (STEADY, {"rules": one_per_node("web")}, "x holds too much of app web"),
        (STEADY, {"zone": "b"}, "does not admit small in zone b"),
        (STEADY[:1], {}, "default/b is left without a node"),
        ([("a", "x", 59, None), STEADY[1]], {}, "at a time when it cannot be"),
        ([*STEADY, ("a", "y", 100, None)], {}, "at a time when it cannot be"),
        (MOVED, {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "may not be disrupted"),
        ([*MOVED[:2], ("b", "x", 60, 129), ("b", "y", 129, None)], {}, "web had 2 pods down"),
    ],
)
def test_the_checker_finds_a_fault(stays, options, fault):
    found = checked(stays, **options).faults()
    assert found and all(fault in each for each in found)

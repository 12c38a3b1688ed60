"""The words for a waiting pod, and how often they are written."""

import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.actuators.binding.notices import Story, clipped, event_name
from bridge.actuators.binding.states import Notice, is_refusal, standing
from bridge.kube.client import KubeError
from models.records import Node, Pod, Waiting
from tests.builders import NOW

FULL = Waiting("0/1 nodes are available: 1 Insufficient cpu.", {"Insufficient cpu": 1})


def reason(node_claims, **fields):
    nodes = {"real": Node("real"), "planned": Node("planned", planned=True), "absent": Node("absent")}
    records = nodes | {"default/p": Pod("default/p", "spec", **{"uid": "u"} | fields)}
    context = SimpleNamespace(
        ledger=SimpleNamespace(get=lambda _, name: records.get(name), held_for={}),
        cluster=SimpleNamespace(get=lambda _, name: None if name == "absent" else {}),
        options=SimpleNamespace(node_claims=node_claims),
        sender=SimpleNamespace(fault=lambda *_: None),
    )
    notice = standing(context, "default/p", "u")
    return notice and notice.reason


@pytest.mark.parametrize("node_claims", [False, True])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({}, None, id="an undecided pod has no news"),
        pytest.param({"node": "real"}, None, id="nor has one that can be bound"),
        pytest.param({"waiting": FULL, "uid": "old"}, None, id="an earlier pod's verdict is not told"),
        pytest.param({"node": "planned"}, "WaitingForNode", id="a planned node is waited for"),
        pytest.param({"node": "absent"}, "WaitingForNode", id="so is one that the cluster lacks"),
        pytest.param({"waiting": Waiting("full", packing=True)}, "WaitingForPacker", id="so is the packer"),
        pytest.param({"waiting": Waiting("down", retry=True)}, "SchedulerError", id="an extender is down"),
    ],
)
def test_no_autoscaler_is_called_for_a_pod_that_needs_none(node_claims, fields, expected):
    assert reason(node_claims, **fields) == expected


def test_a_pod_that_nothing_holds_calls_the_autoscaler_unless_we_buy():
    assert (reason(False, waiting=FULL), reason(True, waiting=FULL)) == ("Unschedulable", "NoNodeFits")


@pytest.mark.parametrize(
    ("status", "message", "refused"),
    [
        pytest.param(0, "no answer", False, id="no answer leaves doubt"),
        pytest.param(504, "Timeout", False, id="so does a timeout"),
        pytest.param(500, "etcdserver: request timed out", False, id="so does one of etcd"),
        pytest.param(500, 'failed calling webhook "x"', True, id="a broken webhook stops the write"),
        pytest.param(403, "forbidden", True, id="so does a denial"),
    ],
)
def test_only_a_sure_refusal_may_free_room(status, message, refused):
    assert is_refusal(KubeError(status, "", message)) is refused


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        pytest.param(lambda _: "the same", 3, id="a verdict that stands is renewed before its event expires"),
        pytest.param(str, 5 + 119, id="one that keeps changing is told five times, then twice a minute"),
    ],
)
def test_notices_in_an_hour(message, expected):
    story, told = Story(0.0), 0
    for second in range(3600):
        notice = Notice("Unschedulable", message(second))
        if story.due(notice) <= second:
            story.record(notice, second)
            told += 1
    assert told == expected
    assert len(story.events) <= 16


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(max_size=40), st.integers(3, 60))
def test_clipped_text_fits_and_keeps_its_beginning(text, limit):
    short = clipped(text, limit)
    assert len(short.encode()) <= limit
    assert short == text if len(text.encode()) <= limit else text.startswith(short.removesuffix("..."))


@pytest.mark.parametrize("joint", [".", "-", "x"])
def test_the_longest_pod_name_gives_a_valid_event_name(joint):
    name = event_name("p" * 229 + joint + "q" * 23, "0a1b2c3d-4e5f", NOW)
    assert len(name) <= 253
    assert re.fullmatch(r"p+x?\.[0-9a-f]{22}", name)

"""Who took a victim's place, and why preemption did not help a pod."""

import pytest

from tasks.maintenance.verifying import breaches
from tasks.replay.replaying import replay
from tests.builders import node, pod, settings
from tests.explain.harness import Recorded


@pytest.mark.parametrize("readiness", ["Assumed", "Reported"])
def test_victim_preemptor_and_waiting_pod(ledger, readiness):
    cluster = Recorded(
        ledger, settings(preemption="First", readiness=readiness), node("a"), pod("low", "4", on="a")
    )

    def summary(name):
        return cluster.explain("pod", f"default/{name}")["summary"]

    cluster.send(pod("urgent", "3", priority=9))
    if readiness == "Reported":
        assert "asked to leave a, so that default/urgent can take its place" in summary("low")
        assert "is waiting: room is held for it on node a" in summary("urgent")
        cluster.send(delete=["Pod/low"])
    assert "It was preempted on a by default/urgent." in summary("low")
    assert "before it was given a node" not in summary("low")
    assert "was placed on a, since it preempted default/low" in summary("urgent")
    cluster.send(pod("peer", "3", priority=9))
    assert "Preemption does not help: 0/1 nodes are available: 1 No preemption victims" in summary("peer")
    assert replay(ledger, "c", cluster.config, None)["differences"] == []
    assert breaches(ledger, "c", cluster.config) == []

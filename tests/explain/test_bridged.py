"""A real cluster's mishaps are explained, and replay and verify pass them."""

from scheduler.config import Config
from tasks.maintenance.verifying import breaches
from tasks.replay.replaying import replay
from tests.builders import node, pod
from tests.explain.harness import Recorded, event_types
from tests.placement.test_real_cluster import bridge, failure, ours


def test_each_step_of_a_troubled_binding_is_explained_and_replayed(database):
    cluster = Recorded(database, bridge(), node("a"), ours("p", "2"), ours("q"))
    cluster.send(failure("p", "a"), ours("stray", labels={"podstow.io/made": "c"}))
    failed = cluster.explain("pod", "default/p")
    assert "could not be carried out, and it will be tried again" in failed["summary"]
    assert (failed["waiting"]["message"], failed["waiting"]["refusal"]) == (
        "Binding to a failed: denied",
        None,
    )
    assert "no longer wants it" in cluster.explain("pod", "default/stray")["summary"]

    cluster.wait(1)
    cluster.send(node("b"), pod("theirs", "3", on="a"), ours("q", on="b"))
    cluster.send(ours("p", "2", on="b"))
    bound = cluster.explain("pod", "default/p")
    assert bound["summary"].startswith("Pod default/p was placed on b")
    assert bound["notes"] == []
    assert {"pod.bind_failed", "pod.retrying", "pod.displaced"} < set(event_types(bound))
    assert "though another node had been chosen" in cluster.explain("pod", "default/q")["summary"]

    cluster.send(delete=["Node/b"])
    assert cluster.explain("pod", "default/p")["node"] == "b"
    report = replay(database, "c", Config(), None)
    assert (report["batches"], report["differences"]) == (6, [])
    assert breaches(database, "c", Config()) == []

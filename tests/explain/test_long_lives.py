"""What was decided long ago is found without reading all that has happened since."""

import pytest

from ledger.store import events
from tasks.explain import sandboxes
from tasks.maintenance.pruning import prune
from tests.builders import node
from tests.sandboxes.harness import pool, sandbox, template


def relabelled(number):
    claim = sandbox("s", ref="*", template=template())
    claim["metadata"]["labels"] = {"turn": str(number)}
    return node("a", labels={"turn": str(number)}), claim


@pytest.fixture
def decoded(monkeypatch):
    """Each event that is looked up by its object."""
    seen, decode = [], events.decode_event
    monkeypatch.setattr(events, "decode_event", lambda raw: seen.append(raw) or decode(raw))
    return seen


def test_an_origin_is_the_same_after_many_more_events(recorded):
    cluster = recorded(node("a", unschedulable=True), pool(size=(1, 1)))
    cluster.send(sandbox("s"))
    cluster.send(node("a"))
    before = cluster.explain("sandbox", "s")["pods"]
    assert [each["origin"] for each in before] == ["awaited"]
    for turn in range(35):
        claim = sandbox("s")
        claim["metadata"]["labels"] = {"turn": str(turn)}
        cluster.send(claim)
    assert cluster.explain("sandbox", "s")["pods"] == before


def test_more_changes_since_the_decision_are_no_more_to_read(recorded, decoded, monkeypatch):
    monkeypatch.setattr(sandboxes, "RECENT_EVENTS", 5)
    cluster = recorded(node("a"), pool(size=(1, 1)))
    cluster.send(delete=["Node/a"])
    cluster.send(node("a"))
    cluster.send(*relabelled(0))
    first, counts = [cluster.explain("node", "a"), cluster.explain("sandbox", "s")], []
    assert [each["decided"]["revision"] for each in first] == [3, 4]
    for turns in (range(1, 35), range(35, 50)):
        for turn in turns:
            cluster.send(*relabelled(turn))
        decoded.clear()
        later = [cluster.explain("node", "a"), cluster.explain("sandbox", "s")]
        counts.append(len(decoded))
        for then, now in zip(first, later, strict=True):
            assert now == then | {key: now[key] for key in ("revision", "timeline", "timeline_cut")}
    assert counts[0] == counts[1] > 0

    prune(cluster.database, ["c"], 6)
    machine, claim = cluster.explain("node", "a"), cluster.explain("sandbox", "s")
    assert (machine["evidence"], claim["evidence"]) == ("pruned", "pruned")
    assert [each["origin"] for each in claim["pods"]] == ["unknown"]

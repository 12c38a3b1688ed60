import pytest

from ledger.audit.paging import NotFound, Pruned
from tasks.maintenance.pruning import prune
from tests.builders import instance_type, node, pod
from tests.explain.harness import Recorded, event_types, ranking
from tests.sandboxes.harness import pool, sandbox


def test_what_was_decided_before_the_oldest_revision_keeps_its_recorded_facts(database):
    market = instance_type("m", "16", "8Gi", 0.2), instance_type("l", "32", "8Gi", 0.5)
    cluster = Recorded(database, node("a", "8"), node("b"), pod("web"), pod("old"), pool(size=(2, 2)))
    cluster.send(*market, pod("big", "16"), pod("huge", "64"), sandbox("s", ref="*"), delete=["Pod/old"])
    bought = cluster.pod("big").node
    subjects = [("pod", "web"), ("pod", "big"), ("pod", "huge"), ("node", bought), ("sandbox", "s")]
    web, _, huge, purchase, claim = (cluster.explain(*each) for each in subjects)
    cluster.send(pod("new"), delete=["Pod/web"])
    new = cluster.explain("pod", "new")
    prune(database, ["c"], cluster.state.revision)

    after = [cluster.explain(*each) for each in (*subjects, ("node", "a"))]
    assert {each["evidence"] for each in after} == {"pruned"}
    assert [each["outcome"] for each in after] == [
        "placed",
        "packed",
        "waiting",
        "bought",
        "chosen",
        "applied",
    ]
    assert ranking(after[0]) == ranking(web) and event_types(after[0]) == ["pod.deleted"]
    assert after[0]["notes"][1] == "It goes back to request r0 from token:ana."
    assert after[1]["purchase"] == after[3]["purchase"]
    assert after[2]["waiting"] == huge["waiting"] | {
        "nearest": None,
        "nearest_now": after[2]["waiting"]["nearest_now"],
    }
    assert after[2]["waiting"]["nearest_now"]["node"] == "a"
    assert after[3]["purchase"] == purchase["purchase"] | {"pods": [], "requests": []}
    assert after[3]["decided"] == purchase["decided"]
    assert [(each["pod"], each["origin"]) for each in after[4]["pods"]] == [
        (claim["pods"][0]["pod"], "unknown")
    ]
    assert cluster.explain("pod", "new") == new
    with pytest.raises(NotFound, match="has been pruned"):
        cluster.explain("pod", "old")
    with pytest.raises(Pruned):
        cluster.explain("pod", "web", 1)

"""Why a pod was moved and what that saved, and why a half-empty node is still there."""

import pytest

from models.disruption import Move
from models.records import Node, Pod
from podstow.cli.output.explanation import explanation_report
from tests.builders import manifest, node, node_pool, pod, selector, settings, workload
from tests.explain.harness import event_types, wasteful

SETTLED = 600


def only(cluster, kind):
    [record] = cluster.state.all(kind).values()
    return record


@pytest.fixture
def printed(capfd):
    def show(explanation):
        explanation_report(explanation, False).show()
        return " ".join(capfd.readouterr().out.split())

    return show


def test_a_moved_pod_and_both_nodes_name_the_move_and_its_saving(ledger, printed):
    cluster = wasteful(ledger)
    old, before = only(cluster, Node).name, cluster.state.revision
    cluster.run(SETTLED)
    new, move, name = only(cluster, Node).name, only(cluster, Move).name, min(cluster.state.all(Pod))
    account = {
        "name": move,
        "reason": "Consolidation",
        "phase": "Done",
        "old": [{"name": old, "instance_type": "large", "price": 0.8}],
        "new": [{"name": new, "instance_type": "small", "price": 0.25}],
        "pods": 2,
        "saving": 0.55,
        "cause": None,
    }
    story = f"Move {move} set out to replace 1 node with 1 to lower the bill, and saves 0.55 an hour."
    cluster.wait(7200)
    assert not cluster.state.all(Move)

    moved = cluster.explain("pod", name)
    assert (moved["outcome"], moved["node"], moved["move"], moved["notes"]) == ("moved", new, account, [])
    assert moved["summary"].endswith(f"It was evicted from {old}. {story}")
    assert event_types(moved)[-2:] == ["pod.evicted", "pod.placed"]
    assert f"{old} (large, " in printed(moved)
    assert cluster.explain("pod", name, at=before)["move"] is None
    for each in (old, new):
        found = cluster.explain("node", each)
        assert (found["move"], found["notes"]) == (account, []) and found["summary"].endswith(story)
    assert cluster.explain("node", old)["staying"] is None
    assert cluster.explain("node", new)["staying"]["obstacle"] == "no saving"


def test_under_reported_an_evicted_pod_and_its_successor_name_each_other(ledger):
    cluster = wasteful(ledger, consolidation="Never")
    old = only(cluster, Node).name
    owner = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "api", "uid": "1", "controller": True}]

    def replica(name, **more):
        made = pod(name, **more)
        made["metadata"]["ownerReferences"] = owner
        return made

    reported = settings(consolidation="Act", readiness="Reported")
    sent = reported, node(old, 8, "32Gi"), replica("a", on=old), replica("b", on=old)
    cluster.send(*sent, delete=["Deployment/web"], pack=False)
    cluster.run(SETTLED)
    assert cluster.explain("node", old)["staying"]["obstacle"] == "under way"
    cluster.send(node(only(cluster, Move).new[0].name, 2, "8Gi"), pack=False)
    assert f"It has been asked to leave {old}." in cluster.explain("pod", "default/a")["summary"]

    cluster.send(replica("c"), delete=["Pod/a"], pack=False)
    assert (
        f"evicted from {old}, and default/c took its place" in cluster.explain("pod", "default/a")["summary"]
    )
    successor = cluster.explain("pod", "default/c")["summary"]
    assert f"It took the place of default/a, which was moved from {old}." in successor
    assert successor.endswith("and will save 0.55 an hour.")

    cluster.send(manifest("podstow.io/v1", "EvictionFailure", "b", spec={"reason": "denied"}), pack=False)
    spared = cluster.explain("pod", "default/b")
    assert "Its eviction was called off." in spared["summary"]
    assert spared["move"]["cause"] == "default/b could not be evicted: denied"
    assert cluster.explain("node", old)["staying"]["obstacle"] == "failed move"


BUDGET = manifest(
    "policy/v1", "PodDisruptionBudget", "web", spec={"selector": selector(app="web"), "minAvailable": 2}
)


@pytest.mark.parametrize(
    ("manifests", "options", "obstacle", "words"),
    [
        ([], {"consolidation": "Never"}, "consolidation", "consolidation: Never"),
        (
            [],
            {"consolidation": "Advise"},
            "consolidation",
            "would empty it, but consolidation is only Advise",
        ),
        ([], {"evictionCost": 100}, "evictionCost", "would save about 0.55 an hour"),
        ([], {"kind": "Job"}, "job", "has not opted in"),
        ([pod("bare")], {}, "no controller", "default/bare has no controller"),
        ([BUDGET], {}, "PodDisruptionBudget", "default/web allows no eviction"),
        ([node_pool(disruption={"budgets": [{"nodes": "0"}]})], {}, "NodePool budget", "allows no node"),
        ([node_pool(disruption={"consolidateAfter": "1h"})], {}, "consolidateAfter", "until 2030-01-01"),
        ([node_pool(limits={"cpu": 8})], {}, "no place", "fit neither"),
        ([workload("Deployment", "web", replicas=8)], {}, "no saving", "8 pods would cost no less"),
    ],
)
def test_a_node_that_stays_says_what_keeps_it(ledger, printed, manifests, options, obstacle, words):
    cluster = wasteful(ledger, *manifests, **options)
    name = only(cluster, Node).name
    cluster.run(SETTLED)
    found = cluster.explain("node", name)
    assert (found["staying"]["obstacle"], found["notes"]) == (obstacle, [])
    assert words in printed(found)


def test_a_node_that_no_search_has_weighed_yet_gives_the_saving_in_view(ledger):
    cluster = wasteful(ledger)
    staying = cluster.explain("node", only(cluster, Node).name)["staying"]
    assert (staying["obstacle"], staying["saving"]) == ("search", 0.55)
    assert 0 < staying["needed"] < 0.55

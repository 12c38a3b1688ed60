"""The moves that `plan --repack` and `plan --consolidation` list for a dump."""

import pytest

from tests import builders as b
from tests.cli.commands import documents, podstow, podstow_json
from tests.packing.test_repack import CATALOG, kept, large, owned, repack, with_metadata

PINNED = {"karpenter.sh/do-not-disrupt": "true"}


def replica(name, on):
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return owned(b.pod(name, on=on, labels={"app": name}), "ReplicaSet", name) | {"status": running}


def fleet(count=2):
    numbers = range(1, count + 1)
    nodes = [large(f"n{each}", labels={"karpenter.sh/nodepool": "default"}) for each in numbers]
    return nodes + [replica(f"p{each}", f"n{each}") for each in numbers]


def budget(app, **spec):
    return b.manifest("policy/v1", "PodDisruptionBudget", app, spec={"selector": b.selector(app=app), **spec})


def retired(result):
    return sorted(node["name"] for move in result["moves"] for node in move["old"])


def test_the_moves_can_be_followed_in_order_and_their_savings_add_up():
    result = repack(fleet(6), large("idle"))
    prices = {f"n{number}": 5 for number in range(1, 7)} | {"idle": 5}
    homes = {f"default/p{number}": f"n{number}" for number in range(1, 7)}
    for move in result["moves"]:
        prices |= {node["name"]: node["price"] for node in move["new"]}
        for pod in move["pods"]:
            assert homes[pod["pod"]] == pod["node"] and pod["target"] in prices
            homes[pod["pod"]] = pod["target"]
        for node in move["old"]:
            del prices[node["name"]]
        assert set(homes.values()) <= set(prices)
    assert sum(prices.values()) == 35 - sum(move["saving"] for move in result["moves"]) <= 5


@pytest.mark.parametrize(
    ("guard", "said"),
    [
        (budget("p1", maxUnavailable=0), "PodDisruptionBudget"),
        (budget("p1", minAvailable=1), "PodDisruptionBudget"),
        (with_metadata(replica("p1", "n1"), annotations=PINNED), "do-not-disrupt"),
        (with_metadata(large("n1"), annotations=PINNED), "do-not-disrupt"),
    ],
)
def test_a_guarded_node_is_neither_moved_nor_counted_as_a_saving(guard, said):
    others = [each for each in fleet() if each["metadata"]["name"] != guard["metadata"]["name"]]
    result = repack(fleet() if guard["kind"] == "PodDisruptionBudget" else others, guard)
    assert retired(result) == ["n2"] and result["repack"]["saving"] == 5
    assert said in result["blocked"]["n1"] and said in kept(result)["n1"]


def test_a_budget_with_room_keeps_nothing():
    assert kept(repack(fleet(), budget("p1", maxUnavailable=1))) == {}


def test_a_node_pool_whose_budget_is_zero_keeps_its_nodes():
    result = repack(fleet(), b.node_pool(disruption={"budgets": [{"nodes": "0"}]}))
    assert (result["moves"], result["repack"]["saving"]) == ([], 0)
    assert "budget of NodePool default" in kept(result)["n1"]


def test_plan_moves_nothing_unless_asked_and_only_advises_under_advise():
    def planned(*options):
        return podstow_json("plan", "-", *options, stdin=documents(*CATALOG, *fleet()))

    assert "moves" not in planned()
    advised, acted = planned("--consolidation=advise"), planned("--consolidation=act")
    assert advised["moves"] == acted["moves"] != [] and advised["evictions"] == []
    moved = {pod["pod"].partition("/")[2]: pod["target"] for move in acted["moves"] for pod in move["pods"]}
    assert b.seats(acted) == moved and len(acted["evictions"]) == len(moved)
    assert planned("--consolidation=act", "--eviction-cost=100000")["moves"] == []


def test_the_report_lists_the_moves_and_what_blocks_others():
    dump = documents(*CATALOG, *fleet(), budget("p1", maxUnavailable=0))
    shown = podstow("plan", "-", "--repack", stdin=dump).stdout
    assert "Moves, in order" in shown and "Nodes that no move may empty" in shown

"""Whatever is bought, each pod passed the plain rules at the moment that it landed."""

import random

import pytest

from models.records import InstanceType, Node, Packing, Pod
from tests import plain_rules
from tests.builders import Bench, messages, seats, settings
from tests.generated import random_market, random_nodes, random_pods


@pytest.mark.parametrize("packer", ["classic", "cost"])
@pytest.mark.parametrize("seed", range(30))
def test_no_rule_is_broken_and_every_pod_has_one_outcome(seed, packer):
    rng = random.Random(seed)
    bench = Bench(settings(packer=packer), random_market(rng), random_nodes(rng, rng.choice([0, 2])))
    result = bench.send(random_pods(rng, 30, odds=0.1))
    state, nodes, placed = bench.state, {}, []
    for event in (event for decided in bench.plans for event in decided.events):
        if event.kind == "Node":
            nodes[event.name] = event.record
        elif event.type in ("pod.placed", "pod.packed"):
            spec, node = state.specs[event.record.spec], nodes[event.record.node]
            assert plain_rules.reasons(spec, node, list(nodes.values()), placed) == []
            placed.append((spec, node))
    assert [fault for decided in bench.plans for fault in decided.faults] == []
    assert sorted([*seats(result), *messages(result)]) == sorted(
        name.partition("/")[2] for name in state.all(Pod)
    )
    assert all(
        "No node can be bought: " in text and not text.endswith(": .") for text in messages(result).values()
    )

    for node in (node for node in state.all(Node).values() if node.purchase):
        here = [spec for spec, at in placed if at.name == node.name]
        assert here, f"{node.name} was bought for nothing"
        for option in state.all(Packing)[node.purchase.packing].options:
            for resource, size in state.all(InstanceType)[option].allocatable.items():
                assert sum((spec.requests | {"pods": 1}).get(resource, 0) for spec in here) <= size

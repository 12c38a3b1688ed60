"""The fast engine gives what the plain rules give, decision by decision."""

import random
from collections import Counter

import pytest

from models.batches import Snapshot
from models.records import Node, Pod, Service
from scheduler.state import ClusterState
from tests import plain_rules
from tests.builders import Bench, changes, service
from tests.generated import random_market, random_nodes, random_pods


def seated(state, pods):
    nodes = state.all(Node)
    return [(state.specs[pod.spec], nodes[pod.node]) for pod in pods if pod.node in nodes]


def check_decision(state, pod, placed):
    spec, nodes = state.specs[pod.spec], list(state.all(Node).values())
    feasible = [node for node in nodes if not plain_rules.reasons(spec, node, nodes, placed)]
    in_service = spec.namespace == "default" and spec.labels["app"] == "web"
    totals = plain_rules.totals(
        spec, feasible, nodes, placed, in_service and state.all(Service)["default/web"].selector
    )
    ranked = sorted(
        feasible, key=lambda n: (-plain_rules.group_score(spec, n, placed), -totals[n.name], n.name)
    )
    expected = [(node.name, totals[node.name]) for node in ranked] + [(None, None)]
    decision = pod.decision
    assert [(pod.node, decision.score), (decision.runner_up, decision.runner_up_score)] == expected[:2]
    assert sum(decision.removed.values()) == len(nodes) - len(feasible)


def refusals(state, pod):
    nodes, placed = list(state.all(Node).values()), seated(state, state.all(Pod).values())
    return [plain_rules.reasons(state.specs[pod.spec], node, nodes, placed) for node in nodes]


def random_request(rng, state, round_number):
    doomed = [f"Pod/{name}" for name in sorted(state.all(Pod)) if rng.random() < 0.15]
    doomed += [f"Node/{name}" for name in sorted(state.all(Node)) if rng.random() < 0.04]
    new_nodes = random_nodes(rng, rng.choice([0, 0, 1]) if round_number else 7, f"n{round_number}-")
    new_pods = random_pods(rng, rng.choice([0, 3, 20]) if round_number else 25, f"p{round_number}-")
    return changes(new_nodes, new_pods, service("web", app="web"), delete=doomed)


@pytest.mark.parametrize("seed", range(80))
def test_every_decision_and_every_wait(seed):
    rng, bench = random.Random(seed), Bench()
    state = bench.state
    for round_number in range(4):
        events = bench.decide(random_request(rng, state, round_number)).events
        landed = {event.name: event.record for event in events if event.type == "pod.placed"}
        placed = seated(state, (pod for pod in state.all(Pod).values() if pod.name not in landed))
        for pod in landed.values():
            check_decision(state, pod, placed)
            placed += seated(state, [pod])
        for pod in state.all(Pod).values():
            if pod.node is None:
                assert all(refusals(state, pod)), f"{pod.name} waits, though a node would take it"
        if round_number == 0:
            for pod in (pod for pod in state.all(Pod).values() if pod.waiting):
                assert pod.waiting.reasons == Counter(each for some in refusals(state, pod) for each in some)


@pytest.mark.parametrize("seed", range(10))
def test_a_state_loaded_afresh_decides_the_same_as_one_that_was_kept(seed):
    rng = random.Random(seed)
    kept = Bench(random_market(rng))
    for round_number in range(4):
        records = kept.state.records()
        rng.shuffle(records)
        fresh = Bench()
        fresh.state = ClusterState(
            Snapshot(kept.state.revision, kept.state.counters, tuple(records), kept.state.specs)
        )
        fresh.outcomes, so_far = dict(kept.outcomes), len(kept.plans)
        request = random_request(rng, kept.state, round_number)
        for bench in (kept, fresh):
            bench.decide(request)
            bench.pack()
        assert fresh.plans == kept.plans[so_far:]

"""The soak's referee notices each thing that it is there for."""

import pytest

from bench.soak.referee import Referee, Rule

READY = {"type": "Ready", "status": "True"}
EVICTED = {"type": "DisruptionTarget", "status": "True"}
TYPE = {"node.kubernetes.io/instance-type": "m4"}


def thing(name, labels, spec=None, status=None, **metadata):
    metadata = {"name": name, "uid": name, "labels": labels} | metadata
    return {"metadata": metadata, "spec": spec or {}, "status": status or {}}


def pod(number, node="a", *conditions, **metadata):
    status = {"conditions": [READY, *conditions]}
    return thing(f"api-{number}", {"app": "api"}, {"nodeName": node}, status, **metadata)


def claim(name, planned):
    return thing(name, TYPE | {"podstow.io/planned-node": planned}, status={"nodeName": name})


def evict(referee, number, node):
    referee.see("Pod", pod(number, node, EVICTED, deletionTimestamp="now"))


def broken(referee):
    return [rule for rule, _ in referee.breaches]


@pytest.fixture
def referee():
    """Five pods, of which three must stay, on two nodes that hold three each."""
    referee = Referee()
    referee.see_all("NodeClaim", [claim(name, name) for name in "ab"])
    referee.see_all("Node", [thing(name, TYPE) for name in "ab"])
    referee.see_all("Pod", [pod(number, node) for number, node in enumerate("aaabb")])
    assert (broken(referee), list(referee.loose_ends({"api": 5})), referee.hourly_price()) == ([], [], 0.384)
    return referee


def test_one_eviction_too_many_breaks_a_budget_even_during_a_rollout(referee):
    referee.shrinking.add("api")
    evict(referee, 0, "a")
    evict(referee, 1, "a")
    assert broken(referee) == []
    evict(referee, 2, "a")
    assert broken(referee) == [Rule.BUDGETS]


@pytest.mark.parametrize(("shrinking", "expected"), [(set(), [Rule.BUDGETS]), ({"api"}, [])])
def test_only_a_users_change_excuses_deletions_in_a_gap(referee, shrinking, expected):
    referee.shrinking = shrinking
    referee.see_all("Pod", [pod(0), pod(1)])
    assert broken(referee) == expected


@pytest.mark.parametrize(("drained", "expected"), [(set(), [Rule.BUDGETS]), ({"a"}, [])])
def test_podstow_may_drain_one_node_at_a_time(referee, drained, expected):
    referee.drained = drained
    evict(referee, 0, "a")
    evict(referee, 3, "b")
    assert broken(referee) == expected


def test_an_overfilled_node(referee):
    referee.see("Pod", pod(5, "a"))
    assert broken(referee) == [Rule.ROOM]


@pytest.mark.parametrize("planned", ["a", ""])
def test_a_second_claim_is_bought_twice_and_then_leaked(referee, planned):
    referee.see("NodeClaim", claim("c", planned))
    assert broken(referee) == [Rule.ONCE]
    assert [rule for rule, _ in referee.loose_ends({"api": 5})] == [Rule.LEAKS]


def test_a_missing_pod_and_a_taint_that_was_left(referee):
    referee.see("Node", thing("a", TYPE, {"taints": [{"key": "podstow.io/moving"}]}))
    assert [rule for rule, _ in referee.loose_ends({"api": 6})] == [Rule.RUNNING, Rule.LEAKS]

"""The writer's check of a proposal that was made on an older snapshot."""

import pytest
from msgspec.structs import replace

from models.records import Node, Packing
from tests.builders import (
    HOST,
    Bench,
    changes,
    instance_type,
    messages,
    near,
    node,
    node_pool,
    pod,
    pods,
    seats,
    settings,
)

TYPES = [instance_type("small", 2, "8Gi", 1), instance_type("large", 8, "32Gi", 3)]


def waiting(*manifests):
    bench = Bench(settings(packer="classic"), TYPES)
    assert bench.submit(*manifests, pack=False).status == "packing"
    return bench


def types_bought(bench):
    return [each.purchase.instance_type for each in bench.state.all(Node).values() if each.purchase]


def test_a_node_shrinks_when_its_pods_no_longer_wait():
    bench = waiting(pods("p", 6))
    proposal = bench.propose()
    bench.send(node("arrived", 4), pack=False)
    bench.decide(proposal=proposal)
    assert types_bought(bench) == ["small"]
    assert len(seats(bench.outcomes["r1"].result)) == 6


def test_a_proposal_that_comes_twice_buys_once():
    bench = waiting(pods("p", 6))
    proposal = bench.propose()
    bench.decide(proposal=proposal)
    assert bench.decide(proposal=proposal).events == []


def test_a_pod_that_grew_since_the_snapshot_is_packed_afresh():
    bench = waiting(pod("p"))
    proposal = bench.propose()
    bench.submit(pod("p", 5), pack=False)
    bench.decide(proposal=proposal)
    bench.pack()
    assert types_bought(bench) == ["large"]


def test_a_refusal_is_dropped_when_the_catalog_has_changed_since():
    bench = waiting(pod("p", 20))
    proposal = bench.propose()
    bench.send(instance_type("huge", 32, "64Gi", 9), pack=False)
    bench.decide(proposal=proposal)
    bench.pack()
    assert types_bought(bench) == ["huge"]


def test_a_refused_pod_is_bought_for_when_a_type_for_it_appears():
    bench = Bench(TYPES, pod("p", 20))
    bench.send(instance_type("huge", 32, "64Gi", 9))
    assert bench.pod("p").node is not None


def test_an_overfull_plan_on_an_unchanged_cluster_is_a_fault_and_not_a_loop():
    bench = waiting(pod("p", 5))
    proposal = bench.propose()
    decided = bench.decide(
        proposal=replace(proposal, nodes=(replace(proposal.nodes[0], instance_type="small"),))
    )
    assert (types_bought(bench), decided.pack_at, len(decided.faults)) == ([], None, 1)
    assert "failed the final check" in messages(bench.outcomes["r1"].result)["p"]


def test_later_pods_fill_a_planned_node_and_its_options_follow():
    types = [instance_type("cheap", 4, "8Gi", 1), instance_type("slim", 2, "8Gi", 2)]
    bench = Bench(settings(packer="classic"), types, pod("first"))
    (packing,) = bench.state.all(Packing).values()
    assert packing.options == ("cheap", "slim")
    result = bench.send(pod("second", 2))
    assert (result["packings"], seats(result)) == ([], {"second": bench.pod("first").node})
    assert bench.state.all(Packing)[packing.name].options == ("cheap",)


def test_the_window_closes_after_quiet_or_at_its_longest():
    bench = waiting(pod("p"))
    opened = bench.now
    assert (bench.plans[-1].pack_at - opened).total_seconds() == 1
    bench.wait(9.5)
    bench.submit(pod("q"), pack=False)
    assert (bench.plans[-1].pack_at - opened).total_seconds() == 10


@pytest.mark.parametrize(("cpu", "cause"), [(9, "large, lacks 1 cpu"), (8, "limits cpu to 4")])
def test_a_refusal_that_still_holds_is_given_although_the_cluster_has_changed(cpu, cause):
    bench = waiting(node("n", 1), node_pool(limits={"cpu": 4}), pod("big", cpu))
    proposal = bench.propose()
    bench.submit(node("n", 1, labels={"changed": "yes"}), pack=False)
    bench.decide(proposal=proposal)
    assert cause in messages(bench.outcomes["r1"].result)["big"]


def test_a_bought_node_counts_against_its_pools_limit_when_reported_without_the_pool_label():
    bench = Bench(TYPES, node_pool(limits={"cpu": 2}), pod("first", 2))
    bench.send(node(bench.pod("first").node, 2))
    assert "limits cpu to 2, 0 is left" in messages(bench.send(pod("second", 2)))["second"]


def test_a_request_ends_with_its_refusal_even_if_the_same_batch_sends_the_pod_back_to_the_packer():
    bench = waiting(pod("follower", **near(HOST, app="db")))
    plan = bench.decide(changes(pod("db", labels={"app": "db"})), proposal=bench.propose())
    assert "must share a node" in messages(plan.outcomes["r1"].result)["follower"]
    assert bench.pod("follower").waiting.packing


def change_during_the_solve(bench, *manifests, in_the_same_batch):
    proposal = bench.propose()
    if in_the_same_batch:
        bench.decide(changes(*manifests), proposal=proposal)
    else:
        bench.submit(*manifests, pack=False)
        bench.decide(proposal=proposal)
    bench.pack()


EITHER_WAY = pytest.mark.parametrize("in_the_same_batch", [False, True])


@EITHER_WAY
@pytest.mark.parametrize("packer", ["cost", "classic"])
@pytest.mark.parametrize(
    ("low", "limit"),
    [
        pytest.param([pod("low", 8)], 8, id="like nodes"),
        pytest.param([pod("low", 6), pod("lower", 1)], 2, id="its node is now too large"),
        pytest.param(pods("low", 3, 8), 9, id="many"),
    ],
)
def test_the_higher_priority_gets_what_is_left_when_a_limit_tightens(low, limit, packer, in_the_same_batch):
    bench = waiting(settings(packer=packer), low, pod("high", 2, priority=10))
    change_during_the_solve(bench, node_pool(limits={"cpu": limit}), in_the_same_batch=in_the_same_batch)
    assert bench.pod("high").node is not None
    assert sum(each.allocatable["cpu"] for each in bench.state.all(Node).values()) <= 1000 * limit


@EITHER_WAY
@pytest.mark.parametrize(
    ("repriced", "bought"),
    [
        (instance_type("small", 2, "8Gi", 0.25), ("small", 0.25)),
        (instance_type("small", 2, "8Gi", 5), ("large", 3)),
        (instance_type("large", 8, "32Gi", 0.5), ("large", 0.5)),
    ],
)
def test_a_purchase_is_at_todays_price_and_keeps_no_bound_from_the_old(repriced, bought, in_the_same_batch):
    bench = waiting(settings(packer="cost"), pod("p", 2))
    change_during_the_solve(bench, repriced, in_the_same_batch=in_the_same_batch)
    (packing,) = bench.state.all(Packing).values()
    assert (packing.instance_type, packing.price, packing.lower_bound) == (*bought, None)
    assert list(packing.option_prices) == sorted(packing.option_prices)


def test_a_bound_outlasts_a_change_that_leaves_the_prices_alone():
    bench = waiting(settings(packer="cost"), pod("p", 2))
    change_during_the_solve(bench, node("tiny", "1m"), in_the_same_batch=False)
    assert bench.outcomes["r1"].result["cost"] == {"hourly": 1, "lower_bound": 1}


@pytest.mark.parametrize(("limit", "bought"), [(16, ["large", "large"]), (15, [])])
def test_a_group_is_bought_whole_or_not_at_all(limit, bought):
    bench = waiting(pods("p", 2, 8))
    proposal = bench.propose()
    together = replace(proposal, nodes=tuple(replace(each, group="pair") for each in proposal.nodes))
    bench.submit(node_pool(limits={"cpu": limit}), pack=False)
    bench.decide(proposal=together)
    assert types_bought(bench) == bought

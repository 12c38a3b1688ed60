import pytest

from models.batches import Event
from models.records import Pod
from scheduler.invariants import InvariantChecker
from scheduler.placement.quotas import Shares
from tests.builders import (
    Bench,
    changes,
    elastic_quota,
    messages,
    node,
    node_pool,
    plan,
    pod,
    pods,
    resource_quota,
    seats,
)
from tests.disruption.harness import HOUR, MINUTE, pod_budget, wasteful
from tests.quotas.harness import LARGE, SMALL, Teams, deployment

HALVES = [elastic_quota("a", 4), elastic_quota("b", 4)]
READINESSES = pytest.mark.parametrize("readiness", ["Assumed", "Reported"])


def test_a_team_borrows_up_to_its_max_and_nothing_is_bought_past_that():
    teams = Teams(SMALL, elastic_quota("a", 2, 6), elastic_quota("b", 8), deployment("a", 20))
    assert (teams.placed["a"], teams.fleet) == (6, ["small"] * 3)
    assert set(teams.held.values()) == {"ElasticQuota a/team holds it back: it would pass the max of 6 cpu."}
    assert (teams.use("a").borrowed, teams.use("a").held_back) == ({"cpu": 4000}, 14)


def test_only_unused_minimums_are_lent_and_other_namespaces_are_free():
    teams = Teams(SMALL, HALVES, deployment("b", 1), deployment("a", 20), deployment("free", 10))
    assert teams.placed == {"a": 7, "b": 1, "free": 10}
    assert "other teams have too little to lend" in min(teams.held.values())


@pytest.mark.parametrize(
    ("most", "words"), [(8, "its max does not name memory"), (None, "no ElasticQuota's min has any memory")]
)
def test_a_resource_that_a_quota_leaves_out_is_named(most, words):
    assert words in messages(plan(SMALL, elastic_quota("default", 4, most), pod("p", "1", "1Gi")))["p"]


def test_without_preemption_lent_quota_comes_back_as_borrowers_end():
    borrowers = pods("x", 10, namespace="a")
    teams = Teams(node("n", "64"), HALVES, borrowers)
    teams.send(pod("owner", "3", namespace="b"))
    assert "within the min of 4 cpu, but other teams have borrowed that" in teams.held["b/owner"]
    for each in range(3):  # the team's own small pods do not take what comes free
        teams.send(delete=[f"Pod/a/x-{each}"])
    assert (teams.placed, teams.evicted) == ({"a": 5, "b": 1}, [])


@pytest.mark.parametrize(
    "room", [[node("n", "6")], [SMALL, node_pool(limits={"cpu": "6"})]], ids=["node", "limit"]
)
def test_scarce_room_goes_to_the_team_that_is_furthest_below_its_minimum(room):
    quotas = elastic_quota("a", 10), elastic_quota("b", 20)
    assert Teams(*room, *quotas, deployment("a", 9), deployment("b", 9)).placed == {"a": 2, "b": 4}


def test_priority_comes_before_the_share_also_for_a_pod_that_needs_a_new_node():
    urgent = pod("urgent", "4", namespace="a", priority=9)
    teams = Teams(LARGE, node("n", "3"), elastic_quota("a", 4), pods("p", 3, namespace="a"), urgent)
    assert [each.name for each in teams.pods() if each.node] == ["a/urgent"]


def test_pods_that_no_node_takes_leave_their_quota_to_others():
    teams = Teams(SMALL, elastic_quota("a", 4), deployment("a", 50, "4", "huge"), deployment("a", 4))
    assert teams.placed == {"a": 4}
    teams.send(deployment("a", 0))
    assert teams.held == {}
    assert all("No node can be bought" in each.waiting.message for each in teams.pods())


def test_a_quota_that_is_lowered_while_the_packer_works_is_not_passed():
    bench = Bench()
    bench.send(SMALL, elastic_quota("a", 8), deployment("a", 8), pack=False)
    bench.decide(changes(elastic_quota("a", 2), LARGE), proposal=bench.propose())
    bench.pack()
    assert sum(bool(each.node) for each in bench.state.all(Pod).values()) == 2


def test_a_pod_behind_kueues_gate_takes_no_quota_until_the_gate_is_lifted():
    gated = pod("job", "4", namespace="a", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    teams = Teams(SMALL, LARGE, elastic_quota("a", 4), gated, pod("other", namespace="a"), preemption="First")
    assert "scheduling gates" in teams.pod("a/job").waiting.message
    assert teams.fleet == ["small"]
    teams.send(pod("job", "4", namespace="a"), delete=["Pod/a/other"])
    assert teams.pod("a/job").node


def test_held_pods_cost_other_requests_nothing(monkeypatch):
    sizes = [pod(f"p-{each}", f"{1000 + each}m", namespace=name) for each in range(100) for name in "ar"]
    bench = Bench(node("n", "64"), elastic_quota("a", 2), resource_quota({"pods": 1}, namespace="r"), sizes)
    asked = []
    monkeypatch.setattr(Shares, "refusal", lambda *_, **__: asked.append(1))
    bench.send(node("m"), pod("outsider"))
    bench.send(delete=["Pod/outsider"])
    assert (asked, bench.state.index.pending, [len(each.events) for each in bench.plans[-2:]]) == (
        [],
        {},
        [2, 1],
    )


@READINESSES
def test_a_team_at_its_max_can_still_be_moved(readiness):
    cloud = wasteful(readiness, elastic_quota("default", 2, 2), pod("older"))
    cloud.run(HOUR)
    assert (cloud.fleet, [each.name for each in cloud.pods() if not each.node]) == (
        ["small"],
        ["default/older"],
    )


@READINESSES
@pytest.mark.parametrize("cpus", ["8", "64"], ids=["full", "roomy"])
def test_preemption_takes_back_what_was_lent_whatever_the_priority(readiness, cpus):
    teams = Teams(
        node("n", cpus), HALVES, deployment("a", 8, priority=9), readiness=readiness, preemption="First"
    )
    teams.run(MINUTE)
    result = teams.send(deployment("b", 6))
    teams.run(HOUR)
    assert (teams.placed, len(teams.evicted), len(result["evictions"])) == ({"a": 4, "b": 4}, 4, 4)


@READINESSES
@pytest.mark.parametrize("setting", ["LastResort", "First"])
def test_a_node_is_bought_for_an_owner_that_no_borrowers_node_holds(readiness, setting):
    teams = Teams(SMALL, LARGE, HALVES, deployment("a", 8), readiness=readiness, preemption=setting)
    teams.run(5 * MINUTE)
    assert teams.fleet == ["small"] * 4
    teams.send(pod("wide", "3", namespace="b"))
    teams.run(HOUR)
    assert (teams.placed, len(teams.evicted)) == ({"a": 5, "b": 1}, 3)


def test_nobody_is_evicted_for_an_owner_that_could_not_run():
    teams = Teams(SMALL, HALVES, deployment("a", 8), preemption="First")
    teams.send(pod("wide", "3", namespace="b"), pod("meek", namespace="b", preemptionPolicy="Never"))
    assert (teams.placed, teams.evicted) == ({"a": 8}, [])


def test_priority_evicts_within_a_team_and_never_across_teams():
    teams = Teams(node("n", "8"), HALVES, deployment("a", 4), deployment("b", 4), preemption="First")
    teams.send(pod("urgent", namespace="a", priority=9), pod("outsider", priority=9))
    assert [(each.name[:5], each.detail["for"]) for each in teams.evicted] == [("a/app", "a/urgent")]


def test_a_borrower_that_a_budget_guards_goes_last():
    lent = deployment("a", 4, name="free"), deployment("a", 4, name="web")
    teams = Teams(
        node("n", "64"), HALVES, *lent, pod_budget(namespace="a", maxUnavailable=0), preemption="First"
    )
    teams.send(deployment("b", 2))
    assert [each.name[:6] for each in teams.evicted] == ["a/free"] * 2


def test_only_the_first_of_two_quotas_in_a_namespace_counts():
    second = elastic_quota("default", 9) | {"metadata": {"name": "zoo"}}
    result = plan(node("n"), second, elastic_quota("default", 1), pods("p", 2))
    assert len(seats(result)) == 1
    assert "only default/team counts" in result["warnings"][0]


@pytest.mark.parametrize(
    ("quota", "breach"),
    [
        (elastic_quota("default", 9, 1), "ElasticQuota default/team to 2000 cpu, past its max of 1000"),
        (elastic_quota("default", 1), "all ElasticQuotas to 2000 cpu, past their min of 1000"),
    ],
)
def test_verify_finds_a_placement_past_a_quota(quota, breach):
    bench = Bench(node("n"), pods("p", 2))
    checker, [record] = InvariantChecker(bench.state.specs, lambda _: True), changes(quota).apply
    events = Event("applied", record.kind, record.name, record), *bench.plans[0].events
    assert [each for event in events for each in checker.see(event)] == [f"pod default/p-1 took {breach}"]

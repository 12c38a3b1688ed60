"""A gang that its quota holds back holds nothing."""

import pytest

from models.records import Pod
from tests.builders import Bench, elastic_quota, instance_type, node_pool, pod, pods, resource_quota
from tests.disruption.harness import HOUR, MINUTE
from tests.gangs.harness import Site, job, members, pod_group
from tests.gangs.test_over_time import BOTH, SMALL, fail, stream
from tests.gangs.test_planning import nodes
from tests.quotas.harness import deployment


@pytest.mark.parametrize("room", [nodes(3), SMALL])
@pytest.mark.parametrize(
    "quota", [lambda cpu: resource_quota({"cpu": cpu}), lambda cpu: elastic_quota("default", 12, cpu)]
)
def test_it_holds_nothing_and_names_the_quota_until_that_allows_all_of_it(room, quota):
    site = Site(room, quota(8), job("g", 3))
    site.run(MINUTE)
    assert not (site.nodes or site.placed())
    assert all(f"{quota(8)['kind']} default/" in each.waiting.message for each in site.pods())
    site.send(quota(12))
    site.run(2 * MINUTE)
    assert len(site.placed()) == 3


def test_members_above_the_minimum_stop_at_the_quota():
    site = Site(SMALL, elastic_quota("default", 12), pod_group("g", 2), members("g", 4))
    site.run(2 * MINUTE)
    assert len(site.placed()) == 3 and "ElasticQuota default/team" in site.told("g-3")


@BOTH
def test_it_takes_back_what_its_team_has_lent(readiness):
    teams = elastic_quota("default", 8), elastic_quota("other", 4)
    site = Site(
        nodes(3), *teams, pods("b", 3, "4", namespace="other"), readiness=readiness, preemption="LastResort"
    )
    site.run(MINUTE)
    site.send(job("g", 2))
    site.run(MINUTE)
    assert (len(site.placed("g")), len(site.placed("b"))) == (2, 1)


def test_a_borrowing_gang_is_not_split_for_its_quota():
    teams = elastic_quota("default", 0), elastic_quota("other", 12)
    site = Site(nodes(5), *teams, job("g", 3), readiness="Assumed", preemption="LastResort")
    site.send(pod("owner", "4", namespace="other"))
    assert (len(site.placed("owner")), site.placed("g")) == (1, [])


def lending(*room, readiness="Reported", mode="LastResort"):
    """The other team runs five pods, one of them on quota that it has borrowed."""
    teams = elastic_quota("default", 16), elastic_quota("other", 16)
    site = Site(*room, *teams, pods("b", 5, "4", namespace="other"), readiness=readiness, preemption=mode)
    site.run(2 * MINUTE)
    return site


@BOTH
@pytest.mark.parametrize(
    ("room", "mode"),
    [
        (SMALL, "LastResort"),
        (nodes(9), "First"),
        (nodes(8), "LastResort"),
        ([SMALL, node_pool(limits={"cpu": 32})], "First"),
    ],
)
def test_it_takes_back_only_what_was_lent_and_finds_or_buys_the_rest(room, mode, readiness):
    site = lending(room, readiness=readiness, mode=mode)
    site.send(job("g", 4))
    site.run(3 * MINUTE)
    assert (len(site.placed("g")), len(site.evicted), site.held) == (4, 1, [])


def test_nobody_is_evicted_for_quota_that_it_could_not_use():
    site = lending(SMALL, node_pool(limits={"cpu": 28}))
    site.send(job("g", 4))
    site.run(3 * MINUTE)
    assert (site.evicted, len(site.nodes)) == ([], 5) and "would lack nodes even with" in site.told("g")
    site.send(node_pool(limits={"cpu": 32}))
    site.run(3 * MINUTE)
    assert (len(site.placed("g")), len(site.evicted)) == (4, 1)


def test_it_evicts_no_other_team_in_order_to_borrow():
    site = lending(SMALL, elastic_quota("idle", 4), pods("more", 1, "4", namespace="other"))
    site.send(job("g", 5))
    site.run(3 * MINUTE)
    assert site.evicted == [] and "hold enough quota" in site.told("g")


def test_borrowers_are_not_evicted_again_each_time_that_its_launches_fail():
    borrowers = deployment("other", 5, "4")
    teams = elastic_quota("default", 16), elastic_quota("other", 16)
    site = Site(nodes(5), SMALL, *teams, borrowers, preemption="LastResort")
    site.run(MINUTE)
    site.stalled.add("arrive")
    site.send(job("g", 4))
    fail(site, site.nodes[0])
    site.run(HOUR)
    assert len(site.events("gang.given_back")) > 2 and len(site.evicted) == 1


@pytest.mark.parametrize("room", [nodes(8), SMALL])
@pytest.mark.parametrize(("namespace", "priority"), [("default", 0), ("other", 0), ("other", 9)])
def test_a_stream_of_small_pods_does_not_starve_it_of_quota(room, namespace, priority):
    site = Site(room, elastic_quota("default", 16), elastic_quota("other", 0), readiness="Assumed")
    assert stream(site, 20, namespace=namespace, priority=priority) is not None
    site.send(delete=["Job/g"])
    site.run(MINUTE)
    assert site.placed("small")


def test_no_quota_is_kept_for_a_gang_that_no_nodes_would_hold():
    site = Site(nodes(3), elastic_quota("default", 16), readiness="Assumed")
    assert stream(site, 10) is None and not site.events("gang.reserved")


def teams_job(namespace, size):
    found = job("g", size)
    found["metadata"]["namespace"] = namespace
    return found


@pytest.mark.parametrize("behind", [teams_job("b", 2), pods("g", 2, "4", namespace="b")])
@pytest.mark.parametrize("ahead", [teams_job("a", 2), pods("g", 2, "4", namespace="a")])
def test_scarce_room_goes_to_the_team_that_is_furthest_below_its_minimum(ahead, behind):
    running = pods("r", 2, "4", namespace="a"), pods("x", 2, "4")
    site = Site(nodes(4), elastic_quota("a", 16), elastic_quota("b", 16), *running, readiness="Assumed")
    site.send(ahead)
    site.send(behind)
    site.send(delete=["Pod/x-0", "Pod/x-1"])
    assert [each.name[0] for each in site.placed("g")] == ["b", "b"]


def test_so_does_what_a_limit_leaves():
    teams = elastic_quota("a", 16), elastic_quota("b", 16)
    site = Site(SMALL, node_pool(limits={"cpu": 16}), *teams, pods("r", 2, "4", namespace="a"))
    site.run(2 * MINUTE)
    site.send(teams_job("a", 2), teams_job("b", 2))
    site.run(2 * MINUTE)
    assert [each.name[0] for each in site.placed("g")] == ["b", "b"]


def test_a_borrowing_gang_and_an_owner_who_comes_later_do_not_keep_the_packer_busy():
    teams = elastic_quota("a", 6), elastic_quota("b", 6)
    cluster = Bench(instance_type("any", 4, "16Gi", 1), *teams, pods("r", 1, "4", namespace="b"))
    cluster.send(teams_job("a", 2), pack=False)
    cluster.send(pod("owner", "1", namespace="b"))
    assert len(cluster.plans) < 8 and {each.status for each in cluster.outcomes.values()} == {"done"}
    assert "other teams have borrowed that" in cluster.pod("b/owner").waiting.message


def test_a_gang_that_is_with_the_packer_again_keeps_the_quota_of_all_its_members():
    """After a refusal, only its first member is marked as waiting for the packer."""
    teams = elastic_quota("a", 0), elastic_quota("b", 12)
    cluster = Bench(instance_type("any", 12, "48Gi", 1), node_pool(limits={"cpu": 4}), *teams)
    cluster.send(teams_job("a", 3))
    cluster.send(node_pool(limits={"cpu": 12}), pack=False)
    cluster.send(pod("owner", "12", namespace="b"))
    assert [each.name[0] for each in cluster.state.all(Pod).values() if each.node] == ["a"] * 3
    assert "other teams have borrowed that" in cluster.pod("b/owner").waiting.message

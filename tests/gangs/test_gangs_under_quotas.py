"""A gang that its quota holds back holds nothing."""

import pytest

from tests.builders import elastic_quota, pod, pods, resource_quota
from tests.disruption.harness import MINUTE
from tests.gangs.harness import Site, job, members, pod_group
from tests.gangs.test_over_time import BOTH, SMALL
from tests.gangs.test_planning import nodes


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

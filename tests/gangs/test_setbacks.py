"""What a gang costs, and whom it evicts, when things go wrong between its purchase and its start."""

import pytest

from tests.builders import node_pool, pod, pods
from tests.disruption.harness import HOUR, MINUTE, own
from tests.gangs.harness import Site, job, members, pod_group
from tests.gangs.test_over_time import DEARER, NEVER_RELEASED, SMALL, arrive, fail, starting
from tests.gangs.test_planning import nodes


def half_started(*manifests, **spec):
    """Two of three nodes have arrived."""
    site = starting(SMALL, *manifests, **spec)
    for each in site.nodes[:2]:
        arrive(site, each)
    return site


@pytest.mark.parametrize("deleted", [["Pod/g-0"], ["Pod/g-2"], ["Pod/g-0", "Pod/g-1", "Pod/g-2"]])
def test_nodes_that_have_arrived_go_too_when_members_are_deleted(deleted):
    site = half_started(NEVER_RELEASED, pod_group("g", 3), members("g", 3))
    site.send(delete=deleted)
    assert site.nodes == []


def test_a_deleted_job_leaves_no_node_behind():
    site = half_started(NEVER_RELEASED, job("g", 3))
    site.send(delete=["Job/g"])
    assert site.nodes == []


@pytest.mark.parametrize(("limit", "left"), [(12, 1), (16, 4)])
def test_preempted_while_it_starts_it_keeps_its_nodes_only_if_it_can_use_them(limit, left):
    limited = node_pool(limits={"cpu": limit}, disruption={"consolidateAfter": "Never"})
    site = half_started(limited, job("g", 3), preemption="First")
    arrived = {each.name for each in site.nodes if not each.planned}
    site.send(pod("urgent", "4", priority=9))
    site.run(MINUTE)
    assert site.placed("urgent") and len(site.nodes) == left
    assert left == 1 or arrived < {each.name for each in site.nodes}


def test_it_does_not_start_on_a_node_that_is_interrupted_meanwhile():
    site = half_started(DEARER, job("g", 3))
    doomed = site.nodes[0].name
    assert site.send(own("Interruption", doomed))["warnings"][1:] == []
    site.stalled.clear()
    site.run(3 * MINUTE)
    assert len(site.placed()) == 3 and not site.held and doomed not in {each.node for each in site.pods()}


def test_a_running_gang_on_an_interrupted_node_is_told_of_and_made_whole_once_that_is_gone():
    site = Site(SMALL, DEARER, job("g", 2), consolidation="Act")
    site.run(3 * MINUTE)
    doomed = site.nodes[0].name
    [warning] = site.send(own("Interruption", doomed))["warnings"]
    assert warning.endswith("Job default/g is a gang, so its pods stay until the node goes")
    site.run(5)
    assert (site.evicted, site.obstacles) == ([], {"gang"})
    site.send(delete=[f"Node/{doomed}"])
    site.run(3 * MINUTE)
    assert (site.fleet, len(site.placed())) == (["t", "u"], 2)


def test_a_running_gang_outlives_its_nodes_expiry_and_the_search_says_why():
    site = Site(SMALL, node_pool(template={"expireAfter": "1h"}), job("g", 2), consolidation="Act")
    site.run(2 * HOUR)
    assert (site.evicted, site.obstacles) == ([], {"gang"})


def test_a_running_gang_that_lacks_a_member_is_not_said_to_be_unable_to_start():
    site = Site(nodes(2), job("g", 2))
    site.run(MINUTE)
    site.send(delete=["Node/n0"])
    [waiting] = [each.waiting for each in site.pods() if not each.node]
    assert "runs below its minimum: 1 of 2 fit" in waiting.message


def buying_half(mode="LastResort"):
    """It has bought two nodes, and needs the room of two running pods."""
    site = starting(nodes(2), pods("low", 2, "4"), SMALL, node_pool(limits={"cpu": 8}), preemption=mode)
    site.send(job("g", 4, priority=5))
    site.run(5)
    assert len(site.nodes) == 2
    return site


@pytest.mark.parametrize("mode", ["LastResort", "First"])
def test_nobody_is_evicted_for_it_until_the_nodes_that_it_bought_are_ready(mode):
    site = buying_half(mode)
    arrive(site, site.nodes[0])
    assert site.evicted == []
    assert all("preempts for it once" in each.waiting.message for each in site.pods("g") if not each.node)
    arrive(site, site.nodes[1])
    site.run(MINUTE)
    assert (len(site.evicted), len(site.placed("g")), site.held) == (2, 4, [])


def test_a_failed_launch_is_replaced_before_anybody_is_evicted():
    site = buying_half()
    site.send(DEARER)
    arrive(site, site.nodes[0])
    fail(site, site.nodes[1])
    assert (site.fleet, site.evicted, site.events("gang.given_back")) == (["t", "u"], [], [])
    site.stalled.clear()
    site.send()
    site.run(3 * MINUTE)
    assert (len(site.evicted), len(site.placed("g"))) == (2, 4)


def test_nobody_is_evicted_for_nodes_that_never_come():
    site = buying_half()
    fail(site, site.nodes[0])
    site.run(HOUR)
    assert len(site.events("gang.given_back")) > 2 and site.evicted == []


def test_it_gives_its_nodes_back_if_it_can_no_longer_preempt():
    site = buying_half()
    site.send(pod("high", "4", priority=9, on="n0"), delete=[f"Pod/{site.pods('low')[0].name}"])
    for each in site.nodes:
        arrive(site, each)
    site.run(MINUTE)
    assert (site.nodes, site.evicted, site.placed("g")) == ([], [], [])
    site = buying_half()
    site.configure(preemption="Never")
    site.run(MINUTE)
    assert (site.nodes, site.evicted) == ([], [])


@pytest.mark.parametrize(("size", "kept"), [(3, True), (4, False)])
def test_nodes_that_fall_empty_stay_until_the_packer_has_answered_a_waiting_gang(size, kept):
    limited = node_pool(limits={"cpu": 12}, disruption={"consolidateAfter": "0s"})
    site = Site(SMALL, limited, pods("old", 2, "4"))
    site.run(2 * MINUTE)
    ready = {each.name for each in site.nodes}
    site.send(job("g", size))
    site.run(MINUTE)
    site.send(delete=["Pod/old-0", "Pod/old-1"])
    site.run(5)
    assert {each.name for each in site.nodes if not each.planned} == (ready if kept else set())

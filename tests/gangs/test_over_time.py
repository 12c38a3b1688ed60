"""Gangs while nodes start and fail, and other pods come, go and preempt."""

import pytest
from msgspec.structs import replace

from models.batches import Changes, Event
from models.gangs import GangReservation
from models.records import Pod
from tests.builders import ZONE, instance_type, manifest, node, node_pool, pod, pods, workload
from tests.disruption.harness import BOOT, HOUR, MINUTE, app, own, wasteful
from tests.gangs.harness import Site, annotated, job, members, pod_group
from tests.gangs.test_planning import nodes, zoned

SMALL, DEARER = instance_type("t", 4, "8Gi", 1), instance_type("u", 4, "8Gi", 2)
NEVER_RELEASED = node_pool(disruption={"consolidateAfter": "Never"})
BOTH = pytest.mark.parametrize("readiness", ["Assumed", "Reported"])


def starting(*manifests, **spec):
    """The nodes are bought, and none arrives by itself."""
    site = Site(**spec)
    site.stalled.add("arrive")
    site.send(*manifests)
    site.run(5)
    return site


def arrive(site, planned, **labels):
    site.decide(Changes((replace(planned, purchase=None, planned=False, labels=planned.labels | labels),)))


def fail(site, planned):
    site.send(own("LaunchFailure", planned.name, reason="no capacity"))
    site.run(5)


def test_no_member_may_be_bound_until_the_last_node_is_ready():
    site = starting(node("a"), SMALL, job("g", 3))
    first, last = site.nodes
    arrive(site, first)
    assert len(site.held) == 3
    arrive(site, last)
    assert not site.held and len(site.events("gang.started")) == 1


def test_a_failed_launch_is_replaced_from_another_offering():
    site = starting(SMALL, DEARER, job("g", 3))
    fail(site, site.nodes[0])
    assert (site.fleet, len(site.held)) == (["t", "t", "u"], 3)


@BOTH
def test_with_no_other_offering_everything_is_given_back(readiness):
    site = starting(SMALL, NEVER_RELEASED, job("g", 3), readiness=readiness)
    arrive(site, site.nodes[0])
    fail(site, site.nodes[1])
    assert not (site.nodes or site.placed()) and all(
        "0 of 3 fit" in each.waiting.message for each in site.pods()
    )
    site.stalled.clear()
    site.run(10 * MINUTE)
    assert len(site.placed()) == 3 and not site.held


def test_a_failure_in_its_zone_moves_the_whole_gang_to_another():
    site = starting(zoned(1, 2), job("g", 3, same=ZONE))
    fail(site, site.nodes[0])
    assert [each.labels[ZONE] for each in site.nodes] == ["b"] * 3


def test_a_node_that_arrives_in_another_zone_is_replaced():
    site = starting(zoned(1, 2), job("g", 3, same=ZONE))
    arrive(site, site.nodes[0], **{ZONE: "b"})
    site.run(5)
    assert [each.labels[ZONE] for each in site.nodes] == ["a"] * 3 and len(site.held) == 3


def test_after_the_timeout_everything_is_given_back_and_buying_pauses():
    site = starting(node("a"), SMALL, DEARER, NEVER_RELEASED, job("g", 3), launchTimeout="5m")
    arrive(site, site.nodes[0])
    site.run_to("gang.given_back")
    site.run(50)
    assert not (site.nodes or site.placed()) and "no more are bought for it just yet" in site.told("g")
    site.run(20)
    assert site.fleet == ["u", "u"]


def test_a_gang_that_loses_a_member_while_it_starts_gives_its_nodes_back():
    site = starting(SMALL, pod_group("g", 3), members("g", 3))
    site.send(delete=["Pod/g-0"])
    assert not (site.nodes or site.placed())


def stream(site, steps, lifetime=3, **options):
    """A pod comes every minute, and ends some minutes after it got a node. Gives when the gang started."""
    began = {}
    for step in range(steps):
        began = {each.name: step for each in site.placed("small")} | began
        ended = [
            name for name, since in began.items() if step - since >= lifetime and name in site.state.all(Pod)
        ]
        site.send(pod(f"small-{step}", "4", **options), delete=[f"Pod/{name}" for name in ended])
        if step == lifetime:
            site.send(job("g", 4))
        site.run(MINUTE)
        if site.placed("g"):
            return step
    return None


@pytest.mark.parametrize(
    "room",
    [nodes(4), [SMALL, node_pool(limits={"cpu": 16})], [*nodes(2), SMALL, node_pool(limits={"cpu": 8})]],
)
def test_a_stream_of_small_pods_does_not_starve_it(room):
    site = Site(room, readiness="Assumed")
    assert stream(site, 20) is not None
    assert site.events("gang.reserved") and not site.state.all(GangReservation)


def test_a_later_gang_whose_plan_counted_on_the_room_that_is_now_kept_is_planned_again():
    site = Site(SMALL, node_pool(limits={"cpu": 16}), pod("old", "4"), readiness="Assumed")
    site.run(MINUTE)
    site.send(job("g", 4))
    site.send(pod("stays", "4"), pod("brief", "4"))
    site.run(MINUTE)
    site.send(job("later", 3), delete=["Pod/old", "Pod/brief"])
    site.run(MINUTE)
    assert site.events("gang.reserved") and not site.placed("later")
    assert ["kept for a gang" in each.waiting.message for each in site.pods("later")] == [True] * 3


def test_nothing_is_kept_for_a_gang_that_an_older_pod_blocks():
    site = Site(nodes(4), pod("old", "4"), readiness="Assumed")
    assert stream(site, 12) is None and not site.events("gang.reserved")


def test_room_is_not_kept_for_ever_behind_a_later_pod_that_stays():
    site = Site(nodes(2), pod("old", "4"), job("g", 2))
    site.send(pod("stays", "2"), pod("brief", "2"))
    site.send(delete=["Pod/old", "Pod/brief"])
    site.send(pod("next", "4"))
    assert "kept for a gang" in site.told("next")
    site.send(pod("urgent", "1", priority=1))
    assert site.placed("urgent")
    site.send(delete=["Pod/urgent"])
    site.run(16 * MINUTE)
    site.send(pod("again", "4"), delete=["Pod/next"])
    assert site.placed("again") and len(site.events("gang.reserved")) == 1


def test_consolidation_leaves_a_running_gang_alone():
    cloud = wasteful("Assumed", tenants=[annotated(app())])
    cloud.run(HOUR)
    assert (cloud.evicted, cloud.fleet, cloud.obstacles) == ([], ["large"], {"gang"})


def preempting(readiness, *manifests, mode="First"):
    site = Site(*manifests, readiness=readiness, preemption=mode)
    site.run(BOOT + MINUTE)
    return site


@BOTH
def test_a_gang_preempts_for_all_its_members_or_for_none(readiness):
    site = preempting(readiness, nodes(3), pods("low", 2, "4"), pod("high", "4", priority=9))
    site.send(job("large", 3, priority=5))
    assert not site.evicted and "cannot make room for the whole gang" in site.told("large")
    site.send(job("fits", 2, priority=5))
    site.run(MINUTE)
    assert (len(site.evicted), len(site.placed("fits")), site.held) == (2, 2, [])


@BOTH
def test_it_buys_what_the_limit_allows_and_preempts_for_the_rest(readiness):
    site = preempting(
        readiness, nodes(2), pods("low", 2, "4"), SMALL, node_pool(limits={"cpu": 8}), mode="LastResort"
    )
    site.send(job("g", 3, priority=5))
    site.run(3 * MINUTE)
    assert (len(site.evicted), site.fleet, len(site.placed("g")), site.held) == (1, ["t", "t"], 3, [])


def test_it_preempts_within_the_domain_that_loses_least():
    lows = [
        pod(f"low-{at}", "4", on=at, priority=rank)
        for at, rank in (("a0", 0), ("a1", 3), ("b0", 1), ("b1", 1))
    ]
    site = preempting("Assumed", nodes(2, "a", zone="a"), nodes(2, "b", zone="b"), lows)
    result = site.send(job("g", 2, same=ZONE, priority=5))
    assert sorted(each["node"] for each in result["evictions"]) == ["b0", "b1"]


def test_nominations_end_with_the_gangs_timeout():
    site = preempting("Reported", nodes(2), pods("low", 2, "4"))
    site.stalled.add("leave")
    site.send(job("g", 2, priority=5))
    site.run_to("gang.given_back", HOUR)
    assert len(site.events("pod.spared")) == 2


@BOTH
@pytest.mark.parametrize(("minimum", "urgent", "left"), [(3, 1, 0), (2, 1, 2), (2, 2, 0)])
def test_a_running_gang_is_preempted_whole_or_only_above_its_minimum(readiness, minimum, urgent, left):
    site = preempting(readiness, nodes(3), pod_group("g", minimum), members("g", 3))
    site.send(pods("urgent", urgent, "4", priority=5))
    site.run(MINUTE)
    assert (len(site.placed("urgent")), len(site.pods("g"))) == (urgent, left)


def test_a_lone_pod_goes_before_a_whole_gang_and_a_gang_with_an_important_member_stays():
    site = preempting("Assumed", nodes(3), job("g", 2), pod("alone", "4"))
    assert [each["pod"] for each in site.send(pod("u", "4", priority=5))["evictions"]] == ["default/alone"]
    site = preempting(
        "Assumed", nodes(2), pod_group("g", 2), members("g", 1), members("g", 1, prefix="head", priority=9)
    )
    assert site.send(pod("u", "4", priority=5))["evictions"] == []


def test_the_rest_of_a_gang_is_not_spared_once_one_member_has_gone():
    site = preempting("Reported", nodes(2), pod_group("g", 2), members("g", 2))
    site.stalled.add("leave")
    site.send(pod("u", "4", priority=5))
    site.send(delete=["Pod/g-0"])
    site.send(delete=["Pod/g-1"])
    assert site.placed("u") and not site.events("pod.spared")


@pytest.mark.parametrize("declared", [[pod_group("g", 3), *members("g", 3)], [job("g", 3)]])
def test_the_checker_sees_a_partial_gang(declared):
    site = Site(nodes(2), declared)
    member = site.pods("g")[0]
    site.see(Event("pod.placed", "Pod", member.name, replace(member, node="n0", waiting=None)))
    [breach] = site.checker.end_batch()
    assert breach.endswith("was left with nodes for 1 pods, below its minimum of 3")


def pool(most, buffer=2):
    capacity = {"bufferMin": buffer, "bufferMax": buffer, "poolMin": 0, "poolMax": most}
    template = workload("Job", "warm")["spec"]["template"]
    return manifest(
        "sandbox.opensandbox.io/v1alpha1",
        "Pool",
        "warm",
        spec={"template": template, "capacitySpec": capacity},
    )


def claim(name, replicas, whole="true", same=None):
    spec = {"poolRef": "warm", "replicas": replicas}
    return annotated(
        manifest("sandbox.opensandbox.io/v1alpha1", "BatchSandbox", name, spec=spec), whole, same
    )


def holds(site, name):
    return site.state.get("BatchSandbox", f"default/{name}").pods


def warm(*manifests, readiness="Assumed"):
    site = Site(*manifests, readiness=readiness)
    site.run(5 * MINUTE)
    return site


def test_a_claim_above_pool_max_says_so_at_once_and_buys_nothing():
    site = warm(SMALL, pool(200))
    result = site.send(claim("huge", 500))
    message = "It needs 500 pods at once, and pool default/warm is too small: poolMax is 200."
    assert [(each["missing"], each["message"]) for each in result["allocations"]] == [(500, message)]
    site.send(claim("small", 1, None))
    site.run(5 * MINUTE)
    assert (site.fleet, len(site.pods()), len(holds(site, "small"))) == (["t"], 3, 1)


@BOTH
def test_a_pool_grows_for_a_claim_in_one_purchase(readiness):
    site = warm(SMALL, pool(200), readiness=readiness)
    site.send(claim("large", 30))
    site.run(5 * MINUTE)
    assert len(holds(site, "large")) == 30 and len(site.pods()) == 32
    assert len({each.purchase.revision for each in site.nodes}) == 2


@BOTH
def test_a_claim_that_a_limit_stops_costs_nothing_and_stops_no_other(readiness):
    site = warm(SMALL, node_pool(limits={"cpu": 16}), pool(200), readiness=readiness)
    site.send(claim("large", 30))
    site.run(5 * MINUTE)
    assert (
        site.fleet == ["t"]
        and "16 of 30 fit" in site.state.get("BatchSandbox", "default/large").waiting.message
    )
    site.send(claim("medium", 8), claim("small", 1, None))
    site.run(10 * MINUTE)
    assert [len(holds(site, name)) for name in ("large", "medium", "small")] == [0, 8, 1]
    site.send(delete=["BatchSandbox/large"])
    site.run(5 * MINUTE)
    assert (len(site.pods()), len(site.nodes)) == (11, 3)


def test_two_claims_never_hold_half_each_and_small_ones_do_not_starve_one():
    site = warm(nodes(3), pool(10), claim("a", 6), claim("b", 6))
    assert [len(holds(site, name)) for name in "ab"] == [6, 0]
    site.send(claim("c", 3, None), claim("d", 1, None))
    site.run(1)
    site.send(claim("e", 2, None), delete=["BatchSandbox/d"])
    site.send(claim("f", 2, None), delete=["BatchSandbox/a"])
    assert len(holds(site, "b")) == 6


def test_a_claim_takes_its_pods_from_one_domain():
    site = warm(nodes(1, "a", zone="a"), nodes(2, "b", zone="b"), pool(20))
    site.send(claim("near", 6, same=ZONE))
    assert [site.pod(name).node[0] for name in holds(site, "near")] == ["b"] * 6

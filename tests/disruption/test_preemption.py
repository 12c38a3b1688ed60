import json
import random

import pytest

from models.batches import Snapshot
from models.disruption import Nomination
from models.records import BatchSandbox, Pod
from scheduler.disruption.preemption.policy import LowerPriority, Policy
from scheduler.disruption.preemption.preempting import Preempter
from scheduler.framework.cycle import Cycle
from scheduler.invariants import InvariantChecker
from scheduler.state import ClusterState
from tests.builders import (
    HOST,
    ZONE,
    apart,
    manifest,
    messages,
    node,
    plan,
    pod,
    pods,
    seats,
    settings,
    spread,
)
from tests.cli.commands import documents, podstow, podstow_json
from tests.disruption.harness import HOUR, MINUTE, TYPES, Cloud, app, own, pod_budget, pool, refusal
from tests.sandboxes import harness as warm

BOTH = pytest.mark.parametrize("readiness", ["Assumed", "Reported"])


def cluster(readiness, *manifests, mode="First"):
    cloud = Cloud(readiness, *manifests, consolidation=None, preemption=mode)
    cloud.run(2 * MINUTE)
    return cloud


def urgent(name="urgent", cpu="3", priority=100, **options):
    return pod(name, cpu, priority=priority, **options)


def evicted(cloud):
    return [event.name.partition("/")[2] for event in cloud.evicted]


def holds(cloud):
    return {each.name: each.node for each in cloud.state.all(Nomination).values() if each.node}


def test_it_is_off_until_it_is_turned_on():
    cloud = cluster("Assumed", node("a"), pod("low", "4", on="a"), urgent(), mode=None)
    assert evicted(cloud) == []
    cloud.configure(preemption="First")
    assert (evicted(cloud), cloud.pod("urgent").node, cloud.pod("low")) == (["low"], "a", None)


@pytest.mark.parametrize(
    ("mode", "limit", "victims", "bought"),
    [("First", 9, 1, 1), ("LastResort", 9, 0, 1), ("LastResort", 0, 1, 0)],
)
@BOTH
def test_buying_or_evicting(readiness, mode, limit, victims, bought):
    market = [TYPES[1], pool(limits={"nodes": limit})]
    cloud = cluster(readiness, node("a"), app("batch", 1, "4"), market, mode=mode)
    cloud.send(urgent())
    cloud.run(5 * MINUTE)
    assert (len(cloud.evicted), len(cloud.nodes)) == (victims, bought)
    assert (cloud.pod("urgent").node == "a") == bool(victims)
    assert [bool(each.node) for each in cloud.pods("batch")] == [bool(bought)]
    cloud.assert_at_rest()


def test_a_plan_buys_for_the_victim_that_comes_back():
    victim = pod("etl", "4", on="a")
    victim["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "etl", "controller": True}]
    result = plan(settings(preemption="First"), node("a"), victim, urgent(), TYPES)
    assert result["placements"] == [{"pod": "default/urgent", "node": "a"}]
    assert [each["pods"] for each in result["packings"][0]["nodes"]] == [["default/etl"]]


def test_a_pod_that_never_ran_goes_back_to_the_queue_and_is_no_victim():
    result = plan(settings(preemption="First"), node("a"), pod("old", "2", on="a"), pod("new", "2"), urgent())
    assert [each["pod"] for each in result["evictions"]] == ["default/old"]
    assert (seats(result), list(messages(result))) == ({"urgent": "a"}, ["new"])


@BOTH
def test_room_that_is_left_over_is_used_before_more_pods_are_evicted(readiness):
    cloud = cluster(readiness, node("a"), node("b"), pod("x", "4", on="a"), pod("y", "4", on="b"))
    cloud.send(urgent("one", "2"), urgent("two", "1"))
    cloud.run(MINUTE)
    assert (len(cloud.evicted), cloud.pod("one").node) == (1, cloud.pod("two").node)


def test_the_room_is_held_against_pods_and_purchases_and_over_a_restart():
    cloud = cluster("Reported", node("a"), pods("low", 2, "2", on="a"), TYPES, pool(limits={"nodes": 0}))
    cloud.stalled.add("leave")
    result = cloud.send(urgent(cpu="4"))
    assert len(result["evictions"]) == 2
    assert "room is held for it on node a, and it waits for 2 pods to leave" in messages(result)["urgent"]
    state = cloud.state
    cloud.state = ClusterState(Snapshot(state.revision, state.counters, tuple(state.records()), state.specs))
    cloud.send(pod("small", priority=100, preemptionPolicy="Never"), delete=["Pod/low-0"])
    cloud.run(HOUR)
    assert (cloud.pod("small").node, holds(cloud)) == (None, {"default/urgent": "a"})
    cloud.send(pool(), delete=["Pod/small"])
    cloud.run(MINUTE)
    cloud.send(delete=["Pod/low-1"])
    assert (cloud.pod("urgent").node, cloud.nodes, len(cloud.evicted), holds(cloud)) == ("a", [], 2, {})


@pytest.mark.parametrize(
    "change",
    [
        lambda cloud: cloud.send(delete=["Pod/urgent"]),
        lambda cloud: cloud.send(node("b")),
        lambda cloud: cloud.send(node("a", unschedulable=True)),
        lambda cloud: cloud.configure(preemption="Never"),
        lambda cloud: cloud.send(own("EvictionFailure", "low", reason="a webhook refuses")),
    ],
    ids=["the preemptor goes", "it fits elsewhere", "the node is cordoned", "it is turned off", "it fails"],
)
def test_a_victim_is_spared_when_nobody_would_gain(change):
    cloud = cluster("Reported", node("a"), pod("low", "4", on="a"))
    cloud.stalled.add("leave")
    cloud.send(urgent())
    assert cloud.pod("low").evicting
    change(cloud)
    cloud.run(HOUR)
    assert (cloud.pod("low").evicting, holds(cloud), evicted(cloud)) == ("", {}, ["low"])


def test_a_waiting_pod_is_told_why_not_and_tries_again_when_that_changes():
    full = [node("a"), pod("top", "2", on="a", priority=500), pod("low", "2", on="a")]
    cloud = cluster("Assumed", full, node("b"), pod("peer", "4", on="b", priority=100), node("tiny", "1"))
    told = messages(cloud.send(urgent(), urgent("patient", preemptionPolicy="Never")))
    assert told["urgent"].endswith(
        "preemption: 0/3 nodes are available: 1 Insufficient cpu, "
        "1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling."
    )
    assert told["patient"].endswith("preemption: not eligible due to preemptionPolicy=Never.")
    cloud.send(delete=["Pod/top"])
    assert (evicted(cloud), cloud.pod("urgent").node) == (["low"], "a")


def test_a_rival_that_leaves_another_node_of_the_zone_lets_a_pod_preempt():
    nodes = [node("a", zone="z"), node("b", "1", zone="z")]
    rival = pod("rival", on="b", priority=500, **apart(ZONE, app="urgent"))
    cloud = cluster("Assumed", nodes, rival, pod("low", "4", on="a"), urgent(labels={"app": "urgent"}))
    assert evicted(cloud) == []
    cloud.send(delete=["Pod/rival"])
    assert evicted(cloud) == ["low"]


def test_a_pod_that_comes_back_under_its_name_is_not_evicted_twice_for_one_preemptor():
    cloud = cluster("Reported", node("a"), pod("low", "4", on="a"))
    cloud.stalled.add("leave")
    cloud.send(urgent())
    cloud.send(pod("low", "4", on="a"), delete=["Pod/low"])
    cloud.run(HOUR)
    assert (evicted(cloud), holds(cloud), cloud.pod("urgent").node) == (["low"], {}, None)


def test_a_budget_that_one_preemptor_uses_up_steers_the_next():
    web = [pod(f"web-{each}", "4", on=each, labels={"app": "web"}) for each in "ab"]
    running = [*map(node, "abc"), *web, pod("dearer", "4", on="c", priority=5), pod_budget(minAvailable=1)]
    result = plan(settings(preemption="First"), running, urgent("one"), urgent("two"))
    assert [each["pod"] for each in result["evictions"]] == ["default/web-b", "default/dearer"]


def test_another_schedulers_nomination_holds_its_room():
    theirs = pod("theirs", "3", schedulerName="other") | {"status": {"nominatedNodeName": "a"}}
    cloud = Cloud("Reported", node("a"), theirs, pod("ours", "2"), schedulerNames=["default-scheduler"])
    assert cloud.pod("ours").node is None
    cloud.send(pod("theirs", "3", schedulerName="other"))
    assert cloud.pod("ours").node == "a"


def preemptible(value):
    found = warm.pool(buffer=(0, 0))
    found["metadata"]["annotations"] = {"podstow.io/preemptible": value}
    return found


@pytest.mark.parametrize("allowed", ["true", "false"])
@BOTH
def test_a_sandboxs_pod_is_a_victim_only_if_its_pool_allows(readiness, allowed):
    cloud = cluster(readiness, node("a", "1"), preemptible(allowed), warm.sandbox("eval"))
    held = cloud.state.all(BatchSandbox)["default/eval"].pods
    cloud.send(urgent(cpu="1"))
    cloud.run(MINUTE)
    after = cloud.state.all(BatchSandbox)["default/eval"].pods, cloud.pod("urgent").node
    assert len(held) == 1
    assert after == (((), "a") if allowed == "true" else (held, None))


def test_a_pools_word_must_be_true_or_false():
    assert 'podstow.io/preemptible: must be "true" or "false"' in refusal(preemptible("maybe"))


@BOTH
def test_a_spare_warm_pod_that_is_a_victim_goes_to_no_sandbox(readiness):
    cloud = cluster(readiness, node("a", "1"), warm.pool(buffer=(1, 1)))
    cloud.send(urgent(cpu="1"))
    cloud.send(warm.sandbox("eval"))
    assert (len(cloud.evicted), cloud.state.all(BatchSandbox)["default/eval"].pods) == (1, ())


def test_the_flag_of_plan_and_of_simulate():
    running = [node("a"), app("batch", 1, "4")]
    shown = podstow(
        "plan", "-", "--preemption=first", stdin=documents(node("a"), pod("low", "4", on="a"), urgent())
    )
    assert "1 pod, to make way for 1 pod" in shown.stdout
    steps = [(0, running), (100, [urgent()]), (200, [])]
    timeline = "".join(json.dumps({"at": at, "apply": applied}) + "\n" for at, applied in steps)
    result = podstow_json("simulate", "-", "--preemption=LastResort", stdin=timeline)
    assert result["evictions"] == 1
    assert [(each["since"], each["until"]) for each in result["history"]["stays"]] == [(0, 100), (100, None)]


@pytest.mark.parametrize(
    ("readiness", "lost", "breach"),
    [
        ("Assumed", "pod.placed", "preempted for default/urgent, which was given no room"),
        ("Reported", "nomination.made", "no preemptor waits for it"),
        ("Assumed", "cluster.applied", "preemption was off"),
        ("Assumed", "priorityclass.applied", "its priority was not below"),
    ],
)
def test_verify_finds_an_eviction_without_a_beneficiary(readiness, lost, breach):
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    cloud = cluster(readiness, high, node("a"), pod("low", "4", on="a"))
    cloud.send(pod("urgent", priorityClassName="high"))
    checker = InvariantChecker(cloud._specs, lambda resource: True)
    found = [each for _, event in cloud.log if event.type != lost for each in checker.see(event)]
    assert breach in " ".join([*found, *checker.end_batch()])


def preempt_together(cloud, names, units=None):
    cycle = Cycle(cloud.state, cloud.now, cloud.config.profile_of)
    preempter = Preempter(cycle, units and Policy(LowerPriority(cloud.state), units))
    return preempter.choose([cloud.pod(name) for name in names])


def test_several_pods_get_room_together_or_not_at_all():
    running = [node("a"), node("b"), pod("x", "4", on="a"), pod("y", "4", on="b")]
    cloud = cluster("Assumed", running, pods("g", 3, "3", priority=9), mode=None)
    before = cloud.state.records()
    assert isinstance(preempt_together(cloud, ["g-0", "g-1", "g-2"]), str)
    assert {each.node for each in preempt_together(cloud, ["g-0", "g-1"])} == {"a", "b"}
    both = tuple(map(cloud.pod, "xy"))
    whole = preempt_together(cloud, ["g-0", "g-1"], lambda victims: [both] if victims else [])
    assert [each.victims for each in whole] == [both, ()]
    assert cloud.state.records() == before


@pytest.mark.parametrize("seed", range(3))
@BOTH
def test_random_arrivals_keep_the_invariants_and_leave_no_pod_that_could_preempt(readiness, seed):
    draw = random.Random(seed)
    cloud = cluster(readiness, [node(f"n{each}", zone="ab"[each % 2]) for each in range(4)])
    for number in range(25):
        label = draw.choice("xy")
        rules = draw.choice([{}, {}, {}, apart(HOST, app=label), spread(ZONE, app=label)])
        cpu, rank = draw.choice("123"), draw.randrange(5)
        if draw.random() < 0.3:
            cloud.send(app(f"w{number}", 2, cpu, priority=rank))
        else:
            cloud.send(pod(f"p{number}", cpu, priority=rank, labels={"app": label}, **rules))
        if draw.random() < 0.2:
            cloud.send(delete=["Pod/" + draw.choice(cloud.pods()).name.partition("/")[2]])
        cloud.run(draw.choice([0, 5, 30]))
    cloud.run(10 * MINUTE)
    cloud.assert_at_rest()
    assert cloud.evicted
    assert not cloud.state.index.nominated
    for each in [each for each in cloud.state.all(Pod).values() if each.node is None]:
        assert isinstance(preempt_together(cloud, [each.name]), str), each.name

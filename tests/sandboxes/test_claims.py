"""A sandbox's life, through the engine."""

import json
from datetime import timedelta

import pytest

from tests.builders import NOW, instance_type, plan, settings
from tests.sandboxes.harness import Site, bare, node, pool, sandbox, stamp, template, warm_pod, warm_pods
from tests.shared import vector_cases


@pytest.mark.parametrize("case", vector_cases("allocation.json"))
def test_vector_with_its_releases(case):
    given, expected = case["input"], case["expected"]
    # New pods are never reported ready, so only the vector's own pods can be handed out.
    site = Site(
        node(),
        settings(allocator=given["algorithm"], readiness="Reported"),
        pool(buffer=(0, 99), size=(0, 99)),
    )
    claims = []
    for place, request in enumerate(given["requests"]):
        name, release = request["sandbox"], request["release"]
        site.send(*warm_pods(*release), sandbox(name, len(release), created=place))
        claims.append(sandbox(name, len(release) + max(0, request["need"]), release=release, created=place))
    available = [warm_pod(name, creationTimestamp=stamp(n)) for n, name in enumerate(given["available"])]

    allocations = site.send(*available, *claims)["allocations"]

    held = {bare([each["sandbox"]])[0]: bare(each["pods"]) for each in allocations if each["pods"]}
    released = {bare([each.name])[0]: bare(each.detail["pods"]) for each in site.events("sandbox.released")}
    assert (held, released) == (expected["allocate"], expected["release"])
    assert sum(each["missing"] for each in allocations) == expected["shortfall"]
    assert bool(site.events("pod.created")) == bool(expected["shortfall"])


def test_a_whole_claim_does_not_report_the_refill():
    site = Site(node(), pool(buffer=(2, 2)))
    result = site.send(sandbox("job", 2))
    assert (result["placements"], result["allocations"][0]["missing"]) == ([], 0)
    assert site.status() == (4, 2, 2, 4)


def test_a_shortfall_grows_the_pool_and_names_the_claim():
    site = Site(node(), pool())
    result = site.send(sandbox("job", 7))
    assert sorted(each["pod"] for each in result["placements"]) == sorted(result["allocations"][0]["pods"])
    assert [event.detail["claims"] for event in site.events("pod.created")] == [["default/job"]] * 7


def test_a_burst_of_claims_ends_in_a_purchase():
    site = Site(instance_type("box", 4, "8Gi", 1), pool(scaleStrategy={"maxUnavailable": "100%"}))
    assert site.submit(sandbox("job", 7), pack=False).status == "packing"
    assert site.why("job") == "Pool default/warm's pods are waiting for new nodes."
    site.pack()
    outcome = site.outcomes["r1"]
    assert (outcome.result["cost"]["hourly"], outcome.result["allocations"][0]["missing"]) == (2, 0)


def test_a_plan_buys_round_after_round_until_the_claims_are_whole():
    claims = sandbox("a", 9), sandbox("b", 3, ref="*"), sandbox("solo", 2, ref="", template=template())
    result = plan(instance_type("box", 2, "8Gi", 1), pool(buffer=(2, 2)), *claims)
    assert [len(each["pods"]) for each in result["allocations"]] == [9, 3, 2]
    assert sum(len(each["pods"]) for packing in result["packings"] for each in packing["nodes"]) == 16


def test_a_later_claim_waits_for_the_pods_that_are_being_packed():
    site = Site(instance_type("box", 4, "8Gi", 1), pool(buffer=(1, 1), size=(0, 1)))
    assert site.submit(sandbox("job"), pack=False).status == "packing"
    site.pack()
    assert site.outcomes["r1"].result["allocations"][0]["missing"] == 0


@pytest.mark.parametrize(("allocator", "shares"), [("spread", [3, 2, 2]), ("packed", [4, 3, 0])])
def test_a_pool_that_grows_from_nothing_is_shared_by_the_allocator(allocator, shares):
    site = Site(node(), settings(allocator=allocator), pool(size=(0, 7), scaleStrategy={"maxUnavailable": 1}))
    result = site.send(sandbox("a", 4), sandbox("b", 4), sandbox("c", 4))
    assert [len(each["pods"]) for each in result["allocations"]] == shares


def test_sandboxes_and_pods_go_oldest_first_then_by_name():
    pods = [warm_pod(name, creationTimestamp=stamp(at)) for name, at in [("p1", 9), ("p3", 0), ("p2", 9)]]
    site = Site(node(), pool(), *pods)
    site.send(sandbox("b", created=5), sandbox("a", created=5), sandbox("z", created=1))
    assert [site.held(name) for name in "zab"] == [["p3"], ["p1"], ["p2"]]


@pytest.mark.parametrize(
    ("manifests", "message"),
    [
        ([node()], "Pool default/warm does not exist."),
        ([node(), pool(size=(0, 1))], "Pool default/warm is full: poolMax is 1."),
        ([node(), pool(), settings(readiness="Reported")], "Pool default/warm's pods are starting."),
        ([node(cpu=1), pool()], "Pool default/warm's pods are unschedulable: 0/1 nodes are available: 1 Ins"),
    ],
)
def test_waiting_is_explained_at_once(manifests, message):
    (allocation,) = Site(*manifests).send(sandbox("job", 2))["allocations"]
    assert allocation["message"].startswith(message)


def test_held_pods_that_are_not_ready_pause_growth():
    site = Site(node(), settings(readiness="Reported"), pool(), warm_pod("p1"), sandbox("a"))
    site.send(warm_pod("p1", ready=False), sandbox("b"))
    assert "cannot grow until" in site.why("b")


def test_a_claim_on_a_full_pool_does_not_touch_those_that_wait():
    site = Site(node(), pool(size=(0, 1)), *(sandbox(f"s{number}") for number in range(20)))
    site.send(sandbox("late"))
    assert {event.name for event in site.plan.events} == {"default/late", "default/warm"}


@pytest.mark.parametrize("news", [warm_pod("p1"), settings(readiness="Assumed")], ids=["ready", "Assumed"])
def test_under_reported_only_a_ready_pod_is_handed_out(news):
    site = Site(node(), settings(readiness="Reported"), pool(), warm_pod("p1", ready=False), sandbox("job"))
    assert site.held("job") == []
    site.send(news)
    assert (site.held("job"), site.why("job")) == (["p1"], None)


@pytest.fixture
def site():
    """The sandbox "job" holds p1, p2 and p3, and p4 is spare."""
    return Site(node(), pool(), *warm_pods("p1", "p2", "p3", "p4"), sandbox("job", 3))


def test_applying_a_sandbox_again_changes_nothing(site):
    assert bare(site.send(sandbox("job", 3))["allocations"][0]["pods"]) == ["p1", "p2", "p3"]
    assert site.plan.events == []


def test_a_released_pod_is_not_made_up_for(site):
    site.send(sandbox("job", 3, release=["p2"]))
    assert (site.held("job"), site.pods) == (["p1", "p3"], ["p1", "p3", "p4"])
    assert site.send(sandbox("job", 3, release=["p2"]))["warnings"] == []
    site.send(sandbox("job", 4))
    assert site.held("job") == ["p1", "p3", "p4"]


@pytest.mark.parametrize(
    ("released", "left"), [([], ["p1", "p2"]), (["p3"], ["p1", "p2"]), (["p1"], ["p2"])], ids=str
)
def test_lowering_replicas_drops_the_last_received(site, released, left):
    site.send(sandbox("job", 3, release=released))
    site.send(sandbox("job", 2, release=released))
    assert site.held("job") == left
    site.send(sandbox("job", 3, release=released))
    assert site.held("job") == [*left, "p4"]


def test_only_the_holder_can_release_a_pod(site):
    (warning,) = site.send(sandbox("thief", 0, release=["p1", "p4"]))["warnings"]
    assert "default/p1, default/p4" in warning
    assert (site.held("job"), len(site.pods)) == (["p1", "p2", "p3"], 4)


@pytest.mark.parametrize(
    ("apply", "delete", "cause"),
    [
        ([], ["Pod/p2"], "deleted"),
        ([warm_pod("p2", phase="Failed")], [], "finished"),
        ([warm_pod("p2", deletionTimestamp=stamp(0))], [], "terminating"),
        ([warm_pod("p2", of=None)], [], "left its pool"),
    ],
)
def test_a_lost_pod_is_recorded_and_replaced(site, apply, delete, cause):
    site.send(*apply, delete=delete)
    assert site.held("job") == ["p1", "p3", "p4"]
    assert site.events("sandbox.lost")[0].detail["causes"] == {"default/p2": cause}


def test_a_new_pod_under_a_held_name_is_a_loss(site):
    site.send(warm_pod("p2", uid="one"))
    assert site.events("sandbox.lost") == []
    site.wait(1)
    site.send(warm_pod("p2", uid="two"))
    assert site.held("job") == ["p1", "p3", "p4"]


def test_a_used_pod_moved_to_another_pool_is_recycled_first(site):
    site.send(pool("other"), warm_pod("p2", of="other"), sandbox("next", ref="other"))
    assert "p2" not in site.pods


def test_pods_lost_with_their_node_are_replaced_elsewhere(site):
    site.send(node("n2"), delete=["Node/n1"])
    assert len(site.held("job")) == 3
    assert site.pods == sorted(site.held("job"))


def test_changing_pool_ref_after_receiving_pods_is_refused(site):
    outcome = site.submit(pool("other"), sandbox("job", 3, ref="other"))
    assert outcome.status == "failed"
    assert "spec.poolRef cannot change" in outcome.error
    assert site.plan.events == []


def test_pool_ref_may_change_while_nothing_was_received():
    site = Site(node(), pool(), sandbox("job", ref="typo"))
    site.send(sandbox("job"))
    assert len(site.held("job")) == 1


def test_the_chosen_pools_name_may_replace_the_star():
    site = Site(node(), pool(), warm_pod("p1"), sandbox("job", ref="*"))
    assert bare(site.send(sandbox("job"))["allocations"][0]["pods"]) == ["p1"]


def test_a_sandbox_expires_on_time_unless_renewed(site):
    site.send(sandbox("job", 3, expireTime=stamp(60)))
    assert site.plan.wake_at == NOW + timedelta(seconds=60)
    site.send(sandbox("job", 3, expireTime=stamp(100)))
    site.wait(99)
    assert len(site.held("job")) == 3
    assert site.wait(1).wake_at is None
    assert (site.sandboxes, site.pods) == ({}, ["p4"])


def test_a_sandbox_that_is_already_past_its_time_gets_nothing(site):
    result = site.send(sandbox("late", expireTime=stamp(0)))
    assert result["allocations"] == []
    assert "expireTime has passed" in result["warnings"][0]
    assert "p4" in site.pods


def running(name, replicas, **lists):
    claim = sandbox(name, replicas)
    claim["metadata"]["annotations"] = {
        f"sandbox.opensandbox.io/alloc-{key}": json.dumps({"pods": pods}) for key, pods in lists.items()
    }
    return claim


def test_a_running_sandbox_keeps_the_pods_that_its_annotations_list():
    gave_back = running("a", 3, status=["p1", "p2", "p3"], release=["p1", "p2"], released=["p1"])
    site = Site(node())
    result = site.send(pool(), warm_pods("p1", "p2", "p3"), gave_back, running("b", 1, status=["p1"]))
    assert (site.held("a"), site.held("b"), site.pods) == (["p3"], ["p1"], ["p1", "p3"])
    assert result["warnings"] == []


def test_an_annotation_cannot_take_another_sandboxs_pod(site):
    (warning,) = site.send(running("thief", 1, status=["p1"]))["warnings"]
    assert "default/p1" in warning
    assert (site.held("job"), site.held("thief")) == (["p1", "p2", "p3"], ["p4"])


def own(replicas, image="runner:1"):
    return sandbox("solo", replicas, ref="", template=template(image))


def test_a_sandbox_without_a_pool_makes_and_deletes_its_own_pods():
    site = Site(node(cpu=2))
    result = site.send(own(3))
    assert (len(result["placements"]), len(result["unschedulable"])) == (2, 1)
    assert (result["allocations"][0]["pool"], result["allocations"][0]["missing"]) == (None, 1)
    assert site.why("solo").startswith("Its pods are unschedulable: 0/1 nodes")
    first = site.held("solo")[0]
    site.send(own(1))
    assert (site.pods, site.why("solo")) == ([first], None)
    site.send(delete=["BatchSandbox/solo"])
    assert site.pods == []


def test_an_own_pod_that_lost_its_node_is_placed_again():
    site = Site(node(), own(1))
    pods = site.held("solo")
    site.send(delete=["Node/n1"])
    assert site.held("solo") == []
    site.send(node("n2"))
    assert site.held("solo") == pods


def test_a_new_template_replaces_only_the_own_pods_that_have_no_node():
    site = Site(node(cpu=1), own(2))
    before, held = set(site.pods), site.held("solo")
    site.send(own(2, image="runner:2"))
    assert (len(site.pods), before & set(site.pods)) == (2, set(held))


@pytest.mark.parametrize(("allocator", "order"), [("spread", "abcabcab"), ("packed", "aaabbbcc")])
def test_pods_that_become_ready_one_at_a_time_are_shared_by_the_allocator(allocator, order):
    site = Site(node(), settings(allocator=allocator, readiness="Reported"), pool())
    site.send(sandbox("a", 3), sandbox("b", 3), sandbox("c", 3))
    served = []
    for number in range(8):
        site.send(warm_pod(f"p{number}"))
        served += bare(event.name for event in site.events("sandbox.allocated"))
    assert "".join(served) == order


def test_a_stream_of_small_claims_does_not_starve_a_large_one():
    site = Site(node(), settings(readiness="Reported"), pool(), sandbox("large", 9))
    for number in range(6):
        site.send(sandbox(f"small{number}"), warm_pod(f"p{number}"))
    assert len(site.held("large")) == 3

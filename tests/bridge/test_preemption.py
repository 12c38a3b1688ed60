"""Preemption on a real API server."""

from tests.bridge.admin import our_pod, ready_node
from tests.builders import manifest, pod, settings


def condition(found, kind):
    return next((each for each in found["status"].get("conditions", ()) if each["type"] == kind), {})


def test_it_writes_what_kube_scheduler_writes_and_holds_the_room_over_a_restart(kube, bridge):
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    theirs = pod("theirs", "3", schedulerName="other")
    kube.create(high, ready_node("a"), ready_node("b"), pod("low", "4", on="a"), theirs)
    kube.patch("Pod", "theirs", {"status": {"nominatedNodeName": "b"}}, "status")
    kube.create(our_pod("urgent", "3", priorityClassName="high"))
    running = bridge(role="preemption")
    running.eventually(lambda: condition(kube.get("Pod", "urgent"), "PodScheduled"))
    assert "deletionTimestamp" not in kube.get("Pod", "low")["metadata"]

    running.ledger.send(settings(preemption="First"))
    running.eventually(lambda: kube.get("Pod", "urgent")["status"].get("nominatedNodeName") == "a")
    (event,) = running.eventually(lambda: kube.list("Event", fieldSelector="reason=Preempted"))
    low, urgent = kube.get("Pod", "low"), kube.get("Pod", "urgent")
    assert (event["involvedObject"]["name"], event["type"]) == ("low", "Normal")
    assert event["message"] == f"Preempted by pod {urgent['metadata']['uid']} on node a"
    assert low["metadata"]["deletionGracePeriodSeconds"] == 30
    assert (
        condition(low, "DisruptionTarget").items()
        >= {
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": "podstow: preempting to accommodate a higher priority pod",
        }.items()
    )
    assert condition(urgent, "PodScheduled")["reason"] == "Unschedulable"

    running.kill()
    kube.create(our_pod("late", "2"))
    kube.delete("Pod", "low")
    running.start()
    assert running.eventually(lambda: kube.node_of("urgent")) == "a"
    running.eventually(lambda: condition(kube.get("Pod", "late"), "PodScheduled").get("status") == "False")
    (eviction,) = running.ledger.items("evictions")
    assert (eviction["pod"], eviction["for"], eviction["phase"]) == ("default/low", "default/urgent", "Done")

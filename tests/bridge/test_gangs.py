"""A gang on a real API server."""

from tests.bridge.admin import READY, our_pod, ready_node
from tests.bridge.test_binding import condition
from tests.builders import instance_type, manifest, node_pool, settings, taint
from tests.gangs.harness import LABEL, job, pod_group


def test_no_member_is_bound_until_its_pod_group_exists_and_all_its_nodes_are_ready(kube, bridge):
    kube.create(ready_node("old"), [our_pod(name, "4", labels={LABEL: "g"}) for name in "ab"])
    running = bridge()
    running.eventually(
        lambda: "PodGroup default/g, does not exist" in condition(kube, "a").get("message", "")
    )
    running.ledger.send(instance_type("t", "4", "8Gi", 1.0), node_pool())
    kube.create(pod_group("g", 2))
    running.eventually(lambda: "the other nodes of its gang" in condition(kube, "a")["message"])
    assert kube.node_of("a") is None
    [planned] = running.ledger.column("events", "name", type="node.planned")
    kube.create(ready_node("new", labels={"podstow.io/planned-node": planned}))
    running.eventually(lambda: (kube.node_of("a"), kube.node_of("b")) == ("old", "new"))


def test_a_jobs_pods_stay_unbound_through_a_restart_a_cordon_and_a_node_that_is_not_ready(kube, bridge):
    declared = job("train", 2)
    declared["spec"].pop("selector", None)
    declared["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    owner["uid"] = kube.create(declared)["metadata"]["uid"]
    for name in "ab":
        member = our_pod(name, "4")
        member["metadata"]["ownerReferences"] = [owner]
        kube.create(member)
    kube.create(ready_node("old"))
    running = bridge()
    running.eventually(lambda: "1 of 2 fit" in condition(kube, "a").get("message", ""))
    running.ledger.send(instance_type("t", "4", "8Gi", 1.0), node_pool())
    [first] = running.eventually(lambda: running.ledger.column("events", "name", type="node.planned"))

    running.kill()
    starting = ready_node("one", labels={"podstow.io/planned-node": first})
    starting["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    starting["spec"] = {"taints": [taint("node.kubernetes.io/not-ready")]}
    kube.create(starting)
    kube.patch("Node", "old", {"spec": {"unschedulable": True}})
    running.start()
    running.eventually(lambda: len(running.ledger.column("events", "name", type="node.planned")) == 2)
    second = running.ledger.column("events", "name", type="node.planned")[1]
    kube.create(ready_node("two", labels={"podstow.io/planned-node": second}))
    running.eventually(lambda: "the other nodes of its gang" in condition(kube, "a")["message"])
    assert (kube.node_of("a"), kube.node_of("b")) == (None, None)

    kube.patch("Node", "one", {"status": {"conditions": [READY]}}, "status")
    kube.patch("Node", "one", {"spec": {"taints": None}})
    running.eventually(lambda: (kube.node_of("a"), kube.node_of("b")) == ("two", "one"))


def test_a_gang_preempts_another_whole_and_is_bound_when_the_last_victim_has_left(kube, bridge):
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=100)
    victims = [our_pod(f"low-{at}", "4", labels={LABEL: "low"}, on=at) for at in "xyz"]
    kube.create(high, [ready_node(at) for at in "xyz"], pod_group("low", 3), victims, pod_group("g", 2))
    running = bridge(role="preemption")
    running.ledger.send(settings(preemption="First"))
    kube.create([our_pod(name, "4", labels={LABEL: "g"}, priorityClassName="high") for name in "ab"])
    running.eventually(lambda: sum("deletionTimestamp" in each["metadata"] for each in kube.list("Pod")) == 3)
    wanted = [
        running.eventually(lambda name=name: kube.get("Pod", name)["status"].get("nominatedNodeName"))
        for name in "ab"
    ]
    for at in set("xyz") - {wanted[1]}:
        kube.delete("Pod", f"low-{at}")
    running.eventually(lambda: len(running.ledger.column("events", "name", type="pod.deleted")) == 2)
    assert (kube.node_of("a"), kube.node_of("b")) == (None, None)
    kube.delete("Pod", f"low-{wanted[1]}")
    running.eventually(lambda: [kube.node_of("a"), kube.node_of("b")] == wanted)

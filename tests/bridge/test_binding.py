"""Binds, events and conditions on a real API server."""

import json
import re
import threading
import time
from collections import defaultdict

from tests.bridge.admin import our_pod, ready_node
from tests.bridge.meddler import meddling
from tests.builders import HOST, instance_type, manifest, node_pool, pod
from tests.servers import eventually

ADMISSION, FLOW_CONTROL = "admissionregistration.k8s.io/v1", "flowcontrol.apiserver.k8s.io/v1"


def condition(kube, name):
    return next(iter(kube.get("Pod", name)["status"].get("conditions", [])), {})


def notes(kube, name, reason):
    events = kube.list("Event", fieldSelector=f"involvedObject.name={name},reason={reason}")
    return [each["message"] for each in events]


def displaced(running):
    return running.ledger.items("events", type="pod.displaced,pod.bind_failed")


def binding(name, node):
    return manifest("v1", "Binding", name, target={"name": node})


def test_describe_tells_a_pods_way_from_unschedulable_through_a_launch_to_its_node(
    kube, bridge, control_plane
):
    longest = "p" * 229 + "." + "q" * 23
    kube.create(
        ready_node("small", "4"),
        pod("foreign"),
        pod("tenant", "2", on="small"),
        our_pod(longest),
        our_pod("big", "3"),
        our_pod("gated", "1", schedulingGates=[{"name": "hold"}]),
    )
    foreign = kube.get("Pod", "foreign")
    running = bridge()
    running.eventually(lambda: notes(kube, longest, "Scheduled"))
    assert kube.node_of(longest) == "small"
    verdict = "0/1 nodes are available: 1 Insufficient cpu."
    assert running.eventually(lambda: notes(kube, "big", "FailedScheduling")) == [verdict]
    wanted = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": verdict}
    assert wanted.items() <= condition(kube, "big").items()
    assert condition(kube, "gated")["reason"] == "SchedulingGated"
    kube.patch("Pod", "gated", {"spec": {"schedulingGates": None}})
    running.eventually(lambda: kube.node_of("gated"))

    running.ledger.send(instance_type("large", "8", "16Gi", 1.0), node_pool())
    running.eventually(lambda: condition(kube, "big")["reason"] == "WaitingForNode")
    [planned] = running.ledger.column("events", "name", type="node.planned")
    launching = f"Waiting for node {planned}, being launched"
    running.eventually(lambda: any(launching in each for each in notes(kube, "big", "FailedScheduling")))

    running.kill()
    starting = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    kube.create(ready_node("real", "8", "16Gi", labels={"podstow.io/planned-node": planned}, taints=starting))
    running.start()
    running.eventually(lambda: any("is starting" in each for each in notes(kube, "big", "FailedScheduling")))
    assert kube.node_of("big") is None
    kube.patch("Node", "real", {"spec": {"taints": None}})
    running.eventually(lambda: notes(kube, "big", "Scheduled"))

    story = control_plane.kubectl("describe", "pod", "big")
    assert re.search(r"Node: +real/.*PodScheduled +True", story, re.DOTALL)
    told = re.findall(r"(?:Warning +FailedScheduling|Normal +Scheduled) .* podstow +(.*)", story)
    assert [line for line in told if "choosing a node to buy" not in line] == [
        verdict,
        f"{launching} (large of NodePool default)",
        "Waiting for node real, which has joined and is starting",
        "Successfully assigned default/big to real",
    ]
    assert kube.get("Pod", "foreign") == foreign
    assert kube.list("Event", fieldSelector="involvedObject.name=foreign") == []


def test_a_refused_bind_goes_back_to_the_ledger_and_nothing_is_unschedulable_with_node_claims(kube, bridge):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "closed for repairs " + "é" * 1000}],
    }
    enforced = {"policyName": "closed", "validationActions": ["Deny"]}
    kube.create(
        manifest(ADMISSION, "ValidatingAdmissionPolicy", "closed", spec=policy),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", "closed", spec=enforced),
        ready_node("n"),
        our_pod("web"),
        our_pod("huge", "99"),
    )
    stale = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    kube.patch("Pod", "huge", {"status": {"conditions": [stale]}}, "status")
    path = kube.path("Pod", "web", "binding")
    eventually(lambda: kube.http.post(path, params={"dryRun": "All"}, json=binding("web", "n")).is_error)

    running = bridge("--node-claims")
    [note] = running.eventually(lambda: notes(kube, "web", "FailedScheduling"))
    assert "closed for repairs" in str(running.eventually(lambda: displaced(running))[0]["detail"])
    assert re.match("Binding to n failed: .*closed for repairs é+[.]{3}$", note)
    assert condition(kube, "web")["reason"] == "SchedulerError"
    running.eventually(lambda: condition(kube, "huge")["reason"] == "NoNodeFits")

    kube.delete("ValidatingAdmissionPolicyBinding", "closed")
    running.eventually(lambda: notes(kube, "web", "Scheduled"))
    assert notes(kube, "web", "FailedScheduling") == [note]


def test_binds_outlast_throttling_lost_answers_rivals_and_stuck_events(
    kube, bridge, roles, control_plane, tmp_path
):
    tries, events_flow, timeouts_end = defaultdict(list), threading.Event(), threading.Event()
    crowd = [f"crowd-{number}" for number in range(12)]
    together = threading.Barrier(len(crowd))

    def meddle(request):
        if request.path.endswith(("/events", "/status")):
            events_flow.wait()
        if not request.path.endswith("/binding"):
            return request.relay()
        name = request.path.split("/")[-2]
        tries[name].append(time.monotonic())
        match name, len(tries[name]):
            case "throttled", 1:
                return request.answer(429, {"Retry-After": "2"})
            case "unanswered", 1:
                return request.lose_the_answer()
            case "doubtful", 1:
                return request.answer(504)
            case "doubtful", _ if not timeouts_end.is_set():
                return request.answer(403)
            case "contested", 1:
                kube.http.post(kube.path("Pod", name, "binding"), json=binding(name, "other"))
            case "reborn", 1:
                kube.delete("Pod", name)
                kube.create(pod(name))
            case _, 1:
                together.wait(60)  # which only binds that are in flight at once can pass
        return request.relay()

    bound = [*crowd, "throttled", "unanswered"]
    kube.create(
        ready_node("n", "32"),
        ready_node("other"),
        [our_pod(name, nodeSelector={HOST: "n"}) for name in [*bound, "doubtful", "contested", "reborn"]],
    )
    with meddling(control_plane, roles.token("warm-pods"), meddle, tmp_path) as kubeconfig:
        running = bridge(kubeconfig=kubeconfig)

        def seats():
            return {each["pod"]: each["node"] for each in running.ledger.items("placements")}

        try:
            running.eventually(lambda: all(kube.node_of(name) == "n" for name in bound))
        finally:
            events_flow.set()
        assert tries["throttled"][1] - tries["throttled"][0] >= 2
        running.eventually(lambda: len(tries["doubtful"]) > 1 and seats().get("default/contested") == "other")
        running.eventually(lambda: notes(kube, "doubtful", "FailedScheduling"))
        assert seats()["default/doubtful"] == "n"
        timeouts_end.set()
        for name in [*bound, "doubtful"]:
            assert len(running.eventually(lambda name=name: notes(kube, name, "Scheduled"))) == 1
        running.kill()
    assert {each["name"] for each in displaced(running)} <= {"default/contested"}
    assert kube.node_of("reborn") is None
    assert notes(kube, "contested", "Scheduled") == []


def test_a_throttled_bind_is_not_sent_again_once_its_room_is_taken(
    kube, bridge, roles, control_plane, tmp_path
):
    targets, moved = [], threading.Event()

    def meddle(request):
        if request.path.endswith("/binding"):
            targets.append(json.loads(request.body)["target"]["name"])
            if len(targets) == 1:
                moved.wait(60)
                return request.answer(429, {"Retry-After": "0"})
        return request.relay()

    kube.create(ready_node("taken", "4"), our_pod("late", "3"))
    with meddling(control_plane, roles.token("warm-pods"), meddle, tmp_path) as kubeconfig:
        running = bridge(kubeconfig=kubeconfig)
        running.eventually(lambda: targets)
        kube.create(pod("rival", "3", on="taken"), ready_node("free", "4"))
        running.eventually(lambda: running.ledger.column("placements", "node", pod="late") == ["free"])
        # This pod's event shows that the bridge has heard of the move, which came first.
        kube.create(our_pod("witness", "9"))
        running.eventually(lambda: notes(kube, "witness", "FailedScheduling"))
        moved.set()
        assert running.eventually(lambda: kube.node_of("late")) == "free"
        running.kill()
    assert targets == ["taken", "free"]


def test_binds_that_priority_and_fairness_turns_away_are_sent_again(kube, bridge):
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    binds = {"verbs": ["create"], "apiGroups": [""], "resources": ["pods/binding"], "namespaces": ["*"]}
    accounts = {"kind": "Group", "group": {"name": "system:serviceaccounts"}}
    schema = {
        "priorityLevelConfiguration": {"name": "narrow"},
        "matchingPrecedence": 2,
        "rules": [{"subjects": [accounts], "resourceRules": [binds]}],
    }
    kube.create(
        manifest(
            FLOW_CONTROL, "PriorityLevelConfiguration", "narrow", spec={"type": "Limited", "limited": limited}
        ),
        manifest(FLOW_CONTROL, "FlowSchema", "narrow", spec=schema),
        ready_node("n", pods=100_000),
    )
    names = []

    def some_are_turned_away():
        burst = [f"p-{len(names) + number}" for number in range(8)]
        kube.create([our_pod(name, "0") for name in burst])
        names.extend(burst)
        return re.search('rejected_requests_total{flow_schema="narrow"', kube.http.get("/metrics").text)

    running = bridge()
    running.eventually(lambda: "in step" in running.log())
    running.eventually(some_are_turned_away)
    kube.delete("FlowSchema", "narrow")
    running.eventually(lambda: all(map(kube.node_of, names)))
    assert displaced(running) == []

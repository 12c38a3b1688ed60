"""Moves on a real API server, with a stand-in for Karpenter."""

import json
from contextlib import ExitStack
from functools import partial

import pytest

from bridge.actuators.evictions.deletion_costs import with_cost
from bridge.actuators.holds import holding, lifted
from bridge.actuators.node_claims.manifest import claim_manifest
from bridge.kube.trimming import decode, sendable
from models.labels import DELETION_COST, DO_NOT_DISRUPT, HOLD, MOVE_HOLD, MOVING, OUR_DELETION_COST
from tests.bridge.admin import name_of, our_pod
from tests.bridge.karpenter import Karpenter
from tests.bridge.meddler import meddling
from tests.bridge.test_claims import PLANNED, QUICK, pool
from tests.builders import instance_type, manifest, settings, taint, workload
from tests.disruption.harness import own, pod_budget

LARGE, SMALL = instance_type("large", 16, "64Gi", 6), instance_type("small", 2, "8Gi", 1)
ABOUT = "involvedObject.name"
EXTRA = instance_type("extra", 16, "64Gi", 7)


class Fleet:
    def __init__(self, kube, bridge, karpenter):
        self.kube, self.bridge, self.karpenter = kube, bridge, karpenter
        self.ledger, self.eventually = bridge.ledger, partial(bridge.eventually, pause=0.1)

    def configure(self, mode, *manifests, **spec):
        self.ledger.send(
            settings(**QUICK | {"consolidation": mode, "evictionCost": 0.001} | spec), *manifests
        )

    def pods(self):
        return self.kube.list("Pod", labelSelector="app=web")

    def running_on(self, count=2):
        """The one node of all the pods."""

        def check():
            pods = [each for each in self.pods() if each["status"]["phase"] == "Running"]
            return len(pods) == count and {each["spec"]["nodeName"] for each in pods}

        (node,) = self.eventually(check)
        return node

    def marks(self, name):
        node = self.kube.get("Node", name)
        keys = [each["key"] for each in node["spec"].get("taints", ())]
        return MOVING in keys, node["metadata"].get("annotations", {}).get(DO_NOT_DISRUPT)

    def events(self, kind):
        return self.ledger.items("events", type=kind)

    def leaving(self):
        return [name_of(each) for each in self.pods() if "deletionTimestamp" in each["metadata"]]

    def await_description(self, kind, name, words):
        """kubectl is slow to start, so it runs only once the event is there."""
        name = name.rpartition("/")[2]
        self.eventually(lambda: words in str(self.kube.list("Event", fieldSelector=f"{ABOUT}={name}")))
        assert words in self.kube.control_plane.kubectl("describe", kind, name)


@pytest.fixture
def fleet(kube, bridge):
    with ExitStack() as stack:

        def make(*manifests, kubelets=True, role=None, offered=LARGE, kubeconfig=None):
            kube.create(pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "0"}]}), *manifests)
            karpenter = Karpenter(kube, [SMALL, LARGE, EXTRA], kubelets=kubelets, batch_seconds=600)
            made = Fleet(
                kube,
                bridge("--node-claims", role=role, kubeconfig=kubeconfig, start=False),
                stack.enter_context(karpenter),
            )
            made.configure(
                "Act", offered, own("NodePoolPolicy", "general", disruption={"budgets": [{"nodes": 9}]})
            )
            made.bridge.start()
            return made

        yield make


def replica(name, **annotations):
    """The test plays its ReplicaSet."""
    pod = our_pod(name, "1", labels={"app": "web"})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": True}
    pod["metadata"] |= {"ownerReferences": [owner], "annotations": annotations}
    return pod


def allow(kube, disruptions):
    status = {"observedGeneration": 1, "disruptionsAllowed": disruptions, "currentHealthy": 2}
    kube.patch("PodDisruptionBudget", "guard", {"status": status}, "status")


def test_a_deployment_moves_within_its_budget_once_the_bridge_may_evict(kube, controllers, roles, fleet):
    web = workload("Deployment", "web", "1", replicas=2, schedulerName="podstow")
    shop = fleet(web, pod_budget(maxUnavailable=1), our_pod("bell", "16"), kubelets=False, role="node-claims")
    old, first = shop.running_on(), list(map(name_of, shop.pods()))
    shop.eventually(lambda: "may not create pods/eviction" in shop.bridge.log())
    # An interruption starts a search at once, which would otherwise wait for a pause.
    bell = shop.eventually(lambda: kube.node_of("bell"))
    shop.eventually(
        lambda: [each.get("bound") for each in shop.ledger.items("objects", kind="Pod")] == [True] * 3
    )
    shop.ledger.send(SMALL, own("Interruption", bell, drain="Begun"))
    shop.await_description("node", old, "would replace large with small")
    assert len(shop.karpenter.seen) == 2
    assert (shop.events("move.started"), shop.marks(old)) == ([], (False, None))

    controllers.holds = lambda pod: True
    shop.eventually(lambda: shop.events("node.reopened"))
    shop.bridge.stop()
    shop.bridge.kubeconfig = roles.kubeconfig("everything")
    shop.bridge.start()
    shop.eventually(lambda: len(shop.events("bridge.applied")) == 2)
    shop.ledger.send(own("Interruption", bell))
    (evicted,) = shop.eventually(shop.leaving)
    (staying,) = set(first) - {evicted}
    (new,) = shop.eventually(lambda: {each["spec"].get("nodeName") for each in shop.pods()} - {old, None})
    assert shop.marks(old) == (True, "true")
    shop.eventually(lambda: shop.marks(new) == (False, "true"))
    shop.eventually(lambda: kube.get("Pod", staying)["metadata"]["annotations"][DELETION_COST] == "-300")
    for subject in (("pod", evicted), ("node", old)):
        shop.await_description(*subject, "save 5 an hour")

    shop.bridge.kill()
    shop.bridge.start()
    shop.eventually(lambda: shop.bridge.log().count("in step") == 3)
    assert shop.leaving() == [evicted]
    assert not any("deletionTimestamp" in each["metadata"] for each in kube.list("NodeClaim"))
    controllers.holds = lambda pod: False
    shop.eventually(lambda: kube.get("Node", old) is None)
    assert shop.running_on() == new
    shop.eventually(lambda: shop.marks(new) == (False, None))
    shop.await_description("pod", name_of(shop.pods()[0]), "takes the place of")
    assert (len(shop.karpenter.seen), shop.events("move.failed")) == (3, [])


def test_a_scale_down_empties_the_emptier_node_and_an_observer_only_advises(kube, controllers, roles, fleet):
    web = workload("Deployment", "web", "900m", replicas=3, schedulerName="podstow")
    shop = fleet(web, kubelets=False, offered=SMALL)
    shop.eventually(lambda: [each["status"]["phase"] for each in shop.pods()] == ["Running"] * 3)
    homes = [each["spec"]["nodeName"] for each in shop.pods()]
    emptier, fuller = sorted(set(homes), key=homes.count)
    # New settings have the costs revised, which would otherwise wait for a search.
    shop.configure("Act", evictionCost=0.002)

    def costs():
        found = ((each["spec"], each["metadata"].get("annotations", {})) for each in shop.pods())
        return {spec["nodeName"]: annotations.get(DELETION_COST) for spec, annotations in found}

    shop.eventually(lambda: costs() == {emptier: "-100", fuller: None})
    # Left to itself, a ReplicaSet takes a pod from the node that has the most of them.
    kube.patch("Deployment", "web", {"spec": {"replicas": 2}})
    shop.eventually(lambda: costs() == {fuller: None})
    shop.eventually(lambda: kube.names("Node") == [fuller])

    shop.bridge.stop()
    shop.bridge.flags, shop.bridge.kubeconfig = ["--observe"], roles.kubeconfig("observe")
    shop.bridge.start()
    shop.eventually(lambda: shop.bridge.log().count("in step") == 2)
    shop.configure(
        "Advise", instance_type("cheap", 2, "8Gi", 0.25), own("Interruption", fuller, drain="Begun")
    )
    shop.eventually(lambda: "would replace small with cheap" in shop.bridge.log())
    assert "save 0.75 an hour" in shop.bridge.log()
    assert shop.bridge.log().count("--repack") == 1
    assert (shop.marks(fuller), shop.events("move.started")) == ((False, None), [])


def test_an_eviction_names_its_pods_uid_and_spares_another_schedulers_pod(kube, roles, fleet, tmp_path):
    asked = []

    def meddle(request):
        if request.path.endswith("/eviction"):
            asked.append(json.loads(request.body)["deleteOptions"]["preconditions"]["uid"])
        request.relay()

    with meddling(kube.control_plane, roles.token("everything"), meddle, tmp_path) as kubeconfig:
        shop = fleet(replica("a"), kubeconfig=kubeconfig)
        old, guest = shop.running_on(1), replica("guest")
        guest["spec"] |= {"schedulerName": "other", "nodeName": old}
        kube.create(guest)
        uid = kube.get("Pod", "a")["metadata"]["uid"]
        kube.patch("Node", old, {"spec": {"taints": [taint("ToBeDeletedByClusterAutoscaler")]}})
        shop.eventually(lambda: asked and shop.events("move.done"))
    assert (set(asked), kube.node_of("guest"), shop.leaving()) == ({uid}, old, [])


def test_an_eviction_waits_out_a_429_and_spares_a_pod_that_gains_a_mark(kube, fleet):
    pods = replica("a"), replica("b", **{DELETION_COST: "7"})
    shop = fleet(*pods, pod_budget(minAvailable=0))
    allow(kube, 0)
    old = shop.running_on()
    shop.ledger.send(EXTRA)
    kube.patch("Node", old, {"spec": {"taints": [taint("aws-node-termination-handler/spot-itn")]}})
    for name in "ab":
        shop.await_description("pod", name, "waits to evict it")
    costs = [each["metadata"]["annotations"][DELETION_COST] for each in shop.pods()]
    assert (costs, shop.leaving(), len(shop.events("offering.set_aside"))) == (["-300", "7"], [], 1)

    kube.patch("Pod", "b", {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
    allow(kube, 2)
    shop.eventually(lambda: kube.get("Pod", "a") is None and shop.events("move.done"))
    kube.create(replica("c"))
    assert shop.eventually(lambda: kube.node_of("c")) != old
    assert (kube.node_of("b"), shop.leaving(), len(shop.karpenter.seen)) == (old, [], 2)


def test_a_drain_gets_a_replacement_and_a_cordon_does_not(kube, fleet):
    def evict(name):
        eviction = manifest("policy/v1", "Eviction", name)
        kube.http.post(kube.path("Pod", name, "eviction"), json=eviction).raise_for_status()

    def knows(words):
        return words in str(shop.ledger.items("objects", kind="Pod"))

    slow = our_pod("slow", "1")
    slow["metadata"]["finalizers"] = ["example.com/slow"]
    shop = fleet(replica("a"), replica("b"), slow, pod_budget(minAvailable=0))
    allow(kube, 1)
    old = shop.running_on()
    # A pod that was evicted before the cordon, and is still ending, does not make it a drain.
    shop.eventually(lambda: kube.node_of("slow"))
    evict("slow")
    shop.eventually(lambda: kube.get("Pod", "slow")["metadata"]["deletionGracePeriodSeconds"] == 0)
    kube.patch("Node", old, {"spec": {"unschedulable": True}})
    shop.eventually(lambda: shop.ledger.items("nodes")[0]["unschedulable"])
    kube.run_pod("slow", ready=False)
    kube.patch("Pod", "slow", {"metadata": {"finalizers": None}})
    shop.eventually(lambda: not knows("default/slow"))
    assert shop.events("node.interrupted") == []

    evict("a")
    shop.await_description("pod", "b", "waits to evict it")
    assert (len(kube.names("Node")), shop.events("offering.set_aside")) == (2, [])

    kube.patch("Node", old, {"spec": {"unschedulable": False}})
    shop.eventually(lambda: shop.marks(old) == (False, None) and kube.names("Node") == [old])
    shop.await_description("node", old, "was called off")
    shop.configure("Never")
    shop.eventually(lambda: not kube.get("Pod", "b")["metadata"].get("annotations"))


def test_an_eviction_that_is_refused_for_good_is_not_bought_for_again(kube, fleet):
    shop = fleet(replica("a"), replica("b"), pod_budget(minAvailable=0))
    allow(kube, 0)
    old = shop.running_on()
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}
    admission, binding = (
        "admissionregistration.k8s.io/v1",
        {"policyName": "no", "validationActions": ["Deny"]},
    )
    kube.create(
        manifest(admission, "ValidatingAdmissionPolicy", "no", spec=spec),
        manifest(admission, "ValidatingAdmissionPolicyBinding", "no", spec=binding),
    )
    kube.patch("Node", old, {"spec": {"taints": [taint("ToBeDeletedByClusterAutoscaler")]}})
    shop.eventually(lambda: shop.events("move.done") and kube.names("Node") == [old])
    assert ["ValidatingAdmissionPolicy" in each["detail"]["cause"] for each in shop.events("pod.spared")] == [
        True
    ] * 2
    assert (shop.running_on(), len(shop.karpenter.seen)) == (old, 2)


@pytest.mark.parametrize("marker", [HOLD, MOVE_HOLD])
@pytest.mark.parametrize("users", [{}, {DO_NOT_DISRUPT: "true"}, {DO_NOT_DISRUPT: "4h"}])
def test_a_hold_gives_back_the_users_mark(marker, users):
    held = users | holding(users, marker)
    assert (held[DO_NOT_DISRUPT], lifted(held)) == ("true", users)
    assert lifted(held | {DO_NOT_DISRUPT: "1h"}) == {DO_NOT_DISRUPT: "1h"}


def test_a_templates_timed_mark_outlasts_the_hold_of_a_new_node():
    timed = pool()
    timed["metadata"]["uid"] = "1"
    timed["spec"]["template"]["metadata"]["annotations"] = {DO_NOT_DISRUPT: "4h"}
    held = claim_manifest("prod", PLANNED, ["a"], {}, timed)["metadata"]["annotations"]
    assert (held[DO_NOT_DISRUPT], lifted(held, HOLD)[DO_NOT_DISRUPT]) == ("true", "4h")


def test_a_mark_that_is_set_between_two_holds_outlasts_both():
    marks = holding({}, HOLD) | {DO_NOT_DISRUPT: "1h"}
    marks = lifted(marks | holding(marks, MOVE_HOLD), HOLD)
    marks |= holding(marks, MOVE_HOLD)
    assert (marks[DO_NOT_DISRUPT], lifted(marks)) == ("true", {DO_NOT_DISRUPT: "1h"})


@pytest.mark.parametrize("cost", [None, "-200"])
def test_a_users_deletion_cost_stays_even_if_it_replaced_ours(cost):
    for ours in ({}, {OUR_DELETION_COST: "-100"}):
        assert with_cost(ours | {DELETION_COST: "5"}, cost) == {DELETION_COST: "5"}
    assert with_cost(with_cost({}, "-100"), cost).get(DELETION_COST) == cost


def test_the_start_of_a_pod_with_a_timed_mark_is_sent_and_its_cost_is_not():
    pod = replica("a", **with_cost({DO_NOT_DISRUPT: "4h"}, "-100"))
    pod["status"] = {"startTime": "2026-01-01T00:00:00Z"}
    sent = sendable("Pod", decode("Pod", json.dumps(pod).encode()))
    assert (sent["status"], sent["metadata"]["annotations"]) == (pod["status"], {DO_NOT_DISRUPT: "4h"})

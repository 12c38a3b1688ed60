"""`podstow kube --node-claims` against Karpenter's real definitions, with the test as the launcher."""

import re

import pytest
from msgspec.structs import replace

from bridge.actuators.node_claims.manifest import claim_manifest, claim_name, why_no_claim
from models.labels import (
    CAPACITY_TYPE,
    CLAIM,
    CLUSTER,
    DO_NOT_DISRUPT,
    HOLD,
    INSTANCE_TYPE,
    KEPT,
    NODE_POOL,
    PLANNED_NODE,
    RESERVED,
    ZONE,
)
from models.records import Node, Purchase
from tests.bridge.admin import our_pod, ready_node
from tests.bridge.launcher import Machine
from tests.builders import daemon_set, instance_type, node_pool, pod, requirement, settings, taint
from tests.cli.commands import podstow
from tests.servers import eventually

NODE_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "standard"}
GPU = {"nvidia.com/gpu": "1"}
QUICK = {"packWindow": {"idle": "10ms", "max": "1s"}, "consolidationWindow": {"idle": "1s", "max": "3s"}}
PLANNED = Node("general-abcde", purchase=Purchase("packing-1", "general", "a", 1, 7, launch="claim"))


def pool(name="general", template=None, zones=("z1",), **options):
    template = {"nodeClassRef": NODE_CLASS} | (template or {})
    return node_pool(name, zones=zones, template=template, **options)


class Shop:
    """A bridge that buys, with a catalog of like types that each cost more than the one before."""

    def __init__(self, kube, bridge, *manifests, **spec):
        self.kube, self.bridge, self.seen = kube, bridge("--node-claims", start=False), set()
        self.ledger, self.eventually = self.bridge.ledger, self.bridge.eventually
        self.stock(*manifests, **spec)

    def stock(self, *manifests, **spec):
        types = [instance_type(name, 4, "16Gi", 1 + n, more=GPU) for n, name in enumerate("abcdef")]
        self.ledger.send(*types, settings(**QUICK, **spec), *manifests)

    def next_claim(self):
        def unseen():
            return [each for each in self.kube.list("NodeClaim") if each["metadata"]["uid"] not in self.seen]

        (claim,) = self.eventually(unseen)
        self.seen.add(claim["metadata"]["uid"])
        return Machine(self.kube, claim)

    def buy_for(self, name, **spec):
        self.kube.create(our_pod(name, "3", **spec))
        machine = self.next_claim().start()
        assert self.eventually(lambda: self.kube.node_of(name)) == machine.node
        return machine

    def nodes(self):
        return {each["name"]: each for each in self.ledger.items("nodes")}

    def failures(self):
        events = self.ledger.items("events", type="node.launch_failed")
        return {each["name"]: each["detail"]["cause"] for each in events}

    def failure_of(self, machine):
        return self.eventually(lambda: self.failures().get(machine.planned))

    def told(self, name, words):
        events = self.kube.list("Event", fieldSelector=f"involvedObject.name={name}")
        return any(words in each["message"] for each in events)

    def await_sync(self, name, labels=None):
        """Return once the ledger has heard of every earlier change to a Node."""
        self.kube.create(ready_node(name, labels=labels, unschedulable=True))
        self.eventually(lambda: name in self.nodes())


def test_a_claim_names_the_zone_in_which_its_node_class_has_a_subnet(kube, bridge):
    node_class = {
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": "standard"},
    }
    status = {"subnets": [{"id": "subnet-2", "zone": "z2", "zoneID": "az2"}]}
    stored = kube.create(node_class)
    kube.http.put(
        kube.path("EC2NodeClass", "standard", "status"), json=stored | {"status": status}
    ).raise_for_status()
    zone_id = "topology.k8s.aws/zone-id"
    kube.create(
        pool(zones=["z1", "z2"], requirements=[requirement(zone_id, "In", "az1", "az2")]), our_pod("web")
    )
    shop = Shop(kube, bridge)
    shop.bridge.start()
    machine = shop.next_claim()
    assert machine.allowed(ZONE) == ["z2"] and zone_id not in machine.made["metadata"]["labels"]


def test_a_planned_node_is_claimed_launched_filled_and_released(kube, bridge):
    general = pool(
        zones=["z1", "z2"],
        requirements=[requirement("team", "In", "red", "blue")],
        taints=[taint("dedicated", value="ml")],
        labels={"tier": "batch"},
        template={
            "startupTaints": [taint("cni", value="down")],
            "expireAfter": "48h",
            "terminationGracePeriod": "1h",
        },
    )
    hashes = {"karpenter.sh/nodepool-hash": "123", "karpenter.sh/nodepool-hash-version": "v3"}
    general["metadata"]["annotations"] = hashes | {"karpenter.sh/other": "not for claims"}
    general["spec"]["template"]["metadata"]["annotations"] = {"example.com/owner": "ml"}
    uid = kube.create(general)["metadata"]["uid"]
    tolerant = {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}
    kube.create(
        daemon_set("agent", "100m", **tolerant),
        our_pod("train", "2", "1Gi", more=GPU, nodeSelector={ZONE: "z2", "team": "red"}, **tolerant),
    )
    shop = Shop(kube, bridge)
    shop.bridge.start()

    machine = shop.next_claim()
    metadata, spec = machine.made["metadata"], machine.made["spec"]
    assert [machine.allowed(key) for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE, "team")] == [
        list("abcdef"),
        ["z2"],
        ["on-demand"],
        ["red"],
    ]
    assert requirement(ZONE, "In", "z1", "z2") in spec.pop("requirements")[-2:]
    assert spec == {
        "nodeClassRef": NODE_CLASS,
        "taints": [taint("dedicated", value="ml"), {"key": RESERVED, "effect": "NoSchedule"}],
        "startupTaints": [taint("cni", value="down")],
        "expireAfter": "48h",
        "terminationGracePeriod": "1h",
        "resources": {"requests": {"cpu": "2100m", "memory": str(2**30), "pods": "2"} | GPU},
    }
    assert metadata["labels"] == {
        "tier": "batch",
        "team": "red",
        NODE_POOL: "general",
        "karpenter.k8s.aws/ec2nodeclass": "standard",
        PLANNED_NODE: next(iter(shop.nodes())),
    }
    assert metadata["annotations"] == hashes | {
        "example.com/owner": "ml",
        CLAIM: machine.claim,
        CLUSTER: shop.ledger.name,
        HOLD: "true",
        DO_NOT_DISRUPT: "true",
    }
    assert [(each["kind"], each["uid"]) for each in metadata["ownerReferences"]] == [("NodePool", uid)]
    (condition,) = shop.eventually(lambda: kube.get("Pod", "train")["status"].get("conditions"))
    assert condition["reason"] != "Unschedulable", "Karpenter would buy for it too"

    # Neither the bare Node nor the one whose GPU is not there yet may reach the ledger.
    machine = Machine(kube, kube.get("NodeClaim", machine.claim)).launch().join()
    shop.await_sync("joined")
    machine.register()
    shop.await_sync("impostor", {PLANNED_NODE: machine.planned})  # as another ledger's node may be
    assert shop.nodes().keys() == {machine.planned, "joined", "impostor"}
    assert kube.node_of("train") is None
    # The DaemonSet does not tolerate our taint, so a cordon takes its place.
    shop.eventually(lambda: kube.get("Node", machine.node)["spec"].get("unschedulable"))
    assert RESERVED not in str(kube.get("Node", machine.node)["spec"])

    machine.initialize(gpus="1")
    assert shop.eventually(lambda: kube.node_of("train")) == machine.node
    assert shop.nodes()[machine.node]["price"] == 1
    shop.eventually(lambda: not kube.get("Node", machine.node)["spec"].get("unschedulable"))
    shop.eventually(lambda: HOLD not in kube.get("NodeClaim", machine.claim)["metadata"]["annotations"])
    assert kube.names("NodeClaim") == [machine.claim]

    agent = pod("agent", "100m", on=machine.node)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": True}
    agent["metadata"]["ownerReferences"] = [owner]
    kube.create(agent)
    kube.delete("Pod", "train")
    shop.eventually(lambda: not machine.is_spared())

    # While it terminates it takes no pod, though it is still reported as ready.
    kube.patch("Node", machine.node, {"metadata": {"labels": {"still": "here"}}})
    shop.await_sync("terminating")
    kube.create(our_pod("next", "1", **tolerant))
    successor = shop.next_claim()
    assert shop.ledger.column("placements", "node", pod="next") == [successor.planned]
    machine.terminate()

    # A node that is released before it arrives loses its claim too.
    kube.delete("Pod", "next")
    shop.eventually(lambda: not kube.names("NodeClaim"))
    assert not shop.failures()


def test_a_claim_that_fails_vanishes_is_refused_or_expires_has_its_pods_packed_again(kube, bridge):
    kube.create(pool(), our_pod("web", "3"))
    shop = Shop(kube, bridge)
    shop.bridge.start()

    failed = shop.next_claim()
    shop.eventually(lambda: shop.told("web", f"Waiting for node {failed.planned}"))
    failed.set_condition("Launched", "False", "LaunchFailed", "no such subnet")
    assert shop.failure_of(failed).endswith("was not launched: LaunchFailed: no such subnet")
    shop.eventually(lambda: not failed.is_spared())
    shop.eventually(lambda: shop.told("web", f"Node {failed.planned} is given up: {shop.failure_of(failed)}"))

    deleted = shop.next_claim()
    assert deleted.allowed(INSTANCE_TYPE)[0] == "b", "the offering that failed is set aside"
    kube.patch("NodeClaim", deleted.claim, {"metadata": {"finalizers": ["karpenter.sh/termination"]}})
    deleted.set_condition("Launched", "Unknown", "Unauthorized", "no role")
    kube.delete("NodeClaim", deleted.claim)
    assert shop.failure_of(deleted).endswith("was deleted, after Unauthorized: no role")

    vanished = shop.next_claim()
    kube.delete("NodeClaim", vanished.claim)
    assert shop.failure_of(vanished).endswith("is gone")

    # Of two claims that the bridge leaves behind, one vanishes and the other is taken up again.
    survivor = shop.next_claim()
    kube.create(our_pod("api", "3"))
    unseen = shop.next_claim()
    shop.bridge.kill()
    kube.delete("NodeClaim", unseen.claim)
    survivor.start()
    shop.bridge.start()
    assert shop.eventually(lambda: kube.node_of("web")) == survivor.node
    last = shop.next_claim()
    assert kube.names("NodeClaim") == sorted([deleted.claim, survivor.claim, last.claim])
    assert last.claim == unseen.claim, "it cannot be told from one that was never made"
    assert len(shop.failures()) == 3
    kube.delete("Pod", "api")
    shop.eventually(lambda: not last.is_spared())

    # The definition allows a NodePool 100 requirements and a claim no more, so there is no room for ours.
    only_a = [requirement(INSTANCE_TYPE, "In", "a")]
    crowded = [requirement(f"key-{n}", "DoesNotExist") for n in range(98)]
    kube.create(pool("crowded", zones=["z2"], requirements=only_a + crowded))
    shop.ledger.send(pool("absent", zones=["z3"], requirements=only_a))
    kube.create([our_pod(name, nodeSelector={NODE_POOL: name}) for name in ("crowded", "absent")])
    shop.eventually(lambda: len(shop.failures()) >= 5)
    causes = {name.partition("-")[0]: cause for name, cause in shop.failures().items()}
    assert causes["absent"] == "NodePool absent is not in the Kubernetes cluster"
    assert "The API server refused" in causes["crowded"]
    assert "spec.requirements" in causes["crowded"]

    # Should a node expire before its claim is even made, the next of many offerings is tried.
    shop.stock(launchTimeout="1s")
    kube.create(pool("slow", zones=[f"far-{n}" for n in range(10)]))
    kube.create(our_pod("slow", nodeSelector={NODE_POOL: "slow"}))
    deleted = shop.eventually(
        lambda: re.search(r"Deleted NodeClaim (\S+) after node.expired", shop.bridge.log())
    )
    assert kube.get("NodeClaim", deleted[1]) is None


def test_a_broken_pool_spoils_few_offerings_and_its_pin_keeps_no_machine_that_never_started(kube, bridge):
    def set_ready(status):
        ready = {"type": "Ready", "status": status, "reason": "NoSubnets", "message": ""}
        conditions = [ready | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
        kube.patch("NodePool", "general", {"status": {"conditions": conditions}}, "status")

    pinning = pool()
    pinning["spec"]["template"]["metadata"]["annotations"] = {DO_NOT_DISRUPT: "true"}
    kube.create(pinning, our_pod("web", "3"))
    set_ready("False")
    shop = Shop(kube, bridge)
    shop.bridge.start()
    shop.eventually(lambda: "waits to be launched" in shop.bridge.log())
    set_ready("True")
    machine = shop.next_claim()
    assert list(shop.failures().values()) == ["NodePool general is not ready: NoSubnets"]
    assert machine.allowed(INSTANCE_TYPE)[0] == "b"

    machine.launch().join().register()
    shop.await_sync("registered")
    machine.set_condition("Launched", "False", "Broken")
    shop.eventually(lambda: not machine.is_spared())


def test_only_an_unused_machine_that_this_ledger_gave_up_is_ended(kube, bridge):
    kube.create(pool(disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]}))
    shop = Shop(kube, bridge)
    shop.bridge.start()
    empty = shop.buy_for("one")

    # Another ledger cluster's claim, for a planned node of the same name as one of ours.
    metadata = {"name": "foreign", "labels": empty.made["metadata"]["labels"]}
    metadata["annotations"] = {CLAIM: "foreign", CLUSTER: "another", HOLD: "true", DO_NOT_DISRUPT: "true"}
    kube.create(empty.made | {"metadata": metadata})
    shop.seen.add(kube.get("NodeClaim", "foreign")["metadata"]["uid"])

    # A cleared ledger has released nothing, not even the node that is empty.
    kube.delete("Pod", "one")
    shop.eventually(lambda: shop.nodes()[empty.node]["pods"] == 0)
    cleared = shop.ledger.service.http.delete(shop.ledger.path, params={"wait": 60})
    assert cleared.is_success, cleared.text
    shop.eventually(lambda: "no record of releasing it" in shop.bridge.log())
    shop.eventually(lambda: shop.nodes().get(empty.node, {}).get("unschedulable") is False)
    assert shop.nodes()[empty.node]["price"] is None
    shop.stock()

    # Four nodes are released while the bridge is dead, and the first of these events is pruned.
    kube.patch("Node", empty.node, {"spec": {"unschedulable": True}})
    shop.await_sync("cordoned")
    released, taken, pinned = (shop.buy_for(name) for name in ("four", "five", "six"))
    kube.create(pool("early", disruption={"consolidateAfter": "Never"}))
    pruned = shop.buy_for("seven", nodeSelector={NODE_POOL: "early"})
    shop.eventually(lambda: HOLD not in kube.get("Node", pinned.node)["metadata"]["annotations"])
    for name in ("four", "five", "six", "seven"):
        kube.delete("Pod", name)
    shop.eventually(lambda: not any(each["pods"] for each in shop.nodes().values()))
    shop.bridge.kill()
    shop.ledger.send(pool("early", disruption={"consolidateAfter": "0s"}))
    eventually(lambda: pruned.node not in shop.nodes())
    shop.stock(launchTimeout="20m")
    prune = ("prune", "--before", "0s", "--cluster", shop.ledger.name)
    podstow(*prune, **shop.ledger.service.environment)
    assert not shop.ledger.items("events", type="node.released")
    shop.ledger.send(pool(disruption={"consolidateAfter": "0s"}))
    eventually(lambda: len(shop.ledger.items("events", type="node.released")) == 3)
    kube.create(pod("newcomer", on=taken.node))
    kube.patch("Node", pinned.node, {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})
    shop.bridge.start()

    shop.eventually(lambda: not released.is_spared())
    for machine in (taken, pinned):
        shop.eventually(lambda: KEPT in kube.get("NodeClaim", machine.claim)["metadata"]["annotations"])  # noqa: B023
        shop.eventually(lambda: shop.nodes().get(machine.node, {}).get("unschedulable") is False)  # noqa: B023
    shop.eventually(lambda: f"{pruned.claim} is left to Karpenter" in shop.bridge.log())
    assert released.node not in shop.nodes()
    assert all(machine.is_spared() for machine in (empty, taken, pinned, pruned))
    assert kube.get("NodeClaim", "foreign")["metadata"]["annotations"] == metadata["annotations"]

    # Under a budget of 0, Karpenter would never remove a node that was kept.
    kube.patch("NodePool", "general", {"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}})
    assert taken.is_spared()
    kube.delete("Pod", "newcomer")
    shop.eventually(lambda: not taken.is_spared())
    assert all(machine.is_spared() for machine in (empty, pinned, pruned))


def test_purchases_of_one_name_have_claims_of_different_names():
    later = replace(PLANNED, purchase=replace(PLANNED.purchase, revision=8))
    assert len({claim_name("prod", PLANNED), claim_name("test", PLANNED), claim_name("prod", later)}) == 3


def test_a_templates_own_do_not_disrupt_is_not_taken_for_our_hold():
    pinning = pool()
    pinning["metadata"]["uid"] = "1"
    pinning["spec"]["template"]["metadata"]["annotations"] = {DO_NOT_DISRUPT: "true"}
    annotations = claim_manifest("prod", PLANNED, ["a"], {}, pinning)["metadata"]["annotations"]
    assert annotations[DO_NOT_DISRUPT] == "true"
    assert HOLD not in annotations


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        pytest.param({"spec": {"replicas": 0}}, "spec.replicas", id="a static pool"),
        pytest.param({"metadata": {"deletionTimestamp": "now"}}, "being deleted", id="a pool that is going"),
    ],
)
def test_no_claim_is_made_that_would_be_removed_again(change, cause):
    assert cause in why_no_claim("general", pool() | change)

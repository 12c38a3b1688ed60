"""`podstow kube --node-claims` beside a Karpenter that buys, drains and consolidates."""

import json
import shlex
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from bridge.kube.handover import clashes, hand_over
from models.errors import InputError
from models.labels import DO_NOT_DISRUPT, HOLD, RESERVED
from podstow.cli.commands.handover import handover
from tests.bridge.admin import our_pod
from tests.bridge.karpenter import Karpenter
from tests.bridge.test_claims import NODE_CLASS, QUICK, pool
from tests.builders import instance_type, manifest, pod, settings
from tests.cli.commands import podstow
from tests.servers import eventually
from tests.services import COMMAND

TYPES = [instance_type("a", 4, "16Gi", 1), instance_type("b", 4, "16Gi", 2)]


class Shared:
    def __init__(self, kube, bridge, karpenter, **spec):
        self.kube, self.bridge, self.karpenter = kube, bridge, karpenter
        self.ledger = bridge.ledger
        self.ledger.send(*TYPES, settings(**QUICK, **spec))
        bridge.start().eventually(lambda: "in step" in bridge.log())

    def until(self, check):
        return self.bridge.eventually(check, 20, pause=0.1)

    def run(self, *pods):
        self.kube.create(*pods)
        return [self.until(lambda each=each: self.kube.node_of(each["metadata"]["name"])) for each in pods]

    def let_karpenter_look(self, rounds=6):
        rounds += self.karpenter.rounds
        self.until(lambda: self.karpenter.rounds >= rounds)

    def shell(self, script):
        plane = self.kube.control_plane
        programs = {"podstow": COMMAND, "kubectl": [plane.kubectl_path]}
        known = "".join(f'{name}() {{ {shlex.join(words)} "$@"; }}\n' for name, words in programs.items())
        environment, folder = self.bridge.environment, self.bridge.log_path.parent
        subprocess.run(["sh", "-ec", known + script], env=environment, cwd=folder, check=True, timeout=120)

    def prices(self):
        return {each["name"]: each["price"] for each in self.ledger.items("nodes")}

    def marks(self, node):
        return self.kube.get("Node", node)["metadata"]["annotations"]


@pytest.fixture
def share(kube, bridge):
    with ExitStack() as stack:

        def start(node_pool, **spec):
            kube.create(node_pool)
            karpenter = stack.enter_context(Karpenter(kube, TYPES, batch_seconds=0.3, scheduler=True))
            return Shared(kube, bridge("--node-claims", start=False), karpenter, **spec)

        yield start


def owned(name, kind="ReplicaSet"):
    made = our_pod(name, "3", labels={"app": "web"})
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": "1", "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    return made


def test_karpenters_launching_claims_count_towards_limits(kube, share):
    shared = share(pool(limits={"cpu": "8"}))
    shared.karpenter.boot_seconds = 600
    kube.create(pod("theirs", "3"))
    shared.until(shared.prices)
    kube.create(our_pod("one", "3"), our_pod("two", "3"))
    shared.until(lambda: "limits cpu to 8" in str(kube.list("Pod")))
    shared.karpenter.boot_seconds = 0
    shared.until(lambda: len(kube.names("Node")) == 2 and sorted(shared.prices()) == kube.names("Node"))
    assert len(shared.karpenter.seen) == 2
    assert shared.bridge.log().count("general is not handed over: spec.limits") == 1


def test_karpenter_does_not_consolidate_what_our_rules_keep_apart(kube, share):
    shared = share(pool())
    pods = [our_pod(f"web-{n}", "1") for n in range(3)]
    for each in pods:
        each["metadata"]["annotations"] = {"podstow.io/group": "web", "podstow.io/max-per-node": "1"}
    nodes = shared.run(*pods)
    shared.until(lambda: RESERVED not in str(kube.list("Node")))
    shared.let_karpenter_look()
    assert (len(set(nodes)), len(shared.karpenter.seen), shared.karpenter.disrupted) == (3, 3, [])

    # The hold is not the user's mark, until the user applies that too.
    def kept():
        return [each["name"] for each in shared.ledger.items("objects", kind="Node") if each.get("keep")]

    assert kept() == []
    for annotations, expected in (({DO_NOT_DISRUPT: "true"}, nodes[:1]), ({}, [])):
        applied = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": nodes[0], "annotations": annotations},
        }
        kube.patch(
            "Node", f"{nodes[0]}?fieldManager=user", applied, content_type="application/apply-patch+yaml"
        )
        shared.until(lambda expected=expected: kept() == expected)

    # Were the ledger to forget them, they would be Karpenter's again.
    shared.ledger.service.http.delete(shared.ledger.path, params={"wait": 60})
    shared.until(lambda: shared.karpenter.disrupted)


def test_a_new_node_is_ours_until_our_pods_are_bound(kube, share):
    shared = share(pool())
    shared.karpenter.boot_seconds = 600
    kube.create(our_pod("ours", "3"))
    (claim,) = shared.until(lambda: kube.names("NodeClaim"))
    shared.bridge.kill()
    kube.create(pod("theirs", "3"))
    shared.karpenter.boot_seconds = 0
    assert eventually(lambda: kube.node_of("theirs"), 20) != f"ip-{claim}"
    shared.bridge.start()
    assert shared.until(lambda: kube.node_of("ours")) == f"ip-{claim}"
    shared.until(lambda: not kube.get("Node", f"ip-{claim}")["spec"].get("taints"))


def test_one_buys_for_the_pods_of_a_deleted_claim(kube, share):
    shared = share(pool())
    (old,) = shared.run(owned("web-0", "StatefulSet"))
    shared.karpenter.kubelets, shared.karpenter.boot_seconds = False, 600
    kube.delete("NodeClaim", old.removeprefix("ip-"))
    (replacement,) = shared.until(lambda: shared.karpenter.bought)
    kube.delete("Pod", "web-0")
    kube.create(owned("web-0", "StatefulSet"))
    shared.until(lambda: len(shared.ledger.items("events", type="node.launching")) == 2)
    shared.let_karpenter_look(3)
    shared.karpenter.boot_seconds = 0
    assert shared.until(lambda: kube.node_of("web-0")) == f"ip-{replacement}"
    assert len(shared.karpenter.seen) == 2


def test_one_buys_while_a_budget_slows_the_drain_of_an_expired_claim(kube, share, controllers):
    shared = share(pool(template={"expireAfter": "1h"}))
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": our_pod("web", "1500m")["spec"]}
    selector = {"selector": {"matchLabels": labels}}
    kube.create(
        manifest("policy/v1", "PodDisruptionBudget", "web", spec=selector | {"minAvailable": 1}),
        manifest("apps/v1", "Deployment", "web", spec=selector | {"replicas": 2, "template": template}),
    )

    def runs_on(claim):
        return [each["spec"].get("nodeName") for each in kube.list("Pod")] == [f"ip-{claim}"] * 2

    (old,) = shared.until(lambda: kube.names("NodeClaim"))
    shared.until(lambda: runs_on(old))
    shared.karpenter.boot_seconds = 600
    shared.karpenter.expired.add(old)
    shared.until(lambda: len(shared.ledger.items("events", type="node.launching")) == 2)
    (replacement,) = shared.until(lambda: shared.karpenter.bought)
    shared.let_karpenter_look(3)
    shared.karpenter.boot_seconds = 0
    shared.until(lambda: runs_on(replacement) and kube.names("NodeClaim") == [replacement])
    assert len(shared.karpenter.seen) == 2


def test_podstow_replaces_its_own_drifted_node(kube, share):
    shared = share(pool(), consolidation="Act")
    (old,) = shared.run(owned("web-a"))
    claim = old.removeprefix("ip-")
    assert kube.get("NodeClaim", claim)["spec"]["expireAfter"] == "Never"
    shared.karpenter.old_images.add(claim)
    shared.until(lambda: kube.get("Pod", "web-a") is None)
    (new,) = shared.run(owned("web-b"))
    shared.until(lambda: kube.names("Node") == [new] and shared.prices() == {new: 1})
    assert new != old and len(shared.karpenter.seen) == 2
    assert [each["reason"] for each in shared.ledger.items("objects", kind="Move")] == ["Drift"]
    assert not shared.karpenter.bought and not shared.karpenter.disrupted


def test_a_claim_that_a_dead_bridge_only_announced_is_made(kube, share):
    shared = share(pool())
    shared.bridge.kill()
    made = kube.create(our_pod("web", "3"))
    shared.ledger.send(our_pod("web", "3") | {"metadata": {"name": "web", "uid": made["metadata"]["uid"]}})
    (planned,) = eventually(shared.prices, 20)
    shared.ledger.send(manifest("podstow.io/v1", "Launch", planned, spec={"id": "announced"}))
    shared.bridge.start()
    assert shared.until(lambda: kube.node_of("web")) == "ip-announced"
    assert shared.prices() == {"ip-announced": 1}
    assert not shared.ledger.items("events", type="offering.set_aside")


def test_a_pool_is_handed_over_with_its_nodes_and_given_back(kube, share):
    budgets = [{"nodes": "20%"}, {"nodes": "0", "reasons": ["Empty", "Underutilized"]}]
    rules = {"consolidateAfter": "0s", "budgets": budgets}
    shared = share(pool(limits={"memory": "32Gi"}, disruption=rules, template={"expireAfter": "48h"}))
    busy, empty = shared.run(pod("stays", "3"), pod("goes", "3"))
    kube.delete("Pod", "goes")
    before = kube.get("NodePool", "general")["spec"]

    plane = kube.control_plane
    flags = "--kubeconfig", str(plane.kubeconfig), "--cluster", shared.ledger.name, "--adopt"
    script = podstow("handover", "general", *flags).stdout
    shared.shell(script)
    policy = yaml.safe_load(script.partition("&&\n")[2].partition("POLICY")[0])
    kept = {"limits": {"memory": "32Gi"}, "expireAfter": "48h", "disruption": {"budgets": budgets}}
    assert policy["spec"] == kept
    patched = kube.get("NodePool", "general")
    assert not clashes(patched)
    again = hand_over(patched, shared.ledger.name)
    assert again.policy == policy and json.dumps(again.way_back) in script

    shared.until(lambda: shared.prices() == {busy: 1} and kube.get("Node", empty) is None)
    shared.until(lambda: "NodePoolDrifted" in str(kube.list("NodeClaim")))
    (new,) = shared.run(our_pod("ours", "3"))
    shared.until(lambda: not {HOLD, DO_NOT_DISRUPT} & shared.marks(new).keys())
    assert "podstow.io/drifted" not in str(shared.ledger.items("objects", kind="Node"))
    assert len(shared.karpenter.bought) == 2 and not shared.karpenter.disrupted

    shared.shell("\n".join(each.removeprefix("# ") for each in script.splitlines()[-2:]))
    assert kube.get("NodePool", "general")["spec"] == before
    shared.until(lambda: not shared.ledger.items("objects", kind="NodePoolPolicy"))
    shared.until(lambda: HOLD in shared.marks(new) and HOLD in shared.marks(busy))
    assert f"Node {busy} has drifted" not in shared.bridge.log()


def test_a_pool_with_a_limit_of_0_of_its_own_is_not_handed_over(kube):
    kube.create(pool(limits={"cpu": "0"}))
    with pytest.raises(InputError, match="would let Podstow buy nothing"):
        handover("general", kube.control_plane.kubeconfig)


def test_the_stand_in_drops_a_claim_without_a_node_class_and_buys_nothing_while_one_is_stuck(kube):
    kube.create(pool())
    with Karpenter(kube, TYPES, batch_seconds=0, scheduler=True) as karpenter:
        karpenter.stuck_types.add("a")
        kube.create(pod("one", "3"))
        eventually(lambda: "LaunchFailed" in str(kube.list("NodeClaim")), 20)
        kube.create(pod("two", "3"))
        rounds = karpenter.rounds + 4
        eventually(lambda: karpenter.rounds >= rounds, 20)
        (stuck,) = karpenter.bought
        karpenter.missing_classes.add(NODE_CLASS["name"])
        eventually(lambda: stuck not in kube.names("NodeClaim"), 20)

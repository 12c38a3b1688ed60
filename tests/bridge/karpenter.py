"""Plays Karpenter, the cloud and the kubelets in a thread, as Karpenter v1.13 was seen to behave.

It judges a pod by its requests, node selector and tolerations, and knows no `podstow.io/` rule.
"""

import json
import math
import re
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from hashlib import blake2b

import httpx

from bridge.actuators.node_claims.index import annotations_of, is_tenant
from bridge.actuators.node_claims.nodes import is_ending
from models.labels import CAPACITY_TYPE, DO_NOT_DISRUPT, HOSTNAME, INSTANCE_TYPE, NODE_POOL, ZONE
from tests.bridge.admin import Admin, name_of, ready_node
from tests.bridge.launcher import FINALIZER
from tests.builders import taint

HASH = "karpenter.sh/nodepool-hash"
DISRUPTED = taint("karpenter.sh/disrupted", "NoSchedule")
_UNITS = {"": 1000, "m": 1, "k": 10**6, "M": 10**9, "G": 10**12}
_UNITS |= {"Ki": 1000 << 10, "Mi": 1000 << 20, "Gi": 1000 << 30}


def _amounts(resources):
    parts = {name: re.fullmatch(r"(\d+)(\D*)", str(text)) for name, text in resources.items()}
    return Counter({name: int(each[1]) * _UNITS[each[2]] for name, each in parts.items()})


def _requests(pods):
    wanted = (each.get("resources", {}).get("requests", {}) for p in pods for each in p["spec"]["containers"])
    return sum(map(_amounts, wanted), _amounts({"pods": len(pods)}))


def _seconds(duration):
    parts = re.findall(r"(\d+)([hms])", duration)
    return sum(int(n) * {"h": 3600, "m": 60, "s": 1}[unit] for n, unit in parts) if parts else math.inf


def _age(timestamp):
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def _condition(manifest, name):
    return next((c for c in manifest.get("status", {}).get("conditions", ()) if c["type"] == name), {})


def _is(manifest, name):
    return _condition(manifest, name).get("status") == "True"


def _allowed(spec, key, values):
    for rule in spec["requirements"]:
        if rule["key"] == key and rule["operator"] in ("In", "NotIn"):
            values = [each for each in values if (each in rule["values"]) == (rule["operator"] == "In")]
    return list(values)


def _admits(pod, labels, taints):
    tolerated = {each.get("key") for each in pod["spec"].get("tolerations", ())}
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items() and (
        None in tolerated or all(each["key"] in tolerated for each in taints)
    )


def _is_movable(pod):
    is_stateful = any(each["kind"] == "StatefulSet" for each in pod["metadata"].get("ownerReferences", ()))
    return is_tenant(pod) and (is_stateful or not is_ending(pod))


def _is_protected(manifest):
    return annotations_of(manifest).get(DO_NOT_DISRUPT) == "true"


class Karpenter:
    """Use it in a `with`. `types` are InstanceType manifests, cheapest first.

    With `kubelets` it runs bound pods and ends deleted ones, and with `scheduler` it binds the default
    scheduler's. The attributes that follow `types` may be changed while it runs.
    """

    pause_seconds = 0.15  # between rounds

    def __init__(self, kube, types, *, boot_seconds=0.0, batch_seconds=1.0, kubelets=True, scheduler=False):
        self.kube = Admin(kube.control_plane)
        self.kube.resources = kube.resources
        self.types = {each["metadata"]["name"]: each["spec"]["allocatable"] for each in types}
        self.boot_seconds, self.batch_seconds = boot_seconds, batch_seconds
        self.kubelets, self.scheduler = kubelets, scheduler
        self.missing_classes = set()  # names of node classes
        self.stuck_types = set()  # their claims stay at Launched=Unknown
        self.old_images = set()  # names of claims that the provider finds drifted
        self.expired = set()  # names of claims that count as past their expireAfter
        self.seen = {}  # by uid: every claim that there has been, as first seen
        self.bought, self.disrupted = [], []  # names of claims that it made, and that it chose to delete
        self.rounds, self.last_refusal = 0, None
        self._since, self._stop, self._crash = {}, threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self.kube.http.close()
        print("Karpenter's last refused request:", self.last_refusal)
        if self._crash:
            raise self._crash

    def _run(self):
        try:
            while not self._stop.wait(self.pause_seconds):
                self._try(self._round)
        except Exception as error:
            self._crash = error

    def _try(self, step, *arguments):
        """A conflict or an outage is made good in the next round."""
        try:
            step(*arguments)
        except (AssertionError, httpx.HTTPError) as error:
            self.last_refusal = error

    def _has_lasted(self, key, seconds):
        return time.monotonic() - self._since.setdefault(key, time.monotonic()) >= seconds

    def _round(self):
        self.pools, self.claims, self.nodes, self.pods = (
            {name_of(each): each for each in self.kube.list(kind)}
            for kind in ("NodePool", "NodeClaim", "Node", "Pod")
        )
        for pool in self.pools.values():
            self._try(self._stamp, pool)
        for claim in self.claims.values():
            self.seen.setdefault(claim["metadata"]["uid"], claim)
            self._try(self._terminate if is_ending(claim) else self._advance, claim)
        for pod in self.pods.values():
            self._try(self._tend, pod)
        if self._provision():
            self._disrupt()
        self.rounds += 1

    def _stamp(self, pool):
        template = pool["spec"]["template"]
        hashed = json.dumps(template | {"spec": template["spec"] | {"requirements": None}}, sort_keys=True)
        digest = blake2b(hashed.encode(), digest_size=8).hexdigest()
        if annotations_of(pool).get(HASH) != digest:
            pool |= self.kube.patch("NodePool", name_of(pool), {"metadata": {"annotations": {HASH: digest}}})

    def _pool(self, claim):
        return self.pools.get(claim["metadata"].get("labels", {}).get(NODE_POOL))

    def _node(self, claim):
        return self.nodes.get(f"ip-{name_of(claim)}")

    def _pods_on(self, node):
        on_it = (pod for pod in self.pods.values() if node and pod["spec"].get("nodeName") == name_of(node))
        return [pod for pod in on_it if pod["status"].get("phase") not in ("Succeeded", "Failed")]

    def _set(self, claim, name, status="True", reason=None, **more):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        others = [each for each in claim.get("status", {}).get("conditions", ()) if each["type"] != name]
        new = {"type": name, "status": status, "reason": reason or name, "lastTransitionTime": now}
        conditions = [*others, new | {"message": ""}]
        self.kube.patch("NodeClaim", name_of(claim), {"status": {"conditions": conditions, **more}}, "status")

    def _retaint(self, node, taints, **metadata):
        metadata["resourceVersion"] = node["metadata"]["resourceVersion"]
        self.kube.patch("Node", name_of(node), {"metadata": metadata, "spec": {"taints": taints}})

    def _advance(self, claim):
        name, spec, node = name_of(claim), claim["spec"], self._node(claim)
        age = 1e9 if name in self.expired else _age(claim["metadata"]["creationTimestamp"])
        has_expired = age >= _seconds(spec.get("expireAfter", ""))
        if has_expired or spec["nodeClassRef"]["name"] in self.missing_classes or (node and is_ending(node)):
            self.kube.delete("NodeClaim", name)
        elif not _is(claim, "Launched"):
            self._launch(claim)
        elif node is None:
            if _is(claim, "Registered"):
                self.kube.delete("NodeClaim", name)
            elif self._has_lasted(claim["metadata"]["uid"], self.boot_seconds):
                node = ready_node(f"ip-{name}", providerID=claim["status"]["providerID"])
                node["status"] |= {key: claim["status"][key] for key in ("capacity", "allocatable")}
                node["spec"]["taints"] = [taint("karpenter.sh/unregistered", "NoExecute")]
                self.kube.create(node)
        elif not _is(claim, "Registered"):
            copied = {key: claim["metadata"].get(key, {}) for key in ("labels", "annotations")}
            copied["labels"] = copied["labels"] | {HOSTNAME: name_of(node), "karpenter.sh/registered": "true"}
            taints = spec.get("taints", []) + spec.get("startupTaints", [])
            self._retaint(node, taints, finalizers=[FINALIZER], **copied)
            self._set(claim, "Registered", nodeName=name_of(node))
        elif not _is(claim, "Initialized"):
            starting = {each["key"] for each in spec.get("startupTaints", ())}
            if _is(node, "Ready") and starting.isdisjoint(t["key"] for t in node["spec"].get("taints", ())):
                labels = {"karpenter.sh/initialized": "true"}
                self.kube.patch("Node", name_of(node), {"metadata": {"labels": labels}})
                self._set(claim, "Initialized")
        elif (reason := self._drift(claim)) and _condition(claim, "Drifted").get("reason") != reason:
            self._set(claim, "Drifted", reason=reason)
        elif not reason and _is(claim, "Drifted"):
            self._set(claim, "Drifted", "False")

    def _drift(self, claim):
        if pool := self._pool(claim):
            if annotations_of(claim).get(HASH) not in (None, annotations_of(pool).get(HASH)):
                return "NodePoolDrifted"
            labels, spec = claim["metadata"]["labels"], pool["spec"]["template"]["spec"]
            if not all(_allowed(spec, key, [value]) for key, value in labels.items()):
                return "RequirementsDrifted"
        return "AMIDrift" if name_of(claim) in self.old_images else None

    def _launch(self, claim):
        name, spec = name_of(claim), claim["spec"]
        if not (types := _allowed(spec, INSTANCE_TYPE, self.types)):
            self.kube.delete("NodeClaim", name)
        elif types[0] in self.stuck_types:
            if not _condition(claim, "Launched"):
                self._set(claim, "Launched", "Unknown", "LaunchFailed")
        else:
            labels = {INSTANCE_TYPE: types[0]}
            for key, usual in ((ZONE, "z1"), (CAPACITY_TYPE, "on-demand")):
                named = [value for r in spec["requirements"] if r["key"] == key for value in r["values"]]
                labels[key] = _allowed(spec, key, [*named, usual])[0]
            self.kube.patch("NodeClaim", name, {"metadata": {"labels": labels, "finalizers": [FINALIZER]}})
            size = {resource: str(amount) for resource, amount in self.types[types[0]].items()}
            self._set(claim, "Launched", providerID=f"test:///{name}", capacity=size, allocatable=size)

    def _terminate(self, claim):
        node = self._node(claim)
        if node and not any(each["key"] == DISRUPTED["key"] for each in node["spec"].get("taints", ())):
            self._retaint(node, [*node["spec"].get("taints", ()), DISRUPTED])
        elif tenants := list(filter(is_tenant, self._pods_on(node))):
            for pod in tenants:
                if not is_ending(pod) and not _is_protected(pod):
                    metadata = {key: pod["metadata"][key] for key in ("name", "namespace")}
                    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
                    self.kube.http.post(self.kube.path("Pod", name_of(pod), "eviction"), json=eviction)
        else:
            if node:
                self.kube.patch("Node", name_of(node), {"metadata": {"finalizers": None}})
                self.kube.delete("Node", name_of(node))
            self.kube.patch("NodeClaim", name_of(claim), {"metadata": {"finalizers": None}})

    def _tend(self, pod):
        if pod["spec"].get("nodeName"):
            if self.kubelets and is_ending(pod):
                only_it = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
                self.kube.http.request("DELETE", self.kube.path("Pod", name_of(pod)), json=only_it)
            elif self.kubelets and pod["status"].get("phase") == "Pending":
                self.kube.run_pod(name_of(pod))
        elif self.scheduler and pod["spec"]["schedulerName"] == "default-scheduler":
            self._schedule(pod)

    def _schedule(self, pod):
        for name, node in self.nodes.items():
            fits = _requests([pod, *self._pods_on(node)]) <= _amounts(node["status"]["allocatable"])
            is_open = _is(node, "Ready") and not node["spec"].get("unschedulable")
            if fits and is_open and _admits(pod, node["metadata"]["labels"], node["spec"].get("taints", ())):
                binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": name}}
                self.kube.http.post(self.kube.path("Pod", name_of(pod), "binding"), json=binding)
                pod["spec"]["nodeName"] = name
                return
        if not _condition(pod, "PodScheduled"):
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self.kube.patch("Pod", name_of(pod), {"status": {"conditions": [condition]}}, "status")

    def _without_room(self, pods, leaving=None):
        """Whoever made a claim, it is free room from its launch unless it has a lasting taint."""
        rooms, left = [], []
        for claim in self.claims.values():
            node = self._node(claim) if _is(claim, "Registered") else None
            if (
                claim is not leaving
                and not is_ending(claim)
                and not (node and node["spec"].get("unschedulable"))
            ):
                starting = claim["spec"].get("startupTaints", ())
                taints = [each for each in (node or claim)["spec"].get("taints", ()) if each not in starting]
                size = _amounts(claim["status"]["allocatable"])
                rooms.append((claim["metadata"]["labels"], taints, size, self._pods_on(node)))
        for pod in pods:
            for labels, taints, size, held in rooms:
                if _admits(pod, labels, taints) and _requests([pod, *held]) <= size:
                    held.append(pod)
                    break
            else:
                left.append(pod)
        return left

    def _provision(self):
        """Whether every claim has launched and no pod lacks room."""
        if not all(_is(claim, "Launched") or is_ending(claim) for claim in self.claims.values()):
            return False
        wanting = [
            pod
            for pod in self.pods.values()
            if _condition(pod, "PodScheduled").get("reason") == "Unschedulable"
            and "nodeName" not in pod["spec"]
        ]
        for claim in filter(is_ending, self.claims.values()):
            wanting += [
                p for p in self._pods_on(self._node(claim)) if _is_movable(p) and not _is_protected(p)
            ]
        if not (left := self._without_room(wanting)):
            self._since.pop("batch", None)
        elif self._has_lasted("batch", self.batch_seconds):
            return not self._buy(left)
        return not left

    def _buy(self, pods):
        """One claim, for as many of the pods as the limits and types allow."""
        for name, pool in self.pools.items():
            template = pool["spec"]["template"]
            own = [each for each in self.claims.values() if self._pool(each) is pool]
            used = sum((_amounts(each.get("status", {}).get("capacity", {})) for each in own), Counter())
            limits = _amounts(pool["spec"].get("limits", {}))
            labels = template.get("metadata", {}).get("labels", {}) | {NODE_POOL: name}
            admitted = [pod for pod in pods if _admits(pod, labels, template["spec"].get("taints", ()))]
            for count in range(len(admitted), 0, -1):
                for kind in _allowed(template["spec"], INSTANCE_TYPE, self.types):
                    size = _amounts(self.types[kind])
                    is_allowed = all(used[key] + size[key] <= limit for key, limit in limits.items())
                    if is_allowed and _requests(admitted[:count]) <= size:
                        self._claim(pool, labels, kind, _requests(admitted[:count]))
                        return True
        return False

    def _claim(self, pool, labels, kind, requests):
        spec = pool["spec"]["template"]["spec"]
        rules = [*spec["requirements"], {"key": INSTANCE_TYPE, "operator": "In", "values": [kind]}]
        resources = {"requests": {name: f"{amount}m" for name, amount in requests.items()}}
        metadata = {"generateName": f"{name_of(pool)}-", "labels": labels}
        metadata["annotations"] = {HASH: annotations_of(pool)[HASH]}
        claim = {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata}
        made = self.kube.create(claim | {"spec": spec | {"requirements": rules, "resources": resources}})
        self.bought.append(name_of(made))

    def _disrupt(self):
        """One node at a time: a drifted one, an empty one, or one whose pods fit on the others."""
        if not all(_is(claim, "Initialized") and not is_ending(claim) for claim in self.claims.values()):
            return
        for name, claim in self.claims.items():
            node, pool = self._node(claim), self._pool(claim)
            pods = self._pods_on(node)
            if not node or not pool or any(map(_is_protected, [node, *pods])):
                continue
            rules, movable = pool["spec"].get("disruption", {}), list(filter(_is_movable, pods))
            reason = "Drifted" if _is(claim, "Drifted") else "Underutilized" if movable else "Empty"
            budgets = [each for each in rules.get("budgets", ()) if reason in each.get("reasons", [reason])]
            if any(each["nodes"] in ("0", "0%") for each in budgets):
                continue
            left = self._without_room(movable, claim)
            if reason == "Drifted" and left:
                self._buy(left)
                return
            tenancy = name, *sorted(pod["metadata"]["uid"] for pod in movable)
            is_calm = self._has_lasted(
                tenancy, _seconds(rules.get("consolidateAfter", "0s")) + self.batch_seconds
            )
            may_move = not movable or rules.get("consolidationPolicy") != "WhenEmpty"
            if reason == "Drifted" or (is_calm and may_move and not left):
                self.kube.delete("NodeClaim", name)
                self.disrupted.append(name)
                return

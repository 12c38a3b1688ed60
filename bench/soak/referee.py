"""Judges the soak by what the API server shows. It shares no code with Podstow and never asks the ledger."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from bench.soak.shop import APPS, MOST_DRAINING, TYPES
from bench.workloads import Json

KINDS = ("Pod", "Node", "NodeClaim")
_TYPE, _PLANNED = "node.kubernetes.io/instance-type", "podstow.io/planned-node"
_MOVING = "podstow.io/moving"
# A budget's count lags a controller's own deletion, and Kubernetes may allow an eviction meanwhile.
_COUNT_LAG_SECONDS = 5


class Rule(StrEnum):
    BUDGETS = "Budgets broken"
    ROOM = "Nodes overfilled"
    ONCE = "NodeClaims bought twice"
    LEAKS = "NodeClaims, Nodes or marks left over"
    RUNNING = "Applications with a pod that is not running"


def _name(manifest: Json) -> str:
    return str(manifest["metadata"]["name"])


def _label(manifest: Json, key: str) -> str:
    return str(manifest["metadata"].get("labels", {}).get(key, ""))


def _stays(manifest: Json | None) -> bool:
    return manifest is not None and "deletionTimestamp" not in manifest["metadata"]


def _has(manifest: Json, condition: str) -> bool:
    conditions = manifest.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == (condition, "True") for each in conditions)


def _is_healthy(pod: Json) -> bool:
    return _stays(pod) and _has(pod, "Ready")


def _is_moving(node: Json) -> bool:
    return any(each["key"] == _MOVING for each in node["spec"].get("taints", ()))


class Referee:
    """It is not thread-safe."""

    def __init__(self) -> None:
        self.objects: dict[str, dict[str, Json]] = {kind: {} for kind in KINDS}  # by uid
        self.breaches: list[tuple[Rule, str]] = []
        self.counts = Counter[str]()
        self.shrinking: set[str] = set()  # applications whose user is rolling them out or scaling them down
        self.drained: set[str] = set()  # nodes that a user has drained
        self._shrunk_at: dict[str, float] = {}
        self._draining: set[str] = set()  # nodes that Podstow has begun to evict from
        self._used: set[str] = set()  # nodes that have had a pod
        self._claim_of: dict[str, str] = {}  # by planned node

    def see(self, kind: str, manifest: Json, *, is_gone: bool = False, judges_room: bool = True) -> None:
        known, uid = self.objects[kind], manifest["metadata"]["uid"]
        before = known.pop(uid, None)
        if not is_gone:
            known[uid] = manifest
        if kind == "Pod":
            if before and _is_healthy(before) and (is_gone or not _is_healthy(manifest)):
                self._judge_loss(manifest)
            if (node := manifest["spec"].get("nodeName")) and not (before and "nodeName" in before["spec"]):
                self.counts["binds"] += 1
                self._used.add(node)
                if judges_room:
                    self._judge_room(node)
        elif kind == "NodeClaim" and before is None:
            self._judge_claim(manifest)
        elif kind == "NodeClaim" and is_gone:
            is_unused = manifest.get("status", {}).get("nodeName") not in self._used
            self.counts["NodeClaims that ended unused"] += is_unused
        elif kind == "Node" and (is_gone or not _is_moving(manifest)):
            self._draining.discard(_name(manifest))

    def see_all(self, kind: str, manifests: list[Json]) -> None:
        """After a gap. The order of what happened in it is unknown, so losses are judged last."""
        listed = {each["metadata"]["uid"] for each in manifests}
        gone = [each for uid, each in self.objects[kind].items() if uid not in listed]
        for each in sorted(manifests, key=lambda each: not _stays(each)):
            self.see(kind, each, judges_room=not gone)
        for each in gone:
            self.see(kind, each, is_gone=True)

    def pods_on(self, node: str) -> list[Json]:
        return [pod for pod in self.objects["Pod"].values() if pod["spec"].get("nodeName") == node]

    def nodes(self) -> dict[str, Json]:
        return {_name(node): node for node in self.objects["Node"].values()}

    def is_busy(self) -> bool:
        """Whether a pod waits, or a node is being emptied."""
        waiting = (pod for pod in self.objects["Pod"].values() if "nodeName" not in pod["spec"])
        return any(waiting) or any(map(_is_moving, self.objects["Node"].values()))

    def hourly_price(self) -> float:
        launched = filter(None, (_label(claim, _TYPE) for claim in self.objects["NodeClaim"].values()))
        return sum(TYPES[name].price for name in launched)

    def loose_ends(self, replicas: Mapping[str, int]) -> Iterator[tuple[Rule, str]]:
        """What may be so for a while, but not at the end."""
        for app, wanted in replicas.items():
            pods = self._pods_of(app)
            healthy = sum(map(_is_healthy, pods))
            if not wanted == len(pods) == healthy:
                yield Rule.RUNNING, f"{app} wants {wanted} pods, and {healthy} of its {len(pods)} run"
        nodes, claims = self.nodes(), self.objects["NodeClaim"].values()
        claimed = {_name(claim): claim.get("status", {}).get("nodeName", "") for claim in claims}
        for claim, node in claimed.items():
            if node not in nodes or not self.pods_on(node):
                yield Rule.LEAKS, f"NodeClaim {claim} has no node with a pod"
        for node in nodes.keys() - claimed.values():
            yield Rule.LEAKS, f"Node {node} has no NodeClaim"
        for each in (*nodes.values(), *claims):
            if not _stays(each):
                yield Rule.LEAKS, f"{_name(each)} is still being deleted"
            elif "karpenter.sh/do-not-disrupt" in each["metadata"].get("annotations", {}):
                yield Rule.LEAKS, f"{_name(each)} still has do-not-disrupt"
        for name, node in nodes.items():
            for taint in node["spec"].get("taints", ()):
                yield Rule.LEAKS, f"Node {name} still has the taint {taint['key']}"

    def _pods_of(self, app: str) -> list[Json]:
        return [pod for pod in self.objects["Pod"].values() if _label(pod, "app") == app]

    def _judge_loss(self, pod: Json) -> None:
        app, node = _label(pod, "app"), pod["spec"]["nodeName"]
        if _has(pod, "DisruptionTarget"):
            self._judge_eviction(node)
        elif app in self.shrinking:
            self._shrunk_at[app] = time.monotonic()
        left, least = sum(map(_is_healthy, self._pods_of(app))), APPS[app].min_available
        if left >= least:
            return
        if time.monotonic() < self._shrunk_at.get(app, -math.inf) + _COUNT_LAG_SECONDS:
            self.counts["dips that a rollout or scale-down caused"] += 1
        else:
            self.breaches.append((Rule.BUDGETS, f"losing {_name(pod)} left {left} healthy pods, not {least}"))

    def _judge_eviction(self, node: str) -> None:
        if node in self.drained:
            self.counts["evictions by drains"] += 1
            return
        self.counts["evictions by Podstow"] += 1
        others = (each for each in self._draining - self.drained if any(map(_stays, self.pods_on(each))))
        self._draining = {node, *others}
        if len(self._draining) > MOST_DRAINING:
            self.breaches.append((Rule.BUDGETS, f"{', '.join(sorted(self._draining))} drained at once"))

    def _judge_room(self, name: str) -> None:
        if (node := self.nodes().get(name)) and not _fit(self.pods_on(name), _label(node, _TYPE)):
            self.breaches.append((Rule.ROOM, f"{name} holds {', '.join(map(_name, self.pods_on(name)))}"))

    def _judge_claim(self, claim: Json) -> None:
        self.counts["NodeClaims"] += 1
        name, planned = _name(claim), _label(claim, _PLANNED)
        if not planned:
            self.breaches.append((Rule.ONCE, f"Karpenter bought {name} beside Podstow"))
        elif planned in self._claim_of:
            self.breaches.append((Rule.ONCE, f"{self._claim_of[planned]} and {name} are both for {planned}"))
        self._claim_of[planned] = name


def _fit(pods: Iterable[Json], type_name: str) -> bool:
    if not type_name:
        return True  # the watch of Nodes is behind that of pods
    apps, size = [APPS[_label(pod, "app")] for pod in pods], TYPES[type_name]
    return (
        sum(each.millicores for each in apps) <= size.millicores
        and sum(each.mebibytes for each in apps) <= size.mebibytes
    )

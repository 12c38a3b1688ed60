"""Plays the cluster's users, who change it in bursts. Podstow looks for moves in the lulls between."""

import random
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import httpx

from bench.soak.referee import Referee
from bench.soak.shop import APPS
from tests.bridge.admin import Admin

_STEP_SECONDS, _LULL_SECONDS = (2, 8), (45, 90)
_REFUSALS = (AssertionError, httpx.HTTPError)  # how Admin fails


class Users:
    def __init__(self, kube: Admin, referee: Referee, seed: int, note: Callable[[str], None]) -> None:
        self._kube, self._referee, self._note = kube, referee, note
        self._random = random.Random(f"users {seed}")
        self.replicas = {name: self._random.randint(app.fewest, app.most) for name, app in APPS.items()}
        self.counts = Counter[str]()
        self._burst: list[Callable[[], None]] = []
        self._unsent: list[Callable[[], object]] = []
        self._due = 0.0
        self._cordoned: set[str] = set()

    def choose(self) -> None:
        """Think of the next change, if one is due. It reads the referee, and sends nothing."""
        if time.monotonic() < self._due or self._unsent:
            return
        if not self._burst:
            self._burst = [self._scale, self._scale, self._scale, self._roll_out, self._drain]
            self._random.shuffle(self._burst)
        self._burst.pop()()
        self._due = time.monotonic() + self._random.uniform(*_STEP_SECONDS if self._burst else _LULL_SECONDS)

    def carry_on(self) -> bool:
        """Send what is chosen, and go on with drains. Gives whether all that the users wanted is done."""
        with suppress(*_REFUSALS):
            while self._unsent:
                self._unsent[0]()
                del self._unsent[0]
            self._cordoned = {node for node in self._cordoned if self._evict_from(node)}
            for name in list(self._referee.shrinking):
                if self._has_rolled_out(name):
                    self._referee.shrinking.discard(name)
            return not (self._cordoned or self._referee.shrinking)
        return False

    def _scale(self) -> None:
        name = self._random.choice(list(APPS))
        app, before = APPS[name], self.replicas[name]
        wanted = self._random.choice([each for each in range(app.fewest, app.most + 1) if each != before])
        self.replicas[name] = wanted
        if wanted < before:
            self._referee.shrinking.add(name)
        patch = {"spec": {"replicas": wanted}}
        self._want(
            "scalings",
            f"Scaling {name} from {before} to {wanted}",
            lambda: self._kube.patch(app.kind, name, patch),
        )

    def _roll_out(self) -> None:
        name = self._random.choice(list(APPS))
        self._referee.shrinking.add(name)
        patch = {"spec": {"template": {"metadata": {"labels": {"release": str(self.counts["rollouts"])}}}}}
        self._want("rollouts", f"Rolling out {name}", lambda: self._kube.patch(APPS[name].kind, name, patch))

    def _drain(self) -> None:
        """As `kubectl drain` does, or by deleting the Node, which Karpenter then drains."""
        pick, deletes = self._random.random(), self._random.random() < 0.5
        in_use = sorted(filter(self._referee.pods_on, self._referee.nodes().keys() - self._referee.drained))
        if not in_use:
            return
        node = in_use[int(pick * len(in_use))]
        self._referee.drained.add(node)
        if deletes:
            self._want("drains", f"Deleting Node {node}", lambda: self._kube.delete("Node", node))
        else:
            self._cordoned.add(node)
            patch = {"spec": {"unschedulable": True}}
            self._want(
                "drains",
                f"Draining Node {node}",
                lambda: self._kube.get("Node", node) and self._kube.patch("Node", node, patch),
            )

    def _want(self, kind: str, words: str, send: Callable[[], object]) -> None:
        self.counts[kind] += 1
        self._note(words)
        self._unsent.append(send)

    def _evict_from(self, node: str) -> bool:
        """Whether it still had pods."""
        pods = self._kube.list("Pod", fieldSelector=f"spec.nodeName={node}")
        for metadata in (pod["metadata"] for pod in pods):
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": metadata["name"]},
                "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
            }
            self._kube.http.post(self._kube.path("Pod", metadata["name"], "eviction"), json=eviction)
        return bool(pods)

    def _has_rolled_out(self, name: str) -> bool:
        workload = self._kube.get(APPS[name].kind, name)
        status, wanted = workload["status"], self.replicas[name]
        return status.get("observedGeneration") == workload["metadata"]["generation"] and all(
            status.get(count) == wanted for count in ("replicas", "updatedReplicas", "readyReplicas")
        )

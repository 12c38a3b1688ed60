"""What Karpenter does on its own account: the claims that it launches, and the nodes that it drains."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bridge.actuators.binding.states import condition_of
from bridge.actuators.context import Context
from bridge.actuators.node_claims.index import NodeClaimIndex
from bridge.actuators.node_claims.nodes import is_ending, is_unregistered
from bridge.kube.handover import clashes, may_buy
from bridge.kube.kinds import Object
from models.disruption import NodePoolPolicy
from models.labels import NODE_POOL

log = logging.getLogger("podstow.bridge")

_ANSWER_SECONDS = 5  # Karpenter was seen to buy within two
_LONGEST_WAIT_SECONDS = 300


def pool_of(claim: Object) -> str:
    return str(claim["metadata"].get("labels", {}).get(NODE_POOL, ""))


@dataclass(slots=True)
class _Drain:
    began: str  # by the API server's clock
    owners: set[str]  # the uids of its pods' controllers
    until: float
    deadline: float


class Sharing:
    """`retry` is called when a claim that waited for Karpenter may be made after all."""

    def __init__(self, context: Context, index: NodeClaimIndex, retry: Callable[[], object]) -> None:
        self._context, self._cluster, self._index, self._retry = context, context.cluster, index, retry
        self._starting: dict[str, str] = {}  # others' claims that are not initialized, and when each was made
        self._awaited: dict[str, str] = {}  # by provider id: others' claims that have a placeholder
        self._machines: dict[str, str] = {}  # by provider id: the Nodes that have registered
        self._provider_ids: dict[str, str] = {}  # the reverse
        self._ending: set[str] = set()
        self._drains: list[_Drain] = []
        self._warned: set[str] = set()
        self._cluster.on_change("NodeClaim", self._claim_changed)
        self._cluster.on_change("Node", self._machine_changed)

    def warn_of(self, name: str) -> None:
        pool = self._cluster.get("NodePool", name)
        if pool is None or name in self._warned:
            return
        if found := clashes(pool):
            words = f"is not handed over: {'; '.join(found)}. See `podstow handover {name}`"
        elif self._context.ledger.get(NodePoolPolicy, name) is None:
            words = "has a limit of 0 and no NodePoolPolicy, so neither Karpenter nor Podstow buys for it"
        else:
            return
        self._warned.add(name)
        log.warning("NodePool %s %s", name, words)

    def is_karpenters_to_buy(self, node: str) -> bool:
        """Whether the planned node is for pods of a deleted claim, for which Karpenter buys unasked."""
        self._prolong()
        owners = self._owners(self._index.awaited_pods(node)) if self._drains else set()
        return any(each.owners & owners for each in self._drains)

    def _owners(self, pods: Iterable[str]) -> set[str]:
        found = filter(None, (self._cluster.get("Pod", name) for name in pods))
        return {each["uid"] for pod in found for each in pod["metadata"].get("ownerReferences", ())}

    def _prolong(self) -> None:
        """A wait lasts while a claim that Karpenter has since made is starting, and a little longer."""
        now, latest = time.monotonic(), max(self._starting.values(), default="")
        for drain in self._drains:
            if latest >= drain.began:
                drain.until = min(now + _ANSWER_SECONDS, drain.deadline)
        self._drains = [each for each in self._drains if each.until > now]

    def _tick(self) -> None:
        self._prolong()
        self._retry()
        if self._drains:
            asyncio.get_running_loop().call_later(1, self._tick)

    def _claim_changed(self, name: str) -> None:
        claim = self._cluster.get("NodeClaim", name)
        is_others = not is_ending(claim) and self._index.claim(name) is None
        self._starting.pop(name, None)
        if claim is None:
            self._ending.discard(name)
        elif is_ending(claim):
            if name not in self._ending:
                self._ending.add(name)
                # Pods and NodePools may not have been listed yet.
                self._context.sender.when_in_step(lambda: self._note_drain(name))
        elif is_others and condition_of(claim, "Initialized").get("status") != "True":
            self._starting[name] = claim["metadata"]["creationTimestamp"]
        self._count(name, claim if is_others else None)

    def _note_drain(self, name: str) -> None:
        if (claim := self._cluster.get("NodeClaim", name)) is None or not is_ending(claim):
            return
        pools = (self._cluster.get("NodePool", each) for each in self._cluster.names("NodePool"))
        machine = self._machines.get(claim.get("status", {}).get("providerID", ""), "")
        if (owners := self._owners(self._index.tenants(machine))) and any(map(may_buy, filter(None, pools))):
            now, began = time.monotonic(), claim["metadata"]["deletionTimestamp"]
            self._drains.append(_Drain(began, owners, now + _ANSWER_SECONDS, now + _LONGEST_WAIT_SECONDS))
            if len(self._drains) == 1:
                self._tick()

    def _machine_changed(self, name: str) -> None:
        self._machines.pop(self._provider_ids.pop(name, ""), None)
        node = self._cluster.get("Node", name)
        if node and not is_unregistered(node) and (provider_id := node.get("spec", {}).get("providerID")):
            self._machines[provider_id], self._provider_ids[name] = name, provider_id
            if claim := self._awaited.pop(provider_id, None):
                self._count(claim, None)

    def _count(self, name: str, claim: Object | None) -> None:
        """Until its Node registers, one that takes no pod stands for the claim under the pool's limits."""
        status, placeholder = (claim or {}).get("status", {}), f"launching-{name}"
        provider_id, node = status.get("providerID", ""), None
        if claim and pool_of(claim) and provider_id not in self._machines and not status.get("nodeName"):
            self._awaited[provider_id] = name
            # Before the launch its size is known only to be at least what it asks for.
            size = status.get("capacity") or claim["spec"].get("resources", {}).get("requests", {})
            node = {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": placeholder, "labels": {NODE_POOL: pool_of(claim)}},
                "spec": {"unschedulable": True},
                "status": {"allocatable": {"pods": "0"}, "capacity": size},
            }
        else:
            self._awaited.pop(provider_id, None)
        self._context.sender.supply("Node", placeholder, node)

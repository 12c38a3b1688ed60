"""Follows sandbox claims and idle warm pods through the events, apart from the engine's own counts."""

import math
from collections import defaultdict
from dataclasses import dataclass

from models.batches import Event
from models.records import BatchSandbox, Node, Pod
from models.simulations import ChosenBuffer, PoolResult, SandboxClaim
from scheduler.controllers.sandboxes.metering import share_of_node
from scheduler.state import ClusterState


@dataclass(slots=True)
class IdleSpell:
    """A stretch of time in which a pod was ready to be claimed."""

    pool: str
    price: float  # per hour
    since: float
    until: float | None = None


class Claims:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._pools: set[str] = set()
        self._lacking: dict[str, int] = {}  # pods, by sandbox
        self._open: dict[str, list[SandboxClaim]] = {}
        self._idle: dict[str, IdleSpell] = {}
        self.claims: list[SandboxClaim] = []
        self.buffers: list[ChosenBuffer] = []
        self.spells: list[IdleSpell] = []

    def see(self, events: list[Event], now: float) -> None:
        """A batch's events, once it is committed."""
        first, pods = len(self.claims), dict[str, None]()
        for event in events:
            detail = event.detail or {}
            if event.kind == "Pod":
                pods[event.name] = None
            elif event.kind == "BatchSandbox":
                self._see_sandbox(event, now)
                pods.update(dict.fromkeys(detail.get("pods", ())))
            elif event.kind == "Pool":
                self._pools.add(event.name)
            elif event.type == "pool.sized":
                self.buffers.append(
                    ChosenBuffer(pool=event.name, at=now, buffer=detail["buffer"], reason=detail["reason"])
                )
        for claim in self.claims[first:]:
            claim["warm"] = claim["served"]
        for name in pods:
            self._see_pod(name, now)

    def _see_sandbox(self, event: Event, now: float) -> None:
        name, sandbox = event.name, event.record if isinstance(event.record, BatchSandbox) else None
        lacked = self._lacking.pop(name, 0)
        if sandbox and sandbox.pool_ref and sandbox.missing:
            self._lacking[name] = sandbox.missing
            is_taken_over = sandbox.inherited and not sandbox.pods
            if event.type == "sandbox.applied" and sandbox.missing > lacked and not is_taken_over:
                claim = SandboxClaim(sandbox=name, pool=None, at=now, until=None, served=False, warm=False)
                self.claims.append(claim)
                self._open.setdefault(name, []).append(claim)
            for claim in self._open.get(name, ()):
                claim["pool"] = sandbox.pool
        else:
            for claim in self._open.pop(name, ()):
                claim["until"], claim["served"] = now, event.type == "sandbox.allocated"

    def _see_pod(self, name: str, now: float) -> None:
        state = self._state
        pod = state.all(Pod).get(name)
        node = (
            state.all(Node).get(pod.node or "")
            if pod and state.sandbox_index.is_ready_and_free(name)
            else None
        )
        if not (pod and pod.pool and node):
            if spell := self._idle.pop(name, None):
                spell.until = now
        elif name not in self._idle:
            price = node.purchase.price * share_of_node(state, pod, node) if node.purchase else 0.0
            self.spells.append(self._idle.setdefault(name, IdleSpell(pod.pool, price, now)))

    def results(self, end: float) -> list[PoolResult]:
        claims: defaultdict[str, list[SandboxClaim]] = defaultdict(list)
        spells: defaultdict[str, list[IdleSpell]] = defaultdict(list)
        for claim in self.claims:
            claims[claim["pool"] or "*"].append(claim)
        for spell in self.spells:
            spells[spell.pool].append(spell)
        return [_result(name, claims[name], spells[name], end) for name in sorted(self._pools.union(claims))]


def _result(name: str, claims: list[SandboxClaim], spells: list[IdleSpell], end: float) -> PoolResult:
    waits = [(end if each["until"] is None else each["until"]) - each["at"] for each in claims]
    hours = [((end if each.until is None else each.until) - each.since) / 3600 for each in spells]
    return PoolResult(
        name=name,
        claims=len(claims),
        warm_claims=sum(each["warm"] for each in claims),
        unserved_claims=sum(not each["served"] for each in claims),
        mean_wait=round(math.fsum(waits) / len(waits), 3) if waits else 0.0,
        longest_wait=round(max(waits, default=0), 3),
        idle_pod_hours=round(math.fsum(hours), 6),
        idle_cost=round(math.fsum(each.price * time for each, time in zip(spells, hours, strict=True)), 6),
    )

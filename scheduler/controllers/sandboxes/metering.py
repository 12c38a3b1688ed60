"""Counts a pool's claims and idle pods, and feeds what it measures to the pool's forecast."""

import math
from collections import Counter
from datetime import timedelta
from itertools import islice

from msgspec.structs import replace

from models.overlays import NodeOverlay, by_precedence
from models.pools import Sizing, Usage
from models.records import BatchSandbox, InstanceType, Node, Pod, Pool, PoolStatus
from scheduler.controllers.sandboxes import forecast
from scheduler.controllers.sandboxes.whole_claims import promised_pods
from scheduler.framework.cycle import Cycle
from scheduler.packing.prices import quote
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import PoolBook, Stage, usable_stages

_DAY_SECONDS = 86400
# A price is taken from a few pods now and then, so that a claim costs the same in a pool of any size.
_PRICED_PODS = 8
_PRICE_HOLDS = timedelta(minutes=1)


def share_of_node(state: ClusterState, pod: Pod, node: Node) -> float:
    """The largest part of any one resource that the pod requests."""
    requests = state.specs[pod.spec].requests | {"pods": 1}
    parts = (requests.get(name, 0) / amount for name, amount in node.allocatable.items() if amount)
    return min(1.0, max(parts, default=0.0))


def _hourly_price(state: ClusterState, pod: Pod) -> float | None:
    if (node := state.all(Node).get(pod.node or "")) is None:
        return None
    if node.purchase:
        return node.purchase.price * share_of_node(state, pod, node)
    overlays = by_precedence(state.all(NodeOverlay).values())
    price = quote(node, state.all(InstanceType), state.settings.node_fee, overlays).price
    return None if price is None else price * share_of_node(state, pod, node)


class Meter:
    """Of one pool, for one batch. What it gathers is stored with the pool's status, so it adds no write."""

    def __init__(self, cycle: Cycle, name: str) -> None:
        self._state, self._now, self._name = cycle.state, cycle.now, name
        self._asked: Counter[str] = Counter()  # the pods of each claim that has not yet been judged
        self._late: set[str] = set()  # those that waited for a pool to be chosen
        self.is_reconfigured = False
        self._claims = self._warm_claims = 0
        status = cycle.state.all(PoolStatus).get(name)
        self._sizing = status.sizing if status else None

    def note_claim(self, sandbox: BatchSandbox, before: object) -> None:
        """Scaling up is a claim too. Taking over the pods of a running sandbox is none."""
        was = before if isinstance(before, BatchSandbox) else None
        if was is None and sandbox.inherited:
            return
        if (pods := sandbox.missing - (was.missing if was and was.pool == self._name else 0)) > 0:
            self._asked[sandbox.name] += pods
            if was and was.waiting and was.pool != self._name:
                self._late.add(sandbox.name)

    def note_ready_node(self, node: Node) -> None:
        if self._sizing and node.purchase and node.purchase.time:
            seconds = (self._now - node.purchase.time).total_seconds()
            self._sizing = forecast.with_node_time(self._sizing, self._believed(seconds))

    def note_ready_pod(self, pod: Pod) -> None:
        if self._sizing is None or pod.created is None or self._state.sandbox_index.holder(pod.name):
            return
        node, began = self._state.all(Node).get(pod.node or ""), pod.created
        if node and node.purchase and node.purchase.time and self._sizing.node_seconds:
            began = max(began, node.purchase.time + timedelta(seconds=self._sizing.node_seconds))
        if pod.created >= self._sizing.since:  # an older one may only have recovered
            seconds = self._believed((self._now - began).total_seconds())
            self._sizing = forecast.with_pod_time(self._sizing, seconds, needed_node=began > pod.created)

    def _believed(self, seconds: float) -> float:
        return min(max(0.0, seconds), self._state.settings.launch_timeout.total_seconds())

    def update(self, pool: Pool, book: PoolBook) -> int | None:
        """Call it once the available pods are handed out. Gives the buffer, if the pool has a goal."""
        if (goal := pool.warm_goal) is None:
            self._sizing = None
            self._judge()
            return None
        now, is_new = self._now, self._sizing is None
        sizing = self._sizing or Sizing(now, now, goal, pool.buffer_min)
        if self._asked:
            sizing = self._learned(sizing, pool, book)
        if is_new or self.is_reconfigured or forecast.is_due(sizing, now):
            sizing = forecast.reviewed(replace(sizing, goal=goal), pool.buffer_min, pool.buffer_max, now)
        self._sizing, self.is_reconfigured = sizing, False
        return sizing.buffer

    def _judge(self) -> list[tuple[int, bool]]:
        """Counts the claims. For each that was not late, gives its pods and whether it was warm."""
        sandboxes, claims = self._state.all(BatchSandbox), []
        for name, pods in self._asked.items():
            if (sandbox := sandboxes.get(name)) and sandbox.pool == self._name:
                self._claims += 1
                if name not in self._late:
                    self._warm_claims += not sandbox.missing
                    claims.append((pods, not sandbox.missing))
        self._asked.clear()
        return claims

    def _learned(self, sizing: Sizing, pool: Pool, book: PoolBook) -> Sizing:
        claims = [(pods, is_warm) for pods, is_warm in self._judge() if pods <= pool.pool_max]
        for pods, _ in claims:
            sizing = forecast.with_claim(sizing, self._now, pods)
        promised = promised_pods(self._state, pool)
        # No buffer would have helped, so such cold claims must not raise it.
        is_stuck = promised > pool.pool_max or book.count_free((Stage.UNSCHEDULABLE,))
        last = book.count_free(usable_stages(self._state.settings)) - (promised - book.held)
        left = last + sum(pods for pods, _ in claims)
        for pods, is_warm in claims:
            left -= pods
            if is_warm or not is_stuck:
                outcome = max(0, left) if is_warm else min(-1, last)
                sizing = forecast.with_outcome(sizing, self._now, pods, outcome)
        return sizing

    def store(self, counts: PoolStatus, book: PoolBook) -> None:
        """Time that passes is not written: a reader adds it, from the pods that are available."""
        before = self._state.all(PoolStatus).get(self._name)
        usage = before.usage if before else None
        if not (before and usage) or self._claims or before.available != counts.available:
            usage = self._usage(usage or Usage(self._now), before.available if before else 0)
            if counts.available and (usage.priced is None or self._now - usage.priced >= _PRICE_HOLDS):
                usage = replace(usage, pod_price=self._pod_price(book), priced=self._now)
        status = replace(counts, usage=usage, sizing=self._sizing)
        was = before.sizing.buffer if before and before.sizing else None
        if (sizing := self._sizing) and sizing.buffer != was:
            detail = {"buffer": sizing.buffer, "was": was, "reason": sizing.reason}
            self._state.put("pool.sized", status, detail=detail)
        else:
            self._state.put("pool.status", status)
        self._claims = self._warm_claims = 0

    def _usage(self, usage: Usage, available: int) -> Usage:
        seconds, cost = usage.idle_until(self._now, available)
        kept = forecast.fading((self._now - usage.time).total_seconds(), _DAY_SECONDS)
        return Usage(
            max(self._now, usage.time),
            usage.claims + self._claims,
            usage.warm_claims + self._warm_claims,
            round(usage.recent_claims * kept + self._claims, 6),
            round(usage.recent_warm_claims * kept + self._warm_claims, 6),
            round(seconds, 3),
            round(cost, 12),
            usage.pod_price,
            usage.priced,
        )

    def _pod_price(self, book: PoolBook) -> float | None:
        state = self._state
        names = islice(book.oldest_free(usable_stages(state.settings)), _PRICED_PODS)
        prices = (_hourly_price(state, state.all(Pod)[name]) for name in names)
        known = [price for price in prices if price is not None]
        return round(math.fsum(known) / len(known), 9) if known else None

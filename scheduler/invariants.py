"""Follows a cluster's events and checks each decision against the state that it was made in.

It keeps its own sums, and shares none of the engine's indexes or filters.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from models.batches import Event
from models.labels import NODE_POOL
from models.records import SETTINGS_NAME, BatchSandbox, Cluster, Node, NodePool, Pod, Pool, Record
from models.specs import PodSpec

_DECISIONS = ("pod.placed", "pod.packed")


class InvariantChecker:
    def __init__(self, specs: Mapping[str, PodSpec], counts: Callable[[str], bool]) -> None:
        """`counts` says whether a resource is ours to account for. `specs` may grow between events."""
        self._specs = specs
        self._counts = counts
        self.records: dict[tuple[str, str], Record] = {}
        self._requested: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by node
        self._daemons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._capacity: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by NodePool
        self._prices: dict[str, float] = {}  # by bought node
        self._pool_sizes = Counter[str]()
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        self._handed_out: set[str] = set()

    def see(self, event: Event) -> Iterator[str]:
        """Take one event in, and give the breaches that it makes."""
        before, record = self.records.pop((event.kind, event.name), None), event.record
        if isinstance(record, Pod) and record.spec not in self._specs:
            yield f"pod {record.name} has spec {record.spec}, which is not stored"
            record = None
        if record is not None:
            self.records[event.kind, event.name] = record
        self._count(before, -1)
        self._count(record, 1)
        if isinstance(record, Pod) and event.type in _DECISIONS:
            if record.is_parked:
                yield f"pod {record.name} was given a node while it was a stray, or backing off"
            yield from self._overfills(record)
        elif isinstance(record, Pod) and event.type == "pod.created" and record.pool:
            yield from self._passes_pool_max(record.pool)
        elif isinstance(record, Node) and event.type == "node.planned":
            yield from self._passes_limits(record)

    def end_batch(self) -> Iterator[str]:
        """The breaches that only the end of a batch can show."""
        for pod in sorted(self._handed_out):
            if len(holders := self._holders.get(pod, ())) > 1:
                yield f"pod {pod} is held by {' and '.join(sorted(holders))}"
        self._handed_out.clear()

    def _count(self, record: Record | None, sign: int) -> None:
        if isinstance(record, Pod):
            if record.pool:
                self._pool_sizes[record.pool] += sign
            if record.node is not None and not record.phase:
                spec = self._specs[record.spec]
                amounts = {name: sign * amount for name, amount in (spec.requests | {"pods": 1}).items()}
                self._requested[record.node].update(amounts)
                if spec.controller.startswith("DaemonSet/"):
                    self._daemons[record.node].update(amounts)
        elif isinstance(record, Node):
            pool = record.purchase.node_pool if record.purchase else record.labels.get(NODE_POOL, "")
            sizes = record.allocatable | record.capacity | {"nodes": 1}
            self._capacity[pool].update({name: sign * amount for name, amount in sizes.items()})
            self._prices.pop(record.name, None)
            if record.purchase and sign > 0:
                self._prices[record.name] = record.purchase.price
        elif isinstance(record, BatchSandbox):
            self._handed_out.update(record.pods)
            for pod in record.pods:
                (self._holders[pod].add if sign > 0 else self._holders[pod].discard)(record.name)

    def _overfills(self, pod: Pod) -> Iterator[str]:
        node = self.records.get(("Node", pod.node or ""))
        if not isinstance(node, Node):
            yield f"pod {pod.name} was put on node {pod.node}, which did not exist"
            return
        kept = node.purchase.daemon_requests if node.purchase else {}
        for resource in filter(self._counts, ("pods", *self._specs[pod.spec].requests)):
            used = self._requested[node.name][resource] + max(
                0, kept.get(resource, 0) - self._daemons[node.name][resource]
            )
            if used > (room := node.allocatable.get(resource, 0)):
                yield f"pod {pod.name} overfilled node {node.name}: {used} of {room} {resource}"

    def _passes_pool_max(self, name: str) -> Iterator[str]:
        pool = self.records.get(("Pool", name))
        if isinstance(pool, Pool) and self._pool_sizes[name] > pool.pool_max:
            yield f"pool {name} grew to {self._pool_sizes[name]} pods, past its poolMax of {pool.pool_max}"

    def _passes_limits(self, node: Node) -> Iterator[str]:
        name = node.purchase.node_pool if node.purchase else ""
        pool, settings = self.records.get(("NodePool", name)), self.records.get(("Cluster", SETTINGS_NAME))
        own = node.allocatable | node.capacity | {"nodes": 1}
        for resource, limit in pool.limits.items() if isinstance(pool, NodePool) else ():
            if own.get(resource) and (used := self._capacity[name][resource]) > limit:
                yield f"node {node.name} took NodePool {name} to {used} {resource}, past its limit of {limit}"
        cap = settings.max_hourly_cost if isinstance(settings, Cluster) else None
        if (
            cap is not None
            and self._prices.get(node.name)
            and (cost := math.fsum(self._prices.values())) > cap + 1e-8
        ):
            yield f"node {node.name} took the hourly cost to {cost:g}, past maxHourlyCost of {cap:g}"

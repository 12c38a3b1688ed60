"""Follows a cluster's events and checks each decision against the state that it was made in.

It keeps its own sums, and shares none of the engine's indexes or filters.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta

from models.batches import Event
from models.disruption import Eviction, Move, NodePoolPolicy, Nomination, PodDisruptionBudget
from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, NODE_POOL, ZONE
from models.records import (
    SETTINGS_NAME,
    BatchSandbox,
    Cluster,
    InstanceType,
    Node,
    NodePool,
    Pod,
    Pool,
    PriorityClass,
    Record,
)
from models.specs import PodSpec
from scheduler.gang_invariants import GangChecker
from scheduler.quota_invariants import QuotaChecker

_DECISIONS = ("pod.placed", "pod.packed")
_SYSTEM_PRIORITIES = {"system-node-critical": 2_000_001_000, "system-cluster-critical": 2_000_000_000}
_MAKE_SUCCESSORS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Rollout", "Pool")


def _covers(budget: PodDisruptionBudget, spec: PodSpec) -> bool:
    if budget.selector is None or not budget.name.startswith(f"{spec.namespace}/"):
        return False
    return all(
        (spec.labels.get(each.key) in each.values if each.values else each.key in spec.labels)
        == (each.operator in ("In", "Exists"))
        for each in budget.selector
    )


def _sold_as(node: Node) -> tuple[str, str]:
    return node.labels.get(INSTANCE_TYPE, ""), node.labels.get(CAPACITY_TYPE, "on-demand")


class InvariantChecker:
    def __init__(self, specs: Mapping[str, PodSpec], counts: Callable[[str], bool]) -> None:
        """`counts` says whether a resource is ours to account for. `specs` may grow between events."""
        self._specs = specs
        self._counts = counts
        self.records: dict[tuple[str, str], Record] = {}
        self._gangs = GangChecker(specs, self.records)
        self._requested: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by node
        self._daemons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._capacity: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by NodePool
        self._prices: dict[str, float] = {}  # by bought node
        self._sold: defaultdict[tuple[str, str], Counter[str | None]] = defaultdict(Counter)  # nodes by zone
        self._pool_sizes = Counter[str]()
        self._quotas = QuotaChecker(specs)
        self._holders: defaultdict[str, set[str]] = defaultdict(set)
        self._handed_out: set[str] = set()
        self._classes: dict[str, PriorityClass] = {}
        self._budgets: dict[str, PodDisruptionBudget] = {}
        # Pods that no move has asked to leave, by spec and readiness.
        self._running = Counter[tuple[str, bool]]()
        self._moving: dict[str, str] = {}  # closed nodes and planned evictions, each with its move
        self._unrewarded: dict[str, str] = {}  # a victim of each preemptor that has yet to be given room
        self._victims: set[str] = set()  # those that are asked to leave, and have not begun to
        self._awaited = Counter[str]()  # by how many nominations each victim is

    def see(self, event: Event) -> Iterator[str]:
        """Take one event in, and give the breaches that it makes."""
        before, record = self.records.pop((event.kind, event.name), None), event.record
        if isinstance(before, Pod) and event.type in ("pod.evicting", "pod.evicted"):
            if event.detail and event.detail.get("reason") == "Preemption":
                bars = self._preempts(before, event.detail["for"])
                yield from (f"pod {before.name} was preempted though {each}" for each in bars)
            else:
                yield from self._evicts(before)
        elif isinstance(record, Eviction) and event.type == "eviction.done":
            yield from self._replaces(before, record)
        if isinstance(record, Pod) and record.spec not in self._specs:
            yield f"pod {record.name} has spec {record.spec}, which is not stored"
            record = None
        if record is not None:
            self.records[event.kind, event.name] = record
        self._count(before, -1)
        self._count(record, 1)
        yield from self._quotas.see(event, before, record)
        yield from self._gangs.see(event, before)
        if self._unrewarded and event.type in ("pod.placed", "pod.packed", "nomination.made"):
            self._unrewarded.pop(event.name, None)
        elif event.name in self._unrewarded and self._awaits_purchase(record):
            del self._unrewarded[event.name]
        if isinstance(record, Pod) and event.type in _DECISIONS:
            if record.is_parked:
                yield f"pod {record.name} was given a node while it was a stray, or backing off"
            yield from self._overfills(f"pod {record.name}", self._specs[record.spec], record.node)
        elif isinstance(record, Eviction) and event.type == "eviction.planned":
            if not (isinstance(before, Eviction) and before.move == record.move):
                yield from self._overfills(f"the room held for {record.name}", record.spec, record.target)
        elif isinstance(record, Pod) and event.type == "pod.created" and record.pool:
            yield from self._passes_pool_max(record.pool)
        elif isinstance(record, Node) and event.type == "node.planned":
            yield from self._passes_limits(record)
            yield from self._passes_count(record)

    def end_batch(self) -> Iterator[str]:
        """The breaches that only the end of a batch can show."""
        for pod in sorted(self._handed_out):
            if len(holders := self._holders.get(pod, ())) > 1:
                yield f"pod {pod} is held by {' and '.join(sorted(holders))}"
        self._handed_out.clear()
        yield from self._quotas.end_batch()
        yield from self._gangs.end_batch()
        for preemptor, victim in sorted(self._unrewarded.items()):
            yield f"pod {victim} was preempted for {preemptor}, which was given no room"
        self._unrewarded.clear()
        for victim in sorted(each for each in self._victims if not self._awaited[each]):
            self._victims.remove(victim)
            if not self._took_quota(victim):
                yield f"pod {victim} is still asked to leave, though no preemptor waits for it"
        for what, name in sorted(self._moving.items()):
            if not (isinstance(move := self.records.get(("Move", name)), Move) and move.phase == "Moving"):
                del self._moving[what]
                yield f"{what} is left over from move {name}, which is not under way"

    def _count(self, record: Record | None, sign: int) -> None:
        if isinstance(record, Pod):
            if record.pool:
                self._pool_sizes[record.pool] += sign
            if record.node is not None and not record.phase:
                spec = self._specs[record.spec]
                if "/" in record.evicting and not spec.terminating:  # a move's name has no namespace
                    (self._victims.add if sign > 0 else self._victims.discard)(record.name)
                amounts = {name: sign * amount for name, amount in (spec.requests | {"pods": 1}).items()}
                self._requested[record.node].update(amounts)
                if spec.controller.startswith("DaemonSet/"):
                    self._daemons[record.node].update(amounts)
                if not record.evicting and not spec.terminating:
                    self._running[key := (record.spec, record.ready)] += sign
                    if not self._running[key]:
                        del self._running[key]
        elif isinstance(record, Nomination):
            self._hold(record, sign)
            for victim in record.victims:
                self._awaited[victim] += sign
                if not self._awaited[victim]:
                    del self._awaited[victim]
        elif isinstance(record, Eviction):
            self._hold(record, sign)
            self._note_move(
                f"the eviction of {record.name}", record.move, sign > 0 and record.phase == "Planned"
            )
        elif isinstance(record, PriorityClass):
            self._classes.pop(record.name, None)
            if sign > 0:
                self._classes[record.name] = record
        elif isinstance(record, PodDisruptionBudget):
            self._budgets.pop(record.name, None)
            if sign > 0:
                self._budgets[record.name] = record
        elif isinstance(record, Node):
            pool = record.purchase.node_pool if record.purchase else record.labels.get(NODE_POOL, "")
            sizes = record.allocatable | record.capacity | {"nodes": 1}
            self._capacity[pool].update({name: sign * amount for name, amount in sizes.items()})
            self._sold[_sold_as(record)][record.labels.get(ZONE)] += sign
            self._prices.pop(record.name, None)
            if record.purchase and sign > 0:
                self._prices[record.name] = record.purchase.price
            if record.purchase and record.purchase.retiring:
                self._note_move(f"closed node {record.name}", record.purchase.retiring, sign > 0)
        elif isinstance(record, BatchSandbox):
            self._handed_out.update(record.pods)
            for pod in record.pods:
                (self._holders[pod].add if sign > 0 else self._holders[pod].discard)(record.name)

    def _hold(self, hold: Eviction | Nomination, sign: int) -> None:
        if hold.held_node:
            held = hold.spec.requests | {"pods": 1}
            self._requested[hold.held_node].update({name: sign * each for name, each in held.items()})

    def _preempts(self, victim: Pod, name: str) -> Iterator[str]:
        """What forbade it. That the preemptor gets room is checked at the end of the batch."""
        settings, preemptor = self.records.get(("Cluster", SETTINGS_NAME)), self.records.get(("Pod", name))
        if not isinstance(settings, Cluster) or settings.preemption == "Never":
            yield "preemption was off"
        if not isinstance(preemptor, Pod) or preemptor.node or preemptor.phase:
            yield f"{name} did not wait for a node"
            return
        self._unrewarded[name] = victim.name
        if self._quotas.are_apart(preemptor, victim):
            yield from self._quotas.bars_to_reclaiming(preemptor, victim)
        elif not self._outranks(preemptor, victim):
            yield f"its priority was not below that of {name}"
        past = self.records.get(("Nomination", name))
        if victim.evicting or (isinstance(past, Nomination) and victim.name in past.evicted):
            yield "it had been evicted already"
        pool = self.records.get(("Pool", victim.pool or ""))
        if (holders := self._holders.get(victim.name)) and not (isinstance(pool, Pool) and pool.preemptible):
            yield f"sandbox {min(holders)} held it"

    def _awaits_purchase(self, preemptor: Record | None) -> bool:
        """One that took back quota may have a node bought for it, in place of its victims' room."""
        if not (isinstance(preemptor, Pod) and preemptor.waiting and preemptor.waiting.packing):
            return False
        return self._took_quota(self._unrewarded[preemptor.name])

    def _took_quota(self, victim: str) -> bool:
        return isinstance(eviction := self.records.get(("Eviction", victim)), Eviction) and bool(
            eviction.quota
        )

    def _outranks(self, preemptor: Pod, victim: Pod) -> bool:
        return self._priority(self._specs[preemptor.spec]) > self._priority(self._specs[victim.spec])

    def _priority(self, spec: PodSpec) -> int:
        if spec.priority is not None:
            return spec.priority
        if not spec.priority_class:
            return min((each.value for each in self._classes.values() if each.global_default), default=0)
        found = self._classes.get(spec.priority_class)
        return found.value if found else _SYSTEM_PRIORITIES.get(spec.priority_class, 0)

    def _note_move(self, what: str, move: str, present: bool) -> None:
        self._moving.pop(what, None)
        if present:
            self._moving[what] = move

    def _evicts(self, pod: Pod) -> Iterator[str]:
        eviction = self.records.get(("Eviction", pod.name))
        if isinstance(eviction, Eviction) and eviction.phase != "Done":
            yield from (f"pod {pod.name} was evicted though {each}" for each in self._bars(pod, eviction))
        else:
            yield f"pod {pod.name} was evicted though no move had planned that"

    def _replaces(self, before: Record | None, done: Eviction) -> Iterator[str]:
        """A spare warm pod is never asked to leave. It is deleted once its eviction is done."""
        pod = self.records.get(("Pod", done.name))
        if isinstance(before, Eviction) and before.phase == "Planned" and isinstance(pod, Pod) and pod.pool:
            yield from (f"pod {pod.name} was replaced though {each}" for each in self._bars(pod, done))

    def _bars(self, pod: Pod, eviction: Eviction) -> Iterator[str]:
        """What forbade this pod's eviction."""
        spec, node = self._specs[pod.spec], self.records.get(("Node", pod.node or ""))
        settings, kind = self.records.get(("Cluster", SETTINGS_NAME)), spec.controller.partition("/")[0]
        if not isinstance(settings, Cluster) or settings.consolidation != "Act":
            yield "consolidation was not Act"
            return
        if not (isinstance(node, Node) and node.purchase):
            yield "Podstow did not buy its node"
        elif node.keep and not node.purchase.interrupted:
            yield "its node was marked do-not-disrupt"
        mark, time = spec.do_not_disrupt, eviction.time
        if mark is True or (
            isinstance(mark, timedelta) and (not pod.started or (time and time < pod.started + mark))
        ):
            yield "it was marked do-not-disrupt"
        if not kind or (kind not in _MAKE_SUCCESSORS and mark is None):
            yield (
                "no controller would make it again, and it had not opted in"
                if kind
                else "it had no controller"
            )
        if holders := self._holders.get(pod.name):
            yield f"sandbox {min(holders)} held it"
        yield from self._breaks_budgets(pod, is_assumed=settings.readiness == "Assumed")

    def _breaks_budgets(self, pod: Pod, *, is_assumed: bool) -> Iterator[str]:
        """Only the bounds that need no controller's scale."""

        budgets = [each for each in self._budgets.values() if _covers(each, self._specs[pod.spec])]
        if len(budgets) > 1:
            yield "two PodDisruptionBudgets covered it"
        elif (
            budgets
            and (least := budgets[0].min_available)
            and not least.percent
            and (pod.ready or is_assumed)
        ):
            healthy = sum(
                count
                for (key, ready), count in self._running.items()
                if (ready or is_assumed) and _covers(budgets[0], self._specs[key])
            )
            if healthy <= least.amount:
                yield f"PodDisruptionBudget {budgets[0].name} had no pod to spare: {healthy} were healthy"

    def _overfills(self, what: str, spec: PodSpec, name: str | None) -> Iterator[str]:
        node = self.records.get(("Node", name or ""))
        if not isinstance(node, Node):
            yield f"{what} was put on node {name}, which did not exist"
            return
        kept = node.purchase.daemon_requests if node.purchase else {}
        for resource in filter(self._counts, ("pods", *spec.requests)):
            used = self._requested[node.name][resource] + max(
                0, kept.get(resource, 0) - self._daemons[node.name][resource]
            )
            if used > (room := node.allocatable.get(resource, 0)):
                yield f"{what} overfilled node {node.name}: {used} of {room} {resource}"

    def _passes_pool_max(self, name: str) -> Iterator[str]:
        pool = self.records.get(("Pool", name))
        if isinstance(pool, Pool) and self._pool_sizes[name] > pool.pool_max:
            yield f"pool {name} grew to {self._pool_sizes[name]} pods, past its poolMax of {pool.pool_max}"

    def _passes_count(self, node: Node) -> Iterator[str]:
        name, capacity_type = _sold_as(node)
        if not isinstance(listed := self.records.get(("InstanceType", name)), InstanceType):
            return
        counts = {each.zone: each.count for each in listed.offerings if each.capacity_type == capacity_type}
        sold = Counter[str | None]()
        for zone, nodes in self._sold[name, capacity_type].items():
            sold[zone if zone in counts else None] += nodes
        own = node.labels.get(ZONE) if node.labels.get(ZONE) in counts else None
        if (count := counts.get(own)) is not None and sold[own] > count:
            yield f"node {node.name} took {capacity_type} {name} to {sold[own]}, past its count of {count}"

    def _passes_limits(self, node: Node) -> Iterator[str]:
        name = node.purchase.node_pool if node.purchase else ""
        pool, settings = self.records.get(("NodePool", name)), self.records.get(("Cluster", SETTINGS_NAME))
        own = node.allocatable | node.capacity | {"nodes": 1}
        if isinstance(policy := self.records.get(("NodePoolPolicy", name)), NodePoolPolicy):
            pool = policy if "limits" in policy.stated else pool
        for resource, limit in pool.limits.items() if isinstance(pool, NodePool | NodePoolPolicy) else ():
            if own.get(resource) and (used := self._capacity[name][resource]) > limit:
                yield f"node {node.name} took NodePool {name} to {used} {resource}, past its limit of {limit}"
        cap = settings.max_hourly_cost if isinstance(settings, Cluster) else None
        if (
            cap is not None
            and self._prices.get(node.name)
            and (cost := math.fsum(self._prices.values())) > cap + 1e-8
        ):
            yield f"node {node.name} took the hourly cost to {cost:g}, past maxHourlyCost of {cap:g}"

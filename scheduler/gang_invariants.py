"""No partial gang: the checker's part on gangs. It finds the members itself, from the records alone."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from models.batches import Event
from models.disruption import Nomination
from models.gangs import (
    POD_GROUPS,
    Gang,
    GangRule,
    KubernetesWorkload,
    declarer,
    gang_name,
    named_gang,
    title,
)
from models.records import BatchSandbox, Node, Pod, Record, Workload
from models.specs import PodSpec
from models.workloads import CustomWorkload, custom_name, owner_key

_LONGEST_CHAIN = 8

_Tie = tuple[str, str, str]  # the gang that a pod names, its namespace and its controller


class GangChecker:
    def __init__(self, specs: Mapping[str, PodSpec], records: Mapping[tuple[str, str], Record]) -> None:
        self._specs = specs
        self._records = records
        self._is_needed = False  # until a gang is declared, no pod is looked at
        self._members: defaultdict[_Tie, set[str]] = defaultdict(set)
        self._decided: set[str] = set()
        self._evicted: set[_Tie] = set()
        self._starting: set[str] = set()

    def see(self, event: Event, before: Record | None) -> Iterator[str]:
        """Call it once the records show the event."""
        record = event.record
        if event.kind == "Pod":
            if self._is_needed:
                self._file(before, present=False)
                self._file(self._records.get(("Pod", event.name)), present=True)
                if event.type in ("pod.placed", "pod.packed"):
                    self._decided.add(event.name)
                elif (
                    event.type in ("pod.evicting", "pod.evicted")
                    and isinstance(before, Pod)
                    and not before.pool
                ):
                    self._evicted.add(self._tie(before))
            return
        if not self._is_needed and (getattr(record, "gang", None) or isinstance(record, KubernetesWorkload)):
            self._is_needed = True
            for each in self._records.values():
                self._file(each, present=True)
        if event.kind == "Gang":
            is_starting = isinstance(record, Gang) and record.held
            (self._starting.add if is_starting else self._starting.discard)(event.name)
        elif isinstance(record, BatchSandbox) and event.type == "sandbox.allocated" and record.missing:
            is_whole = record.gang and (record.pool or record.gang.minimum is None)
            if is_whole and not (event.detail or {}).get("inherited"):
                yield f"all-or-nothing sandbox {record.name} got pods, and still lacked {record.missing}"

    def end_batch(self) -> Iterator[str]:
        decided, evicted = self._decided, set(filter(None, map(self._gang, self._evicted)))
        self._decided, self._evicted = set(), set()
        pods = (self._records.get(("Pod", name)) for name in decided)
        ties = {self._tie(pod) for pod in pods if isinstance(pod, Pod) and pod.node and not pod.pool}
        if not (doubted := set(filter(None, map(self._gang, ties))) | evicted | self._starting):
            return
        members: defaultdict[str, list[Pod]] = defaultdict(list)
        for tie, names in self._members.items():
            if (gang := self._gang(tie)) in doubted:
                members[gang] += (pod for name in names if isinstance(pod := self._records["Pod", name], Pod))
        for name, own in sorted(members.items()):
            yield from self._check(name, own, decided, was_evicted=name in evicted)

    def _check(self, name: str, members: list[Pod], decided: set[str], *, was_evicted: bool) -> Iterator[str]:
        rule, record = self._rule(name), self._records.get(("Gang", name))
        assert rule is not None
        running = [pod for pod in members if pod.node and not pod.phase and not pod.evicting]
        is_new = any(pod.name in decided for pod in running)
        if is_new and not isinstance(record, Gang):
            yield f"pods of {title(name)} were given nodes one by one, though they are a gang"
        minimum = self._minimum(name, rule, record)
        count = len(running) + sum(pod.phase == "Succeeded" or self._is_nominated(pod) for pod in members)
        is_holding = isinstance(record, Gang) and bool(record.held)
        if isinstance(record, Gang) and is_holding:
            count += min(record.postponed, sum(not (pod.node or pod.phase) for pod in members))
        is_replacing = any(pod.waiting and pod.waiting.packing for pod in members)
        if running and count < minimum and (is_new or was_evicted or (is_holding and not is_replacing)):
            yield f"gang {title(name)} was left with nodes for {count} pods, below its minimum of {minimum}"
        if rule.same and is_new:
            nodes = (self._records.get(("Node", pod.node or "")) for pod in running if not pod.bound)
            domains = {node.labels.get(rule.same) for node in nodes if isinstance(node, Node)}
            if len(domains) > 1 or None in domains:
                yield f"gang {title(name)} was not kept within one {rule.same}"

    def _minimum(self, name: str, rule: GangRule, record: Record | None) -> int:
        if declarer(name)[0] in (*POD_GROUPS, KubernetesWorkload.__name__):
            return rule.minimum or 0
        # How many pods a workload asks for depends on autoscalers, which only a replay works out again.
        return record.minimum if isinstance(record, Gang) else 0

    def _is_nominated(self, pod: Pod) -> bool:
        nomination = self._records.get(("Nomination", pod.name))
        return isinstance(nomination, Nomination) and bool(nomination.node) and not pod.node

    def _tie(self, pod: Pod) -> _Tie:
        spec = self._specs[pod.spec]
        if pod.maker and pod.maker.startswith("BatchSandbox/"):
            return "", spec.namespace, f"BatchSandbox/{pod.maker.rpartition('/')[2]}"
        return named_gang(spec), spec.namespace, spec.controller

    def _file(self, pod: Record | None, *, present: bool) -> None:
        if isinstance(pod, Pod) and not pod.pool and not self._specs[pod.spec].terminating:
            own = self._members[tie := self._tie(pod)]
            (own.add if present else own.discard)(pod.name)
            if not own:
                del self._members[tie]

    def _declaration(self, kind: str, name: str) -> Record | None:
        return self._records.get((kind, name)) or self._records.get(
            ("CustomWorkload", custom_name(kind, name))
        )

    def _rule(self, gang: str) -> GangRule | None:
        found = self._declaration(*declarer(gang))
        if isinstance(found, KubernetesWorkload):
            return found.gangs.get(gang.split(":")[1])
        return getattr(found, "gang", None)

    def _gang(self, tie: _Tie) -> str:
        named, namespace, controller = tie
        if named and ((rule := self._rule(named)) is None or rule.binds):
            return named if rule else ""
        found = ""
        for _ in range(_LONGEST_CHAIN):
            owner = self._declaration(*(key := owner_key(namespace, controller)))
            if not isinstance(owner, Workload | CustomWorkload | BatchSandbox):
                break
            found = gang_name(*key) if owner.gang and owner.gang.binds else found
            controller = getattr(owner, "controller", "")
        return found

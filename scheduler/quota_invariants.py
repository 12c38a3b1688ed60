"""The part of the invariants that says that no decision passed a quota. It keeps its own sums."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeVar

from models.batches import Event
from models.quotas import ElasticQuota, Quota, ResourceQuota, Scope, charge
from models.records import Pod, PriorityClass, Record
from models.specs import PodSpec

Value = TypeVar("Value")

_DECISIONS = ("pod.placed", "pod.packed")


class QuotaChecker:
    def __init__(self, specs: Mapping[str, PodSpec]) -> None:
        self._specs = specs
        self._teams: defaultdict[str, dict[str, ElasticQuota]] = defaultdict(dict)  # all are by namespace
        self._hard: defaultdict[str, dict[str, ResourceQuota]] = defaultdict(dict)
        self._placed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._created: defaultdict[str, Counter[tuple[str, bool]]] = defaultdict(Counter)  # by spec and end
        self._admitted: defaultdict[str, dict[str, str]] = defaultdict(dict)  # this batch's pods, with specs
        self._lost: defaultdict[str, Counter[str]] = defaultdict(Counter)  # from the nodes, in this batch
        self._default_classes: dict[str, int] = {}

    def see(self, event: Event, before: Record | None, record: Record | None) -> Iterator[str]:
        namespace = event.name.partition("/")[0]
        for each, sign in ((before, -1), (record, 1)):
            self._count(namespace, each, sign)
        if isinstance(record or before, Quota):
            self._admitted.pop(namespace, None)  # they were admitted under other terms
        elif event.kind == "PriorityClass":
            self._admitted.clear()
        if event.kind != "Pod" or event.type == "kept":
            return
        was, pod = (each if isinstance(each, Pod) else None for each in (before, record))
        if was and _is_placed(was) and not (pod and _is_placed(pod)) and self._teams.get(namespace):
            self._lost[namespace].update(self._specs[was.spec].requests)
        if self._hard.get(namespace):
            self._note_admission(namespace, event.name, was, pod)
        # A pod that changes its node, or takes over from a moved one, uses no more than before.
        is_more = not (was and was.node) and "move" not in (event.detail or ())
        if pod and event.type in _DECISIONS and is_more and self._teams.get(namespace):
            yield from self._passes_elastic(namespace, pod)

    def end_batch(self) -> Iterator[str]:
        """A new pod is held back in the batch that makes it, though not by its first event."""
        default = min(self._default_classes, key=lambda name: (self._default_classes[name], name), default="")
        for namespace, pods in sorted(self._admitted.items()):
            for _, quota in sorted(self._hard[namespace].items()) if pods else ():
                used, asked = Counter[str](), dict[str, str]()
                for (key, finished), count in self._created[namespace].items():
                    if quota.covers(Scope.of(spec := self._specs[key]), default):
                        used.update(
                            {name: count * each for name, each in charge(spec, finished=finished).items()}
                        )
                for key, name in {key: name for name, key in pods.items()}.items():
                    if quota.covers(Scope.of(self._specs[key]), default):
                        asked |= dict.fromkeys(charge(self._specs[key]), name)
                for key, most in quota.hard.items():
                    if key in asked and used[key] > most:
                        yield f"pod {asked[key]} took {quota.title} to {used[key]} {key}, past {most}"
        self._admitted.clear()
        self._lost.clear()

    def are_apart(self, one: Pod, other: Pod) -> bool:
        """Whether they are under different ElasticQuotas, or only one is under any."""
        return self._team(one) != self._team(other)

    def bars_to_reclaiming(self, preemptor: Pod, victim: Pod) -> Iterator[str]:
        owner, borrower = self._team(preemptor), self._team(victim)
        if owner is None or borrower is None:
            yield f"only one of it and {preemptor.name} was under an ElasticQuota"
            return
        wanted, had = (
            self._specs[preemptor.spec].requests,
            self._placed[borrower.namespace] + self._lost[borrower.namespace],
        )
        if any(
            self._placed[owner.namespace][name] + wanted[name] > owner.least.get(name, 0) for name in wanted
        ):
            yield f"{preemptor.name} was not within the min of {owner.title}"
        if all(had[name] <= borrower.least.get(name, 0) for name in wanted):
            yield f"{borrower.title} had borrowed nothing"

    def _team(self, pod: Pod) -> ElasticQuota | None:
        own = self._teams.get(self._specs[pod.spec].namespace)
        return own[min(own)] if own else None

    def _exists(self, pod: Pod | None) -> bool:
        return pod is not None and not (pod.is_refused_by_quota or self._specs[pod.spec].forbidden)

    def _note_admission(self, namespace: str, name: str, was: Pod | None, pod: Pod | None) -> None:
        if pod is None or not self._exists(pod):
            self._admitted[namespace].pop(name, None)
        elif not (self._exists(was) or pod.uid or pod.bound or pod.admitted or pod.phase):
            self._admitted[namespace][name] = pod.spec
        elif not (was and self._exists(was) and was.spec == pod.spec and was.phase == pod.phase):
            self._admitted.pop(namespace, None)  # the API server has the last word on what exists

    def _count(self, namespace: str, record: Record | None, sign: int) -> None:
        if isinstance(record, Pod):
            if self._exists(record):
                self._created[namespace][key := (record.spec, bool(record.phase))] += sign
                if not self._created[namespace][key]:
                    del self._created[namespace][key]
            if _is_placed(record):
                placed = self._placed[namespace]
                for name, amount in (self._specs[record.spec].requests | {"pods": 1}).items():
                    placed[name] += sign * amount
        elif isinstance(record, ElasticQuota):
            _keep(self._teams[namespace], record.name, record, sign > 0)
        elif isinstance(record, ResourceQuota):
            _keep(self._hard[namespace], record.name, record, sign > 0)
        elif isinstance(record, PriorityClass):
            _keep(self._default_classes, record.name, record.value, sign > 0 and record.global_default)

    def _passes_elastic(self, namespace: str, pod: Pod) -> Iterator[str]:
        teams = {name: own[min(own)] for name, own in self._teams.items() if own}
        team, requests = teams[namespace], self._specs[pod.spec].requests
        for name in (*requests, "pods"):
            if (cap := team.cap(name)) is not None and (used := self._placed[namespace][name]) > cap:
                yield f"pod {pod.name} took {team.title} to {used} {name}, past its max of {cap}"
        for name in requests:
            used = sum(self._placed[each][name] for each in teams)
            if used > (least := sum(each.least.get(name, 0) for each in teams.values())):
                yield f"pod {pod.name} took all ElasticQuotas to {used} {name}, past their min of {least}"


def _is_placed(pod: Pod) -> bool:
    return pod.node is not None and not (pod.phase or pod.evicting)


def _keep(named: dict[str, Value], name: str, value: Value, present: bool) -> None:
    named.pop(name, None)
    if present:
        named[name] = value

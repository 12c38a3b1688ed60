"""Which pending pods a run of changes could help. The others are left alone."""

from collections.abc import Iterable

from models.records import (
    Cluster,
    Namespace,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PriorityClass,
)
from scheduler.framework.runtime import Framework
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass
from scheduler.state.index import MARKET_KINDS
from scheduler.state.journal import Entry
from scheduler.state.load import NO_LOAD
from scheduler.state.selectors import matches

_READ_BY_FILTERS = (Cluster, Namespace, PersistentVolume, PersistentVolumeClaim, PriorityClass)
# Past this many moved classes, building a pod's filters is quicker than looking at each class.
_MOST_MOVED_CLASSES = 8


def _lay_out(pod: object) -> tuple[str, str] | None:
    """The node that a pod counts on, and as what."""
    return (pod.node, pod.spec) if type(pod) is Pod and pod.node is not None and not pod.phase else None


def _strangers(pod: PodClass, other: PodClass, framework: Framework) -> bool:
    """True only if no filter of the pod's can count the other. It spares building those filters."""
    spec, context = pod.spec, framework.context
    return not (
        spec.groups
        or spec.claims
        or spec.ports
        or framework.profile.of(pod).spreads_by_default
        or any(context.selects(term, other) for term in (*pod.affinity, *pod.anti_affinity))
        or any(context.selects(term, pod) for term in other.anti_affinity)
        or any(matches(spread.selector, other.spec.labels) for spread in spec.spreads)
    )


class Requeue:
    def __init__(self, state: ClusterState, entries: Iterable[Entry]) -> None:
        self._state = state
        self.untried: set[str] = set()
        self.everything = False  # any verdict may have changed
        self.market = False  # any refusal of the packer may no longer hold
        self._freed: set[str] = set()  # nodes that a pod left
        self._left: set[PodClass] = set()
        self._moved: set[PodClass] = set()  # classes with a pod that landed, left or arrived
        classes = state.index.classes
        for event, before in entries:
            after = event.record
            if event.kind == "Pod":
                was, now = _lay_out(before), _lay_out(after)
                if was != now and was:
                    self._freed.add(was[0])
                    self._left.add(classes[was[1]])
                if was != now and now:
                    self._moved.add(classes[now[1]])
                if type(after) is Pod and after.node is None and after.waiting is None:
                    self.untried.add(after.name)
                    self._moved.add(classes[after.spec])
            elif event.kind == "Node":
                self.everything = True
                # A node that goes or changes may give back room under a limit, or a domain to a spread.
                self.market |= before is not None
            else:
                self.everything |= isinstance(after or before, _READ_BY_FILTERS)
                self.market |= isinstance(after or before, MARKET_KINDS + _READ_BY_FILTERS)
        self._moved |= self._left
        self._objections = {term for pod in self._left for term in pod.anti_affinity}

    def __bool__(self) -> bool:
        return bool(self.everything or self.market or self._moved)

    @property
    def only_landings(self) -> bool:
        """Pods came and none left, which matters only to pods whose rules count others."""
        return not (self.everything or self.market or self._freed)

    def neighbours_moved(self, pod: PodClass, framework: Framework) -> bool:
        if any(framework.context.selects(term, pod) for term in self._objections):
            return True
        if not framework.depends_on_others(pod):
            return False
        moved = self._moved
        if len(moved) <= _MOST_MOVED_CLASSES and all(_strangers(pod, other, framework) for other in moved):
            return False
        return framework.counts_any(pod, moved)

    def made_room(self, pod: PodClass) -> bool:
        nodes, loads = self._state.all(Node), self._state.index.loads
        return any(
            all(
                loads.get(name, NO_LOAD).free(nodes[name], each) >= n for each, n in pod.spec.requests.items()
            )
            for name in self._freed
            if name in nodes
        )

    @property
    def freed_nodes(self) -> int:
        return len(self._freed)

"""The bought nodes as a search sees them: what each wastes, and where each of its pods may go."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

import numpy as np

from models.disruption import NodeActivity, Reason
from models.labels import HOSTNAME
from models.records import Node, Pod
from models.specs import Requirement, Selector
from scheduler.disruption.blockers import Blocker, Blockers, tenants
from scheduler.disruption.causes import forced_reason
from scheduler.disruption.consolidation.worth import Appraisal
from scheduler.disruption.starting import movable, open_nodes
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.filter_runner import FilterRunner
from scheduler.framework.interface import Check
from scheduler.packing.fitting import Fitting
from scheduler.state.classes import PodClass
from scheduler.state.placeholders import is_placeholder
from scheduler.state.table import ALL, Mask

# Pods of one class that must end up in the same domains, such as a zone. An empty selector leaves them free.
Lot = tuple[PodClass, Selector]


@dataclass(eq=False)
class Candidate:
    node: Node
    reason: Reason
    price: float
    pods: list[Pod]  # those that a move must find a place for, placeholders included
    worth: float  # of those pods, per hour
    quiet_hours: float  # since a pod last came or left

    @cached_property
    def evictions(self) -> int:
        return sum(not is_placeholder(pod) for pod in self.pods)

    @property
    def waste(self) -> float:
        return self.price - self.worth


def _reaches_beyond(check: Check) -> bool:
    return check.peers is not None and check.peers.key != HOSTNAME


class Fleet:
    """No node may be added or changed while it is in use. Pods may land."""

    def __init__(self, cycle: Cycle) -> None:
        self.cycle = cycle
        self.state = state = cycle.state
        self.fitting = Fitting(state, cycle.profile)
        self.blockers = Blockers(state, cycle.now)
        self.context = PlacementContext(state)
        bought = {name: node for name, node in sorted(state.all(Node).items()) if node.purchase}
        living = {name: tenants(state, name) for name in bought}
        self.appraisal = Appraisal((pod for pods in living.values() for pod in pods), self.fitting)
        self.candidates: list[Candidate] = []
        self.blocked: list[tuple[Candidate, Blocker]] = []
        for name, node in bought.items():
            self._sort(node, living[name], cycle.now)
        doomed = [each.node.name for each in self.all if each.reason != "Consolidation"]
        # An empty node is about to be released, and a pod would only keep it.
        empty = [name for name, pods in living.items() if not pods]
        nodes = self.context.nodes
        self.open: Mask = nodes.named(open_nodes(state)) & ~nodes.named(doomed + empty)
        self.filters = cache(
            lambda pod: FilterRunner(pod, self.context, self.fitting.profile.of(pod).filters)
        )
        self.takers = cache(self._takers)
        self._domains: dict[Lot, Selector] = {}
        self._counted: set[PodClass] = set()  # by a hard rule; known once `_keys` is
        self._lots: dict[Candidate, dict[Lot, list[Pod]]] = {}

    @property
    def all(self) -> list[Candidate]:
        return [*self.candidates, *(each for each, _ in self.blocked)]

    def _sort(self, node: Node, pods: list[Pod], now: datetime) -> None:
        assert node.purchase is not None
        reason = forced_reason(self.state, node, now) or "Consolidation"
        if reason == "Interruption":
            pods = movable(self.state, node, self.blockers)
        activity = self.state.all(NodeActivity).get(node.name)
        quiet = (now - activity.time).total_seconds() / 3600 if activity else 0.0
        candidate = Candidate(
            node, reason, node.purchase.price, pods, sum(map(self.appraisal.of, pods)), quiet
        )
        if blocker := self.blockers.before_start(node, reason):
            self.blocked.append((candidate, blocker))
        # An empty node is for its timer to release, unless it is past its time anyway.
        elif pods or reason in ("Drift", "Expiry"):
            self.candidates.append(candidate)

    def allows(self, pod: PodClass, row: int) -> bool:
        """Whether a node takes the pod now, by every rule that does not count over whole domains."""
        return all(check.allows(row) for check in self.filters(pod).checks if not _reaches_beyond(check))

    def _takers(self, lot: Lot) -> Mask:
        """The same for all nodes, as of the first asking."""
        mask = self.context.nodes.matching(lot[1])
        for check in self.filters(lot[0]).checks:
            if not _reaches_beyond(check):
                mask = mask & check.passes(ALL)
        return mask

    @cached_property
    def _keys(self) -> dict[PodClass, list[str]]:
        """The labels in whose domains some rule counts a class, or by which it would like to be spread."""
        keys: dict[PodClass, set[str]] = {}
        seen = set()
        for pod in self.state.index.placed - self.state.index.holds:
            if pod.spec.spreads:
                keys.setdefault(pod, set()).update({each.key for each in pod.spec.spreads} - {HOSTNAME})
            if apart := {each.key for each in pod.spec.preferred_pod_terms if each.weight < 0} - {HOSTNAME}:
                keys.setdefault(pod, set()).update(apart)
            for peers in self.fitting.needs(pod).beyond_node:
                counted = () if (peers.key, peers.classes) in seen else peers.classes
                seen.add((peers.key, peers.classes))
                for each in (pod, *counted):
                    keys.setdefault(each, set()).add(peers.key)
                    self._counted.add(each)
        return {pod: sorted(own) for pod, own in keys.items()}

    def lots(self, candidate: Candidate) -> dict[Lot, list[Pod]]:
        """A pod that such rules count stays in its domains, so they hold in whatever order pods move."""
        if candidate not in self._lots:
            lots = self._lots[candidate] = {}
            seen = Counter[str]()
            for pod in candidate.pods:
                pod_class = self.state.index.classes[pod.spec]
                own = self._selector(pod_class, candidate.node)
                # A mere wish must not keep a pod on a node that has to go, in a domain that is not on sale.
                if own and candidate.reason != "Consolidation" and pod_class not in self._counted:
                    own = own if self.fitting.market.table.matching(own).any() else ()
                # One pod is enough to mend a skew.
                lots.setdefault(
                    (pod_class, own if seen[pod.spec] else self._domain(pod, pod_class, own)), []
                ).append(pod)
                seen[pod.spec] += 1
        return self._lots[candidate]

    def _selector(self, pod: PodClass, node: Node) -> Selector:
        return tuple(
            Requirement(key, "In", (node.labels[key],))
            for key in self._keys.get(pod, ())
            if key in node.labels
        )

    def _domain(self, pod: Pod, pod_class: PodClass, own: Selector) -> Selector:
        """Its own, unless a spread is so skewed that the filters would not let the pod back in."""
        if not own or (pod_class, own) in self._domains:
            return own and self._domains[pod_class, own]
        nodes = self.context.nodes
        allowed = self.open | nodes.named([pod.node or ""])
        with self.state.trial():
            self.state.unassign("pod.lifted", [pod])
            for check in filter(_reaches_beyond, self.filters(pod_class).checks):
                allowed = allowed & check.passes(ALL)
        stays = allowed[nodes.rows[pod.node or ""]] or not allowed.any()
        found = own if stays else self._selector(pod_class, nodes.nodes[int(np.argmax(allowed))])
        return self._domains.setdefault((pod_class, own), found)

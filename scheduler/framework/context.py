"""What a rule may look at."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from models.records import Namespace, Service
from models.specs import Selector
from scheduler.state import ClusterState
from scheduler.state.classes import PodClass, Term
from scheduler.state.index import ClusterIndex, TermIndex
from scheduler.state.selectors import matches
from scheduler.state.table import Domains, Ints, Mask, NodeTable

Classes = frozenset[PodClass]

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_MOST_TALLIES = 256
# Past this many moves, adding up all nodes again is quicker.
_MOST_MOVES = 64


def awaited_daemons(classes: Classes, nodes: NodeTable, index: ClusterIndex) -> Ints:
    """For each node, the DaemonSet pods among these classes that it will get and that do not exist yet."""
    counts = np.zeros(nodes.size, np.int64)
    for daemon, stand_in in index.daemons.items():
        if stand_in in classes:
            namespace, _, name = daemon.partition("/")
            served: set[str] = set()
            for pod in index.by_controller.of((namespace, f"DaemonSet/{name}")):
                served.update(pod.nodes)
                # One that waits is tied to its node by name, and must not be kept off it by its stand-in.
                for term in (pod.spec.node_terms or ()) if pod in index.pending else ():
                    served.update(*(field.values for field in term.fields))
            counts += nodes.running(daemon) & ~nodes.named(served)
    return counts


class Tally:
    """How many pods of some classes each node holds. It catches up with the moves when it is read."""

    def __init__(self, nodes: NodeTable, classes: Classes, index: ClusterIndex) -> None:
        self._nodes = nodes
        self._classes = classes
        self._index = index
        self._counts: Ints | None = None
        self._seen = 0

    def counts(self) -> Ints:
        moves = self._nodes.moves
        if self._counts is None:
            self._counts = awaited_daemons(self._classes, self._nodes, self._index)
            rows = self._nodes.rows
            for pod_class in self._classes & self._index.placed:
                for node, count in pod_class.nodes.items():
                    if node in rows:
                        self._counts[rows[node]] += count
        else:
            for row, pod_class, count in moves[self._seen :]:
                if pod_class in self._classes:
                    self._counts[row] += count
        self._seen = len(moves)
        return self._counts

    def by_domain(self, domains: Domains, eligible: Mask) -> Callable[[], Ints]:
        """A way to read each domain's count over the eligible nodes, at the cost of the moves since."""
        moves, seen = self._nodes.moves, len(self._nodes.moves)
        totals: Ints | None = None

        def read() -> Ints:
            nonlocal seen, totals
            if totals is None or len(moves) - seen > _MOST_MOVES:
                counts = self.counts()
                totals = (
                    domains.totals(counts * eligible)
                    if counts.any()
                    else np.zeros(len(domains.numbers) + 1, np.int64)
                )
            else:
                for row, pod_class, count in moves[seen:]:
                    if pod_class in self._classes and eligible[row]:
                        totals[domains.codes[row]] += count
            seen = len(moves)
            return totals

        return read

    def in_domain(self, key: str) -> Ints:
        """For each node, the count in its whole domain; 0 for a node without the label."""
        if self._nodes.tells_apart(key):
            return self.counts()
        domains = self._nodes.domains(key)
        totals = domains.totals(self.counts())
        totals[0] = 0
        return totals[domains.codes]


class PlacementContext:
    """A cluster during one round of placement: pods land, but no node, class or other object changes."""

    def __init__(self, state: ClusterState, nodes: NodeTable | None = None) -> None:
        self.state = state
        self.nodes = table = nodes or state.table
        table.tighten()
        self.batch: Mapping[PodClass, int] = {}  # how many pods of each class are about to have their turn
        self.notes: dict[str, Any] = {}  # for a rule to keep, under its own name, what it works out once
        self._selected: dict[tuple[Term, bool], Classes] = {}
        # One set for all the classes that ask, or a group of distinct pods would take its square in time.
        self._shared: dict[object, Classes] = {}

        @lru_cache(_MOST_TALLIES)
        def tally(classes: Classes) -> Tally:
            return Tally(table, classes, state.index)

        self.tally = tally

    def selects(self, term: Term, pod: PodClass) -> bool:
        return self._covers(term, pod.spec.namespace) and matches(term.selector, pod.spec.labels)

    def selected(self, term: Term, *, terminating: bool = True) -> Classes:
        if (term, terminating) not in self._selected:
            found = self._find(term)
            self._selected[term, terminating] = found if terminating else found - self.state.index.terminating
        return self._selected[term, terminating]

    def siblings(self, pod: PodClass, selector: Selector | None) -> Classes:
        """The classes that a spreading rule counts: in the pod's namespace, and not being deleted."""
        return self.selected(Term("", selector or None, (pod.spec.namespace,)), terminating=False)

    def members(self, group: str) -> Classes:
        return self.shared(("group", group), lambda: frozenset(self.state.index.by_group.of(group)))

    def shared(self, key: object, find: Callable[[], Classes]) -> Classes:
        if key not in self._shared:
            self._shared[key] = find()
        return self._shared[key]

    def terms_about(self, pod: PodClass, index: TermIndex) -> Iterator[tuple[Term, int, Classes]]:
        """The terms that select this pod, with their weights and the classes that state them."""
        for term, weight in index.selectors.candidates(pod.spec.labels) if index.selectors else ():
            if self.selects(term, pod) and (owners := self._owners(index, term, weight)):
                yield term, weight, owners

    def services(self, pod: PodClass) -> list[Selector]:
        """The selectors of the pod's services, in the order of their names."""
        if not self.state.index.services:
            return []
        services, prefix = self.state.all(Service), f"{pod.spec.namespace}/"
        names = sorted(self.state.index.services.candidates(pod.spec.labels))
        selectors = (services[name].selector for name in names if name.startswith(prefix))
        return [selector for selector in selectors if selector and matches(selector, pod.spec.labels)]

    def _owners(self, index: TermIndex, term: Term, weight: int) -> Classes:
        # A class outlives its last pod until the next commit, and must make no difference meanwhile.
        return self.shared(
            (index, term, weight), lambda: frozenset(index.owners[term, weight] - self.state.index.hollow)
        )

    def _covers(self, term: Term, namespace: str) -> bool:
        if namespace in term.namespaces or term.namespace_selector is None:
            return namespace in term.namespaces
        record = self.state.all(Namespace).get(namespace)
        return matches(
            term.namespace_selector, (record.labels if record else {}) | {_NAMESPACE_NAME: namespace}
        )

    def _find(self, term: Term) -> Classes:
        """Listed labels and namespaces are looked up. Only other requirements are tried on each class."""
        if term.selector is None:
            return frozenset()
        index = self.state.index
        choices = [
            [index.by_label.of((each.key, value)) for value in each.values]
            for each in term.selector
            if each.operator == "In"
        ]
        is_exact = len(choices) == len(term.selector) and term.namespace_selector is None
        if term.namespace_selector is None:
            choices.append([index.by_namespace.of(namespace) for namespace in term.namespaces])
        choices.sort(key=lambda sets: sum(map(len, sets)))
        found = (
            Classes().union(*choices[0])
            if choices
            else frozenset((*index.classes.values(), *index.daemons.values()))
        )
        for sets in choices[1:]:
            if len(sets) != 1 or not found <= sets[0]:
                found = Classes().union(*(found & each for each in sets))
        return found if is_exact else frozenset(pod for pod in found if self.selects(term, pod))

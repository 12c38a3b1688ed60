"""The preferences that are worth money: ScheduleAnyway spreads and preferred anti-affinity."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from models.batches import ProposedNode
from models.labels import HOSTNAME
from models.records import Pod
from models.specs import PodSpec, PodTerm, Spread, digest
from scheduler.framework.context import Classes, PlacementContext
from scheduler.packing.fitting import Fitting
from scheduler.placement.filters.spread import included
from scheduler.state.classes import PodClass, Term, with_own_labels


class SoftRule(NamedTuple):
    """The same for all the pods that state it, whatever else they differ in."""

    term: Term
    max_skew: int  # 0 for anti-affinity

    @property
    def name(self) -> str:
        return digest(self)

    @property
    def is_by_host(self) -> bool:
        return self.term.key == HOSTNAME

    def counted(self, context: PlacementContext) -> Classes:
        return context.selected(self.term, terminating=not self.max_skew)

    def __str__(self) -> str:
        return f"soft {'spread' if self.max_skew else 'anti-affinity'} by {self.term.key}"


def soft_rules(pod: PodClass) -> dict[SoftRule, Spread | PodTerm]:
    """Each as it was written. The default spread is none of them, since no pod asks for it."""
    spec, rules = pod.spec, dict[SoftRule, Spread | PodTerm]()
    for each in spec.spreads:
        if not each.hard and (selector := with_own_labels(each.selector, spec.labels, each.match_label_keys)):
            rules[SoftRule(Term(each.key, selector, (spec.namespace,)), each.max_skew)] = each
    for term, written in zip(pod.preferences, spec.preferred_pod_terms, strict=True):
        if written.weight < 0:
            rules[SoftRule(term, 0)] = written
    return rules


def held_to(pod: PodClass, skews: Mapping[SoftRule, int]) -> PodSpec:
    """Its spec with these rules made hard: each as a spread of that skew, or with 0 as anti-affinity."""
    spreads, anti_affinity = pod.spec.spreads, pod.spec.anti_affinity
    for rule, written in soft_rules(pod).items():
        if (skew := skews.get(rule)) is None:
            continue
        if isinstance(written, Spread):
            spreads += (replace(written, hard=True, max_skew=skew),)
        elif skew:
            spreads += (Spread(rule.term.key, skew, True, rule.term.selector),)
        else:
            anti_affinity += (written,)
    return replace(pod.spec, spreads=spreads, anti_affinity=anti_affinity)


class Crowding:
    """Measures how far some new nodes are from meeting the soft rules of their pods."""

    def __init__(self, fitting: Fitting, classes: Iterable[PodClass]) -> None:
        self._fitting = fitting
        self.context = PlacementContext(fitting.state)
        self.owners: dict[SoftRule, list[PodClass]] = {}
        for pod in classes:
            for rule in soft_rules(pod):
                self.owners.setdefault(rule, []).append(pod)
        self._standing = cache(self._count_standing)

    def offered(self, rule: SoftRule) -> set[str]:
        """The domains in which a node can be bought for one of its pods."""
        domains = self._fitting.market.table.domains(rule.term.key)
        codes = set(np.unique(domains.codes[self._fitting.holding({self.owners[rule][0]: 1})]).tolist())
        return {value for value, code in domains.numbers.items() if code in codes}

    def of(self, nodes: Iterable[ProposedNode]) -> dict[SoftRule, int]:
        """By rule: 0 if it is met, and otherwise the more, the more its pods are bunched."""
        state, rows = self._fitting.state, list[int]()
        pods, seats = state.all(Pod), dict[PodClass, Counter[int]]()
        for position, node in enumerate(nodes):
            row = self._fitting.market.find(node)
            assert row is not None
            rows.append(row)
            for key, count in Counter(pods[name].spec for name in node.pods).items():
                seats.setdefault(state.index.classes[key], Counter())[position] = count
        return {rule: self._excess(rule, rows, seats) for rule in self.owners}

    def _excess(self, rule: SoftRule, rows: list[int], seats: dict[PodClass, Counter[int]]) -> int:
        offers, counted = self._fitting.market.offers, rule.counted(self.context)

        def by_domain(classes: Iterable[PodClass]) -> Counter[object]:
            counts = Counter[object]()
            for pod in classes:
                for at, count in seats.get(pod, {}).items():
                    counts[at if rule.is_by_host else offers[rows[at]].labels.get(rule.term.key)] += count
            return counts

        own, counts = by_domain(self.owners[rule]), by_domain(counted)
        unlabelled = own.pop(None, 0)
        counts.pop(None, None)
        counts.update(self._standing(rule))
        if not rule.max_skew:
            selves = by_domain(counted.intersection(self.owners[rule]))
            return sum(count * counts[domain] - selves[domain] for domain, count in own.items())
        if rule.is_by_host:
            admitted = self._fitting.needs(self.owners[rule][0]).admitted[rows]
            counts.update(dict.fromkeys(np.flatnonzero(admitted).tolist(), 0))
        # One node alone has no skew, and is no spread either.
        least = min(counts.values()) if len(counts) > rule.is_by_host else 0
        return unlabelled + sum(max(0, counts[domain] - least - rule.max_skew) ** 2 for domain in own)

    def _count_standing(self, rule: SoftRule) -> dict[object, int]:
        """The counted pods in each domain that there is already. Of the hosts, only the emptiest matters."""
        nodes, pod = self.context.nodes, self.owners[rule][0]
        written, counts = soft_rules(pod)[rule], self.context.tally(rule.counted(self.context)).counts()
        eligible = included(written, pod, nodes) if isinstance(written, Spread) else nodes.everywhere
        if rule.is_by_host:
            return {"emptiest": int(counts[eligible].min())} if eligible.any() else {}
        domains = nodes.domains(rule.term.key)
        totals, present = domains.totals(counts * eligible), set(np.unique(domains.codes[eligible]).tolist())
        standing = {value: int(totals[code]) for value, code in domains.numbers.items() if code in present}
        return {value: standing.get(value, 0) for value in {*standing, *self.offered(rule)}}

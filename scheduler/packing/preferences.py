"""Keeps what pods prefer, where that costs nothing: by the choice among offers of one price, and by
which of several like pods goes on which node."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from models.labels import HOSTNAME
from models.records import Node
from models.specs import NodeTerm, PodSpec
from scheduler.framework.context import Classes, PlacementContext
from scheduler.packing.fitting import Fitting
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.problem import Bin, Problem
from scheduler.packing.units import Unit
from scheduler.placement.filters.taints import untolerated
from scheduler.placement.scores.node_affinity import preferred_weights
from scheduler.placement.scores.spread import SYSTEM_DEFAULTS, default_selector
from scheduler.state.classes import PodClass, with_own_labels
from scheduler.state.table import Floats, Ints

# Against the weights of affinity terms, which run from 1 to 100.
_TAINT, _SPREAD, _DEFAULT_SPREAD, _GROUP = -150, -50, -10, 1000

Layout = list[tuple[Bin, list[Unit]]]


class _Pull(NamedTuple):
    """Each pod of these classes in a domain makes the domain better by the weight."""

    key: str
    classes: Classes
    weight: int


def has_free_preferences(spec: PodSpec) -> bool:
    """Whether it prefers anything for which no price is ever raised."""
    is_drawn = any(each.weight > 0 for each in spec.preferred_pod_terms)
    return is_drawn or bool(
        spec.preferred_node_terms or (spec.groups and spec.groups.prefer + spec.groups.avoid)
    )


def hardened(spec: PodSpec) -> PodSpec:
    """The spec with its preferences made into rules. Of its preferred node terms, the heaviest."""
    groups, terms = spec.groups, spec.node_terms
    if spec.preferred_node_terms:
        best = max(spec.preferred_node_terms, key=lambda term: term.weight)
        terms = tuple(
            NodeTerm(each.labels + best.labels, each.fields + best.fields) for each in terms or (NodeTerm(),)
        )
    return replace(
        spec,
        node_terms=terms,
        spreads=tuple(replace(each, hard=True) for each in spec.spreads),
        affinity=spec.affinity + tuple(each for each in spec.preferred_pod_terms if each.weight > 0),
        anti_affinity=spec.anti_affinity
        + tuple(each for each in spec.preferred_pod_terms if each.weight < 0),
        groups=groups
        and replace(groups, exclude=groups.exclude + groups.avoid, require=groups.require + groups.prefer),
    )


def honour_preferences(problem: Problem, layout: Layout, fitting: Fitting, limits: PurchaseLimits) -> Layout:
    likes = _Likes(fitting, {pod for _, units in layout for unit in units for pod in unit.mix})
    if not likes.offers and not likes.pulls:
        return layout
    return likes.rearrange(problem, likes.choose_offers(problem, layout, limits))


class _Likes:
    def __init__(self, fitting: Fitting, classes: set[PodClass]) -> None:
        self.state, self.table = fitting.state, fitting.market.table
        context = PlacementContext(self.state, self.table)
        self.offers: dict[PodClass, Floats] = {}
        self.pulls: dict[PodClass, list[_Pull]] = {}
        self.felt: dict[PodClass, set[tuple[str, Classes]]] = {}
        for pod in classes:
            taints = untolerated(pod, self.table, ("PreferNoSchedule",))
            if pod.spec.preferred_node_terms or taints is not None:
                self.offers[pod] = 1.0 * preferred_weights(pod, self.table) + _TAINT * (
                    0 if taints is None else taints
                )
            if pulls := _pulls(pod, context):
                self.pulls[pod] = pulls
        for key, counted in {pull[:2] for pulls in self.pulls.values() for pull in pulls}:
            for pod in counted & classes:
                self.felt.setdefault(pod, set()).add((key, counted))

    def choose_offers(self, problem: Problem, layout: Layout, limits: PurchaseLimits) -> Layout:
        market, tallies, chosen = problem.market, _Tallies(self), []
        for node, units in layout:
            mix = sum((Counter(unit.mix) for unit in units), Counter[PodClass]())
            tier = next(each for each in market.tiers if each[node.offer])
            equal = tier & (market.prices == market.prices[node.offer]) & limits.no_heavier(node.offer)
            rows = np.flatnonzero(equal & problem.holding(node.counts.items()))
            if len(rows) > 1:
                merit = sum(count * tallies.merit(pod, rows, None) for pod, count in mix.items())
                node = node._replace(offer=int(rows[np.argmax(merit)]))
            for pod, count in mix.items():
                tallies.add(pod, count, node.offer, None)
            chosen.append((node, units))
        return chosen

    def rearrange(self, problem: Problem, layout: Layout) -> Layout:
        """Units of one demand may change places. Those that prefer something choose first."""
        placed = {unit for _, units in layout for unit in units}
        offers = np.array([node.offer for node, _ in layout])
        slots: dict[int, dict[int, int]] = {}
        for position, (node, _) in enumerate(layout):
            for number, count in node.counts.items():
                slots.setdefault(number, {})[position] = count
        free = {number: (np.array(list(at)), np.array(list(at.values()))) for number, at in slots.items()}
        entries = [
            (number, unit)
            for number, demand in enumerate(problem.demands)
            for unit in demand.units
            if unit in placed
        ]
        tallies, result = _Tallies(self, len(layout)), [(node, list[Unit]()) for node, _ in layout]
        for number, unit in sorted(
            entries, key=lambda cycle: (self._cycle(cycle[1]), cycle[1].pods[0].arrival)
        ):
            positions, left = free[number]
            merit = sum(tallies.merit(pod, offers[positions], positions) for pod in unit.mix)
            best = int(np.where(left > 0, merit, -np.inf).argmax())
            left[best] -= 1
            position = int(positions[best])
            result[position][1].append(unit)
            for pod, count in unit.mix.items():
                tallies.add(pod, count, int(offers[position]), position)
        return result

    def _cycle(self, unit: Unit) -> int:
        """Pods that others are drawn to or kept from go before those, and the indifferent go last."""
        caring = any(pod in self.offers or pod in self.pulls for pod in unit.mix)
        felt = any(pod in self.felt for pod in unit.mix)
        return (0 if caring else 1) if felt else (2 if caring else 3)


class _Tallies:
    """How many pods of each pull are in each domain of the offers or, for the hostname, on each new node."""

    def __init__(self, likes: _Likes, nodes: int = 0) -> None:
        self._likes, self._nodes = likes, nodes
        self._counts: dict[tuple[str, Classes], Floats] = {}

    def merit(self, pod: PodClass, offers: Ints, positions: Ints | None) -> Floats:
        merit = self._likes.offers[pod][offers] if pod in self._likes.offers else np.zeros(len(offers))
        for key, classes, weight in self._likes.pulls.get(pod, ()):
            if key != HOSTNAME:
                codes = self._likes.table.domains(key).codes[offers]
                merit = merit + weight * self._of(key, classes)[codes] * (codes > 0)
            elif positions is not None:
                merit = merit + weight * self._of(key, classes)[positions]
        return merit

    def add(self, pod: PodClass, count: int, offer: int, position: int | None) -> None:
        for key, classes in self._likes.felt.get(pod, ()):
            if key != HOSTNAME:
                self._of(key, classes)[self._likes.table.domains(key).codes[offer]] += count
            elif position is not None:
                self._of(key, classes)[position] += count

    def _of(self, key: str, classes: Classes) -> Floats:
        if (key, classes) not in self._counts:
            numbers = {} if key == HOSTNAME else self._likes.table.domains(key).numbers
            counts = self._counts[key, classes] = np.zeros(
                self._nodes if key == HOSTNAME else len(numbers) + 1
            )
            nodes = self._likes.state.all(Node)
            for name, count in (each for pod in classes for each in pod.nodes.items()) if numbers else ():
                if name in nodes:
                    counts[numbers.get(nodes[name].labels.get(key, ""), 0)] += count
        return self._counts[key, classes]


def _pulls(pod: PodClass, context: PlacementContext) -> list[_Pull]:
    spec, groups = pod.spec, pod.groups
    pulls = [_Pull(term.key, context.selected(term), weight) for term, weight in pod.weighted_preferences]
    pulls += [_Pull(HOSTNAME, context.members(name), _GROUP) for name in groups.prefer]
    pulls += [_Pull(HOSTNAME, context.members(name), -_GROUP) for name in groups.avoid]
    for each in spec.spreads:
        if not each.hard:
            selector = with_own_labels(each.selector, spec.labels, each.match_label_keys)
            pulls.append(_Pull(each.key, context.siblings(pod, selector), _SPREAD))
    if not spec.spreads and (selector := default_selector(pod, context)):
        pulls += [
            _Pull(each.key, context.siblings(pod, selector), _DEFAULT_SPREAD) for each in SYSTEM_DEFAULTS
        ]
    return pulls

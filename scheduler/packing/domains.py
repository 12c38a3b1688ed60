"""Settles the rules that reach beyond one node, such as zone spread, before any packing.

A domain is one combination of values of the topology keys in play. Stand-in nodes for each domain join the
real ones, and the placement filters say which domain each pod may have. The packer then keeps it there.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from models.labels import HOSTNAME
from scheduler.framework.context import PlacementContext
from scheduler.framework.priority import priority
from scheduler.framework.runtime import Framework
from scheduler.packing.fitting import Fitting
from scheduler.packing.units import Unit
from scheduler.placement.backtracking import Backtracking, Variable
from scheduler.placement.filters.node_affinity import wanted
from scheduler.placement.filters.taints import tolerated
from scheduler.placement.queue import line_up, serve
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Mask

# Gives choices of domain, the most wanted first. Each has the number of a domain for every unit.
Ranker = Callable[[list[Unit], list[Mask], Fitting], Iterable[list[int]]]
_MOST_ATTEMPTS = 2000


def assign_domains(units: list[Unit], fitting: Fitting, rank: Ranker | None = None) -> list[tuple[Unit, str]]:
    """Give a domain to each unit that needs one. Returns those that none suits, with the filter's reason."""
    classes = {pod for unit in units for pod in unit.mix}
    rules = {pod: peers for pod in classes if (peers := fitting.needs(pod).beyond_node)}
    if not rules:
        return []
    # A pod with no such rule still needs a known domain if another pod's rule counts it.
    counted = set().union(*{each.classes for peers in rules.values() for each in peers})
    involved = rules.keys() | (classes & counted)
    keys = sorted({each.key for peers in rules.values() for each in peers})
    with fitting.state.trial():
        domains = _DomainChooser(fitting, keys, involved)
        settling = [unit for unit in units if not involved.isdisjoint(unit.mix)]
        if stuck := domains.settle_all(settling):
            stuck = domains.rescue(settling, stuck)
        if rank and len(domains.masks) > 1:
            domains.improve([unit for unit in units if unit not in stuck], rank)
        return list(stuck.items())


def _numbered(columns: list[Ints]) -> Ints:
    """One number for each distinct row of these columns."""
    numbers: Ints = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        numbers = np.unique(numbers * (int(column.max()) + 1) + column, return_inverse=True)[1]
    return numbers


class _DomainChooser:
    def __init__(self, fitting: Fitting, keys: list[str], involved: set[PodClass]) -> None:
        self._fitting = fitting
        state, offers = fitting.state, fitting.market.table
        self._domain = _numbered([offers.domains(key).codes for key in keys])
        # A spread counts only the nodes that its pod's affinity and tolerations let in, so offers
        # that differ in that need stand-ins of their own.
        inclusion = {
            mask.tobytes(): mask for pod in involved for mask in (wanted(pod, offers), tolerated(pod, offers))
        }
        kinds = _numbered([self._domain, *(inclusion[key].astype(np.int64) for key in sorted(inclusion))])
        usable = np.flatnonzero(np.any([fitting.holding({pod: 1}) for pod in involved], axis=0))
        _, firsts, kind_of = np.unique(kinds[usable], return_index=True, return_inverse=True)
        self._stand_in = dict(zip(usable.tolist(), usable[firsts][kind_of].tolist(), strict=True))
        for row in usable[firsts].tolist():
            state.put("node.planned", offers.nodes[row])
        self.framework = Framework(PlacementContext(state), fitting.profile)
        self.masks = [fitting.shared(self._domain == number) for number in np.unique(self._domain[usable])]
        self._reasons: dict[Unit, str] = {}
        self._choices: dict[frozenset[tuple[PodClass, int]], list[tuple[str, Mask]]] = {}

    def settle_all(self, units: list[Unit], given: dict[Unit, Mask] | None = None) -> dict[Unit, str]:
        """Give each unit the first domain that the filters allow, or the given one. Returns the rest."""
        state = self._fitting.state
        lines = line_up(
            (
                unit if given else frozenset(unit.mix.items()),
                lead,
                priority(lead.spec, state),
                unit.pods[0].arrival,
                unit,
            )
            for unit in units
            for lead in (next(iter(unit.mix)),)
        )
        with state.trial():
            stuck = serve(
                lines,
                lambda _, unit: self._settle(unit, given[unit] if given else None),
                self.framework.counted_by,
                self.framework.depends_on_others,
            )
        return {unit: self._reasons[line.entries[0][1]] for line in stuck for _, unit in line.entries}

    def rescue(self, units: list[Unit], stuck: dict[Unit, str]) -> dict[Unit, str]:
        """Give units other domains where that lets a stuck one in. Returns those that are still stuck."""
        masks: dict[Hashable, Mask] = {id(mask): mask for mask in self.masks}
        variables = {
            Variable(
                unit.pods,
                set(unit.mix),
                [id(domain) for _, domain in self._choices_for(unit)],
                None if unit in stuck else id(unit.domain),
            ): unit
            for unit in units
        }
        search = Backtracking(self.framework, lambda each, key: self._settle(variables[each], masks[key]))
        search.rescue(list(variables))
        for variable, unit in variables.items():
            unit.domain = masks.get(variable.found)
        return {unit: reason for unit, reason in stuck.items() if unit.domain is None}

    def improve(self, units: list[Unit], rank: Ranker) -> None:
        """Take the first of the ranked ways that the filters allow, if one is found soon."""
        found = {unit: unit.domain for unit in units if unit.domain is not None}
        tried: set[object] = set()
        for way in rank(units, self.masks, self._fitting) if found else ():
            given = {unit: domain for unit, domain in zip(units, way, strict=True) if unit in found}
            key = frozenset(
                Counter((frozenset(unit.mix.items()), domain) for unit, domain in given.items()).items()
            )
            if key in tried:
                continue
            if not self.settle_all(list(given), {unit: self.masks[domain] for unit, domain in given.items()}):
                return
            tried.add(key)
            if len(tried) == _MOST_ATTEMPTS:
                break
        for unit, domain in found.items():
            unit.domain = domain

    def _settle(self, unit: Unit, only: Mask | None) -> bool:
        state = self._fitting.state
        for node, domain in self._choices_for(unit):
            if only is not None and domain is not only:
                continue
            with state.trial() as trial:
                for pod in unit.pods:
                    if reason := self._objection(state.index.classes[pod.spec], node):
                        self._reasons.setdefault(unit, reason)
                        break
                    state.assign("pod.placed", [(pod, node, None)])
                else:
                    trial.keep()
                    unit.domain = domain
                    return True
        return False

    def _objection(self, pod: PodClass, node: str) -> str | None:
        row = self.framework.context.nodes.rows[node]
        for check in self.framework.filters(pod).checks:
            if check.peers and check.peers.key != HOSTNAME and not check.allows(row):
                return check.reason
        return None

    def _choices_for(self, unit: Unit) -> list[tuple[str, Mask]]:
        """Each domain that can hold the unit, as a stand-in and its offers: by weight, then by price."""
        key = frozenset(unit.mix.items())
        if key not in self._choices:
            market = self._fitting.market
            weights = market.table.cached(
                "weights", lambda: np.array([each.pool.weight for each in market.offers])
            )
            rows = np.flatnonzero(self._fitting.holding(unit.mix) & self._fitting.affordable)
            rows = rows[np.argsort(-weights[rows], kind="stable")]
            best = rows[np.sort(np.unique(self._domain[rows], return_index=True)[1])].tolist()
            self._choices[key] = [
                (
                    market.table.names[self._stand_in[row]],
                    self._fitting.shared(self._domain == self._domain[row]),
                )
                for row in best
            ]
        return self._choices[key]

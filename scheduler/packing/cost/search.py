"""Finds a cheap plan and a bound for one instance. Each step stops on a count of work, never on the clock."""

from typing import NamedTuple

import numpy as np

from scheduler.packing.cost import exact
from scheduler.packing.cost.assignment import assign_by_fluid
from scheduler.packing.cost.bounds import Bounds
from scheduler.packing.cost.fluid import solve_fluid, whole_fleet
from scheduler.packing.cost.generation import Generator, dive
from scheduler.packing.cost.instance import Columns, Instance, Plan
from scheduler.packing.cost.merging import merge
from scheduler.packing.cost.programs import INFINITY, Program
from scheduler.packing.cost.regrouping import regroup
from scheduler.state.table import Mask

_TEMPERS = (0.05, 0.15, 0.0, 0.4, 0.1, 0.25)
# At effort 1: the gap at which the search rests, and the gap that is worth column generation.
CLOSE, WIDE = 0.003, 0.01
_VERY_WIDE = 0.05  # worth another try
_LARGE_UNITS = 5  # to a node
_FEW_DEMANDS, _MANY_DEMANDS = 25, 100
_MOST_DIVES = 2
_MOST_ALIKE = 1000  # on one node; the search for patterns tries every count up to it
_FEW_NODES = 30
_SLIGHT = 0.2  # of a batch: too little for its bound to be worth a search in whole nodes


class Solution(NamedTuple):
    plan: Plan
    bound: float


class Known(NamedTuple):
    cost: float
    nodes: int


def solve(
    columns: Columns, wanted: dict[int, int], offers: Mask, effort: float, share: float = 1
) -> Solution:
    """Each demand must have a holder among the offers. Effort 0 gives the first plan that is found.

    Units that are only a share of their batch get that share of its work.
    """
    if sum(wanted.values()) <= exact.MOST_UNITS:
        each = [demand for demand, count in wanted.items() for _ in range(count)]
        plan = exact.Subsets(columns, each, [offers] * len(each)).plan()
        return Solution(plan, columns.cost(plan))
    instance = Instance(columns, wanted, np.flatnonzero(offers))
    nodes, bounds, *_ = solve_fluid(instance)
    bound, fleet = bounds.bound(instance), whole_fleet(instance, nodes)
    plan = assign_by_fluid(instance, nodes, fleet, _TEMPERS[0])
    if not effort:
        return Solution(plan, bound)

    def beyond(gap: float) -> bool:
        return columns.cost(plan) > bound * (1 + gap / effort)

    work = work_for(int(instance.count.sum()), effort, share)
    regrouping, enough = regrouping_for(work, share), 1 + CLOSE / effort
    for temper in _TEMPERS[1 : 1 + round(effort)]:
        if beyond(WIDE):
            plan = columns.best(plan, assign_by_fluid(instance, nodes, fleet, temper))
    searchable = instance.most.max() <= _MOST_ALIKE
    patterns_first = searchable and _suits_patterns(instance, len(plan), work) and beyond(WIDE)
    if not patterns_first:
        plan = regroup(instance, plan, bounds, 2 * regrouping, bound * enough)
    generator = None
    for attempt in range(_MOST_DIVES if searchable else 0):
        if not (patterns_first and attempt == 0) and not (
            beyond(_VERY_WIDE) and len(wanted) <= _MANY_DEMANDS * work
        ):
            break
        generator = generator or Generator(instance, plan, bounds)
        generator.improve(int(450_000 * work**1.55 * share), int(200 * work**0.5), CLOSE / effort)
        bound, bounds = generator.bound, generator.center
        plans = plan, dive(generator, int(20_000 * work * share))
        plan = columns.best(*(regroup(instance, each, bounds, regrouping, bound * enough) for each in plans))
    if beyond(WIDE) and len(plan) <= _FEW_NODES and share >= _SLIGHT:
        bound = max(bound, _whole_node_bound(instance, bounds, columns.cost(plan), effort))
    return Solution(merge(instance, plan), bound)


def work_for(units: int, effort: float, share: float) -> float:
    """A larger batch has more to gain, and may take longer."""
    return effort * min(max(units / share / 500, 1), 8)


def regrouping_for(work: float, share: float) -> int:
    return int(1300 * work**0.5 * share)


def prove(columns: Columns, wanted: dict[int, int], offers: Mask, known: Known, effort: float) -> float:
    """A bound alone, given the cost and the number of nodes of some plan."""
    if sum(wanted.values()) <= exact.MOST_UNITS:
        return solve(columns, wanted, offers, effort).bound
    instance = Instance(columns, wanted, np.flatnonzero(offers))
    bounds = solve_fluid(instance).bounds
    bound = bounds.bound(instance)
    if known.cost > bound * (1 + _VERY_WIDE / effort) and instance.count.sum() <= _LARGE_UNITS * known.nodes:
        return solve(columns, wanted, offers, effort).bound
    if known.cost > bound * (1 + WIDE / effort) and known.nodes <= _FEW_NODES:
        return max(bound, _whole_node_bound(instance, bounds, known.cost, effort))
    return bound


def _suits_patterns(instance: Instance, nodes: int, work: float) -> bool:
    """Patterns pay off where the fit of whole units matters, if there is work enough for them to settle."""
    demands = len(instance.ids)
    large_units = instance.count.sum() <= 3 * _LARGE_UNITS * nodes
    return demands <= _FEW_DEMANDS or bool(large_units and demands <= 3 * _FEW_DEMANDS * work)


def _whole_node_bound(instance: Instance, bounds: Bounds, cost: float, effort: float) -> float:
    """The cheapest whole nodes that have enough of each resource, of value, and of slots for each demand."""
    supply = instance.measures(float(instance.count @ bounds.values), bounds.ceilings)
    # The slack is far above the solver's tolerances, so that they cannot cut off a real plan.
    program = Program(np.full(supply.shape[1], 1 - 1e-5), np.full(supply.shape[1], INFINITY))
    program.add_dense(instance.price / cost, np.minimum(supply + 1e-8, 1))
    return cost * (program.whole_bound(int(100 * effort), 1.0) - 1e-5)

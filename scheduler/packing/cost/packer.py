"""The cost packer from end to end: NodePool weights, limits and the bound."""

import math
from collections import Counter
from copy import copy
from typing import NamedTuple

from scheduler.packing.classic import pack_classic
from scheduler.packing.cost import exact
from scheduler.packing.cost.instance import Columns, Pattern, Plan, contents
from scheduler.packing.cost.limited import pack_within
from scheduler.packing.cost.search import Known, prove, solve
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.problem import Bin, Problem
from scheduler.packing.variety import roomy_enough, split_for_variety


class Packed(NamedTuple):
    bins: list[Bin]
    bound: float | None  # given only if it holds for the problem with no weights, limits or fee


def pack_cheapest(problem: Problem, limits: PurchaseLimits, effort: float, fee: float = 0) -> Packed:
    """Each node counts as `fee` dearer, up to the lowest price. Nothing is charged to the limits."""
    columns = Columns.of(problem)
    fee = float(columns.price[columns.price > 0].min(initial=fee))
    columns = columns.priced(columns.price + fee, columns.burden)
    order = sorted(
        (-demand.priority, unit.pods[0].arrival, number)
        for number, demand in enumerate(problem.demands)
        for unit in demand.units
    )
    queue = [number for _, _, number in order]
    plan, bound = _by_weight(columns, [queue], limits, effort)
    if sum(contents(plan).values()) < len(queue) and len(problem.market.tiers) > 1:
        # Going by weight, low priorities may have used the limit of a later NodePool that high ones need.
        ranks = dict.fromkeys(rank for rank, _, _ in order)
        levels = [[number for rank, _, number in order if rank == level] for level in ranks]
        plan, bound = _by_weight(columns, levels, limits, effort)
    if bound is None or columns.cost(plan) > bound:
        classic = _patterns(split_for_variety(problem, pack_classic(problem, copy(limits))))
        if not contents(plan) - contents(classic):
            plan = classic if contents(classic) - contents(plan) else columns.best(plan, classic)
    return Packed([Bin(offer, dict(counts), ()) for offer, counts in plan], None if fee else bound)


def _patterns(bins: list[Bin]) -> Plan:
    return [Pattern(each.offer, tuple(sorted(each.counts.items()))) for each in bins]


def _by_weight(
    columns: Columns, queues: list[list[int]], limits: PurchaseLimits, effort: float
) -> tuple[Plan, float | None]:
    """Each unit goes to the heaviest NodePools that can take it."""
    problem, limits = columns.problem, copy(limits)
    plan: Plan = []
    bound = None
    for queue in queues:
        for tier in problem.market.tiers:
            offers = tier & limits.affordable()
            held = {demand for demand in set(queue) if (problem.holding(((demand, 1),)) & offers).any()}
            if not (takers := [demand for demand in queue if demand in held]):
                continue
            if len(takers) > exact.MOST_UNITS:
                offers = roomy_enough(problem, held, offers)
            if limits:
                bought = pack_within(columns, takers, offers, limits, effort)
            else:
                bought, bound = solve(columns, Counter(takers), offers, effort)
            bins = split_for_variety(problem, [Bin(offer, dict(counts), ()) for offer, counts in bought])
            bought = [pattern for pattern in _patterns(bins) if limits.spend(pattern.offer)]
            plan += bought
            queue = _without(queue, contents(bought))
        if queue:
            # Whatever is still affordable is bought, so that a pod which is refused truly cannot be had.
            plan += _patterns(split_for_variety(problem, pack_classic(problem, limits, Counter(queue))))
    unrestricted = len(problem.market.tiers) == 1 and not problem.market.min_values
    return plan, bound if unrestricted else None


def _without(queue: list[int], packed: Counter[int]) -> list[int]:
    left = []
    for demand in queue:
        packed[demand] -= 1
        if packed[demand] < 0:
            left.append(demand)
    return left


def lower_bound(problem: Problem, known: Known, effort: float) -> float:
    """For all a problem's units on any offers."""
    wanted = {number: len(demand.units) for number, demand in enumerate(problem.demands)}
    return prove(Columns.of(problem), wanted, problem.market.table.everywhere, known, effort)


def safely_below(bound: float, cost: float) -> float:
    """Round a bound down, clear of the error of float sums, unless it proves the plan the best."""
    return cost if abs(bound - cost) < 1e-10 else math.floor(bound * (1 - 1e-9) * 1e6) / 1e6

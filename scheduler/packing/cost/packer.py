"""The cost packer from end to end: NodePool weights, limits and the bound."""

import math
from collections import Counter
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np

from scheduler.packing.charges import NO_LIMIT
from scheduler.packing.classic import pack_classic
from scheduler.packing.cost import exact
from scheduler.packing.cost.fluid import solve_fluid
from scheduler.packing.cost.instance import Columns, Instance, Pattern, Plan, contents, with_caps_as_room
from scheduler.packing.cost.limited import pack_within
from scheduler.packing.cost.rationing import without
from scheduler.packing.cost.search import CLOSE, Known, prove, solve
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.problem import Bin, Problem
from scheduler.packing.variety import roomy_enough, split_for_variety
from scheduler.state.table import Mask

_PREPAID = 1e-3  # of its price: what a reservation counts as, so that it is used first
_MOST_SIZINGS = 3
_LONG_CLASSIC = 500_000
_Pack = Callable[[Mask, PurchaseLimits, float], tuple[Plan, float | None]]


class Packed(NamedTuple):
    bins: list[Bin]
    bound: float | None  # given only if it rests on no weight, fee, reservation or spot share


def pack_cheapest(problem: Problem, limits: PurchaseLimits, effort: float, fee: float = 0) -> Packed:
    """Each node counts as `fee` dearer, up to the lowest price. Nothing is charged to the limits."""
    columns = Columns.of(with_caps_as_room(problem))
    fee = float(columns.price[columns.price > 0].min(initial=fee))
    price = np.where(_reserved(limits), _PREPAID, 1) * (columns.price + fee)
    is_true_price = np.array_equal(price, columns.price)
    columns = columns.priced(price)
    order = sorted(
        (-demand.priority, unit.pods[0].arrival, number)
        for number, demand in enumerate(problem.demands)
        for unit in demand.units
    )
    queue = [number for _, _, number in order]
    ranks = dict.fromkeys(rank for rank, _, _ in order)

    def pack(offers: Mask, limits: PurchaseLimits, effort: float) -> tuple[Plan, float | None]:
        plan, bound = _by_weight(columns, [queue], offers, limits, effort)
        if contents(plan).total() < len(queue) and len(problem.market.tiers) > 1 and len(ranks) > 1:
            # Going by weight, low priorities may have used the limit of a later NodePool that high ones need.
            levels = [[number for rank, _, number in order if rank == level] for level in ranks]
            return _by_weight(columns, levels, offers, limits, effort)[0], None
        return plan, bound

    if limits.has_shares:
        return Packed(_bins(_within_shares(columns, pack, limits, effort)), None)
    plan, bound = pack(problem.market.table.everywhere, limits, effort)
    # The classic packer goes through the demands for each node. If that is long, it must have much to win.
    is_long = len(plan) * len(problem.demands) > _LONG_CLASSIC and contents(plan).total() == len(queue)
    if bound is None or columns.cost(plan) > bound * (1.05 if is_long else 1) + 1e-9:
        classic = _patterns(split_for_variety(problem, pack_classic(problem, copy(limits))))
        if not contents(plan) - contents(classic):
            if contents(classic) - contents(plan):
                return Packed(_bins(classic), None)
            plan = columns.best(plan, classic)
    return Packed(_bins(plan), bound if is_true_price else None)


def _reserved(limits: PurchaseLimits) -> Mask:
    """The reserved offers that have a count. They are paid for whether they are used or not."""
    names = limits.charges.names
    prepaid = np.array([each.kind == "count" and each.sold[2] == "reserved" for each in names])
    return np.asarray(prepaid[limits.charges.limit].any(axis=1))


def _within_shares(columns: Columns, pack: _Pack, limits: PurchaseLimits, effort: float) -> Plan:
    """A spot share is of the pool that the plan makes, so a quick plan first tells how large that is."""
    limits, everywhere = copy(limits), columns.problem.market.table.everywhere
    limits.lift_shares()
    plan, demands = pack(everywhere, limits, 0)[0], range(len(columns.request))
    for _ in range(_MOST_SIZINGS):
        limits.expect(each.offer for each in plan)
        offers = limits.within_share(each.offer for each in plan)
        # A node that passes the share by itself is only for a unit that no smaller spot node holds.
        spot = limits.charges.is_shared
        for demand in set(demands) - columns.held(demands, offers & spot):
            if (holders := columns.problem.holding(((demand, 1),)) & spot).any():
                cpu = columns.problem.room[:, 0]
                offers |= holders & (cpu <= 1.5 * cpu[holders].min())
        plan = pack(offers, limits, effort)[0]
        limits.expect(each.offer for each in plan)
        if not limits.passed(each.offer for each in plan):
            break
    return plan


def _bins(plan: Plan) -> list[Bin]:
    return [Bin(offer, dict(counts), ()) for offer, counts in plan]


def _patterns(bins: list[Bin]) -> Plan:
    return [Pattern(each.offer, tuple(sorted(each.counts.items()))) for each in bins]


def _by_weight(
    columns: Columns, queues: list[list[int]], allowed: Mask, limits: PurchaseLimits, effort: float
) -> tuple[Plan, float | None]:
    """Each unit goes to the heaviest NodePools that can take it."""
    problem, limits = columns.problem, copy(limits)
    plan: Plan = []
    bound, units = 0.0, sum(map(len, queues))
    is_proved = len(problem.market.tiers) == 1 and not problem.market.min_values
    for queue in queues:
        for tier in problem.market.tiers:
            offers = tier & allowed & limits.affordable()
            parts = _independent(columns, columns.held(set(queue), offers), offers, limits)
            for demands, own in parts:
                takers = [demand for demand in queue if demand in demands]
                if len(takers) > exact.MOST_UNITS:
                    own = roomy_enough(problem, demands, own)
                share = len(takers) / units if len(parts) > 1 or limits else 1
                if limits.charges.amount[own].any():
                    bought, least = pack_within(columns, takers, own, limits, effort, share)
                else:
                    bought, least = solve(columns, Counter(takers), own, effort, share)
                bins = split_for_variety(problem, _bins(bought))
                bought = [pattern for pattern in _patterns(bins) if limits.spend(pattern.offer)]
                plan, bound = plan + bought, bound + least
                is_proved &= least > 0 or not columns.cost(bought)
                queue = without(queue, contents(bought))
        if queue:
            # Whatever is still affordable is bought, so that a pod which is refused truly cannot be had.
            plan += _patterns(split_for_variety(problem, pack_classic(problem, limits, Counter(queue))))
    return plan, round(bound, 12) if is_proved else None


def _independent(
    columns: Columns, demands: set[int], offers: Mask, limits: PurchaseLimits
) -> list[tuple[set[int], Mask]]:
    """The sets of demands that share no offer and no limit with one another, each with its offers."""
    by_admission: dict[int, set[int]] = {}
    for demand in demands:
        by_admission.setdefault(int(columns.admission[demand]), set()).add(demand)
    # Offers, and after them limits, are numbered by the part that they belong to so far.
    part = np.full(len(offers) + len(limits.used), -1)
    members: dict[int, set[int]] = {}
    for admission, own in sorted(by_admission.items()):
        rows = np.flatnonzero(columns.admissions[admission] & offers)
        under = limits.charges.limit[rows]
        rows = np.concatenate([rows, len(offers) + under[under != NO_LIMIT]])
        members[admission] = own
        if met := [each for each in np.unique(part[rows]).tolist() if each >= 0]:
            own.update(*map(members.pop, met))
            part[np.isin(part, met)] = admission
        part[rows] = admission
    return [(own, part[: len(offers)] == number) for number, own in members.items()]


def lower_bound(problem: Problem, known: Known, limits: PurchaseLimits, effort: float) -> float:
    """For all a problem's units on any offers, within these limits but for the spot shares."""
    columns, limits = Columns.of(with_caps_as_room(problem)), copy(limits)
    limits.lift_shares()
    wanted = {number: len(demand.units) for number, demand in enumerate(problem.demands)}
    offers = limits.affordable()
    bound = prove(columns, wanted, offers, known, effort)
    if limits and known.cost > bound * (1 + CLOSE):
        return max(bound, solve_fluid(Instance(columns.under(limits), wanted, np.flatnonzero(offers))).bound)
    return bound


def safely_below(bound: float, cost: float) -> float:
    """Round a bound down, clear of the error of float sums, unless it proves the plan the best."""
    return cost if abs(bound - cost) < 1e-10 else math.floor(bound * (1 - 1e-9) * 1e6) / 1e6

"""The true optimum for a handful of units, by trying every subset of them on one node."""

from collections import Counter

import numpy as np

from models.specs import MAX_AMOUNT
from scheduler.packing.cost.instance import Columns, Counts, Pattern, Plan, undominated
from scheduler.state.table import Mask

MOST_UNITS = 10
# Each node counts for a little, so that of equal prices the plan with fewer nodes wins.
_PER_NODE = 1e-11


class Subsets:
    """The cheapest plan for each subset of some units. A subset is a number with one bit for each unit."""

    def __init__(self, columns: Columns, units: list[int], offers: list[Mask]) -> None:
        """Takes each unit's demand, and the offers that it may have."""
        self._units = units
        self._first: list[int] = [0] * 2 ** len(units)  # the node that holds the lowest unit
        self.cost: list[float] = [0.0] * 2 ** len(units)
        self._offers, alone = _single_nodes(columns, units, offers)
        for subset in range(1, len(self.cost)):
            lowest = subset & -subset
            others = subset ^ lowest
            best, company = np.inf, others
            while True:
                if (cost := alone[lowest | company] + self.cost[others ^ company]) < best:
                    best, self._first[subset] = cost, lowest | company
                if not company:
                    break
                company = (company - 1) & others
            self.cost[subset] = best

    def plan(self) -> Plan:
        """For all the units."""
        plan, left = [], len(self.cost) - 1
        while left:
            plan.append(Pattern(self._offers[self._first[left]], _counts(self._units, self._first[left])))
            left ^= self._first[left]
        return plan


def _single_nodes(columns: Columns, units: list[int], offers: list[Mask]) -> tuple[list[int], list[float]]:
    """By subset: the cheapest offer that holds it, and its price, which is infinite if there is none."""
    problem, varied = columns.problem, bool(columns.problem.market.min_values)
    allowed = np.array(offers) & columns.admissions[columns.admission[units]]
    rows = np.flatnonzero(allowed.any(axis=0))
    rows = rows[np.argsort(columns.price[rows], kind="stable")]
    if not varied:
        total = np.minimum(columns.request[units].astype(object).sum(axis=0), MAX_AMOUNT).astype(np.int64)
        rows = rows[undominated(np.minimum(problem.room[rows], total).T, allowed[:, rows])]
    holds, free = np.ones((1, len(rows)), bool), problem.room[rows][None]
    for unit, mask in zip(units, allowed[:, rows], strict=True):
        rest = np.maximum(free - columns.request[unit], -1)
        holds, free = np.vstack([holds, holds & mask & (rest >= 0).all(axis=2)]), np.vstack([free, rest])
    if varied or any(problem.demands[unit].shares for unit in units):
        for subset in np.flatnonzero(holds.any(axis=1))[1:].tolist():
            counts = _counts(units, subset)
            holds[subset] &= columns.within_caps(counts) and (not varied or problem.holding(counts)[rows])
    first = np.column_stack([holds, np.ones(len(holds), bool)]).argmax(axis=1)
    return np.append(rows, -1)[first].tolist(), (
        np.append(columns.price[rows], np.inf)[first] + _PER_NODE
    ).tolist()


def _counts(units: list[int], subset: int) -> Counts:
    return tuple(sorted(Counter(demand for bit, demand in enumerate(units) if subset >> bit & 1).items()))

"""The true optimum for a handful of units, by trying every subset of them on one node."""

from collections import Counter

import numpy as np

from scheduler.packing.cost.instance import Columns, Counts, Pattern, Plan
from scheduler.state.table import Mask

MOST_UNITS = 10
# Each node counts for a little, so that of equal prices the plan with fewer nodes wins.
_PER_NODE = 1e-11


class Subsets:
    """The cheapest plan for each subset of some units. A subset is a number with one bit for each unit."""

    def __init__(self, columns: Columns, units: list[int], offers: list[Mask]) -> None:
        """Takes each unit's demand, and the offers that it may have."""
        self._nodes: dict[int, Pattern] = {}
        self._first: list[int] = [0] * 2 ** len(units)  # the node that holds the lowest unit
        self.cost: list[float] = [0.0] * 2 ** len(units)
        alone = [np.inf] * len(self.cost)
        holders: dict[int, Mask] = {}
        for subset in range(1, len(self.cost)):
            lowest = subset & -subset
            others = subset ^ lowest
            if not others or others in holders:
                counts = _counts(units, subset)
                mask = (
                    offers[lowest.bit_length() - 1]
                    & holders.get(others, True)
                    & columns.problem.holding(counts)
                )
                if mask.any() and columns.within_caps(counts):
                    offer = int(np.where(mask, columns.price, np.inf).argmin())
                    holders[subset], self._nodes[subset] = mask, Pattern(offer, counts)
                    alone[subset] = float(columns.price[offer]) + _PER_NODE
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
            plan.append(self._nodes[self._first[left]])
            left ^= self._first[left]
        return plan


def _counts(units: list[int], subset: int) -> Counts:
    return tuple(sorted(Counter(demand for bit, demand in enumerate(units) if subset >> bit & 1).items()))

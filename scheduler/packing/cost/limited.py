"""Plans that stay within the NodePools' limits and maxHourlyCost."""

from collections import Counter
from copy import copy

import numpy as np

from scheduler.packing.cost.exact_limited import MOST_UNITS, LimitedSearch
from scheduler.packing.cost.instance import Columns, Plan, contents
from scheduler.packing.cost.search import solve
from scheduler.packing.limits import PurchaseLimits
from scheduler.state.table import Mask

# How much a whole limit weighs against the whole price, in the order tried.
_THRIFT = (0.3, 3.0, 100.0)
_MOST_SPILLS = 4
_MOST_PASSED_OVER = 3
_SMALL = 30


def pack_within(
    columns: Columns, queue: list[int], offers: Mask, limits: PurchaseLimits, effort: float
) -> Plan:
    """Pack as many as possible of these units, given as demands, from the front. Nothing is spent."""
    limited = _Limited(columns, offers, limits)
    if (whole := limited.pack(queue, effort)) is not None:
        return whole
    taken: list[int] = []
    plan: Plan = []
    for _ in range(len(queue) if len(queue) <= _SMALL else _MOST_PASSED_OVER):
        fitting, too_many = 0, len(queue) + 1
        while too_many - fitting > 1:
            # Once a unit has been passed over, few more are likely to fit.
            middle = min((fitting + too_many) // 2, 2 * fitting + 1 if taken else too_many)
            if (found := limited.pack(taken + queue[:middle], 0)) is None:
                too_many = middle
            else:
                fitting, plan = middle, found
        taken += queue[:fitting]
        # A unit that does not fit must not hold up smaller ones behind it.
        if not (queue := [demand for demand in queue[fitting:] if demand != queue[fitting]]):
            break
    polished = limited.pack(taken, effort) if taken else None
    return plan if polished is None else columns.best(plan, polished)


class _Limited:
    def __init__(self, columns: Columns, offers: Mask, limits: PurchaseLimits) -> None:
        self._charges = np.column_stack(limits.charges)
        self._columns = columns.priced(columns.price, self._charges)
        self._offers = offers & limits.affordable()
        self._limits = limits
        self._left = np.array(limits.left, object)

    def pack(self, units: list[int], effort: float) -> Plan | None:
        """A plan for all these units that keeps the limits, if one is found."""
        wanted = Counter(units)
        cheapest = solve(self._columns, wanted, self._offers, effort).plan
        if not (passed := self._passed(cheapest)).any():
            return cheapest
        if (passed & self._limits.on_price).any():
            return None  # any other plan would be dearer still
        found = (self._spilled(cheapest, effort), self._thrifty(wanted, cheapest, effort))
        plans = [plan for plan in found if plan is not None]
        if len(units) <= MOST_UNITS:
            ceiling = min(map(self._columns.cost, plans), default=np.inf)
            search = LimitedSearch(self._columns, wanted, self._offers)
            if better := search.cheaper_than(ceiling, self._limits.left):
                return better
        return self._columns.best(*plans) if plans else None

    def _passed(self, plan: Plan) -> Mask:
        return np.asarray(
            self._charges[[each.offer for each in plan]].astype(object).sum(axis=0) > self._left, bool
        )

    def _spilled(self, plan: Plan, effort: float) -> Plan | None:
        """Buy what the limits allow of a plan, and pack the rest on what is still affordable."""
        columns, limits = self._columns, copy(self._limits)
        kept: Plan = []
        for _ in range(_MOST_SPILLS):
            refused: Plan = []
            for pattern in sorted(plan, key=lambda each: -columns.price[each.offer]):
                (kept if limits.spend(pattern.offer) else refused).append(pattern)
            if not refused:
                return kept
            rest, offers = contents(refused), self._offers & limits.affordable()
            if not all((columns.problem.holding(((demand, 1),)) & offers).any() for demand in rest):
                return None
            plan = solve(columns, rest, offers, effort).plan
        return None

    def _thrifty(self, wanted: Counter[int], plan: Plan, effort: float) -> Plan | None:
        """Charge for the limits that are passed as if they were money, more and more."""
        columns, cost = self._columns, max(self._columns.cost(plan), 1e-9)
        passed = self._passed(plan)
        for thrift in _THRIFT if effort else _THRIFT[-1:]:
            shares = self._charges[:, passed] / np.maximum(self._left[passed].astype(float), 1)
            priced = columns.priced(columns.price / cost + thrift * shares.sum(axis=1), self._charges)
            plan = solve(priced, wanted, self._offers, effort).plan
            if not self._passed(plan).any():
                return plan
            passed = passed | self._passed(plan)
        return None

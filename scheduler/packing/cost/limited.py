"""Plans that keep the limits, which are rows of the fluid program."""

from collections import Counter
from copy import copy

import numpy as np

from scheduler.packing.charges import NO_LIMIT
from scheduler.packing.cost import exact, exact_limited
from scheduler.packing.cost.assignment import assign_units
from scheduler.packing.cost.fluid import Fluid, solve_fluid
from scheduler.packing.cost.instance import Columns, Instance, Pattern, Plan, contents
from scheduler.packing.cost.merging import merge
from scheduler.packing.cost.rationing import ration, top_up, without
from scheduler.packing.cost.regrouping import regroup
from scheduler.packing.cost.retyping import buy_what_fits, cheapen, fit_to_limits
from scheduler.packing.cost.search import CLOSE, WIDE, Solution, regrouping_for, solve, work_for
from scheduler.packing.limits import PurchaseLimits
from scheduler.state.table import Floats, Ints, Mask

_MOST_HELPINGS = 4
_MOST_SEARCHES = 6
_TEMPER = np.array([0.05])
_THRIFT = 100  # how much a whole limit weighs against the whole price, when it is hard to keep


def pack_within(
    columns: Columns, queue: list[int], offers: Mask, limits: PurchaseLimits, effort: float, share: float
) -> Solution:
    """Pack as many as possible of these units, given as demands, from the front. Nothing is spent.

    The bound is for the units that are packed.
    """
    limits, plan, bound = copy(limits), Plan(), 0.0
    for helping in range(_MOST_HELPINGS):
        offers = offers & limits.affordable()
        held = columns.held(set(queue), offers)
        if not (queue := [demand for demand in queue if demand in held]):
            break
        limited = _Limited(columns, offers, limits, 0 if helping else effort, share / len(queue))
        bought, bound = limited.pack(queue)
        bound = 0.0 if helping else bound
        for each in bought:
            limits.spend(each.offer)
        plan += bought
        if not bought or not (queue := without(queue, contents(bought))):
            break
    return Solution(plan, bound)


class _Limited:
    def __init__(
        self, columns: Columns, offers: Mask, limits: PurchaseLimits, effort: float, unit_share: float
    ) -> None:
        self._columns, self._limits = columns, limits
        self._offers, self._rows = offers, np.flatnonzero(offers)
        self._effort, self._unit_share = effort, unit_share

    def pack(self, queue: list[int]) -> Solution:
        if len(queue) > exact_limited.MOST_UNITS:
            return self._search(queue)
        if whole := self._exactly(queue):
            return whole
        taken, best = list[int](), Solution([], 0.0)
        for demand in queue:
            if found := self._exactly([*taken, demand]):
                taken, best = [*taken, demand], found
        return best

    def _instance(self, wanted: Counter[int], limits: PurchaseLimits) -> Instance:
        return Instance(self._columns.under(limits), wanted, self._rows)

    def _solve(self, wanted: Counter[int], price: Floats, effort: float) -> Solution:
        """With no regard for the limits."""
        share = self._unit_share * wanted.total()
        return solve(self._columns.priced(price), wanted, self._offers, effort, share)

    def _exactly(self, units: list[int]) -> Solution | None:
        """The best plan for all of a handful of units. A limit is heeded once a plan has passed it."""
        columns, limits, wanted = self._columns, self._limits, Counter(units)
        plan, bound = self._solve(wanted, columns.price, 0)
        if not limits.passed(each.offer for each in plan):
            return Solution(plan, bound)
        instance, heeded = self._instance(wanted, limits), list[int]()
        offers = self._rows if columns.problem.market.min_values else instance.offers
        best: Plan | None = None
        for _ in range(_MOST_SEARCHES):
            if fitted := fit_to_limits(instance, plan, copy(limits)):
                best = columns.best(fitted, best or fitted)
            passed = limits.passed(each.offer for each in plan)
            if not passed or (best and columns.cost(best) <= bound):
                break
            heeded += passed
            slots = limits.charges.limit[offers, :, None] == heeded
            burden = (slots * limits.charges.amount[offers, :, None]).sum(axis=1)
            search = exact_limited.LimitedSearch(columns, wanted, offers, burden)
            ceiling = columns.cost(best) if best else np.inf
            found = search.cheaper_than(ceiling, limits.left[heeded].tolist())
            if search.is_complete:
                if not (found or best):
                    return None
                bound = columns.cost(found) if found else ceiling
            if not found:
                break
            plan = found
        if best is None:
            best = self._round(instance, solve_fluid(instance), copy(limits))
        return Solution(best, bound) if contents(best) == wanted else None

    def _search(self, queue: list[int]) -> Solution:
        columns, limits = self._columns, self._limits
        taken, instance, fluid = ration(columns.under(limits), queue, self._rows)
        wanted, bound = Counter(taken), fluid.bound
        plans: list[Plan] = []
        price = columns.price + limits.tolls(fluid.tolls)
        # Where no limit binds, or others stand by at the same price, this is the search without limits.
        is_slack = fluid.tolls @ limits.left <= CLOSE * max(bound, 0) or len(taken) <= exact.MOST_UNITS
        if is_slack and taken is queue:
            free, free_bound = self._solve(wanted, columns.price, self._effort)
            bound, spent = max(bound, free_bound), copy(limits)
            plans.append(kept := buy_what_fits(instance, free, spent))
            if len(kept) == len(free) and columns.cost(kept) <= columns.cost(free):
                return Solution(kept, bound)
            kept += self._round_rest(instance, kept, spent)
        plans.append(rounded := self._round(instance, fluid, copy(limits)))
        is_short = contents(rounded) != wanted
        if taken is queue and not is_slack and (is_short or columns.cost(rounded) > bound * (1 + 3 * WIDE)):
            # Whole units matter here, which the search for patterns is good at.
            tolled, tolled_bound = self._solve(wanted, price, self._effort / 2)
            bound, spent = max(bound, tolled_bound - float(fluid.tolls @ limits.left)), copy(limits)
            plans.append(kept := buy_what_fits(instance, tolled, spent))
            kept += self._round_rest(instance, kept, spent)
        if not (whole := [each for each in plans if contents(each) == wanted]) and taken is queue:
            rates = _THRIFT * (columns.cost(rounded) or 1) / np.maximum(limits.left, 1)
            sparing = self._solve(wanted, columns.price + limits.tolls(rates), self._effort / 2).plan
            whole = [fitted] if (fitted := fit_to_limits(instance, sparing, copy(limits))) else []
        if not whole and taken is queue and exact_limited.is_small(wanted):
            whole = [found.plan] if (found := self._exactly(queue)) else []
        plan = columns.best(*whole) if whole else self._front(instance, fluid, taken, rounded)
        plan = top_up(columns, plan, queue)
        if contents(plan) != wanted and plan:
            instance = self._instance(contents(plan), limits)
            fluid = solve_fluid(instance, start=np.array([each.offer for each in plan]))
            bound = fluid.bound
        if plan:
            plan = self._improve(instance, fluid, plan, bound)
        fuller = top_up(columns, plan, queue)
        return Solution(fuller, bound)

    def _round(self, instance: Instance, fluid: Fluid, limits: PurchaseLimits) -> Plan:
        """Buy the fluid answer's whole nodes and assign to them, again and again, as far as the limits go."""
        columns, plan = self._columns, Plan()
        while True:
            bought = np.floor(fluid.nodes / (1 + fluid.overflow) + 1e-6).astype(np.int64)
            price = instance.price + limits.tolls(fluid.tolls, instance.offers) * (1 - 1e-6)
            if not bought.any():
                bought[(fluid.nodes * (price + 1e-9)).argmax()] = 1
            trial = copy(limits)
            for each in np.flatnonzero(bought):
                bought[each] = trial.spend(int(instance.offers[each]), int(bought[each]))
            nodes = self._assign(instance, np.arange(len(bought)).repeat(bought))
            for node in nodes:
                limits.spend(node.offer)
            plan += cheapen(instance, nodes, limits, price)
            rest = Counter(instance.wanted) - contents(nodes)
            if not nodes or not (smaller := _affordable_part(columns, rest, instance.offers, limits)):
                return plan
            start = instance.offers[fluid.nodes > 0]
            instance, fluid = smaller, solve_fluid(smaller, 0.02, start=start)

    def _round_rest(self, instance: Instance, kept: Plan, limits: PurchaseLimits) -> Plan:
        rest = _affordable_part(
            self._columns, Counter(instance.wanted) - contents(kept), instance.offers, limits
        )
        return self._round(rest, solve_fluid(rest, 0.02), limits) if rest else []

    @staticmethod
    def _assign(instance: Instance, fleet: Ints) -> Plan:
        nodes = assign_units(instance, fleet[None], _TEMPER).nodes(0) if len(fleet) else []
        return [Pattern(int(instance.offers[fleet[place]]), counts) for place, counts in nodes]

    def _front(self, instance: Instance, fluid: Fluid, taken: list[int], plan: Plan) -> Plan:
        """Rounding left some units out, wherever they stood. Those at the back must go in their place."""
        limits = self._limits
        size = dict(zip(instance.wanted, instance.size.max(axis=1).tolist(), strict=True))
        growth = 1.0
        while missing := Counter(taken) - contents(plan):
            needed = instance.most[[instance.positions[demand] for demand in missing]].any(axis=0)
            rivals = self._rivals(instance, np.asarray(needed))
            excess, kept = growth * sum(size[demand] * count for demand, count in missing.items()), []
            for demand in reversed(taken):
                if excess > 1e-12 and demand in rivals:
                    excess -= size[demand]
                else:
                    kept.append(demand)
            if not (taken := kept[::-1]):
                return []
            if not Counter(taken) - contents(plan):
                break
            smaller = instance.only(Counter(taken))
            places = {offer: place for place, offer in enumerate(smaller.offers.tolist())}
            plan = self._assign(
                smaller, np.array([places[e.offer] for e in plan if e.offer in places], np.int64)
            )
            if contents(plan) != Counter(taken):
                start = instance.offers[fluid.nodes > 0]
                plan = self._round(smaller, solve_fluid(smaller, 0.02, start=start), copy(limits))
            growth *= 2
        return plan

    def _rivals(self, instance: Instance, types: Mask) -> set[int]:
        """The demands that can use up a limit which these types are under."""
        slots = self._limits.charges.limit[instance.offers]
        shared = (np.isin(slots, slots[types]) & (slots != NO_LIMIT)).any(axis=1) | types
        return set(instance.ids[instance.most[:, shared].any(axis=1)].tolist())

    def _improve(self, instance: Instance, fluid: Fluid, plan: Plan, bound: float) -> Plan:
        columns, spent = self._columns, copy(self._limits)
        for each in plan:
            spent.spend(each.offer)
        plan = cheapen(instance, plan, spent, instance.price)
        if not self._effort:
            return plan
        units = int(instance.count.sum())
        share = self._unit_share * units
        work = regrouping_for(work_for(units, self._effort, share), share)
        charged = copy(instance)
        charged.columns = columns.under(spent)
        plan = regroup(charged, plan, fluid.bounds, work, bound * (1 + CLOSE / self._effort), fluid.tolls)
        joined = fit_to_limits(instance, merge(instance, plan), copy(self._limits))
        return columns.best(plan, joined or plan)


def _affordable_part(
    columns: Columns, wanted: Counter[int], offers: Ints, limits: PurchaseLimits
) -> Instance | None:
    """The units that one of these offers, if it is affordable, can hold."""
    offers = offers[limits.affordable(offers)]
    if not (wanted and offers.size):
        return None
    instance = Instance(columns.under(copy(limits)), wanted, offers)
    held = instance.ids[instance.most.any(axis=1)].tolist()
    if len(held) < len(wanted):
        return instance.only({demand: wanted[demand] for demand in held}) if held else None
    return instance

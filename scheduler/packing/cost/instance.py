"""Some units of a problem, and the few offers that are worth trying for them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from models.specs import MAX_AMOUNT
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.problem import Problem
from scheduler.state.table import Floats, Ints, Mask

_BLOCK = 256
_WIDE_CAP, _MOST_WIDE = 10, 6  # in demands, and in caps
_MOST_SLOT_MEASURES = 12
Counts = tuple[tuple[int, int], ...]  # units by demand of the problem, in its order


class Pattern(NamedTuple):
    """One node's offer and contents."""

    offer: int
    counts: Counts


Plan = list[Pattern]


def contents(patterns: Iterable[Pattern]) -> Counter[int]:
    total = Counter[int]()
    for pattern, times in Counter(patterns).items():
        for demand, count in pattern.counts:
            total[demand] += count * times
    return total


def with_caps_as_room(problem: Problem) -> Problem:
    """The linear programs see caps only within a demand, so the few that span many become resources."""
    spans, lenient = Counter[int](), set()
    for cap, weight, insists in (share for demand in problem.demands for share in demand.shares):
        spans[cap] += weight > 0
        if weight and not insists:
            lenient.add(cap)
    wide = [cap for cap, span in spans.most_common() if span > _WIDE_CAP and cap not in lenient][:_MOST_WIDE]
    if not wide:
        return problem
    demands = [
        replace(each, request=np.append(each.request, [weights.get(cap, 0) for cap in wide]))
        for each in problem.demands
        for weights in ({cap: weight for cap, weight, _ in each.shares},)
    ]
    slots = np.tile([problem.caps[cap] for cap in wide], (len(problem.room), 1))
    resources = [*problem.resources, *(f"cap {cap}" for cap in wide)]
    return replace(problem, resources=resources, room=np.hstack([problem.room, slots]), demands=demands)


@dataclass(frozen=True)
class Columns:
    """A problem's demands as arrays, with the prices to minimise."""

    problem: Problem
    price: Floats  # by offer
    limits: PurchaseLimits | None  # what is left of them, where the linear programs are to keep them
    request: Ints  # by demand and resource
    admissions: Mask  # each distinct set of admitted offers
    admission: Ints  # by demand: which of them
    cap: Ints  # by demand: the most on a node that holds nothing else

    @classmethod
    def of(cls, problem: Problem) -> Self:
        masks = {id(demand.admitted): demand.admitted for demand in problem.demands}
        numbers = {key: number for number, key in enumerate(masks)}
        caps = [
            min(
                (problem.caps[cap] // weight for cap, weight, insists in each.shares if insists and weight),
                default=MAX_AMOUNT,
            )
            for each in problem.demands
        ]
        return cls(
            problem,
            problem.market.prices,
            None,
            np.array([demand.request for demand in problem.demands]),
            np.array(list(masks.values())),
            np.array([numbers[id(demand.admitted)] for demand in problem.demands]),
            np.array(caps),
        )

    def priced(self, price: Floats) -> Self:
        return replace(self, price=price)

    def under(self, limits: PurchaseLimits | None) -> Self:
        return replace(self, limits=limits)

    def holders(self, counts: Counts, offers: Ints) -> Mask:
        """For each of these offers, whether it admits these units and has room for them, caps aside."""
        if self.problem.market.min_values:
            return self.problem.holding(counts)[offers]
        demands, times = map(list, zip(*counts, strict=True))
        total = np.array(times, np.uint64) @ self.request[demands].astype(np.uint64)
        admitted = self.admissions[np.ix_(np.unique(self.admission[demands]), offers)].all(axis=0)
        return np.asarray(admitted & (self.problem.room[offers].astype(np.uint64) >= total).all(axis=1))

    def held(self, demands: Iterable[int], offers: Mask) -> set[int]:
        """The demands of which one of these offers can hold a unit."""
        if self.problem.market.min_values:
            return {each for each in demands if (self.problem.holding(((each, 1),)) & offers).any()}
        ids, held = np.array(sorted(demands), np.int64), set()
        for admission in np.unique(self.admission[ids]):
            room, own = (
                self.problem.room[self.admissions[admission] & offers],
                ids[self.admission[ids] == admission],
            )
            room = room[np.lexsort(-room.T)]
            largest = room[undominated(room.T)]
            held.update(own[(self.request[own, None] <= largest).all(axis=2).any(axis=1)].tolist())
        return held

    def cost(self, plan: Plan) -> float:
        return round(math.fsum(self.price[[pattern.offer for pattern in plan]]), 9)

    def best(self, *plans: Plan) -> Plan:
        """The cheapest, and of those the one with the fewest nodes."""
        return min(plans, key=lambda plan: (self.cost(plan), len(plan)))

    def within_caps(self, counts: Counts) -> bool:
        counted, binding = Counter[int](), set()
        for demand, count in counts:
            for cap, weight, insists in self.problem.demands[demand].shares:
                counted[cap] += weight * count
                if insists:
                    binding.add(cap)
        return all(counted[cap] <= self.problem.caps[cap] for cap in binding)


class Instance:
    """Its demands and types are numbered from 0. `ids` and `offers` give their numbers in the problem."""

    def __init__(self, columns: Columns, wanted: Mapping[int, int], offers: Ints) -> None:
        self.columns = columns
        self.wanted = {demand: count for demand, count in sorted(wanted.items()) if count > 0}
        self.ids: Ints = np.array(list(self.wanted), np.int64)
        self.count: Ints = np.array(list(self.wanted.values()), np.int64)
        self.positions = {demand: position for position, demand in enumerate(self.wanted)}
        self.request: Ints = columns.request[self.ids]
        # Room beyond what all the units ask for is of no use. Without it, more offers are alike.
        total = [min(each, MAX_AMOUNT) for each in self.count.astype(object) @ self.request.astype(object)]
        admissions, admission = np.unique(columns.admission[self.ids], return_inverse=True)
        offers = offers[np.argsort(columns.price[offers], kind="stable")]
        admits = columns.admissions[np.ix_(admissions, offers)]
        offers, admits = offers[admits.any(axis=0)], admits[:, admits.any(axis=0)]
        room = np.minimum(columns.problem.room[offers], np.array(total, np.int64))
        kept = (
            _undominated_under(columns.limits, offers, room, admits)
            if columns.limits
            else undominated(room.T, admits)
        )

        # The most units of each demand that one node of each type can hold.
        most = np.where(admits[:, kept][admission], np.minimum(self.count, columns.cap[self.ids])[:, None], 0)
        for resource, amounts in enumerate(self.request.T):
            asking = np.flatnonzero(amounts)
            most[asking] = np.minimum(most[asking], room[kept, resource] // amounts[asking, None])
        useful = most.any(axis=0)
        self.most: Ints = most[:, useful]
        self.offers: Ints = offers[kept[useful]]  # cheapest first
        self.room: Ints = room[kept[useful]]
        self.price: Floats = columns.price[self.offers]
        # The same amounts as shares of the largest room, for the solver's sake.
        scale = np.maximum(self.room.max(axis=0, initial=0), 1)
        self.size: Floats = self.request / scale
        self.space: Floats = self.room / scale
        self._sizes: dict[Counts, Floats] = {}
        self._cheapest: dict[Counts, Pattern] = {}

    def measures(self, worth: float, ceilings: Floats) -> Floats:
        """By type: what share one node supplies of each thing that any plan must have enough of.

        Those are each resource, the value of all the units, and slots for the demands that have fewest.
        """
        tight = np.argsort((self.most.max(axis=1) + self.most.mean(axis=1)) / self.count, kind="stable")
        tight = tight[:_MOST_SLOT_MEASURES]
        need = np.concatenate([self.count @ self.size, [worth], self.count[tight]])
        supply: Floats = (
            np.column_stack([self.space, ceilings, self.most[tight].T])[:, need > 0] / need[need > 0]
        )
        return supply

    def only(self, wanted: Mapping[int, int], types: Mask | None = None) -> "Instance":
        return Instance(self.columns, wanted, self.offers if types is None else self.offers[types])

    def without(self, plan: Plan) -> "Instance | None":
        left = Counter(self.wanted) - contents(plan)
        return self.only(left) if left else None

    def size_of(self, counts: Counts) -> Floats:
        if counts not in self._sizes:
            rows = [self.positions[demand] for demand, _ in counts]
            self._sizes[counts] = np.array([count for _, count in counts]) @ self.size[rows]
        return self._sizes[counts]

    def holders(self, counts: Counts) -> Mask:
        """The types that admit these units and have room for them, caps aside."""
        rows = [self.positions[demand] for demand, _ in counts]
        total = np.array([count for _, count in counts], np.uint64) @ self.request[rows].astype(np.uint64)
        return np.asarray(self.most[rows].all(axis=0) & (self.room >= total).all(axis=1))

    def cheapest(self, counts: Counts) -> Pattern:
        """These units, which some type is known to hold, on the cheapest that does."""
        if counts not in self._cheapest:
            self._cheapest[counts] = Pattern(
                int(self.offers[np.flatnonzero(self.holders(counts))[0]]), counts
            )
        return self._cheapest[counts]


def _undominated_under(limits: PurchaseLimits, offers: Ints, room: Ints, admits: Mask) -> Ints:
    """An offer can stand in only for one under the same limits, that uses no less of any."""
    groups = limits.charges.group[offers]
    merits = np.vstack([room.T, -limits.charges.amount[offers].T])
    order = np.argsort(groups, kind="stable")
    kept = [
        each[undominated(merits[:, each], admits[:, each])] if len(each) > 1 else each
        for each in np.split(order, 1 + np.flatnonzero(np.diff(groups[order])))
    ]
    return np.sort(np.concatenate(kept))


def undominated(merits: Ints, admits: Mask | None = None) -> Ints:
    """The columns that no earlier one matches in every row, of the merits and of what they admit."""
    admits = np.zeros((0, merits.shape[1]), bool) if admits is None else admits[~admits.all(axis=1)]
    refuses, takes = (~admits).T.astype(np.float32), admits.astype(np.float32)

    def matches(rivals: Ints, block: Ints) -> Mask:
        beats: Mask = rivals[:, None] < block
        for row in merits:
            beats &= row[rivals, None] >= row[block]
        return beats & (refuses[rivals] @ takes[:, block] == 0) if len(takes) else beats

    kept = np.zeros(0, np.int64)
    for start in range(0, merits.shape[1], _BLOCK):
        block = np.arange(start, min(start + _BLOCK, merits.shape[1]))
        if start:
            block = block[~matches(kept, block).any(axis=0)]
        kept = np.concatenate([kept, block[~matches(block, block).any(axis=0)]])
    return kept

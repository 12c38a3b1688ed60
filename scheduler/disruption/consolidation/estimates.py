"""A quick guess at what it would cost to house the pods of some nodes elsewhere. Only a plan is exact."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from scheduler.disruption.consolidation.fleet import Candidate, Fleet, Lot
from scheduler.placement.scores.emptying import snugness
from scheduler.state.table import Floats, Ints, Mask

_MOST_TYPES = 48
# Past this many lots the packer comes close to their worth, and guessing would take as long as asking it.
_MOST_LOTS, _PACKER_GAP = 60, 1.02
_MOST_STEPS = 8


class Estimate(NamedTuple):
    price: float  # of the new nodes
    absorbed: list[tuple[Lot, int, int]]  # how many pods of a lot go to the node in each row


class _Shape(NamedTuple):
    request: Floats
    per_request: Floats  # with a very large number where nothing is asked
    value: float
    cap: int
    offers: Mask


def _highest(values: Floats, count: int) -> Ints:
    """Their positions, from the highest down and then from the first. The others are not sorted."""
    least = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    positions = np.flatnonzero(values >= least)
    return positions[np.argsort(-values[positions], kind="stable")[:count]]


class Estimator:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        appraisal, market = fleet.appraisal, fleet.fitting.market
        self._problem = problem = appraisal.problem
        # The best deals of every size, each in all its zones.
        rows = appraisal.offers
        size = np.floor(2 * np.log2(market.prices[rows] + 1e-9))
        order = np.lexsort((-appraisal.deals, size))
        place = np.arange(len(rows)) - np.searchsorted(size[order], size[order])
        best = rows[order[np.argsort(place, kind="stable")[:_MOST_TYPES]]]
        types = market.table.cached(
            "types", lambda: market.table.group_by([each.type.name for each in market.offers])
        )
        self._rows = np.flatnonzero(np.isin(types.codes, types.codes[best]) & fleet.fitting.affordable)
        self._price = market.prices[self._rows]
        self._room = problem.room[self._rows].T.astype(float)
        self._shape = cache(self._shape_of)
        self.refresh()

    def refresh(self) -> None:
        """Call it once pods have landed."""
        nodes = self._fleet.context.nodes
        self._free = np.array(
            [np.maximum(nodes.column(name).free, 0) for name in self._problem.resources], float
        )
        # Attach slots are left for the filters to judge, when the guess is made a move.
        self._free[[name in self._fleet.fitting.other_room for name in self._problem.resources]] = 1e9
        self._whole = np.array([nodes.column(name).divisor for name in self._problem.resources[:2]])

    def _shape_of(self, lot: Lot) -> _Shape:
        appraisal, market = self._fleet.appraisal, self._fleet.fitting.market
        number = appraisal.demand[lot[0].digest]
        offers = self._problem.holding(((number, 1),))
        if lot[1]:
            offers = offers & market.table.cached(lot[1], lambda: market.table.matching(lot[1]))
        if len(market.tiers) > 1:
            offers = next((offers & tier for tier in market.tiers if (offers & tier).any()), offers)
        request = self._problem.demands[number].request.astype(float)
        per_request = np.where(request > 0, (1 + 1e-12) / np.maximum(request, 1), 1e30)
        cap = min(int(appraisal.columns.cap[number]), 10**6)
        return _Shape(
            request[:, None], per_request[:, None], appraisal.values[number], cap, offers[self._rows]
        )

    def _lots(self, nodes: list[Candidate]) -> list[tuple[Lot, int]]:
        """The most valuable first."""
        counts = Counter[Lot]()
        for node in nodes:
            for lot, pods in self._fleet.lots(node).items():
                counts[lot] += len(pods)
        return sorted(counts.items(), key=lambda each: -self._shape(each[0]).value)

    def estimates(self, nodes: list[Candidate], ceiling: float) -> list[Estimate]:
        """With the free room of other nodes used, and without. Those above the ceiling are left out."""
        lots = self._lots(nodes)
        absorbed, rest = self._absorb(nodes, lots)
        found = [Estimate(self._pack(rest, ceiling), absorbed)]
        if absorbed and rest:
            found.append(Estimate(self._pack(lots, min(ceiling, found[0].price)), []))
        return sorted((each for each in found if each.price < ceiling), key=lambda each: each.price)

    def _absorb(
        self, nodes: list[Candidate], lots: list[tuple[Lot, int]]
    ) -> tuple[list[tuple[Lot, int, int]], list[tuple[Lot, int]]]:
        fleet, free = self._fleet, self._free + 1e-9
        others = fleet.open & ~fleet.context.nodes.named(each.node.name for each in nodes)
        absorbed, rest = [], []
        for lot, count in lots:
            shape = self._shape(lot)
            most = np.minimum((free * shape.per_request).min(axis=0), shape.cap)
            rows = np.flatnonzero(fleet.takers(lot) & others & (most >= 1))
            # `take` keeps each resource's row in one piece, and indexing would not.
            room, whole = free[:2].take(rows, axis=1), self._whole.take(rows, axis=1)
            for row in rows[_highest(snugness(room / whole, shape.request[:2] / whole), count)].tolist():
                absorbed.append((lot, row, taken := min(count, int(most[row]))))
                free[:, row] -= taken * shape.request[:, 0]
                if not (count := count - taken):
                    break
            if count:
                rest.append((lot, count))
        return absorbed, rest

    def _pack(self, lots: list[tuple[Lot, int]], ceiling: float) -> float:
        """Fill a node of each type, try to finish with one more, and go on from the best deal."""
        if not lots:
            return 0.0
        shapes = [self._shape(lot) for lot, _ in lots]
        counts, values = (
            np.array([count for _, count in lots], float),
            np.array([each.value for each in shapes]),
        )
        if (worth := float(counts @ values)) >= ceiling or len(lots) > _MOST_LOTS:
            return worth * _PACKER_GAP
        offers = np.array([each.offers for each in shapes])
        if not offers.any(axis=1).all():
            return np.inf
        requests, caps = np.hstack([each.request for each in shapes]), np.array([each.cap for each in shapes])
        refused, spent, best = (~offers).astype(np.float32), 0.0, np.inf
        for _ in range(_MOST_STEPS):
            if spent + counts @ values >= min(best, ceiling):
                return best
            taken = self._fill(shapes, counts)
            held, left = values @ taken, counts[:, None] - taken
            chances = np.flatnonzero(
                (spent + self._price + values @ left < min(best, ceiling)) & taken.any(axis=0)
            )
            if not len(chances):
                return best
            rest = left[:, chances]
            fits = ((rest > 0).T.astype(np.float32) @ refused == 0) & (rest <= caps[:, None]).all(axis=0)[
                :, None
            ]
            for needed, room in zip(requests @ rest, self._room, strict=True):
                fits &= needed[:, None] <= room
            last = np.where(fits.any(axis=1), self._price[fits.argmax(axis=1)], np.inf)
            best = min(
                best, spent + float((self._price[chances] + np.where(rest.any(axis=0), last, 0)).min())
            )
            chosen = chances[np.argmax(held[chances] / (self._price[chances] + 1e-9))]
            used = taken[:, chosen] > 0
            times = max(1, np.floor((counts[used] / taken[used, chosen]).min()) - 1)
            spent, counts = spent + times * self._price[chosen], counts - times * taken[:, chosen]
            if not counts.any():
                return min(best, spent)
        # The rest is taken to pack as well as what has been packed.
        return min(best, spent * worth / max(worth - float(counts @ values), 1e-12))

    def _fill(self, shapes: list[_Shape], counts: Floats) -> Floats:
        """By lot and offer."""
        free, taken = self._room + 1e-9, np.zeros((len(shapes), len(self._rows)))
        for position, (shape, count) in enumerate(zip(shapes, counts.tolist(), strict=True)):
            if count:
                most = np.floor((free * shape.per_request).min(axis=0))
                taken[position] = row = np.minimum(most, min(count, shape.cap)) * shape.offers
                free -= shape.request * row
        return taken

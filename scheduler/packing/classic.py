"""The packer of Karpenter 0.6: fill the largest type, then take the smallest that holds as many pods."""

from collections import Counter

import numpy as np

from scheduler.packing.fill import Fill
from scheduler.packing.limits import PurchaseLimits
from scheduler.packing.options import MOST_OPTIONS
from scheduler.packing.problem import Bin, Problem
from scheduler.state.table import Ints, Mask

_ACCELERATORS = ("nvidia.com/gpu", "amd.com/gpu", "aws.amazon.com/neuron")
_CPU, _MEMORY, _PODS = range(3)


def pack_classic(problem: Problem, limits: PurchaseLimits, wanted: Counter[int] | None = None) -> list[Bin]:
    """Packs all the units, or so many of each demand, and charges the limits."""
    market, demands = problem.market, problem.demands
    left = [len(demand.units) if wanted is None else wanted[n] for n, demand in enumerate(demands)]
    # Upstream packs pods with the same constraints and accelerators together, and apart from all others.
    groups: dict[tuple[int, int, tuple[bool, ...]], list[int]] = {}
    for number, demand in enumerate(demands):
        wants = dict(zip(problem.resources, demand.request.tolist(), strict=True))
        accelerators = tuple(bool(wants.get(name)) for name in _ACCELERATORS)
        groups.setdefault((demand.priority if limits else 0, id(demand.admitted), accelerators), []).append(
            number
        )
    fitted = np.stack([market.table.column(name).offered for name in _ACCELERATORS], axis=1)

    bins: list[Bin] = []
    for (_, _, accelerators), members in sorted(groups.items(), key=lambda group: -group[0][0]):
        members.sort(key=lambda number: (-demands[number].request[[_CPU, _MEMORY]]).tolist())
        for pool in market.pools:
            admitted = demands[members[0]].admitted & market.in_pool(pool)
            if not (admitted.any() and any(left[number] for number in members)):
                continue
            # A type with an accelerator that the pods do not use is a last resort.
            for viable in (admitted & (fitted == accelerators).all(axis=1), admitted):
                bins += _Group(problem, limits, members, left).pack(viable)
    return bins


class _Group:
    def __init__(self, problem: Problem, limits: PurchaseLimits, members: list[int], left: list[int]) -> None:
        self._problem = problem
        self._limits = limits
        self._left = left
        self._queue = [number for number in members if left[number]]  # largest first
        own = [
            {cap for cap, weight, insists in problem.demands[number].shares if weight and insists}
            for number in self._queue
        ]
        self._common_caps = set.intersection(*own) if own else set()

    def pack(self, viable: Mask) -> list[Bin]:
        bins: list[Bin] = []
        types: Ints | None = None
        while self._queue:
            if types is None:
                types, sizes = self._smallest_first(viable & self._limits.affordable())
                holders = {
                    number: (self._problem.room[types] >= self._problem.demands[number].request).all(axis=1)
                    for number in self._queue
                }
                self._queue = [number for number in self._queue if holders[number].any()]
                continue
            numbers, taken = self._fill(types)
            totals = taken.sum(axis=0)
            # Upstream asks only the last type, and drops the first pod if that one cannot hold it.
            chosen = int(np.argmax(totals == totals[np.flatnonzero(totals)[-1]]))
            counts = {
                number: count
                for number, count in zip(numbers, taken[:, chosen].tolist(), strict=True)
                if count
            }
            options = self._options(types, sizes, chosen, counts)
            # The same node comes out again for as long as no fill would run short of any pod.
            spare = dict(zip(numbers, taken.max(axis=1).tolist(), strict=True))
            again = min(
                max(0, self._left[number] - spare[number] - 1) // count for number, count in counts.items()
            )
            quantity = self._limits.spend(options[0], 1 if self._limits else 1 + again)
            bins += [Bin(options[0], counts, options)] * quantity
            for number, count in counts.items():
                self._left[number] -= quantity * count
            self._queue = [number for number in self._queue if self._left[number]]
            if self._limits and not self._limits.affordable()[types].all():
                types = None
        return bins

    def _smallest_first(self, viable: Mask) -> tuple[Ints, Ints]:
        """The cheapest offer of each type, by cpu and then memory, with each one's cpu, memory and pods."""
        offers = self._problem.market.offers
        cheapest = {offers[row].type.name: row for row in np.flatnonzero(viable)[::-1].tolist()}
        sized = sorted(
            (size.get("cpu", 0), size.get("memory", 0), row, size.get("pods", 0))
            for row in cheapest.values()
            for size in (offers[row].capacity,)
        )
        table = np.array(sized, np.int64).reshape(-1, 4)
        return table[:, 2], table[:, [0, 1, 3]]

    def _fill(self, types: Ints) -> tuple[list[int], Ints]:
        """Fill one node of every type. Gives the demands taken from, and their counts by demand and type."""
        demands, fill = self._problem.demands, Fill(self._problem, types)
        smallest = demands[self._queue[-1]].request.copy()
        smallest[_PODS] = 0
        present = self._problem.room[types].T > 0
        going = np.ones(len(types), bool)
        numbers, taken = [], []
        for number in self._queue:
            counts = fill.room_for(demands[number], self._left[number]) * going
            if counts.any():
                fill.add(demands[number], counts)
                numbers.append(number)
                taken.append(counts)
            # Upstream's test: a node is full even if the smallest pod would fit exactly.
            full = ((fill.free <= smallest[:, None]) & present).any(axis=0)
            going &= ~((counts < self._left[number]) & (full | (taken[0] == 0)))
            for cap in self._common_caps:
                going &= fill.is_below(cap)
            if not going.any():
                break
        return numbers, np.array(taken)

    def _options(self, types: Ints, sizes: Ints, chosen: int, counts: dict[int, int]) -> tuple[int, ...]:
        """The next types up that hold the node too, cheapest first."""
        problem, window = self._problem, slice(chosen, chosen + MOST_OPTIONS)
        request = sum(count * problem.demands[number].request for number, count in counts.items())
        no_smaller = (sizes[window, _MEMORY:] >= sizes[chosen, _MEMORY:]).all(axis=1)
        return tuple(
            sorted(types[window][no_smaller & (problem.room[types[window]] >= request).all(axis=1)].tolist())
        )

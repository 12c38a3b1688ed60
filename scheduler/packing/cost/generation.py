"""Column generation: a linear program over node patterns, which grows by those that its duals favour."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from scheduler.packing.cost.bounds import Bounds, find_bounds
from scheduler.packing.cost.instance import Counts, Instance, Pattern, Plan
from scheduler.packing.cost.knapsack import find_bargains
from scheduler.packing.cost.programs import INFINITY, Program
from scheduler.state.table import Floats

# Duals swing wildly from round to round, so new patterns are sought under a running average of them.
_SMOOTHING = 0.6
_MOST_KNAPSACK_PROGRAMS = 40
_ROUND_WORK = 8000
_DIVING_WIDTH = 100


class Generator:
    def __init__(self, instance: Instance, patterns: Iterable[Pattern], start: Bounds) -> None:
        """The patterns must cover every demand."""
        self.instance = instance
        self.patterns: dict[Pattern, None] = {}
        self.center = start
        self.work = 0
        self.bound = start.bound(instance)
        self._values = start.values / max(start.overshoot(instance).max(), 1e-12)
        self._program = Program(instance.count.astype(float), np.full(len(instance.count), INFINITY))
        self._add(pattern.counts for pattern in patterns)
        self.usage, self._duals = self._program.solve()

    @property
    def cost(self) -> float:
        """Of the fractional answer."""
        return float(self.usage @ self.instance.columns.price[[each.offer for each in self.patterns]])

    def improve(self, work: int, width: int, gap: float) -> None:
        """Stops early once the fractional answer is within the gap of the bound."""
        smoothing = _SMOOTHING
        last = self.work + work
        while self.work < last and self.cost > self.bound * (1 + gap):
            before = self.cost
            found = self._seek(smoothing * self._values + (1 - smoothing) * self._duals, width)
            if found:
                self.usage, self._duals = self._program.solve(primal=True)
            elif not smoothing:
                return
            smoothing = _SMOOTHING if self.cost < before * (1 - 1e-5) else max(0, smoothing - _SMOOTHING / 2)

    def _seek(self, values: Floats, width: int) -> int:
        instance = self.instance
        bounds = find_bounds(instance, values, np.unique(self.center.rates, axis=0), _MOST_KNAPSACK_PROGRAMS)
        bargains = find_bargains(instance, bounds, width)
        self._values = bounds.values
        self.work += _ROUND_WORK + bargains.work + len(self.patterns) * len(values) // 8
        if (bound := float(instance.count @ bounds.values) / max(bargains.overshoot, 1e-12)) > self.bound:
            ceilings = np.minimum(bounds.ceilings, bargains.overshoot * instance.price)
            self.bound, self.center = bound, bounds._replace(ceilings=ceilings)
        ids = instance.ids.tolist()
        return self._add(
            tuple((ids[position], int(row[position])) for position in np.flatnonzero(row).tolist())
            for row in bargains.counts
        )

    def _add(self, candidates: Iterable[Counts]) -> int:
        instance = self.instance
        trimmed = (trim(counts, instance.wanted, instance) for counts in candidates)
        new = [
            each
            for each in dict.fromkeys(map(instance.cheapest, filter(None, trimmed)))
            if each not in self.patterns
        ]
        if new:
            self.patterns.update(dict.fromkeys(new))
            entries = [
                (n, instance.positions[demand], count)
                for n, each in enumerate(new)
                for demand, count in each.counts
            ]
            columns, rows, counts = np.array(entries).T
            prices = instance.columns.price[[each.offer for each in new]]
            self._program.add(
                prices + 1e-7 * instance.price.max() + 1e-9, columns, rows, counts.astype(float)
            )
        return len(new)

    def rounded(self) -> Plan:
        """The whole nodes of the answer or, if it has none, the largest fractions that go together."""
        patterns, left = list(self.patterns), Counter(self.instance.wanted)
        times = np.floor(self.usage + 1e-6).astype(int)
        order = np.argsort(-self.usage, kind="stable")
        if not times.any():
            times[order[: 1 + int(self.usage.sum()) // 6]] = 1
        plan: Plan = []
        for number in order[: np.count_nonzero(times)].tolist():
            for _ in range(times[number]):
                counts = tuple(
                    (demand, min(n, left[demand])) for demand, n in patterns[number].counts if left[demand]
                )
                if counts == patterns[number].counts or (counts and not plan):
                    plan.append(self.instance.cheapest(counts))
                    left.subtract(dict(counts))
        return plan


def trim(counts: Counts, wanted: dict[int, int], instance: Instance) -> Counts:
    """As much of a pattern as is wanted and as the caps allow."""
    counts = tuple((demand, min(count, wanted[demand])) for demand, count in counts if demand in wanted)
    if instance.columns.within_caps(counts):
        return counts
    kept: Counts = ()
    for demand, count in counts:
        options = ((*kept, (demand, n)) for n in range(count, 0, -1))
        kept = next(filter(instance.columns.within_caps, options), kept)
    return kept


def dive(generator: Generator, work_a_step: int) -> Plan:
    """Round down, solve what is left with the patterns so far, and go on until nothing is."""
    plan: Plan = []
    while True:
        instance, fixed = generator.instance, generator.rounded()
        plan += fixed
        if not (rest := instance.without(fixed)):
            return plan
        values = generator.center.values[[instance.positions[demand] for demand in rest.wanted]]
        start = find_bounds(rest, values, np.zeros((0, rest.size.shape[1])), _MOST_KNAPSACK_PROGRAMS)
        generator = Generator(rest, generator.patterns, start)
        generator.improve(work_a_step, _DIVING_WIDTH, 0.005)

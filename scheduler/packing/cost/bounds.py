"""Lower bounds from values.

Give each unit any value. If no node holds more value than r times its price, then no plan costs less
than the total value divided by r. This is Farley's bound. It needs no trust in how the values were found.
"""

from typing import NamedTuple

import numpy as np

from scheduler.packing.cost.instance import Instance
from scheduler.packing.cost.programs import INFINITY, Program
from scheduler.state.table import Floats

_CLOSE_ENOUGH = 1e-4


class Bounds(NamedTuple):
    values: Floats  # by demand
    ceilings: Floats  # by type: one node holds no more value than this
    rates: Floats  # by type and resource: the prices of room that prove its ceiling

    def overshoot(self, instance: Instance) -> Floats:
        """By type: value held for each unit of price. A type that is free holds no value."""
        return self.ceilings / np.where(instance.price > 0, instance.price, 1)

    def bound(self, instance: Instance) -> float:
        return float(instance.count @ self.values / max(self.overshoot(instance).max(), 1e-12))


def find_bounds(instance: Instance, values: Floats, rates: Floats, most_programs: int) -> Bounds:
    """Bound the value that each type can hold, if units could be cut. `rates` are guesses to start from.

    Any rates give a true ceiling: the room's worth at those rates, plus what units are worth above them.
    """
    values = np.where(instance.most[:, instance.price <= 0].any(axis=1), 0, np.maximum(values, 0))
    most = instance.most.T.astype(float)

    def ceilings_at(rates: Floats) -> Floats:
        ceilings: Floats = instance.space @ rates.T + most @ np.maximum(
            values[:, None] - instance.size @ rates.T, 0
        )
        return ceilings

    guesses = np.vstack([np.maximum(rates, 0), np.zeros(instance.size.shape[1])])
    first = ceilings_at(guesses)
    found = Bounds(values, first.min(axis=1), guesses[first.argmin(axis=1)])
    settled = np.zeros(len(most), bool)
    knapsack = None
    for _ in range(most_programs):
        overshoot = np.where(settled, 0, found.overshoot(instance))
        worst = int(overshoot.argmax())
        if overshoot[worst] <= 1 + _CLOSE_ENOUGH:
            break
        if knapsack is None:
            knapsack = Program(np.full(guesses.shape[1], -INFINITY), instance.space[worst])
            knapsack.add_dense(-values, instance.size)
        knapsack.bound(most[worst], instance.space[worst])
        own = np.maximum(-knapsack.solve()[1], 0)
        ceilings = ceilings_at(own[None])[:, 0]
        lower = ceilings < found.ceilings
        found.ceilings[lower], found.rates[lower], settled[worst] = ceilings[lower], own, True
    return found

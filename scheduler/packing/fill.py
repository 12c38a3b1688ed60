"""Several new nodes being filled side by side."""

import numpy as np

from scheduler.packing.problem import Demand, Problem
from scheduler.state.table import Ints, Mask


class Fill:
    def __init__(self, problem: Problem, offers: Ints) -> None:
        self._caps = problem.caps
        self.free: Ints = problem.room[offers].T.copy()  # by resource and node
        self._counted: dict[int, Ints] = {}
        self._binding: dict[int, Mask] = {}

    def room_for(self, demand: Demand, wanted: int) -> Ints:
        """How many of these units each node could take, by size and caps."""
        most: Ints = np.full(self.free.shape[1], wanted)
        for resource, amount in enumerate(demand.request.tolist()):
            if amount:
                np.minimum(most, self.free[resource] // amount, out=most)
        for cap, weight, insists in demand.shares:
            left = self._caps[cap] - self._counted.get(cap, 0)
            allowed = np.maximum(left // weight, 0) if weight else np.where(left >= 0, wanted, 0)
            binds = insists or self._binding.get(cap, False)
            np.minimum(most, np.where(binds, allowed, wanted), out=most)
        return most

    def is_below(self, cap: int) -> Mask:
        return np.asarray(self._counted.get(cap, 0) < self._caps[cap])

    def add(self, demand: Demand, counts: Ints) -> None:
        self.free -= demand.request[:, None] * counts
        for cap, weight, insists in demand.shares:
            self._counted[cap] = weight * counts + self._counted.get(cap, 0)
            if insists:
                self._binding[cap] = (counts > 0) | self._binding.get(cap, False)

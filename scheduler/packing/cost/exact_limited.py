"""The true optimum for a handful of units under limits, by branch and bound over whole nodes."""

import math
from collections import Counter
from itertools import product

import numpy as np

from scheduler.packing.cost.instance import Columns, Counts, Pattern, Plan, undominated
from scheduler.state.table import Floats, Ints

MOST_UNITS = 8
_MOST_STEPS = 20_000

_Part = tuple[int, ...]  # how many units of each demand


def is_small(wanted: Counter[int]) -> bool:
    """More units will do where they are alike."""
    return wanted.total() <= 3 * MOST_UNITS and math.prod(n + 1 for n in wanted.values()) <= 2**MOST_UNITS


class LimitedSearch:
    """The burden is what each offer uses of each limit."""

    def __init__(self, columns: Columns, wanted: Counter[int], offers: Ints, burden: Ints) -> None:
        order = np.argsort(columns.price[offers], kind="stable")
        offers, burden = offers[order], burden[order]
        self.is_complete = False  # whether the last search tried everything
        demands = sorted(wanted)
        self._all = tuple(wanted[demand] for demand in demands)
        # By part: each node worth trying for it, with its price and burden.
        self._nodes: dict[_Part, list[tuple[Pattern, float, list[int]]]] = {}
        # By part: the least price, and the least use of each limit, of any plan for it.
        self._least: dict[_Part, list[float]] = {}
        self._splits: dict[_Part, list[tuple[_Part, _Part]]] = {}
        alone: dict[_Part, Floats] = {}
        for part in product(*(range(count + 1) for count in self._all)):
            if not any(part):
                self._least[part] = [0.0] * (1 + burden.shape[1])
                continue
            counts: Counts = tuple((d, n) for d, n in zip(demands, part, strict=True) if n)
            rows = np.flatnonzero(columns.holders(counts, offers))
            if rows.size and columns.within_caps(counts):
                rows = rows[undominated(-burden[rows].T)]
                self._nodes[part] = [
                    (Pattern(offer, counts), float(columns.price[offer]), uses)
                    for offer, uses in zip(offers[rows].tolist(), burden[rows].tolist(), strict=True)
                ]
                alone[part] = np.append(columns.price[offers[rows]].min(), burden[rows].min(axis=0))
            first = next(position for position, count in enumerate(part) if count)
            self._splits[part] = splits = [
                (node, tuple(n - m for n, m in zip(part, node, strict=True)))
                for node in product(*(range(count, -1, -1) for count in part))
                if node[first] and node in alone
            ]
            self._least[part] = np.min([alone[a] + self._least[b] for a, b in splits], axis=0).tolist()

    def cheaper_than(self, ceiling: float, left: list[int]) -> Plan | None:
        """The cheapest plan within what is left of the limits, if it beats the ceiling."""
        best: Plan | None = None
        steps = 0
        reached: dict[tuple[_Part, tuple[int, ...]], float] = {}

        def extend(plan: Plan, cost: float, rest: _Part, left: tuple[int, ...]) -> None:
            nonlocal best, ceiling, steps
            steps += 1
            price, *burden = self._least[rest]
            if cost + price >= ceiling - 1e-10 or reached.get((rest, left), np.inf) <= cost:
                return
            if any(free < least * (1 - 1e-12) for free, least in zip(left, burden, strict=True)):
                return
            reached[rest, left] = cost
            if not any(rest):
                best, ceiling = plan, cost
            for part, others in self._splits.get(rest, ()):
                for node, price, uses in self._nodes[part] if steps < _MOST_STEPS else ():
                    after = tuple(free - used for free, used in zip(left, uses, strict=True))
                    extend([*plan, node], cost + price, others, after)

        extend([], 0.0, self._all, tuple(left))
        self.is_complete = steps < _MOST_STEPS
        return best

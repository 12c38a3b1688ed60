"""minValues: the types that could hold a node must have enough distinct values of a label between them."""

from collections.abc import Iterable

import numpy as np

from scheduler.packing.problem import Bin, Problem
from scheduler.state.table import Mask


def roomy_enough(problem: Problem, demands: Iterable[int], offers: Mask) -> Mask:
    """Leave out the offers that too few others match in size, unless some demand has no other holder."""
    market = problem.market
    if not market.min_values:
        return offers
    asked = np.any([problem.demands[demand].request for demand in demands], axis=0)
    rooms, which = np.unique(problem.room[:, asked], axis=0, return_inverse=True)
    safe = np.zeros(len(offers), bool)
    for number, room in enumerate(rooms):
        safe |= (which == number) & market.varied((rooms >= room).all(axis=1)[which])
    kept = offers & safe
    for demand in demands:
        holders = problem.holding(((demand, 1),)) & offers
        if not (holders & safe).any():
            kept[holders.argmax()] = True
    return kept


def split_for_variety(problem: Problem, bins: list[Bin]) -> list[Bin]:
    """Split each node that too few types could hold. One unit alone is known to pass."""
    if not problem.market.min_values:
        return bins
    return [part for each in bins for part in _split(problem, each)]


def _split(problem: Problem, node: Bin) -> list[Bin]:
    if problem.holding(node.counts.items())[node.offer]:
        return [node]
    parts: list[dict[int, int]] = [{}]
    for demand, count in node.counts.items():
        for _ in range(count):
            grown = parts[-1] | {demand: parts[-1].get(demand, 0) + 1}
            if problem.holding(grown.items())[node.offer]:
                parts[-1] = grown
            else:
                parts.append({demand: 1})
    alike = problem.market.settings == problem.market.settings[node.offer]
    return [Bin(int((problem.holding(part.items()) & alike).argmax()), part, ()) for part in parts]

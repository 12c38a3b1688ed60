"""Keeps the nodes that we bought easy to empty, where a cluster consolidates."""

from dataclasses import dataclass

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats, Numbers, Rows

RANGE = 1000


def snugness(free: Floats, taken: Floats) -> Floats:
    """From 0 to 7.2: high where little room is left, and as much of a node's CPU as of its memory.

    Both arguments are shares of each node, in a row for CPU and a row for memory.
    """
    left = np.maximum(free - taken, 0)
    unbalanced = abs(left[0] - left[1]) - abs(free[0] - free[1])
    used = free - left
    stranded = unbalanced / np.maximum(used[0] + used[1], 1e-9)  # from -1 to 1
    return np.asarray(1.5 - np.log((left[0] + left[1]) / 2 + 0.01) - stranded)


@dataclass(frozen=True)
class EasyToEmpty:
    """A node that we did not buy goes first, and the emptiest of those. Then the snuggest bought node."""

    name = "EasyToEmpty"

    def score(self, pod: PodClass, context: PlacementContext) -> PerNode:
        nodes = context.nodes
        bought = nodes.cached("bought", lambda: np.array([bool(node.purchase) for node in nodes.nodes]))
        asked = [(nodes.column(name), pod.spec.requests.get(name, 0)) for name in ("cpu", "memory")]

        def of(rows: Rows) -> Numbers:
            free = np.array([np.maximum(each.free[rows], 0) / each.divisor[rows] for each, _ in asked])
            taken = np.array([amount / each.divisor[rows] for each, amount in asked])
            emptiness = np.maximum(free - taken, 0).mean(axis=0)
            return np.floor(np.where(bought[rows], 120 * snugness(free, taken), 900 + 99 * emptiness))

        return PerNode(of)

"""Keeps the nodes that we bought easy to empty, where a cluster consolidates."""

from dataclasses import dataclass

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats, NodeTable, Numbers, Rows

RANGE = 1000


def _prices(nodes: NodeTable) -> Floats:
    return np.array([node.purchase.price if node.purchase else 0.0 for node in nodes.nodes])


@dataclass(frozen=True)
class EasyToEmpty:
    """A node that we did not buy goes first, and the emptiest of those. Then the fullest bought node."""

    name = "EasyToEmpty"

    def score(self, pod: PodClass, context: PlacementContext) -> PerNode:
        nodes = context.nodes
        prices = nodes.cached("prices", lambda: _prices(nodes))
        asked = [(nodes.column(name), pod.spec.requests.get(name, 0)) for name in ("cpu", "memory")]

        def of(rows: Rows) -> Numbers:
            left = (
                sum(np.maximum(each.free[rows] - amount, 0) / each.divisor[rows] for each, amount in asked)
                / 2
            )
            return np.floor(np.where(prices[rows] > 0, 0.9 * (1 - left), 0.9 + 0.099 * left) * RANGE)

        return PerNode(of)

"""Scores for free room, counting a default request for each container that states none."""

from collections.abc import Iterator

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode
from scheduler.state.classes import PodClass
from scheduler.state.table import Column, Numbers, Rows


def _cpu_and_memory(pod: PodClass, context: PlacementContext) -> Iterator[tuple[Column, float]]:
    for resource, amount in (("cpu", pod.spec.scoring_cpu), ("memory", pod.spec.scoring_memory)):
        yield context.nodes.column(resource), float(amount)


class LeastRequested:
    name = "LeastRequested"

    def score(self, pod: PodClass, context: PlacementContext) -> PerNode:
        wants = list(_cpu_and_memory(pod, context))

        def of(rows: Rows) -> Numbers:
            cpu, memory = (
                np.floor(np.maximum(c.scoring_free_100[rows] / 100 - amount, 0) * 10 / c.divisor[rows])
                for c, amount in wants
            )
            return np.floor((cpu + memory) / 2)

        return PerNode(of)


class BalancedResourceAllocation:
    name = "BalancedResourceAllocation"

    def score(self, pod: PodClass, context: PlacementContext) -> PerNode:
        wants = list(_cpu_and_memory(pod, context))

        def of(rows: Rows) -> Numbers:
            # Upstream's floats and order: 0.8 against 0.6 gives 7. A node with none counts as full.
            cpu, memory = (
                (c.divisor[rows] - c.scoring_free_100[rows] / 100 + amount) / c.divisor[rows]
                for c, amount in wants
            )
            full = (cpu >= 1) | (memory >= 1)
            return np.where(full, 0, 10 - abs(cpu - memory) * 10).astype(np.int64)

        return PerNode(of)

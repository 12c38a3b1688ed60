"""How full a node would be with the pod on it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import PerNode, Score
from scheduler.placement.arithmetic import at_least, at_most, magnitude, rounded_down
from scheduler.state.classes import PodClass
from scheduler.state.table import Column, Numbers, Rows

Strategy = Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]


# Any other resource counts only for a pod that asks for it.
_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


def _toward_zero(numerator: int, denominator: int) -> int:
    return numerator // denominator if numerator >= 0 else -(-numerator // denominator)


@dataclass(frozen=True)
class NodeResourcesFit:
    strategy: Strategy = "LeastAllocated"
    weights: tuple[tuple[str, int], ...] = (("cpu", 1), ("memory", 1))
    shape: tuple[tuple[int, int], ...] = ()  # for RequestedToCapacityRatio: percent used, score out of 10
    name = "NodeResourcesFit"

    def score(self, pod: PodClass, context: PlacementContext) -> Score:
        amounts = {**pod.spec.requests, "cpu": pod.spec.scoring_cpu, "memory": pod.spec.scoring_memory}
        wants, all_weights, same_weights = [], 0, True
        for resource, weight in self.weights:
            if resource in amounts or resource in _ALWAYS_SCORED:
                column = context.nodes.column(resource)
                wants.append((column, float(amounts.get(resource, 0)), weight))
                all_weights += weight
                # A resource that a node lacks drops out of its score, weight included.
                same_weights &= column.everywhere
        if not wants:
            return 0
        if self.strategy == "RequestedToCapacityRatio":
            return self._shaped(wants)
        part = _free_percent if self.strategy == "LeastAllocated" else _used_percent

        def of(rows: Rows) -> Numbers:
            total: Numbers = None
            for column, amount, weight in wants:
                points = part(column, amount, rows)
                if weight != 1:
                    points *= weight
                if total is not None:
                    points += total
                total = points
            if same_weights:
                total /= all_weights
                return rounded_down(total)
            weights = sum(weight * column.offered[rows] for column, _, weight in wants)
            return rounded_down(total / at_least(weights, 1))

        return PerNode(of)

    def _shaped(self, wants: list[tuple[Column, float, int]]) -> PerNode:
        curve = np.array([self._height(percent) for percent in range(101)])

        def of(rows: Rows) -> Numbers:
            parts = [
                (curve[np.intp(_used_percent(column, amount, rows))] * column.offered[rows], weight)
                for column, amount, weight in wants
            ]
            # Upstream leaves out the weight of a resource that scores 0, and rounds half up.
            weights = np.maximum(sum(weight * (part > 0) for part, weight in parts), 1)
            return np.asarray((2 * sum(weight * part for part, weight in parts) + weights) // (2 * weights))

        return PerNode(of)

    def _height(self, percent: int) -> int:
        for position, (right, high) in enumerate(self.shape):
            if percent <= right:
                if position == 0:
                    return 10 * high
                left, low = self.shape[position - 1]
                return 10 * low + _toward_zero(10 * (high - low) * (percent - left), right - left)
        return 10 * self.shape[-1][1]


def _free_percent(column: Column, amount: float, rows: Rows) -> Numbers:
    free = column.scoring_free_100[rows] - 100 * amount
    if amount > column.least_free:
        free = at_least(free, 0.0)
    free /= column.divisor[rows]
    return rounded_down(free)


def _used_percent(column: Column, amount: float, rows: Rows) -> Numbers:
    used = 100 * column.allocatable[rows] - at_least(column.scoring_free_100[rows] - 100 * amount, 0.0)
    return rounded_down(used / column.divisor[rows])


def _used_share(column: Column, amount: float, rows: Rows) -> Numbers:
    used = column.used[rows] + amount
    used /= column.divisor[rows]
    return used if amount <= column.least_free else at_most(used, 1.0)


@dataclass(frozen=True)
class NodeResourcesBalancedAllocation:
    resources: tuple[str, ...] = ("cpu", "memory")
    name = "NodeResourcesBalancedAllocation"

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        requests = pod.spec.requests
        if requests.keys().isdisjoint(self.resources):
            return None
        wants = [
            (context.nodes.column(resource), float(requests.get(resource, 0)))
            for resource in self.resources
            if resource in requests or resource in _ALWAYS_SCORED
        ]

        def of_two(rows: Rows) -> Numbers:
            (first, first_amount), (second, second_amount) = wants
            gap = _used_share(first, first_amount, rows)
            gap -= _used_share(second, second_amount, rows)
            # The same floats as upstream's (1 - gap / 2) * 100, in fewer passes.
            gap = magnitude(gap)
            gap -= 2
            gap *= -50
            return rounded_down(gap)

        def of_any(rows: Rows) -> Numbers:
            offered = np.array([column.offered[rows] for column, _ in wants])
            shares = np.array([_used_share(column, amount, rows) for column, amount in wants]) * offered
            count = np.maximum(offered.sum(axis=0), 1)
            squares = (shares - shares.sum(axis=0) / count) ** 2 * offered
            gap = shares.max(axis=0) - np.where(offered, shares, 1.0).min(axis=0)
            # Upstream takes a short cut for two resources, whose floats differ in the last place.
            deviation = np.where(count == 2, gap * 0.5, np.sqrt(squares.sum(axis=0) / count))
            return np.floor((1 - deviation) * 100)

        plain = len(wants) == 2 and wants[0][0].everywhere and wants[1][0].everywhere
        return PerNode(of_two if plain else of_any)

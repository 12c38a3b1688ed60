"""Runs the filters and scores of other packages. They see a small view that can outlast the engine's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Forbidden
from scheduler.framework.interface import Check, PerNode, Reach, Relative, Score, Scorer, fixed
from scheduler.framework.refusal import ANY_NODE, ANY_POD_LEFT, Refusal
from scheduler.state.classes import PodClass
from scheduler.state.table import Ints, Mask, NodeTable


class PluginFailed(Forbidden):
    """A plugin raised, or gave an answer that is not one. Nothing is decided without it."""


class Nodes:
    """The nodes to judge, as columns in one order. CPU is in millicores, and the rest in whole units."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._read_load = False

    def __len__(self) -> int:
        return self._table.size

    @property
    def names(self) -> list[str]:
        return list(self._table.names)

    def label(self, key: str) -> list[str | None]:
        """Each node's value for the label, or None."""
        return [node.labels.get(key) for node in self._table.nodes]

    def allocatable(self, resource: str) -> Ints:
        return np.array([node.allocatable.get(resource, 0) for node in self._table.nodes], np.int64)

    def free(self, resource: str) -> Ints:
        """What is left before this pod. A plugin that reads it is asked again after each placement."""
        self._read_load = True
        return np.maximum(self._table.column(resource).free, 0)


@dataclass(frozen=True)
class _Adapter:
    name: str
    plugin: Any

    def _ask(self, method: str, pod: PodClass, nodes: Nodes, read: Callable[[Any], Any]) -> Any:
        try:
            answer = getattr(self.plugin, method)(pod.spec, nodes)
            if answer is None:
                return None
            column = np.array(answer)
            if column.shape != (len(nodes),):
                raise ValueError(f"{method} must give one value for each of the {len(nodes)} nodes")
            return read(column)
        except Exception as error:
            raise PluginFailed(f"plugin {self.name} failed: {type(error).__name__}: {error}") from error


def _verdicts(column: Any) -> Mask:
    if column.size and column.dtype != bool:
        raise ValueError("filter must give True or False for each node")
    return np.asarray(column, bool)


def _points(column: Any) -> Ints:
    if not ((column >= 0) & (column <= 100)).all():
        raise ValueError("score must give 0 to 100 for each node")
    return np.asarray(column, np.int64)


class PluginFilter(_Adapter):
    @property
    def _reason(self) -> str:
        return str(getattr(self.plugin, "reason", f"node(s) didn't satisfy plugin(s) [{self.name}]"))

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return [Refusal(self.name, self._reason, pod.digest, (ANY_POD_LEFT, ANY_NODE))]

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        nodes = Nodes(context.nodes)

        def passing() -> Mask:
            mask: Mask | None = self._ask("filter", pod, nodes, _verdicts)
            return context.nodes.everywhere if mask is None else mask

        first = passing()
        if not nodes._read_load:
            return fixed(self._reason, first)
        return [Check(self._reason, lambda rows: passing()[rows], Reach.CLUSTER)]


class PluginScorer(_Adapter):
    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        nodes = Nodes(context.nodes)
        first = self._ask("score", pod, nodes, _points)
        if not nodes._read_load:
            return None if first is None else PerNode(first.__getitem__)

        def of(_: Mask) -> Ints:
            points: Ints | None = self._ask("score", pod, nodes, _points)
            return np.zeros(len(nodes), np.int64) if points is None else points

        return Relative(of)


@dataclass(frozen=True)
class Renamed:
    """A scorer under the name that the configuration knows it by."""

    name: str
    scorer: Scorer

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        return self.scorer.score(pod, context)

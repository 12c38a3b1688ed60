"""Nodes as NumPy columns, so that a rule judges all of them at once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from models.records import Node
from models.specs import Requirement, Selector
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD, Load
from scheduler.state.selectors import admits

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
# Some rows of a table, or just one. Indexing a column with them gives an array or a single number.
Rows = slice | int
Numbers = Any
T = TypeVar("T")

ALL = slice(None)
_MOST_CACHED = 1024


class Domains(NamedTuple):
    """A label's values, numbered from 1. A node without the label has 0."""

    codes: NDArray[np.intp]
    numbers: dict[str, int]
    labelled: Mask

    def totals(self, per_node: Ints) -> Ints:
        """The sum over each domain, by number."""
        return np.bincount(self.codes, per_node, len(self.numbers) + 1).astype(np.int64)


class Column:
    """One resource on every node.

    Filters read `free`, which is exact. The other columns are for scores. They hold whole numbers as
    floats, which divide four times as fast, and give the same percentages as integers up to 80 TiB a node.
    """

    def __init__(self, resource: str, nodes: Sequence[Node], loads: Mapping[str, Load]) -> None:
        self.resource = resource
        self.free: Ints = np.array([node.allocatable.get(resource, 0) for node in nodes], np.int64)
        self.allocatable: Floats = self.free.astype(float)
        self.divisor: Floats = np.maximum(self.allocatable, 1)
        self.offered: Mask = self.free > 0
        self.everywhere = bool(self.offered.all())
        self.used: Floats = np.zeros(len(nodes))
        # What is free after the defaults for unstated requests, times 100 to save each score a pass.
        self.scoring_free_100: Floats = 100 * self.allocatable
        # No node has less free, with or without those defaults, so a smaller amount need not be compared.
        self.least_free = self.find_least_free()
        for row, node in enumerate(nodes):
            if node.purchase or node.name in loads:
                self.refresh(row, node, loads.get(node.name, NO_LOAD))

    def refresh(self, row: int, node: Node, load: Load) -> None:
        resource = self.resource
        used = load.used(node, resource) if node.purchase else load.requested.get(resource, 0)
        free = node.allocatable.get(resource, 0) - used
        # However overfull a node is, -1 gives the same verdicts and fits the column.
        self.free[row] = free if free >= 0 else -1
        self.used[row] = used
        scoring_free = free - load.assumed.get(resource, 0)
        self.scoring_free_100[row] = 100 * scoring_free
        if free < self.least_free or scoring_free < self.least_free:
            self.least_free = min(free, scoring_free)

    def find_least_free(self) -> int:
        return min(int(self.free.min()), int(self.scoring_free_100.min()) // 100) if len(self.free) else -1


class _Columns(dict[str, Column]):
    def __init__(self, nodes: Sequence[Node], loads: Mapping[str, Load]) -> None:
        self._nodes, self._loads = nodes, loads

    def __missing__(self, resource: str) -> Column:
        column = self[resource] = Column(resource, self._nodes, self._loads)
        return column


class NodeTable:
    """A view of some nodes. Pods may come and go under it; when a node changes, it is thrown away.

    Columns and masks are built on first use. Callers must not write to them.
    """

    def __init__(self, nodes: Sequence[Node], loads: Mapping[str, Load]) -> None:
        self.nodes = nodes
        self.size = len(nodes)
        self.names = [node.name for node in nodes]
        self.rows = {name: row for row, name in enumerate(self.names)}
        # Each landing (+1) and leaving (-1) since the last commit, for those who keep counts.
        self.moves: list[tuple[int, PodClass, int]] = []
        self.everywhere: Mask = np.ones(self.size, bool)
        self.any_cordoned = any(node.unschedulable for node in nodes)
        self.any_taints = any(node.taints for node in nodes)
        self.any_images = any(node.images for node in nodes)
        self._loads = loads
        self._columns = _Columns(nodes, loads)
        self.column: Callable[[str], Column] = self._columns.__getitem__  # by resource
        self._was_freed = False
        self._cache: dict[Hashable, Any] = {}

    @property
    def built(self) -> tuple[int, int]:
        """How many columns and how many cached values it holds."""
        return len(self._columns), len(self._cache)

    def tighten(self) -> None:
        """Once pods have left, a column's `least_free` may be too low, which is safe but slow."""
        if self._was_freed:
            self._was_freed = False
            for column in self._columns.values():
                column.least_free = column.find_least_free()

    def moved(self, name: str, pod: PodClass, count: int) -> None:
        row = self.rows.get(name)
        if row is not None:
            node, load = self.nodes[row], self._loads.get(name, NO_LOAD)
            for column in self._columns.values():
                column.refresh(row, node, load)
            if count < 0:
                self._was_freed = True
            self.moves.append((row, pod, count))

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something that depends on the nodes alone, and not on their pods."""
        try:
            value: T = self._cache[key]
        except KeyError:
            if len(self._cache) >= _MOST_CACHED:
                self._cache.clear()
            value = self._cache[key] = compute()
        return value

    def group_by(self, values: Sequence[str | None]) -> Domains:
        numbers: dict[str, int] = {}
        codes = [0 if value is None else numbers.setdefault(value, len(numbers) + 1) for value in values]
        array = np.array(codes, np.intp)
        return Domains(array, numbers, array > 0)

    def domains(self, key: str) -> Domains:
        return self.cached(("label", key), lambda: self.group_by([n.labels.get(key) for n in self.nodes]))

    def matching(self, selector: Selector) -> Mask:
        mask = self.everywhere
        for requirement in selector:
            mask = mask & self._meeting(requirement)
        return mask

    def _meeting(self, requirement: Requirement) -> Mask:
        codes, numbers, _ = self.domains(requirement.key)
        if requirement.operator in ("In", "NotIn"):
            # Only the listed values differ from the rest, and a key such as the hostname has thousands.
            by_number = np.full(len(numbers) + 1, admits(requirement, None))
            listed = [numbers[value] for value in requirement.values if value in numbers]
            by_number[listed] = requirement.operator == "In"
        else:
            by_number = np.array([admits(requirement, value) for value in (None, *numbers)])
        return by_number[codes]

"""Nodes as NumPy columns, so that a rule judges all of them at once."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from models.records import Node
from models.specs import PodSpec, Requirement, Selector
from scheduler.state.classes import PodClass
from scheduler.state.load import NO_LOAD, Load
from scheduler.state.selectors import admits

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
# Some rows of a table, or just one. Indexing a column with them gives an array or a single number.
Rows = slice | int
Numbers = Any
Landing = tuple[str, PodClass, int]  # a node, and a class of which a pod lands there (+1) or leaves (-1)
T = TypeVar("T")

ALL = slice(None)
_MOST_CACHED = 1024


class Domains(NamedTuple):
    """A label's values, numbered from 1. A node without the label has 0.

    A value keeps its number after its last node has gone, so no decision may depend on the numbers.
    """

    codes: NDArray[np.intp]
    numbers: dict[str, int]
    labelled: Mask

    def totals(self, per_node: Ints) -> Ints:
        """The sum over each domain, by number."""
        return np.bincount(self.codes, per_node, len(self.numbers) + 1).astype(np.int64)


def _spliced(array: NDArray[Any], row: int, growth: int) -> NDArray[Any]:
    """A copy, with a blank put in at this row (+1) or with the row taken out (-1)."""
    return np.concatenate((array[:row], np.zeros(max(growth, 0), array.dtype), array[row + (growth < 0) :]))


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

    def set(self, row: int, growth: int, node: Node | None, load: Load) -> None:
        self.free, self.allocatable, self.used, self.scoring_free_100 = (
            _spliced(each, row, growth)
            for each in (self.free, self.allocatable, self.used, self.scoring_free_100)
        )
        if node:
            self.allocatable[row] = node.allocatable.get(self.resource, 0)
            self.refresh(row, node, load)
        self.divisor, self.offered = np.maximum(self.allocatable, 1), self.allocatable > 0
        self.everywhere = bool(self.offered.all())
        self.least_free = self.find_least_free()

    def refresh(self, row: int, node: Node, load: Load) -> None:
        resource = self.resource
        used = load.used(node, resource) if node.purchase else load.requested.get(resource, 0)
        free = node.allocatable.get(resource, 0) - used
        # However overfull a node is, -1 gives the same verdicts and fits the column.
        self.free[row] = free if free >= 0 else -1
        self.used[row] = float(used)
        scoring_free = free - load.assumed.get(resource, 0) if load.assumed else free
        self.scoring_free_100[row] = float(100 * scoring_free)
        if free < self.least_free or scoring_free < self.least_free:
            self.least_free = min(free, scoring_free)

    def take_everywhere(self, amount: int, scoring_amount: int) -> None:
        """In new arrays, so that the old ones can be put back."""
        self.free = np.maximum(self.free - amount, -1)
        self.used = self.used + amount
        self.scoring_free_100 = self.scoring_free_100 - 100.0 * scoring_amount
        self.least_free = -1

    def find_least_free(self) -> int:
        return min(int(self.free.min()), int(self.scoring_free_100.min()) // 100) if len(self.free) else -1


class _Columns(dict[str, Column]):
    def __init__(self, nodes: Sequence[Node], loads: Mapping[str, Load]) -> None:
        self._nodes, self._loads = nodes, loads

    def __missing__(self, resource: str) -> Column:
        column = self[resource] = Column(resource, self._nodes, self._loads)
        return column


class NodeTable:
    """A view of some nodes. Pods may come and go under it, but what was read of it ends with `set`.

    Columns and masks are built on first use. Callers must not write to them.
    """

    def __init__(self, nodes: Sequence[Node], loads: Mapping[str, Load]) -> None:
        self.nodes = list(nodes)
        self.size = len(nodes)
        self.names = [node.name for node in nodes]
        self.rows = {name: row for row, name in enumerate(self.names)}
        # Each landing (+1) and leaving (-1) since the last commit, for those who keep counts.
        self.moves: list[tuple[int, PodClass, int]] = []
        self.everywhere: Mask = np.ones(self.size, bool)
        # The few nodes that have these, by name.
        self.cordoned = {node.name: node for node in nodes if node.unschedulable}
        self.closed = {node.name: node for node in nodes if node.purchase and node.is_closed}
        self.tainted = {node.name: node for node in nodes if node.taints}
        self.with_images = {node.name: node for node in nodes if node.images}
        self._loads = loads
        self._columns = _Columns(self.nodes, loads)
        self.column: Callable[[str], Column] = self._columns.__getitem__  # by resource
        self._was_freed = False
        self._domains: dict[str, Domains] = {}
        self._cache: dict[Hashable, Any] = {}

    def set(self, name: str, node: Node | None) -> None:
        """Add, replace or remove a node of a table that is in name order."""
        row, present = bisect_left(self.names, name), name in self.rows
        if node is (self.nodes[row] if present else None):
            return
        self.nodes[row : row + present] = [node] if node else []
        if growth := (node is not None) - present:
            self.names[row : row + present] = [name] if node else []
            self.size += growth
            self.rows.pop(name, None)
            self.rows.update(zip(self.names[row:], range(row, self.size), strict=True))
            self.everywhere = np.ones(self.size, bool)
        for members, field in (
            (self.cordoned, "unschedulable"),
            (self.closed, "is_closed"),
            (self.tainted, "taints"),
            (self.with_images, "images"),
        ):
            members.pop(name, None)
            if node and getattr(node, field):
                members[name] = node
        for column in self._columns.values():
            column.set(row, growth, node, self._loads.get(name, NO_LOAD))
        for key, (codes, numbers, _) in list(self._domains.items()):
            codes = _spliced(codes, row, growth)
            if node:
                value = node.labels.get(key)
                codes[row] = 0 if value is None else numbers.setdefault(value, len(numbers) + 1)
            self._domains[key] = Domains(codes, numbers, codes > 0)
            if len(numbers) > 2 * self.size:
                del self._domains[key]
        self.moves.clear()
        self._cache.clear()

    def tighten(self) -> None:
        """Once pods have left, a column's `least_free` may be too low, which is safe but slow."""
        if self._was_freed:
            self._was_freed = False
            for column in self._columns.values():
                column.least_free = column.find_least_free()

    def moved(self, moves: Sequence[Landing]) -> None:
        touched = {}
        for name, pod, count in moves:
            if (row := self.rows.get(name)) is not None:
                touched[name] = row
                self.moves.append((row, pod, count))
                if count < 0:
                    self._was_freed = True
        for name, row in touched.items():
            node, load = self.nodes[row], self._loads.get(name, NO_LOAD)
            for column in self._columns.values():
                column.refresh(row, node, load)

    @contextmanager
    def supposing(self, spec: PodSpec) -> Iterator[Callable[[], None] | None]:
        """Gives a way to add one such pod to every node, in the columns alone and until the block ends.

        It gives None if some amount is too large for sums of floats to be exact.
        """
        columns, load = list(self._columns.values()), Load()
        load.add(spec, 1)
        saved = [vars(column).copy() for column in columns]

        def add() -> None:
            for column in columns:
                amount = load.requested.get(column.resource, 0)
                column.take_everywhere(amount, amount + load.assumed.get(column.resource, 0))

        is_exact = all(np.abs(each.scoring_free_100).max(initial=0) < 2**52 for each in columns)
        try:
            yield add if is_exact else None
        finally:
            for column, fields in zip(columns, saved, strict=True):
                vars(column).update(fields)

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
        if key not in self._domains:
            if len(self._domains) >= _MOST_CACHED:
                self._domains.clear()
            self._domains[key] = self.group_by([node.labels.get(key) for node in self.nodes])
        return self._domains[key]

    def tells_apart(self, key: str) -> bool:
        """Whether every node has a value of its own for the label."""
        codes = self.domains(key).codes
        return self.cached(("apart", key), lambda: int(np.count_nonzero(np.bincount(codes)[1:])) == self.size)

    def running(self, daemon: str) -> Mask:
        """The bought nodes that are charged for this DaemonSet."""
        runs = (bool(node.purchase and daemon in node.purchase.daemons) for node in self.nodes)
        return self.cached(("daemon", daemon), lambda: np.fromiter(runs, bool, self.size))

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.size, bool)
        mask[[self.rows[name] for name in names if name in self.rows]] = True
        return mask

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

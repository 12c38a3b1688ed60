"""Packs a batch tightly onto the nodes there are. Unlike the other scorers, it sees all the batch's pods."""

from collections import Counter

import numpy as np

from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Relative
from scheduler.state.classes import PodClass
from scheduler.state.table import Floats, Ints, Mask, NodeTable

# Points for stranding little, for a node that is in use anyway, and for free room shaped like the pod.
_UNSTRANDED, _IN_USE, _SHAPE = 600, 200, 199
_COMMON = ("cpu", "memory", "pods", "ephemeral-storage")
_TINY = 1e-300


class Outlook:
    """What the batch asks for, against what the nodes have."""

    def __init__(self, context: PlacementContext) -> None:
        classes = sorted(context.batch, key=lambda pod: pod.digest)
        self._resources = sorted({"pods", *(name for pod in classes for name in pod.spec.requests)})
        self._columns = [context.nodes.column(name) for name in self._resources]
        self._occupants = context.nodes.column("pods").used
        requests = np.array([self.request(pod) for pod in classes])
        free = self.free(np.arange(context.nodes.size))
        supply = np.maximum(free.sum(axis=1), 1)
        # A pod that no node could hold makes no demand on any.
        counts = np.array([context.batch[pod] for pod in classes]) * (requests <= free.max(axis=1)).all(
            axis=1
        )
        demand = counts @ requests
        pressure = demand / supply
        # Amounts are compared as shares of the supply, and count for more where the batch wants more of it.
        self.scale: Floats = pressure / supply

        # The scarce resource is the most contended of those that only some pods use, such as a GPU.
        contended = pressure * np.array([name not in _COMMON for name in self._resources])
        self.scarce = int(contended.argmax()) if contended.any() else None
        self.surplus: set[PodClass] = set()
        self._escort = np.zeros(len(self._resources))
        if self.scarce is not None:
            units = counts * requests[:, self.scarce]
            # If there is not enough for all, the pods that take the most besides each unit go last.
            leanest = np.argsort(
                requests @ self.scale / np.maximum(requests[:, self.scarce], _TINY), kind="stable"
            )
            over = leanest[
                (units[leanest].cumsum() - units[leanest] >= supply[self.scarce]) & (units[leanest] > 0)
            ]
            self.surplus = {classes[position] for position in over}
            units[over] = 0
            self._escort = (counts * (units > 0)) @ requests / units.sum()
        # Nodes with a device free that no pod of the batch uses: a later batch may need the room beside it.
        self.reserved = ~context.nodes.everywhere
        for name in _devices(context.nodes).difference(self._resources):
            self.reserved |= context.nodes.column(name).free > 0
        self._enlisted = self._enlist(free, demand, pressure)

    def request(self, pod: PodClass) -> Floats:
        return np.array(
            [1 if name == "pods" else pod.spec.requests.get(name, 0) for name in self._resources], float
        )

    def free(self, rows: Ints) -> Floats:
        """By resource and node."""
        return np.maximum([column.free[rows] for column in self._columns], 0.0)

    def in_use(self, rows: Ints) -> Mask:
        return self._enlisted[rows] | (self._occupants[rows] > 0)

    def stranded(self, free: Floats) -> Floats:
        """Units of the scarce resource on each node that lack the rest of what an average pod needs."""
        needed = self._escort > 0
        stranded: Floats = free[self.scarce] - (free[needed] / self._escort[needed, None]).min(axis=0)
        return stranded

    def _enlist(self, free: Floats, demand: Floats, pressure: Floats) -> Mask:
        """The nodes in use, and as few empty ones, largest first, as it takes to hold the summed requests."""
        enlisted = (self._occupants > 0) & ~self.reserved
        for resource in np.argsort(-pressure, kind="stable"):
            lacking = demand[resource] - free[resource, enlisted].sum()
            if lacking > 0:
                spare = np.flatnonzero(~enlisted & (free[resource] > 0))
                spare = spare[np.lexsort((-free[resource, spare], self.reserved[spare]))]
                enlisted[spare[: int(np.searchsorted(free[resource, spare].cumsum(), lacking)) + 1]] = True
        return enlisted


def _devices(nodes: NodeTable) -> set[str]:
    """The extended resources that only some nodes have."""

    def compute() -> set[str]:
        holders = Counter(
            name for node in nodes.nodes for name, n in node.allocatable.items() if n and "/" in name
        )
        return {name for name, count in holders.items() if count < nodes.size}

    return nodes.cached("devices", compute)


def _outlook(context: PlacementContext) -> Outlook:
    if BinPack.name not in context.notes:
        context.notes[BinPack.name] = Outlook(context)
    outlook: Outlook = context.notes[BinPack.name]
    return outlook


def hardest_first(pod: PodClass, context: PlacementContext) -> tuple[float, ...]:
    """Pods that need none of the scarce resource, then those that do, each from the largest down."""
    outlook = _outlook(context)
    request = outlook.request(pod)
    needs_scarce = outlook.scarce is not None and request[outlook.scarce] > 0
    return pod in outlook.surplus, needs_scarce, -float(request @ outlook.scale)


class BinPack:
    name = "BinPack"

    def score(self, pod: PodClass, context: PlacementContext) -> Relative:
        outlook = _outlook(context)
        request = outlook.request(pod)
        shape = request * outlook.scale

        def of(feasible: Mask) -> Floats:
            rows = np.flatnonzero(feasible)
            if outlook.scarce is None and not (reserved := outlook.reserved[rows]).all():
                rows = rows[~reserved]
            in_use = outlook.in_use(rows)
            if outlook.scarce is None and in_use.any():
                # No empty node can win, and on a large cluster most are empty.
                rows, in_use = rows[in_use], in_use[in_use]
            free = outlook.free(rows)
            room = free * outlook.scale[:, None]
            likeness = shape @ room / np.maximum(np.sqrt((room * room).sum(axis=0) * (shape @ shape)), _TINY)
            points = _IN_USE * in_use + _SHAPE * _stretched(likeness)
            if outlook.scarce is not None:
                harm = outlook.stranded(free - request[:, None]) - outlook.stranded(free)
                points += _UNSTRANDED * _stretched(-harm)
            scores = np.zeros(len(feasible))
            scores[rows] = 1 + np.floor(points)
            return scores

        return Relative(of)


def _stretched(values: Floats) -> Floats:
    """From 0 for the lowest to 1 for the highest."""
    low, high = values.min(), values.max()
    stretched: Floats = (values - low) / (high - low) if high - low > 1e-9 else np.ones_like(values)
    return stretched

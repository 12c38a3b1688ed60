"""What each node cost an hour, through a period."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, TypeVar

import msgspec
from sqlalchemy import select

from ledger.audit.cost.period import Period, unindexed
from ledger.audit.cost.shares import Stint
from ledger.audit.paging import View
from models.labels import CAPACITY_TYPE, NODE_POOL, ZONE
from models.overlays import NodeOverlay, by_precedence
from models.records import SETTINGS_NAME, Cluster, InstanceType, Node, Purchase
from models.tables import nodes, objects
from models.usual_labels import usual_labels

Kind = TypeVar("Kind", Cluster, InstanceType, NodeOverlay)
# From a node, a catalog, the nodeFee and the overlays: its type, its hourly price, and why it has none.
Quoter = Callable[
    [Node, Mapping[str, InstanceType], float, Iterable[NodeOverlay]], tuple[str | None, float | None, str]
]


@dataclass(slots=True)
class NodeLife:
    """One node's time within the period."""

    stints: list[Stint] = field(default_factory=list)
    awaited_hours: float = 0.0
    unpriced_hours: float = 0.0
    lack: str = ""  # why it last had no price


class _Timeline(Generic[Kind]):
    """What one object was through the period."""

    def __init__(self, kind: type[Kind], period: Period, rows: Iterable[Any]) -> None:
        self._times: list[float] = [0.0]
        self._records: list[Kind | None] = [None]
        for row in rows:
            self._times += period.span(row)
            self._records += msgspec.convert(row.rest | {"name": row.name}, kind), None

    def at(self, time: float) -> Kind | None:
        return self._records[bisect_right(self._times, time) - 1]

    def changes(self, start: float, end: float) -> list[float]:
        return self._times[bisect_right(self._times, start) : bisect_left(self._times, end)]


class _Catalog:
    """The instance types and the nodeFee as they stood, read when first asked for."""

    def __init__(self, view: View, period: Period) -> None:
        self._view, self._period = view, period
        self._timelines: dict[tuple[type, str], Any] = {}

    def timeline(self, kind: type[Kind], name: str) -> _Timeline[Kind]:
        if (kind, name) not in self._timelines:
            self._timelines[kind, name] = _Timeline(kind, self._period, self._rows[kind.__name__, name])
        found: _Timeline[Kind] = self._timelines[kind, name]
        return found

    @cached_property
    def overlays(self) -> list[_Timeline[NodeOverlay]]:
        return [self.timeline(NodeOverlay, name) for kind, name in list(self._rows) if kind == "NodeOverlay"]

    @cached_property
    def _rows(self) -> defaultdict[tuple[str, str], list[Any]]:
        kinds = unindexed(objects.c.kind).in_(("Cluster", "InstanceType", "NodeOverlay"))
        query = select(objects).where(self._period.overlaps(objects), kinds).order_by(objects.c.from_revision)
        found = defaultdict(list)
        for row in self._view.connection.execute(query):
            found[row.kind, row.name].append(row)
        return found


def price_nodes(view: View, period: Period, quote: Quoter) -> dict[str, NodeLife]:
    """The nodes that pass the view's `node` and `instance_type` filters."""
    lives: dict[str, NodeLife] = {}
    catalog = _Catalog(view, period)
    query = (
        select(nodes).where(period.overlaps(nodes)).order_by(unindexed(nodes.c.name), nodes.c.from_revision)
    )
    if view.filters.node is not None:
        query = query.where(unindexed(nodes.c.name) == view.filters.node)
    for row in view.connection.execute(query.execution_options(yield_per=1000)):
        start, end = period.span(row)
        if start == end:
            continue
        node = Node(row.name, row.labels, row.allocatable)
        purchase = msgspec.convert(row.rest.get("purchase"), Purchase | None)
        instance_type = purchase.instance_type if purchase else quote(node, {}, 0, ())[0]
        if view.filters.instance_type not in (None, instance_type):
            continue
        life = lives.setdefault(node.name, NodeLife())
        if purchase is None:
            _estimate(life, node, instance_type or "", start, end, catalog, quote)
        elif purchase.deadline and not purchase.arrived:
            life.awaited_hours += end - start
        else:
            size = node.allocatable, purchase.daemon_requests
            what = purchase.node_pool, instance_type, *_offering(node)
            life.stints.append(Stint(start, end, purchase.price, *size, *what))
    return lives


def _estimate(
    life: NodeLife, node: Node, instance_type: str, start: float, end: float, catalog: _Catalog, quote: Quoter
) -> None:
    listings, settings = (
        catalog.timeline(InstanceType, instance_type),
        catalog.timeline(Cluster, SETTINGS_NAME),
    )
    changes = {start, end, *listings.changes(start, end), *settings.changes(start, end)}
    changes.update(*(each.changes(start, end) for each in catalog.overlays))
    for begin, finish in pairwise(sorted(changes)):
        listed, cluster = listings.at(begin), settings.at(begin)
        overlays = by_precedence(filter(None, (each.at(begin) for each in catalog.overlays)))
        _, price, lack = quote(
            node, {listed.name: listed} if listed else {}, cluster.node_fee if cluster else 0, overlays
        )
        if price is None:
            life.unpriced_hours += finish - begin
            life.lack = lack
        else:
            what = node.labels.get(NODE_POOL), instance_type, *_offering(node)
            life.stints.append(Stint(begin, finish, price, node.allocatable, {}, *what, estimated=True))


def _offering(node: Node) -> tuple[str | None, str]:
    labels = usual_labels(node)
    return labels.get(ZONE), labels[CAPACITY_TYPE]

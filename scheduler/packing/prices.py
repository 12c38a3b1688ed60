"""What the catalog asks for a running node."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from models.batches import Changes, Snapshot
from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from models.machines import EC2NodeClass
from models.overlays import NodeOverlay
from models.records import InstanceType, Node
from models.usual_labels import usual_labels
from scheduler.packing.offers import catalog_price
from scheduler.state import ClusterState
from scheduler.state.index import MARKET_KINDS
from scheduler.state.node_sizes import sized

# A catalog's sizes are estimates, so a little more than a real node has is no cause for alarm.
_SIZE_TOLERANCE = 1.02


class Quote(NamedTuple):
    instance_type: str | None
    price: float | None  # per hour, nodeFee included
    lack: str = ""  # why there is no price


def market_state(changes: Changes) -> ClusterState:
    """A cluster with only those of these objects that say what can be bought."""
    return ClusterState(
        Snapshot(records=tuple(each for each in changes.apply if isinstance(each, MARKET_KINDS)))
    )


def overstated(node: Node, catalog: Mapping[str, InstanceType], own: EC2NodeClass | None) -> str | None:
    """Room that the catalog promises and a real node of the type lacks would pass for a saving."""
    if not (listed := catalog.get(usual_labels(node).get(INSTANCE_TYPE, ""))):
        return None
    listed = sized(listed, own)
    excess = [
        f"{listed.allocatable[resource] / real - 1:.0%} more {resource}"
        for resource in ("cpu", "memory", "pods")
        if (real := node.allocatable.get(resource))
        and listed.allocatable.get(resource, 0) > real * _SIZE_TOLERANCE
    ]
    return (
        f"the catalog gives {listed.name} {' and '.join(excess)} than is allocatable here" if excess else None
    )


def quote(
    node: Node, catalog: Mapping[str, InstanceType], node_fee: float, overlays: Iterable[NodeOverlay] = ()
) -> Quote:
    labels = usual_labels(node)
    if not (name := labels.get(INSTANCE_TYPE)):
        return Quote(None, None, f"it has no {INSTANCE_TYPE} label")
    if name not in catalog:
        return Quote(name, None, f"the catalog has no type {name}")
    if (price := catalog_price(catalog[name], labels, overlays)) is None:
        where = f" in {labels[ZONE]}" if ZONE in labels else ""
        return Quote(name, None, f"the catalog has no {labels[CAPACITY_TYPE]} price for {name}{where}")
    return Quote(name, round(price + node_fee, 9))

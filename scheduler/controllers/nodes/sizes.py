"""Learns a type's real size from the nodes that come smaller than the catalog says."""

from datetime import timedelta

from msgspec.structs import replace

from models.machines import MeasuredSize
from models.records import InstanceType, Node
from models.specs import Resources
from scheduler.controllers.nodes.devices import is_device
from scheduler.framework.cycle import Cycle, RequestState
from scheduler.packing.wording import shortfall_text
from scheduler.state import ClusterState
from scheduler.state.load import NO_LOAD
from scheduler.state.node_pools import expected_type, measured_size, node_pools, size_basis

# One faulty machine must not keep its type from being bought for good. A like node renews the time.
MEASURED_FOR = timedelta(hours=24)
# Machines of one type differ by a little memory. Within this many percent, the smallest counts.
_ALIKE_PERCENT = 1


def listed_above(state: ClusterState, node: Node) -> Resources:
    """The catalog's amounts for a bought node, where it came with less."""
    assert node.purchase is not None
    listed = expected_type(state, node.purchase)
    return {name: listed.allocatable[name] for name in _shortfalls(state, node, listed)} if listed else {}


def _shortfalls(state: ClusterState, node: Node, listed: InstanceType) -> Resources:
    asked = state.index.loads.get(node.name, NO_LOAD).requested
    return {
        name: has
        for name, amount in sorted(listed.allocatable.items())
        if (has := node.allocatable.get(name, 0)) < amount and _is_telling(node, name, amount, asked)
    }


def _is_telling(node: Node, resource: str, listed: int, asked: Resources) -> bool:
    """Whether the node's amount says anything of its type."""
    has = node.allocatable.get(resource, 0)
    if is_device(resource):
        # With none, the plugin has yet to report. One that counts only in the capacity is unhealthy.
        return has > 0 and node.capacity.get(resource, 0) < listed
    # A launcher may leave out what no pod asks for, and the bridge closes a node by giving it no pod slots.
    return has > 0 or (resource != "pods" and asked.get(resource, 0) > 0)


def measure(
    cycle: Cycle, request: RequestState, node: Node, *, only_growth: bool = False
) -> MeasuredSize | None:
    """Record the size of a bought node's type. Gives it if it is smaller than was thought."""
    state, purchase = cycle.state, node.purchase
    assert purchase is not None
    pool, listed = (node_pools(state).get(purchase.node_pool), expected_type(state, purchase))
    if pool is None or listed is None:
        return None
    known = measured_size(state, pool, listed.name)
    thought = known.allocatable if known else {}
    standing = {
        name: amount
        for name, amount in thought.items()
        if 100 * node.allocatable.get(name, 0) <= (100 + _ALIKE_PERCENT) * amount
    }
    if only_growth and not (known and known.node == node.name and standing != thought):
        return None
    short = _shortfalls(state, node, listed)
    if only_growth:
        short = {name: has for name, has in short.items() if name in thought.keys() - standing.keys()}
    amounts = standing | {name: min(has, standing.get(name, has)) for name, has in short.items()}
    until = cycle.now + MEASURED_FOR
    if not amounts:
        if known:
            state.remove("size.forgotten", known, request.id, {"cause": f"node {node.name} is as listed"})
        return None
    if known and amounts == thought:
        # Each change has the waiting pods judged again, so not every node renews it.
        if short.keys() == amounts.keys() and known.until < until - MEASURED_FOR / 2:
            state.put("size.confirmed", replace(known, until=until), request.id)
        return None
    basis = size_basis(state, pool, state.all(InstanceType)[listed.name])
    size = MeasuredSize(f"{pool.name}/{listed.name}", amounts, node.name, basis, until)
    gaps = shortfall_text(listed.allocatable | amounts, listed.allocatable)
    cause = f"{listed.name} is smaller than the catalog says ({gaps})"
    state.put("size.measured", size, request.id, {"cause": cause})
    request.warnings.append(f"Node {node.name}: {cause}, so NodePool {pool.name} now buys it at that size")
    has_shrunk = any(has < thought.get(name, has + 1) for name, has in amounts.items())
    return size if has_shrunk else None


def shrink_awaited(state: ClusterState, size: MeasuredSize, request: str) -> list[Node]:
    """Give the size to the like nodes that are on their way, and return those as they were."""
    if state.settings.readiness != "Reported":
        return []  # their pods count as running
    shrunk = []
    for node in map(state.all(Node).__getitem__, sorted(state.index.planned)):
        if node.purchase and not node.purchase.arrived and size_name(node) == size.name:
            smaller = replace(
                node,
                allocatable=node.allocatable | size.allocatable,
                capacity=node.allocatable | node.capacity,
            )
            state.put(
                "node.resized", smaller, request, {"cause": f"its type was measured on node {size.node}"}
            )
            shrunk.append(node)
    return shrunk


def size_name(node: Node) -> str:
    assert node.purchase is not None
    return f"{node.purchase.node_pool}/{node.purchase.instance_type}"

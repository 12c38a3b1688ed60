"""A node is Ready before its device plugin has reported, and is waited for if its pods need the devices."""

from msgspec.structs import replace

from models.labels import INSTANCE_TYPE, is_providers
from models.records import InstanceType, Node
from scheduler.packing.options import promised
from scheduler.packing.overlays import Overlays
from scheduler.state import ClusterState

_MET_BY_ABSENCE = ("NotIn", "DoesNotExist")


def is_device(resource: str) -> bool:
    """Kubernetes calls these extended resources."""
    return "/" in resource and "kubernetes.io/" not in resource


def expecting_devices(state: ClusterState, planned: Node, node: Node) -> tuple[Node, tuple[str, ...]]:
    """The node that came, and what its pods still wait for.

    While it is starting, it counts as having the devices that its type lists, and the labels that their
    drivers add.
    """
    assert planned.purchase is not None
    listed = state.all(InstanceType).get(node.labels.get(INSTANCE_TYPE, planned.purchase.instance_type))
    sizes = (
        listed.allocatable | Overlays.of(state).added(planned.purchase.node_pool, listed.name)
        if listed
        else {}
    )
    devices = {name: amount for name, amount in sizes.items() if amount and is_device(name)}
    if not (listed and devices):
        return node, ()
    absent = {name: amount for name, amount in devices.items() if not node.allocatable.get(name)}
    labels = {
        key: value
        for key, value in listed.labels.items()
        if key not in node.labels and not is_providers(key) and "kubernetes.io/" not in key
    }
    wanted: set[str] = set()
    for spec in (each.spec for each in promised(planned.name, state)):
        if used := {name for name in devices if spec.requests.get(name)}:
            selectors = (spec.node_selector, *(term.labels for term in spec.node_terms or ()))
            keys = {rule.key for each in selectors for rule in each if rule.operator not in _MET_BY_ABSENCE}
            wanted |= (used & absent.keys()) | (keys & labels.keys())
    if not (wanted or node.planned):
        return node, ()
    expected = replace(
        node,
        planned=True,
        labels=node.labels | labels,
        allocatable=node.allocatable | absent,
        capacity=node.capacity and node.capacity | absent,
    )
    return expected, tuple(sorted(wanted))

"""Karpenter and the storage drivers label a node some time after it has joined."""

import numpy as np
from msgspec.structs import replace

from models.labels import aliases, karpenter_labels
from models.records import Node
from models.specs import Labels
from scheduler.framework.context import PlacementContext
from scheduler.framework.cycle import Cycle
from scheduler.framework.filter_runner import FilterRunner
from scheduler.packing.options import promised
from scheduler.state.node_pools import node_pools
from scheduler.state.table import ALL, NodeTable


def expecting_labels(cycle: Cycle, planned: Node, node: Node) -> tuple[Node, tuple[str, ...]]:
    """The node that came, and the labels that its pods still wait for. While it starts, it has them all."""
    assert planned.purchase is not None
    pool = node_pools(cycle.state).get(planned.purchase.node_pool)
    due = aliases(node.labels) | karpenter_labels(pool.node_class if pool else {})
    absent = {key: value for key, value in due.items() if key not in node.labels}
    wanted = _needed(cycle, planned.name, node, absent) if absent else ()
    if not (wanted or node.planned):
        return node, ()
    return replace(node, planned=True, labels=node.labels | absent), wanted


def _needed(cycle: Cycle, planned: str, node: Node, absent: Labels) -> tuple[str, ...]:
    """Asks the filters about the node with all the labels, with none, and with all but each one."""
    all_but_one = ({key: value for key, value in absent.items() if key != left} for left in absent)
    variants = [
        replace(node, name=f"<{row}>", labels=node.labels | added)
        for row, added in enumerate((absent, {}, *all_but_one))
    ]
    context, refused = PlacementContext(cycle.state, NodeTable(variants, {})), np.zeros(len(variants), bool)
    for pod in promised(planned, cycle.state):
        for check in FilterRunner(pod, context, cycle.profile.of(pod).filters).checks:
            if check.peers is None and (passing := check.passes(ALL))[0]:
                refused |= ~passing
    if not refused[1]:
        return ()
    # Where any of several would do, no single one is missed.
    return tuple(key for key, is_missed in zip(absent, refused[2:], strict=True) if is_missed) or (*absent,)

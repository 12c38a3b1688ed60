"""Taints the nodes that a move empties, and keeps Karpenter off them and off their pods' targets."""

from bridge.actuators.context import Context
from bridge.actuators.holds import holding, lifted, merge_patch
from bridge.actuators.node_claims.index import annotations_of
from bridge.actuators.patching import patch_as_seen
from bridge.actuators.queue import WorkQueue
from bridge.kube.kinds import Object
from models.disruption import Eviction
from models.labels import MOVE_HOLD, MOVING, NODE_POOL
from models.records import Node

_CONCURRENCY = 8
_TAINT = {"key": MOVING, "effect": "NoSchedule"}


def taints_of(node: Object) -> list[Object]:
    return (node.get("spec") or {}).get("taints") or []


def is_tainted(node: Object) -> bool:
    return any(each["key"] == MOVING for each in taints_of(node))


def _untainted(node: Object) -> list[Object]:
    return [each for each in taints_of(node) if each["key"] != MOVING]


def _unmarked(_name: str, node: Object) -> Object:
    """The ledger has closed the node itself, and would take our hold for a user's wish to keep it."""
    if MOVE_HOLD in annotations_of(node):
        annotations = lifted(annotations_of(node), MOVE_HOLD)
        node = node | {"metadata": node["metadata"] | {"annotations": annotations}}
    return node | {"spec": node["spec"] | {"taints": _untainted(node)}} if is_tainted(node) else node


class NodeMarks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue(self._reconcile, _CONCURRENCY)
        self._targets: dict[str, str] = {}  # by eviction, until it is done
        self._awaited: dict[str, set[str]] = {}  # the same, by target
        context.sender.add_rewriter("Node", _unmarked)
        context.cluster.on_change("Node", self._queue.add)
        context.ledger.on_change("Node", self._queue.add)
        context.ledger.on_change("Eviction", self._eviction_changed)

    async def run(self) -> None:
        await self._queue.run()

    def _eviction_changed(self, name: str) -> None:
        if before := self._targets.pop(name, None):
            self._awaited[before].remove(name)
            if not self._awaited[before]:
                del self._awaited[before]
            self._queue.add(before)
        if (
            (eviction := self._context.ledger.get(Eviction, name))
            and eviction.target
            and eviction.phase != "Done"
        ):
            self._targets[name] = eviction.target
            self._awaited.setdefault(eviction.target, set()).add(name)
            self._queue.add(eviction.target)

    async def _reconcile(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        node, record = context.cluster.get("Node", name), context.ledger.get(Node, name)
        if node is None or record is None:
            return  # one that was released stays closed until its machine has ended
        is_emptied = bool(record.purchase and record.purchase.retiring)
        is_held = (is_emptied or name in self._awaited) and NODE_POOL in record.labels
        before = annotations_of(node)
        after = before | holding(before, MOVE_HOLD) if is_held else lifted(before, MOVE_HOLD)
        parts = {}
        if is_tainted(node) != is_emptied:
            parts["spec"] = {"taints": _untainted(node) + [_TAINT] * is_emptied}
        if parts or after != before:
            await patch_as_seen(context.kube, node, merge_patch(before, after), **parts)

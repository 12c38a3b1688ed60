"""Reports a bought node that is about to be reclaimed, or that someone else drains."""

import logging

from bridge.actuators.binding.states import condition_of
from bridge.actuators.context import Context
from bridge.actuators.evictions.marks import taints_of
from bridge.actuators.evictions.rights import acts
from bridge.actuators.node_claims.index import annotations_of
from bridge.actuators.queue import WorkQueue
from bridge.kube.kinds import Object
from models.kinds import OUR_VERSION
from models.labels import RESERVED
from models.records import Node, NodePool, Pod

log = logging.getLogger("podstow.bridge")

_RECLAIMS = ("aws-node-termination-handler/spot-itn", "cloud.google.com/impending-node-termination")
_DRAINS = (
    "aws-node-termination-handler/scheduled-maintenance",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "ToBeDeletedByClusterAutoscaler",
)
_KARPENTERS = "karpenter.sh/disrupted"


def _is_cordoned(node: Object) -> bool:
    """By someone else, since a new node may have a cordon of ours."""
    is_closed = (node.get("spec") or {}).get("unschedulable")
    return bool(is_closed and RESERVED not in annotations_of(node))


def _is_evicted(pod: Object) -> bool:
    """The condition is set before the deletion. A move begun in between would hold room for this pod too."""
    reason = condition_of(pod, "DisruptionTarget").get("reason")
    return reason == "EvictionByEvictionAPI" and "deletionTimestamp" in pod["metadata"]


class Interruptions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue(self._review, 1)
        # A cordon alone is no drain. These nodes have had a pod evicted by someone else under theirs.
        self._evicted_from: set[str] = set()
        self._evicted: set[str] = set()  # pods that are still ending, whose eviction is no news
        context.cluster.on_change("Pod", self._pod_changed)
        context.cluster.on_change("Node", self._node_changed)
        context.ledger.on_change("Node", self._queue.add)
        for kind in ("Cluster", "Bridge"):
            context.ledger.on_change(kind, self._review_all)

    async def run(self) -> None:
        await self._queue.run()

    def _review_all(self, _: str) -> None:
        for name in self._context.ledger.names("Node") if acts(self._context) else ():
            self._queue.add(name)

    def _node_changed(self, name: str) -> None:
        if not _is_cordoned(self._context.cluster.get("Node", name) or {}):
            self._evicted_from.discard(name)
        self._queue.add(name)

    def _pod_changed(self, name: str) -> None:
        context = self._context
        pod, record = context.cluster.get("Pod", name), context.ledger.get(Pod, name)
        if not (pod and _is_evicted(pod)):
            self._evicted.discard(name)
            return
        is_news = name not in self._evicted
        self._evicted.add(name)
        if not (is_news and record and record.node) or record.evicting:
            return
        if _is_cordoned(context.cluster.get("Node", record.node) or {}):
            self._evicted_from.add(record.node)
            self._queue.add(record.node)

    def _drainer(self, node: Object, record: Node) -> str | None:
        assert record.purchase is not None
        keys = [each["key"] for each in taints_of(node)]
        if _KARPENTERS in keys:
            # Karpenter buys for these pods itself, unless the NodePool's limits stop it.
            pool = self._context.ledger.get(NodePool, record.purchase.node_pool)
            is_passive = pool and 0 in map(pool.limits.get, ("cpu", "memory", "nodes"))
            return "Karpenter drains it" if is_passive else None
        if key := next((each for each in _DRAINS if each in keys), None):
            return f"it has the taint {key}"
        is_drained = record.name in self._evicted_from and not (record.keep or record.keep_for)
        return (
            "it is being drained" if _is_cordoned(node) and (is_drained or record.purchase.drained) else None
        )

    async def _review(self, name: str) -> None:
        context = self._context
        await context.sender.in_step()
        node, record = context.cluster.get("Node", name), context.ledger.get(Node, name)
        if not (node and record and (purchase := record.purchase)) or record.planned:
            return
        reclaim = next((each["key"] for each in taints_of(node) if each["key"] in _RECLAIMS), None)
        drainer = self._drainer(node, record)
        if reclaim and acts(context) and (purchase.drained or not purchase.interrupted):
            spec = {"reason": f"it has the taint {reclaim}"}
        elif drainer and acts(context) and not purchase.interrupted:
            spec = {"reason": drainer, "drain": "Begun"}
        elif purchase.drained and not (drainer or reclaim):
            spec = {"reason": "its drain is called off", "drain": "CalledOff"}
        else:
            return
        log.info("Reporting node %s, since %s", name, spec["reason"])
        context.sender.report(
            {"apiVersion": OUR_VERSION, "kind": "Interruption", "metadata": {"name": name}, "spec": spec}
        )
        await context.sender.flush()

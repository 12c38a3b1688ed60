"""What the ledger is told of the Nodes that claims bring."""

import logging
from enum import Enum, auto

from bridge.actuators.binding.states import condition_of
from bridge.actuators.context import Context
from bridge.actuators.holds import lifted
from bridge.actuators.node_claims.index import NodeClaimIndex, annotations_of
from bridge.actuators.node_claims.reserving import unreserved
from bridge.kube.handover import POOL_HASH, before_handover
from bridge.kube.kinds import Object
from models.labels import BOUGHT, DRIFTED, INITIALIZED, KEPT, NODE_POOL, PLANNED_NODE
from models.records import Node

log = logging.getLogger("podstow.bridge")

_UNREGISTERED = "karpenter.sh/unregistered"


class _Standing(Enum):
    ORDINARY = auto()  # the ledger did not buy it, or no longer knows that it did
    BOUGHT = auto()  # it takes its planned node's place, or has
    CLOSED = auto()  # it is starting or ending, and the ledger has it already
    WITHHELD = auto()  # likewise, and the ledger need not hear of it


def is_ending(manifest: Object | None) -> bool:
    return manifest is None or bool(manifest["metadata"].get("deletionTimestamp"))


def is_initialized(node: Object) -> bool:
    return bool(node["metadata"].get("labels", {}).get(INITIALIZED) == "true")


def is_unregistered(node: Object) -> bool:
    return any(each["key"] == _UNREGISTERED for each in node.get("spec", {}).get("taints", ()))


def _has_started(node: Object) -> bool:
    """Earlier it may lack its labels or its GPUs, and the ledger would send its pods away and buy again."""
    return is_initialized(node) and condition_of(node, "Ready").get("status") == "True"


class NodeReports:
    def __init__(self, context: Context, index: NodeClaimIndex) -> None:
        self._cluster, self._ledger, self._sender = context.cluster, context.ledger, context.sender
        self._index = index
        self.forgotten: set[str] = set()  # claims that the ledger neither holds nor is known to have given up
        self._reported: dict[str, tuple[_Standing, bool]] = {}  # and whether it had drifted
        self._told_of_drift: set[str] = set()
        self._sender.add_rewriter("Node", self._rewrite)
        self._cluster.on_change("Node", self._drop_if_gone)

    def review(self, claim: str) -> None:
        """Have its Node sent again, if the ledger should now be told something else."""
        name = self._index.machine(claim)
        node = self._cluster.get("Node", name or "")
        if not (name and node):
            return
        standing, has_drifted = self._standing(name, node), self._has_drifted(name)
        if (standing, has_drifted) != self._reported.get(name):
            self._sender.touch("Node", name)
        if has_drifted and standing is _Standing.BOUGHT and name not in self._told_of_drift:
            self._told_of_drift.add(name)
            log.warning("Node %s has drifted. Podstow replaces it only under consolidation: Act", name)

    def _drop_if_gone(self, name: str) -> None:
        if self._cluster.get("Node", name) is None:
            self._reported.pop(name, None)
            self._told_of_drift.discard(name)

    def _standing(self, name: str, node: Object) -> _Standing:
        out_of_use = _Standing.CLOSED if self._ledger.get(Node, name) else _Standing.WITHHELD
        claim_name = self._index.claim_of(name)
        if claim_name is None:
            # It may be ours all the same: a Node can be seen before its claim has a provider id.
            return out_of_use if is_unregistered(node) else _Standing.ORDINARY
        claim, record = self._index.claim(claim_name), self._index.record(claim_name)
        if is_ending(claim) or is_ending(node):
            return out_of_use
        if record and record.purchase:
            arrives = record.purchase.launch and not record.purchase.arrived and _has_started(node)
            return _Standing.BOUGHT if arrives or record.name == name else out_of_use
        stays = claim_name in self.forgotten or KEPT in annotations_of(claim) or self._index.tenants(name)
        return _Standing.ORDINARY if stays else out_of_use

    def _has_drifted(self, name: str) -> bool:
        """Karpenter also sees drift that the ledger cannot, such as a new image."""
        claim = self._index.claim(self._index.claim_of(name) or "")
        if claim is None or (drifted := condition_of(claim, "Drifted")).get("status") != "True":
            return False
        if drifted.get("reason") != "NodePoolDrifted":
            # The ledger judges requirements itself, and spares a node whose like would replace it.
            return drifted.get("reason") != "RequirementsDrifted"
        # A handover changes the template's expireAfter, which is no cause to replace every node.
        pool = self._cluster.get("NodePool", claim["metadata"].get("labels", {}).get(NODE_POOL, ""))
        # The condition also outlasts the way back by a moment.
        current = (before_handover(pool).get("hash"), annotations_of(pool).get(POOL_HASH)) if pool else ()
        return annotations_of(claim).get(POOL_HASH) not in current

    def _rewrite(self, name: str, node: Object) -> Object | None:
        standing, has_drifted = self._reported[name] = self._standing(name, node), self._has_drifted(name)
        node = unreserved(node)
        if standing is _Standing.WITHHELD:
            return None
        labels, annotations = dict(node["metadata"].get("labels", {})), dict(annotations_of(node))
        # A Node from before the ledger was replaced would take the place of a namesake of its planned node.
        labels.pop(PLANNED_NODE, None)
        if standing is _Standing.BOUGHT:
            record = self._index.record(self._index.claim_of(name) or "")
            assert record is not None
            labels |= {BOUGHT: "true"} | ({PLANNED_NODE: record.name} if record.name != name else {})
            labels |= {DRIFTED: "true"} if has_drifted else {}
        annotations = lifted(annotations)  # a hold is meant for Karpenter alone
        node = node | {"metadata": node["metadata"] | {"labels": labels, "annotations": annotations}}
        if standing is _Standing.CLOSED:
            node["spec"] = node.get("spec", {}) | {"unschedulable": True}
        return node

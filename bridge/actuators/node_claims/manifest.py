"""The NodeClaim for a planned node, and the marks by which it is known again."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

from bridge.actuators.binding.states import condition_of, words_of
from bridge.actuators.holds import holding
from bridge.kube.kinds import Object
from models.labels import (
    ANY_VALUE,
    CAPACITY_TYPE,
    CLAIM,
    CLUSTER,
    HOLD,
    INSTANCE_TYPE,
    NODE_POOL,
    PLANNED_NODE,
    RESERVATION_ID,
    RESERVED,
    ZONE,
    ZONE_ID,
    is_providers,
)
from models.records import Node

KARPENTER = "karpenter.sh/v1"
# Karpenter compares these with the NodePool's to find drift.
_HASHES = ("karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version")


def claim_name(cluster: str, node: Node) -> str:
    """Every ledger counts through the same node names, so a suffix tells one purchase from another."""
    assert node.purchase is not None
    deadline = node.purchase.deadline and node.purchase.deadline.timestamp()
    purchase = f"{cluster} {node.name} {node.purchase.revision} {deadline}"
    return f"{node.name}-{blake2b(purchase.encode(), digest_size=4).hexdigest()}"


def why_no_claim(pool_name: str, pool: Object | None) -> str | None:
    if pool is None:
        return f"NodePool {pool_name} is not in the Kubernetes cluster"
    if pool["metadata"].get("deletionTimestamp"):
        return f"NodePool {pool_name} is being deleted"
    if pool["spec"].get("replicas") is not None:
        return f"NodePool {pool_name} has spec.replicas, so Karpenter would remove a further node"
    if (ready := condition_of(pool, "Ready")).get("status") == "False":
        return f"NodePool {pool_name} is not ready: {words_of(ready)}"
    return None


def claim_manifest(
    cluster: str, node: Node, options: Sequence[str], requests: Mapping[str, int], pool: Mapping[str, Any]
) -> dict[str, Any]:
    assert node.purchase is not None
    template, owner = pool["spec"]["template"], pool["metadata"]
    written, node_class = template.get("metadata", {}), template["spec"]["nodeClassRef"]
    # The type, zone and capacity type are not labels: these would overwrite what the provider launched.
    labels = {
        **written.get("labels", {}),
        **{key: value for key, value in node.purchase.labels.items() if not is_providers(key)},
        NODE_POOL: owner["name"],
        f"{node_class['group']}/{node_class['kind'].lower()}": node_class["name"],
    }
    pinned = labels | {key: node.labels[key] for key in (ZONE, CAPACITY_TYPE) if key in node.labels}
    # Without the node class, nothing tells which id goes with a zone, so only one of the two is named.
    if ZONE not in pinned and node.purchase.labels.get(ZONE_ID, ANY_VALUE) != ANY_VALUE:
        pinned[ZONE_ID] = node.purchase.labels[ZONE_ID]
    if RESERVATION_ID in node.labels and len(options) == 1:  # another type has another reservation
        pinned[RESERVATION_ID] = node.labels[RESERVATION_ID]
    chosen = {INSTANCE_TYPE: list(options)} | {key: [value] for key, value in pinned.items()}
    annotations = {
        **written.get("annotations", {}),
        **{key: value for key, value in owner.get("annotations", {}).items() if key in _HASHES},
        CLAIM: node.purchase.launch,
        CLUSTER: cluster,
    }
    annotations |= holding(annotations, HOLD)
    return {
        "apiVersion": KARPENTER,
        "kind": "NodeClaim",
        "metadata": {
            "name": node.purchase.launch,
            "labels": labels | {PLANNED_NODE: node.name},
            "annotations": annotations,
            "ownerReferences": [
                {
                    "apiVersion": KARPENTER,
                    "kind": "NodePool",
                    "name": owner["name"],
                    "uid": owner["uid"],
                    "blockOwnerDeletion": True,
                }
            ],
        },
        "spec": {
            **template["spec"],
            # Karpenter would count the node as free room despite a startup taint, but not despite this.
            "taints": [*template["spec"].get("taints", ()), {"key": RESERVED, "effect": "NoSchedule"}],
            # Karpenter intersects the requirements on one key, so the pool's own still hold.
            "requirements": [
                *({"key": key, "operator": "In", "values": values} for key, values in chosen.items()),
                *template["spec"].get("requirements", ()),
            ],
            "resources": {
                "requests": {
                    name: f"{amount}m" if name == "cpu" else str(amount)
                    for name, amount in (node.purchase.requests or requests).items()
                    if amount
                }
            },
        },
    }

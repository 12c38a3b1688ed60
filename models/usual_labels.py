"""What a node's labels say that it is, whichever provider wrote them."""

from models.labels import BETA_ZONE, CAPACITY_TYPE, INSTANCE_TYPE, ZONE
from models.records import Node
from models.specs import Labels

_OLD_NAMES = {INSTANCE_TYPE: "beta.kubernetes.io/instance-type", ZONE: BETA_ZONE}
# A spot node that Karpenter did not launch. Priced on demand, it would flatter the saving.
_SPOT_LABELS = {
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
}


def usual_labels(node: Node) -> Labels:
    """Its labels, with the type, zone and capacity type under the names that a catalog uses."""
    found = {key: node.labels[old] for key, old in _OLD_NAMES.items() if old in node.labels}
    return found | {CAPACITY_TYPE: capacity_type_of(node.labels) or "on-demand"} | node.labels


def capacity_type_of(labels: Labels) -> str | None:
    """None for a node that names no instance type either, and so may be in no cloud."""
    if CAPACITY_TYPE in labels:
        return labels[CAPACITY_TYPE]
    if not _SPOT_LABELS.isdisjoint(labels.items()):
        return "spot"
    return "on-demand" if INSTANCE_TYPE in labels else None

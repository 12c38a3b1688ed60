"""Where an unbound pod stands, and the words for it."""

from dataclasses import dataclass
from http import HTTPStatus

from bridge.actuators.context import Context
from bridge.kube.client import KubeError
from bridge.kube.kinds import RESOURCES, Object
from models.disruption import Nomination
from models.gangs import INCOMPLETE, title
from models.records import Node, Pod

# Karpenter and the cluster autoscaler buy a node for every pod that has this reason.
UNSCHEDULABLE = "Unschedulable"
_ERROR = "SchedulerError"
# The packer mostly answers sooner, and then its answer is the only news.
_PACKER_PATIENCE_SECONDS = 5.0
_VOLUME_PATIENCE_SECONDS = 30.0  # a cloud disk is mostly made sooner

pod_path = RESOURCES["Pod"].path


@dataclass(frozen=True, slots=True)
class Notice:
    reason: str  # of the PodScheduled condition
    message: str
    patience_seconds: float = 0.0  # how long the pod must have waited for it to be worth telling
    nominated: str = ""  # the node on which room is held for it


def awaits_us(pod: Object, scheduler_name: str) -> bool:
    """A gated pod does not yet: the API server has written its condition, and would refuse a bind."""
    spec = pod.get("spec", {})
    return (
        not spec.get("nodeName")
        and spec.get("schedulerName") == scheduler_name
        and not spec.get("schedulingGates")
        and not pod["metadata"].get("deletionTimestamp")
    )


def condition_of(manifest: Object, kind: str = "PodScheduled") -> Object:
    conditions = manifest.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each.get("type") == kind), {})


def words_of(condition: Object) -> str:
    """Karpenter often gives the reason as the message too."""
    return ": ".join(dict.fromkeys(filter(None, map(condition.get, ("reason", "message")))))


def record_of(context: Context, name: str, uid: str) -> Pod | None:
    """What the ledger decided for this very pod, and not for an earlier one of its name."""
    record = context.ledger.get(Pod, name)
    return record if record and record.uid == uid and not record.phase else None


def takes_pods(context: Context, name: str) -> bool:
    node = context.ledger.get(Node, name)
    return node is not None and not node.planned and context.cluster.get("Node", name) is not None


def is_refusal(error: KubeError) -> bool:
    """Whether the request surely changed nothing, and sending it again at once would not help."""
    if error.status == HTTPStatus.INTERNAL_SERVER_ERROR:
        return "failed calling webhook" in error.message  # admission comes before the write
    passing = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT)
    return HTTPStatus.BAD_REQUEST <= error.status < 499 and error.status not in passing


def bind_failed(node: str, cause: str) -> Notice:
    return Notice(_ERROR, f"Binding to {node} failed: {cause}")


def bind_in_doubt(node: str) -> Notice:
    return Notice(_ERROR, f"Binding to {node} was not confirmed. Its room is kept, and it is tried again.")


def awaiting_volumes(node: str, claims: list[str]) -> Notice:
    message = f"Waiting for a volume on {node} for {', '.join(claims)}"
    return Notice("WaitingForVolumes", message, _VOLUME_PATIENCE_SECONDS)


def standing(context: Context, name: str, uid: str) -> Notice | None:
    """Why the pod waits. None if it is undecided, or can be bound now."""
    if fault := context.sender.fault("Pod", name, uid):
        return Notice(_ERROR, f"Podstow cannot read this pod: {fault}")
    record = record_of(context, name, uid)
    if record is None:
        return None
    if record.node and takes_pods(context, record.node) and (gang := context.ledger.held_for.get(name)):
        return Notice("WaitingForGang", f"Waiting for the other nodes of its gang, {title(gang)}")
    if record.node is not None:
        return None if takes_pods(context, record.node) else _awaiting_node(context, record.node)
    if record.backoff and record.backoff.until:
        return bind_failed(record.backoff.node, record.backoff.reason)
    waiting = record.waiting
    if waiting is None:
        return None
    if waiting.quota:  # not Unschedulable, or an autoscaler would buy for it
        return Notice("WaitingForQuota", waiting.message)
    if waiting.packing:
        message = f"{waiting.verdict.removesuffix('.')}. Podstow is choosing a node to buy."
        return Notice("WaitingForPacker", message, _PACKER_PATIENCE_SECONDS)
    if waiting.retry and not waiting.reasons:  # an extender failed, which no new node would cure
        return Notice(_ERROR, waiting.message)
    nomination = context.ledger.get(Nomination, name)
    if INCOMPLETE in waiting.reasons:  # no new node would cure that either
        return Notice("WaitingForGang", waiting.message)
    reason = "NoNodeFits" if context.options.node_claims else UNSCHEDULABLE
    return Notice(reason, waiting.message, nominated=nomination.node if nomination else "")


def _awaiting_node(context: Context, name: str) -> Notice:
    node = context.ledger.get(Node, name)
    if node is None or not node.planned or node.purchase is None:
        state = "which is not in the cluster"
    elif node.purchase.arrived:
        state = "which has joined and is starting"
    else:
        state = f"being launched ({node.purchase.instance_type} of NodePool {node.purchase.node_pool})"
    return Notice("WaitingForNode", f"Waiting for node {name}, {state}")

"""Whether a ledger cluster may be joined to this Kubernetes cluster, and the record that ties the two."""

from collections.abc import Iterator
from uuid import uuid4

from bridge.kube.cluster_view import ClusterView
from bridge.kube.kinds import READ, Object
from bridge.service.ledger_view import LedgerView
from models.kinds import OUR_VERSION
from models.records import SETTINGS_NAME, BatchSandbox, Bridge, Node, Pod, Pool

_EXAMPLES = 3


class Mismatch(Exception):
    """Joining would delete another's records, or carry out what was never meant for this cluster."""


def cluster_uid(cluster: ClusterView) -> str:
    """Kubernetes has no id of its own, but this namespace cannot be deleted. Empty until it is made."""
    namespace = cluster.get("Namespace", "kube-system")
    return str(namespace["metadata"]["uid"]) if namespace else ""


def tie(cluster: ClusterView, ledger: LedgerView, scheduler_name: str, observe: bool) -> Bridge:
    """A ledger that is new or was cleared gets a new id."""
    held = ledger.get(Bridge, SETTINGS_NAME)
    ledger_id = (held and held.ledger_id) or uuid4().hex
    # Until the rights are checked, or a restart would end every move and nomination.
    rights = (held.evicts, held.preempts) if held else (False, False)
    return Bridge(SETTINGS_NAME, (scheduler_name,), cluster_uid(cluster), ledger_id, observe, *rights)


def manifest_of(bridge: Bridge) -> Object:
    spec = {
        "schedulerNames": bridge.scheduler_names,
        "clusterUid": bridge.cluster_uid,
        "ledgerId": bridge.ledger_id,
        "observe": bridge.observe,
        "evicts": bridge.evicts,
        "preempts": bridge.preempts,
    }
    return {"apiVersion": OUR_VERSION, "kind": "Bridge", "spec": spec}


def check(wanted: Bridge, cluster: ClusterView, ledger: LedgerView, *, was_joined: bool) -> None:
    """Raises Mismatch. `was_joined` says that this process has already joined this very history."""
    held, fault = ledger.get(Bridge, SETTINGS_NAME), None
    if held is None:
        if not was_joined and (found := _some({*_foreign(cluster, ledger), *_to_carry_out(ledger)})):
            fault = f"holds objects that no bridge sent ({found}), which this one would delete or make real"
    elif held.cluster_uid not in ("", wanted.cluster_uid):
        fault = (
            f"belongs to another Kubernetes cluster: its kube-system namespace has the uid "
            f"{held.cluster_uid}, and this one's has {wanted.cluster_uid}. Check --kubeconfig and --context"
        )
    elif held.cluster_uid and held.observe != wanted.observe and (found := _some(set(_to_carry_out(ledger)))):
        fault = (
            f"was kept by --observe, so what it decided ({found}) was never carried out and may now do harm"
            if held.observe
            else f"is scheduled by a bridge, and --observe would not carry out what it decides ({found})"
        )
    if fault:
        service = ledger.service
        raise Mismatch(
            f"The ledger's cluster {service.cluster} {fault}. Nothing was changed. "
            f"Give --cluster a new name, or discard what this one holds with DELETE {service.path}."
        )


def _foreign(cluster: ClusterView, ledger: LedgerView) -> Iterator[str]:
    """NodePools and their classes are settings, which a user may well send before the bridge starts."""
    for kind in READ.keys() - {"NodePool", "EC2NodeClass", "NodeOverlay"}:
        yield from (f"{kind} {name}" for name in ledger.names(kind) if cluster.get(kind, name) is None)


def _to_carry_out(ledger: LedgerView) -> Iterator[str]:
    """The records for which pods or nodes are made and deleted. A placement is checked until it is bound."""
    yield from (f"{kind.__name__} {name}" for kind in (Pool, BatchSandbox) for name in ledger.all(kind))
    yield from (f"Pod {pod.name}" for pod in ledger.all(Pod).values() if pod.condemned)
    yield from (f"Node {node.name}" for node in ledger.all(Node).values() if node.planned)


def _some(names: set[str]) -> str:
    more = f" and {len(names) - _EXAMPLES} more" if len(names) > _EXAMPLES else ""
    return ", ".join(sorted(names)[:_EXAMPLES]) + more

"""Comparing the ledger with the cluster, so that a fresh start sends only what differs."""

import msgspec
from msgspec.structs import replace

from bridge.kube.kinds import READ, Key, Object
from bridge.service.client import Service
from bridge.service.ledger_view import LedgerView
from models.headroom import CapacityBuffer
from models.machines import EC2NodeClass
from models.overlays import NodeOverlay
from models.records import BatchSandbox, DaemonSet, Node, NodePool, Pod, Pool, Record, Workload

_POD_FIELDS = ("spec", "uid", "bound", "phase", "ready", "evict", "restarts", "ip")
_SANDBOX_FIELDS = (
    *("uid", "replicas", "pool_ref", "template", "labels", "expire_time"),
    *("release", "inherited", "inherited_recycled", "gang", "has_task"),
)


class _Page(msgspec.Struct):
    items: list[Record]
    next: str | None


def came_from_cluster(record: Record) -> bool:
    """Whether the record must go when the cluster has no such object."""
    if isinstance(record, Pod):
        return bool(record.uid) or record.maker is None
    if isinstance(record, Node):
        return record.purchase is None or record.purchase.arrived
    if isinstance(record, Pool | BatchSandbox | NodePool | EC2NodeClass | NodeOverlay | CapacityBuffer):
        return bool(record.uid)  # users also submit these to the service
    return True


def already_holds(held: Record, read: Record) -> bool:
    """Whether the ledger's record is the one read from the cluster, but for what the engine decided."""
    if isinstance(held, Pod) and isinstance(read, Pod):
        return _agree(held, read, _POD_FIELDS) and read.node in (None, held.node)
    if isinstance(held, Node):
        return not held.planned and replace(held, purchase=None) == read
    if isinstance(held, BatchSandbox):
        return _agree(held, read, _SANDBOX_FIELDS)
    return held == read


def is_newly_bound(pod: Object, held: Pod) -> bool:
    """Whether the pod has been bound to the node that the ledger chose, and has yet to start or end."""
    metadata = pod["metadata"]
    return (
        not held.bound
        and held.node is not None
        and (metadata.get("uid"), (pod.get("spec") or {}).get("nodeName")) == (held.uid, held.node)
        and (pod.get("status") or {}).get("phase") == "Pending"
        and not metadata.get("deletionTimestamp")
    )


def _agree(one: Record, other: Record, fields: tuple[str, ...]) -> bool:
    return all(getattr(one, field) == getattr(other, field) for field in fields)


async def held_records(ledger: LedgerView, service: Service) -> dict[Key, Record]:
    """The ledger's records of the watched kinds, with the templates that its view leaves blank."""
    held: dict[Key, Record] = {}
    for kind in READ:
        records = [ledger.get(kind, name) for name in ledger.names(kind)]
        if records and isinstance(records[0], Workload | DaemonSet | Pool | BatchSandbox):
            records = await _with_templates(service, kind)
        held.update(((kind, record.name), record) for record in records)
    return held


async def _with_templates(service: Service, kind: str) -> list[Record]:
    records: list[Record] = []
    query: dict[str, str | int] = {"kind": kind, "templates": "true", "limit": 1000}
    while True:
        page = await service.read(_Page, "objects", query)
        records += page.items
        if page.next is None:
            return records
        query["after"] = page.next

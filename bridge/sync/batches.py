"""Changes for the ledger, in an order that is safe to stop after any batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter

import msgspec

from bridge.kube.kinds import Object
from models.labels import POOL_NAME

MOST_OBJECTS = 10_000
MOST_BYTES = 16 * 2**20

_encode = msgspec.json.Encoder().encode


class Stage(IntEnum):
    """Pods may already wait in the ledger. So what takes room goes before what gives or buys it."""

    RULES = 0
    BOUND_PODS = 1
    NODES = 2
    RELEASES = 3  # deletions, finished pods and reports
    NODE_POOLS = 4
    POOLS = 5  # with their sandboxes and never apart, or a pod that is held would look free
    PENDING_PODS = 6


_STAGES = {
    "Node": Stage.NODES,
    "NodePool": Stage.NODE_POOLS,
    "Pool": Stage.POOLS,
    "BatchSandbox": Stage.POOLS,
}


@dataclass(frozen=True, slots=True)
class Change:
    kind: str
    name: str
    manifest: Object | None  # None deletes
    body: bytes
    order: tuple[Stage, str, int]


def application(kind: str, name: str, manifest: Object, version: str = "") -> Change:
    stage, created = _STAGES.get(kind, Stage.RULES), manifest["metadata"].get("creationTimestamp") or ""
    if kind == "Pod":
        if (manifest.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
            stage = Stage.RELEASES
        elif (manifest.get("spec") or {}).get("nodeName"):
            stage = Stage.BOUND_PODS
        else:
            in_pool = POOL_NAME in (manifest["metadata"].get("labels") or ())
            stage = Stage.POOLS if in_pool else Stage.PENDING_PODS
    # Creation times are whole seconds. Within one, resource versions rise with each write.
    order = stage, created, int(version) if version.isdecimal() else 0
    return Change(kind, name, manifest, _encode(manifest), order)


def deletion(kind: str, name: str) -> Change:
    return Change(kind, name, None, _encode({"kind": kind, "name": name}), (Stage.RELEASES, "", 0))


def report(manifest: Object) -> Change:
    name = manifest.get("metadata", {}).get("name", "")
    return Change(manifest["kind"], name, manifest, _encode(manifest), (Stage.RELEASES, "", 0))


def in_batches(changes: Iterable[Change], most_objects: int = MOST_OBJECTS) -> Iterator[list[Change]]:
    batch: list[Change] = []
    size = 0
    for change in sorted(changes, key=attrgetter("order")):
        is_full = batch and (len(batch) >= most_objects or size + len(change.body) > MOST_BYTES)
        if is_full and _may_part(batch[-1], change):
            yield batch
            batch, size = [], 0
        batch.append(change)
        size += len(change.body)
    if batch:
        yield batch


def halves(batch: list[Change]) -> tuple[list[Change], list[Change]]:
    """Of two changes or more. If pools must part from their sandboxes they go last, to find the pods held."""
    middle = len(batch) // 2
    if cuts := [index for index in range(1, len(batch)) if _may_part(batch[index - 1], batch[index])]:
        middle = min(cuts, key=lambda index: abs(index - middle))
    else:
        batch = sorted(batch, key=lambda change: change.kind == "Pool")
    return batch[:middle], batch[middle:]


def _may_part(one: Change, following: Change) -> bool:
    return not one.order[0] == following.order[0] == Stage.POOLS


def request_body(batch: list[Change]) -> bytes:
    applied = b",".join([each.body for each in batch if each.manifest is not None])
    deleted = b",".join([each.body for each in batch if each.manifest is None])
    return b'{"apply":[%b],"delete":[%b]}' % (applied, deleted)

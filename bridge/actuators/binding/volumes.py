"""Gets a pod's claims bound for its node, which must come before the pod's own bind."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from msgspec.structs import replace

from bridge.actuators.binding.states import is_refusal
from bridge.actuators.context import Context
from bridge.kube.client import MERGE_PATCH, KubeError
from bridge.kube.kinds import RESOURCES, Object
from models.specs import Labels, Named
from models.storage import (
    BOUND_BY_CONTROLLER,
    NO_PROVISIONER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    in_binding_order,
    missing_claim,
)

R = TypeVar("R", bound=Named)

BIND_SECONDS = 600.0  # kube-scheduler's bindTimeoutSeconds


class Unbindable(Exception):
    """The pod cannot have its volumes on this node. The text says why."""


@dataclass(slots=True)
class Progress:
    """Of one attempt to put one pod on one node."""

    deadline: float = field(default_factory=lambda: time.monotonic() + BIND_SECONDS)
    # Claims that were given the node, each with its version from before that, which the view may still show.
    selected: dict[str, str] = field(default_factory=dict)


def claim_names(pod: Object) -> dict[str, bool]:
    """The pod's claims, each with whether it is of an ephemeral volume."""
    metadata, names = pod["metadata"], {}
    for volume in pod["spec"].get("volumes") or ():
        if source := volume.get("persistentVolumeClaim"):
            names[f"{metadata['namespace']}/{source['claimName']}"] = False
        elif "ephemeral" in volume:
            names[f"{metadata['namespace']}/{metadata['name']}-{volume['name']}"] = True
    return names


class VolumeBinder:
    """Each write is guarded by the object's version and is never undone, as in kube-scheduler."""

    def __init__(self, context: Context, wake: Callable[[str], object]) -> None:
        self._context = context
        self._wake = wake
        self._waiting: defaultdict[tuple[str, str], set[str]] = defaultdict(set)  # pods, by what they await
        # Of the objects as the view has them, except that a volume shows our write before the watch does.
        self._records: dict[tuple[str, str], Named | None] = {}
        for kind in (PersistentVolume, PersistentVolumeClaim, StorageClass):
            context.cluster.on_change(kind.__name__, partial(self._changed, kind.__name__))

    async def prepare(self, name: str, pod: Object, node: str, progress: Progress) -> list[str]:
        """The claims that the pod must still wait for. Raises Unbindable, or KubeError if it may pass."""
        labels = (self._context.cluster.get("Node", node) or {}).get("metadata", {}).get("labels") or {}
        claims = [self._usable(claim, pod, ephemeral) for claim, ephemeral in claim_names(pod).items()]
        awaited = in_binding_order(claim for claim in claims if not self._is_bound(claim, name, labels))
        if awaited and time.monotonic() >= progress.deadline:
            raise Unbindable(f"{awaited[0].name} got no volume within {BIND_SECONDS:.0f} s")
        for claim in awaited:
            self._waiting["PersistentVolumeClaim", claim.name].add(name)
        # All are chosen before any is written, so that a pod which cannot have them all ties none down.
        chosen: dict[str, PersistentVolume | None] = {}
        for claim in awaited:
            if not claim.volume and not self._is_being_made(claim, node, progress):
                chosen[claim.name] = self._choose(
                    claim, labels, {each.name for each in chosen.values() if each}
                )
        # The versions are those that the choices rest on, and other pods see the choices at once.
        writes = []
        for claim in awaited:
            if volume := chosen.get(claim.name):
                self._waiting[volume.kind, volume.name].add(name)
                if not volume.claim_uid:
                    writes.append(self._reservation(volume, claim))
            elif claim.name in chosen:
                metadata = {"resourceVersion": self._version(claim), "annotations": {SELECTED_NODE: node}}
                writes.append((claim, {"metadata": metadata}))
        await self._write(writes, progress)
        return [claim.name for claim in awaited]

    def _changed(self, kind: str, name: str) -> None:
        self._records.pop((kind, name), None)
        for pod in sorted(self._waiting.pop((kind, name), ())):
            self._wake(pod)

    def _get(self, kind: type[R], name: str) -> R | None:
        """None also for an object that cannot be read, which the sender reports."""
        key = kind.__name__, name
        if key not in self._records and (manifest := self._context.cluster.get(*key)):
            self._records[key] = _read(manifest)
        record = self._records.get(key)
        return record if isinstance(record, kind) else None

    def _version(self, record: Named) -> str:
        manifest = self._context.cluster.get(record.kind, record.name)
        return manifest["metadata"]["resourceVersion"] if manifest else ""

    def _usable(self, name: str, pod: Object, ephemeral: bool) -> PersistentVolumeClaim:
        claim = self._get(PersistentVolumeClaim, name)
        if claim is None:
            raise Unbindable(missing_claim(name))
        if claim.fault:
            raise Unbindable(claim.fault)
        manifest = self._context.cluster.get(claim.kind, name) or {}
        owners = {
            each["uid"]
            for each in manifest["metadata"].get("ownerReferences") or ()
            if each.get("controller")
        }
        if ephemeral and pod["metadata"]["uid"] not in owners:
            raise Unbindable(f"the claim {name} was not created for this pod")
        return claim

    def _is_bound(self, claim: PersistentVolumeClaim, pod: str, labels: Labels) -> bool:
        if not claim.volume or claim.unconfirmed:
            return False
        if (volume := self._get(PersistentVolume, claim.volume)) is None:
            self._waiting["PersistentVolume", claim.volume].add(pod)  # its watch may be behind the claim's
            return False
        if not volume.reaches(labels):
            raise Unbindable(f"the node does not match the node affinity of the volume {volume.name}")
        return True

    def _is_being_made(self, claim: PersistentVolumeClaim, node: str, progress: Progress) -> bool:
        if claim.selected_node == node:
            progress.selected.setdefault(claim.name, "")
        elif claim.selected_node:
            raise Unbindable(f"the volume of {claim.name} is being made for the node {claim.selected_node}")
        elif claim.name in progress.selected and progress.selected[claim.name] != self._version(claim):
            raise Unbindable(f"the provisioner gave up making the volume of {claim.name} there")
        return claim.name in progress.selected

    def _choose(
        self, claim: PersistentVolumeClaim, labels: Labels, taken: set[str]
    ) -> PersistentVolume | None:
        """None if a volume is to be made."""
        storage_class = self._get(StorageClass, claim.storage_class)
        if storage_class is None or not storage_class.delayed:
            raise Unbindable(f"the claim {claim.name} is unbound, and does not wait for a consumer")
        volumes = (
            self._get(PersistentVolume, name) for name in self._context.cluster.names("PersistentVolume")
        )
        for volume in claim.candidates(filter(None, volumes)):
            if volume.name not in taken and volume.reaches(labels):
                return volume
        if storage_class.provisioner == NO_PROVISIONER:
            raise Unbindable(f"no volume is left there for the claim {claim.name}")
        return None

    def _reservation(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> tuple[Named, Object]:
        namespace, _, name = claim.name.partition("/")
        reference = {"apiVersion": "v1", "kind": claim.kind, "namespace": namespace, "name": name}
        reference |= {"uid": claim.uid, "resourceVersion": self._version(claim)}
        metadata: Object = {"resourceVersion": self._version(volume)}
        if not volume.claim:
            metadata["annotations"] = {BOUND_BY_CONTROLLER: "yes"}
        self._records[volume.kind, volume.name] = replace(volume, claim=claim.name, claim_uid=claim.uid)
        return volume, {"metadata": metadata, "spec": {"claimRef": reference}}

    async def _write(self, writes: list[tuple[Named, Object]], progress: Progress) -> None:
        for position, (record, patch) in enumerate(writes):
            path = RESOURCES[record.kind].path(record.name)
            try:
                await self._context.kube.request("PATCH", path, patch, content_type=MERGE_PATCH)
            except KubeError as error:
                for unwritten, _ in writes[position:]:
                    self._records.pop((unwritten.kind, unwritten.name), None)
                if is_refusal(error) and error.status != HTTPStatus.CONFLICT:
                    raise Unbindable(error.message or str(error)) from None
                raise
            if isinstance(record, PersistentVolumeClaim):
                progress.selected[record.name] = patch["metadata"]["resourceVersion"]


def _read(manifest: Object) -> Named | None:
    # The shapes are slow to import, and a bridge that binds no volume never needs them.
    from models.manifests.kinds import shape_of
    from models.manifests.shapes import Invalid, Notes, validate

    try:
        return validate(shape_of(manifest["kind"]), manifest, Notes()).record()
    except Invalid:
        return None

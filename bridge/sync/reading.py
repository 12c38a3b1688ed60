"""Reading an object as the service will, and what is sent in place of one that it cannot read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bridge.kube.kinds import Object
from models.errors import Problem
from models.labels import ALLOC_STATUS, DO_NOT_DISRUPT, POOL_NAME, SAFE_TO_EVICT
from models.records import Record

if TYPE_CHECKING:
    from models.manifests.pods import PodReader

# The fields of a pod's spec that say how much room it takes.
_ROOM = ("nodeName", "containers", "initContainers", "resources", "overhead", "hostNetwork")


class Reading:
    """It remembers each class of pod that it meets, so it should not be kept for long."""

    def __init__(self) -> None:
        self._pods: PodReader | None = None

    def record(self, kind: str, manifest: Object) -> Record | str:
        """Or else why it cannot be read."""
        # The shapes are slow to import, and a bridge that joins an empty ledger may never need them.
        from models.manifests import kinds, pods, shapes

        try:
            if kind == "Pod":
                self._pods = self._pods or pods.PodReader()
                return self._pods.read(manifest)[0]
            return shapes.validate(kinds.shape_of(kind), manifest, shapes.Notes()).record()
        except shapes.Invalid as error:
            return "; ".join(str(Problem(field=field, message=message)) for field, message in error.faults)

    def fault(self, kind: str, manifest: Object) -> str | None:
        read = self.record(kind, manifest)
        return read if isinstance(read, str) else None

    def stand_in(self, kind: str, manifest: Object) -> Object | None:
        """As much of an object as can be read, if leaving it out would be unsafe."""
        return next((each for each in _reduced(kind, manifest) if not self.fault(kind, each)), None)


def node_of(pod: Object) -> str | None:
    """The node on which a pod takes room."""
    if (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return None
    return (pod.get("spec") or {}).get("nodeName") or None


def closed(node: Object) -> Object:
    """The node with no pod slots. A cordon would not do, since a pod may tolerate that."""
    status = node.get("status") or {}
    return node | {"status": status | {"allocatable": (status.get("allocatable") or {}) | {"pods": "0"}}}


def _reduced(kind: str, manifest: Object) -> Iterator[Object]:
    metadata = manifest["metadata"] | {"annotations": None}
    if kind == "Node":
        written = manifest["metadata"].get("annotations") or {}
        marks = {key: written[key] for key in (DO_NOT_DISRUPT, SAFE_TO_EVICT) if key in written}
        metadata["annotations"] = marks or None
        yield closed(manifest | {"metadata": metadata})
        yield closed({"apiVersion": "v1", "kind": kind, "metadata": metadata})
    elif kind == "BatchSandbox" and ALLOC_STATUS in (manifest["metadata"].get("annotations") or ()):
        # OpenSandbox's own controller gave it pods, which would otherwise look free.
        spec = manifest.get("spec")
        if isinstance(spec, dict):
            yield manifest | {"spec": {key: spec.get(key) for key in ("poolRef", "replicas", "taskTemplate")}}
    elif kind == "Pod" and node_of(manifest):
        # Without its pool's label it is never handed to a sandbox.
        labels = {key: value for key, value in (metadata.get("labels") or {}).items() if key != POOL_NAME}
        # A move would not know the rules that are left out.
        metadata["annotations"] = {DO_NOT_DISRUPT: "true"}
        plain = manifest | {"metadata": metadata | {"labels": labels}}
        yield plain
        yield plain | {"spec": {key: value for key, value in manifest["spec"].items() if key in _ROOM}}

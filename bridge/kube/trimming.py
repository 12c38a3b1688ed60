"""What the bridge keeps of an object, and the part of that which it sends.

The decoder steps over every field that is not listed here, so env values and commands never become objects.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypedDict

import msgspec

from bridge.kube.kinds import RESOURCES, Object
from models.kinds import is_ours
from models.labels import (
    DELETION_COST,
    DO_NOT_DISRUPT,
    HOLD,
    MADE,
    MOVE_HOLD,
    OUR_DELETION_COST,
    POOL_NAME,
    SAFE_TO_EVICT,
    VOLCANO_GROUPS,
    VOLCANO_MINIMUM,
    VOLCANO_TASK,
)
from models.storage import BETA_CLASS, BIND_COMPLETED, DEFAULT_CLASS, IN_TREE, SELECTED_NODE

_MIRROR = "kubernetes.io/config.mirror"
_STORAGE_ANNOTATIONS = (SELECTED_NODE, BIND_COMPLETED, BETA_CLASS, DEFAULT_CLASS)
_GANG_ANNOTATIONS = (*VOLCANO_GROUPS, VOLCANO_TASK, VOLCANO_MINIMUM)
_COSTS = (DELETION_COST, OUR_DELETION_COST)
_DOMAINS = ("karpenter.sh", "opensandbox.io")
# What the service reads or warns of. A test holds these to its shapes, which are slow to import.
POD_FIELDS = (
    "activeDeadlineSeconds "
    "containers initContainers resources overhead runtimeClassName hostNetwork nodeName nodeSelector "
    "affinity tolerations topologySpreadConstraints priority priorityClassName preemptionPolicy "
    "schedulerName schedulingGates volumes resourceClaims workloadRef schedulingGroup"
)
VOLUME_FIELDS = (
    "name persistentVolumeClaim ephemeral awsElasticBlockStore azureDisk cinder gcePersistentDisk iscsi rbd"
)


def _fields(whole: str = "", /, **parts: Any) -> Any:
    """The type of a map of which these fields are kept whole, and those parts by their own types."""
    fields = dict.fromkeys(whole.split(), Any) | {name: part | None for name, part in parts.items()}
    make: Any = TypedDict
    return make("Fields", fields, total=False)


def _each(item: Any) -> Any:
    return list[item]


_METADATA = _fields(
    "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp labels annotations "
    "ownerReferences finalizers"
)
_CONTAINERS = _each(_fields("name image resources ports restartPolicy"))
_POD_SPEC = _fields(
    POD_FIELDS,
    containers=_CONTAINERS,
    initContainers=_CONTAINERS,
    volumes=_each(_fields(VOLUME_FIELDS, ephemeral=_fields())),
)
_CONTAINER_STATUSES = _each(
    _fields("name allocatedResources resources restartCount", state=_fields(waiting=_fields("reason")))
)
_WORKLOAD_SPEC = _fields(
    "selector replicas strategy ordinals parallelism completions suspend",
    template=_fields(metadata=_fields("labels annotations"), spec=_POD_SPEC),
    volumeClaimTemplates=_each(_fields(metadata=_fields("name"))),
)
_STORAGE_TERMS = "storageClassName accessModes volumeMode volumeAttributesClassName"
_WORKLOADS = ("ReplicationController", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet", "Job")
_PARTS: dict[str, dict[str, Any]] = {
    **{kind: {"spec": _WORKLOAD_SPEC} for kind in _WORKLOADS},
    "Job": {
        "spec": _WORKLOAD_SPEC,
        "status": _fields("active succeeded", conditions=_each(_fields("type status"))),
    },
    "Pod": {
        "spec": _POD_SPEC,
        "status": _fields(
            "phase conditions nominatedNodeName resize startTime podIP",
            containerStatuses=_CONTAINER_STATUSES,
            initContainerStatuses=_CONTAINER_STATUSES,
        ),
    },
    "Node": {
        "spec": _fields("taints unschedulable providerID"),
        "status": _fields("allocatable capacity images", conditions=_each(_fields("type status reason"))),
    },
    "EC2NodeClass": {
        "spec": _fields("kubelet blockDeviceMappings instanceStorePolicy amiFamily amiSelectorTerms"),
        "status": _fields("subnets capacityReservations"),
    },
    "PodTemplate": {"template": _fields(metadata=_fields("labels"), spec=_POD_SPEC)},
    "Namespace": {},
    "Service": {"spec": _fields("selector")},
    "PersistentVolume": {
        "spec": _fields(
            f"{_STORAGE_TERMS} nodeAffinity capacity",
            claimRef=_fields("namespace name uid"),
            csi=_fields("driver volumeHandle"),
            **{field: _fields() for field, _, _ in IN_TREE},
        ),
        "status": _fields("phase"),
    },
    "PersistentVolumeClaim": {
        "spec": _fields(f"{_STORAGE_TERMS} volumeName resources selector"),
        "status": _fields("phase"),
    },
    "StorageClass": dict.fromkeys(("provisioner", "volumeBindingMode", "allowedTopologies"), Any),
    "CSINode": {"spec": _fields(drivers=_each(_fields("name allocatable")))},
    "CSIDriver": {"spec": _fields("storageCapacity")},
    "CSIStorageCapacity": dict.fromkeys(
        ("storageClassName", "nodeTopology", "capacity", "maximumVolumeSize"), Any
    ),
    "VolumeAttachment": {"spec": _fields("attacher nodeName", source=_fields("persistentVolumeName"))},
    **{kind: {"spec": Any} for kind in ("LimitRange", "ResourceQuota", "ElasticQuota")},
    "RuntimeClass": dict.fromkeys(("overhead", "scheduling"), Any),
    "PriorityClass": dict.fromkeys(("value", "globalDefault", "preemptionPolicy"), Any),
}
# Real objects are made from a custom kind's template, and its schema may allow anything.
_CUSTOM = {"spec": Any, "status": Any}
_MANAGER = _fields("operation", fieldsV1=_fields("f:metadata"))
_decode_managers = msgspec.json.Decoder(_fields(metadata=_fields(managedFields=_each(_MANAGER)))).decode


@cache
def _decoder(kind: str | None) -> Callable[[bytes | msgspec.Raw], Object]:
    parts = _PARTS.get(kind, _CUSTOM) if kind else {}
    return msgspec.json.Decoder(_fields(metadata=_METADATA, **parts)).decode


def decode(kind: str, raw: bytes | msgspec.Raw) -> Object:
    try:
        manifest = _decoder(kind)(raw)
    except msgspec.ValidationError:
        manifest = _decoder(None)(raw)  # it is then reported, as an object that lacks its spec
    manifest["apiVersion"], manifest["kind"] = RESOURCES[kind].api_version, kind
    _drop_annotations(manifest["metadata"])
    if kind == "Node":
        _drop_shared_holds(manifest["metadata"].get("annotations") or {}, raw)
    if not isinstance(spec := manifest.get("spec"), dict):
        return manifest
    if kind == "Pod":
        _drop_volumes(spec)
    elif kind in _WORKLOADS and (template := spec.get("template")):
        _drop_annotations(template.get("metadata") or {})
        _drop_volumes(template.get("spec") or {})
    elif kind == "BatchSandbox":
        if spec.get("taskTemplate") is not None:
            spec["taskTemplate"] = {}  # it is fetched when it is run
        spec.pop("shardTaskPatches", None)
        if spec.get("shardPatches"):
            spec["shardPatches"] = [{}]  # enough for the warning
    return manifest


def _drop_annotations(metadata: Object) -> None:
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {
            key: value
            for key, value in annotations.items()
            if key in (_MIRROR, *_STORAGE_ANNOTATIONS, SAFE_TO_EVICT, DELETION_COST, *_GANG_ANNOTATIONS)
            or key.partition("/")[0].endswith(_DOMAINS)
            or is_ours(key)
        }


def _drop_shared_holds(annotations: dict[str, str], raw: bytes | msgspec.Raw) -> None:
    """While a user applies the same mark beside our hold, it is theirs. Only a server-side apply shows."""
    if holds := [key for key in (HOLD, MOVE_HOLD) if key in annotations]:
        for manager in _decode_managers(raw)["metadata"].get("managedFields") or ():
            owned = manager.get("fieldsV1", {}).get("f:metadata", {}).get("f:annotations", {})
            if manager.get("operation") == "Apply" and f"f:{DO_NOT_DISRUPT}" in owned:
                for key in holds:
                    annotations.pop(key, None)


def _drop_volumes(pod_spec: Object) -> None:
    """Those of which only a name is left. A token's has a random one, which sets like pods apart."""
    if volumes := [each for each in pod_spec.pop("volumes", None) or () if len(each) > 1]:
        pod_spec["volumes"] = volumes


def sendable(kind: str, manifest: Object) -> Object:
    """Without what only the bridge reads, so that a change to that alone, like a heartbeat, is no change."""
    metadata = dict(manifest["metadata"])
    for key in ("resourceVersion", "generation", "finalizers"):
        metadata.pop(key, None)
    if (annotations := metadata.pop("annotations", None)) and (
        read := {key: value for key, value in annotations.items() if key not in _COSTS}
    ):
        metadata["annotations"] = read
    sent = manifest | {"metadata": metadata}
    if status := sent.pop("status", None):
        if kind == "Pod":
            labels = metadata.get("labels") or ()
            sent["status"] = _pod_status(status, in_pool=POOL_NAME in labels)
            if POOL_NAME not in labels and MADE not in labels:  # no sandbox can hold it
                sent["status"].pop("podIP", None)
            # It ranks victims. Unless a timed mark counts from it, it is not worth a report of its own.
            if status.get("phase") != "Running" and DO_NOT_DISRUPT not in (annotations or ()):
                sent["status"].pop("startTime", None)
        elif kind in ("Node", "Job", "EC2NodeClass", "PersistentVolume", "PersistentVolumeClaim"):
            sent["status"] = status | {"conditions": None} if kind == "Node" else status
    return sent


def _pod_status(status: Object, *, in_pool: bool) -> Object:
    sent = dict(status)
    if conditions := [
        {key: each.get(key) for key in ("type", "status", "reason")}
        for each in sent.pop("conditions", None) or ()
        if each.get("type") in ("Ready", "PodResizePending") and each.get("status") == "True"
    ]:
        sent["conditions"] = conditions
    unsent = {"state": None} if in_pool else {"state": None, "restartCount": None}
    for key in ("containerStatuses", "initContainerStatuses"):
        if sent.get(key):
            sent[key] = [each | unsent for each in sent[key]]
    return sent

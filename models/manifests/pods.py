"""Pods. A request may hold very many of few classes, so what they share is validated once."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal, NotRequired

import msgspec
from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from models.addresses import is_ip, named_ports
from models.kinds import is_ours
from models.labels import (
    DO_NOT_DISRUPT,
    POOL_EVICT,
    POOL_NAME,
    POOL_REVISION,
    SAFE_TO_EVICT,
    VOLCANO_GROUPS,
    VOLCANO_TASK,
)
from models.manifests.containers import Container
from models.manifests.fields import Name, Text
from models.manifests.metadata import PodMetadata
from models.manifests.pod_classes import ClassReader, Raw, Stage
from models.manifests.pod_specs import PodBody
from models.manifests.shapes import Invalid, faults_of
from models.moments import instant
from models.records import Pod
from models.specs import PodSpec, digest

_MIRROR = "kubernetes.io/config.mirror"
_OTHERS_READ = (DO_NOT_DISRUPT, SAFE_TO_EVICT, *VOLCANO_GROUPS, VOLCANO_TASK)


class _OwnMetadata(TypedDict):
    name: Name
    uid: NotRequired[Text | None]


class _OwnSpec(TypedDict, total=False):
    nodeName: Text | None


class _Condition(TypedDict, total=False):
    type: str | None
    status: Any
    reason: str | None


class _OwnStatus(TypedDict, total=False):
    phase: Literal["Pending", "Running", "Succeeded", "Failed", "Unknown", ""] | None
    conditions: list[_Condition] | None
    nominatedNodeName: Text | None


class _OwnFields(TypedDict):
    """What differs between pods of one class."""

    metadata: _OwnMetadata
    spec: _OwnSpec
    status: NotRequired[_OwnStatus | None]


@cache
def _own_fields() -> Callable[[object], _OwnFields]:
    return TypeAdapter(_OwnFields).validator.validate_python


class PodReader:
    """Reads the pods of one request."""

    def __init__(self) -> None:
        self.specs: dict[str, PodSpec] = {}
        self._classes = ClassReader()

    def read(self, raw: Raw) -> tuple[Pod, list[str]]:
        """The record and its warnings. Raises Invalid."""
        try:
            own = _own_fields()(raw)
        except ValidationError as error:
            raise Invalid(*faults_of(error)) from None
        name, node = own["metadata"]["name"], own["spec"].get("nodeName") or None
        phase, conditions = None, []
        shared = _shared_part(raw)
        if status := own.get("status"):
            phase, conditions = status.get("phase"), status.get("conditions") or []
            if node:
                shared["status"] = _resize_part(raw["status"], conditions)
        metadata, uid = raw["metadata"], own["metadata"].get("uid") or ""
        # Each shows that an API server has had the pod, and a tool that tidies a dump may leave any out.
        admitted = bool(uid or node or phase or metadata.get("creationTimestamp"))
        alike = self._classes.read(shared, Stage(admitted, bool(metadata.get("deletionTimestamp"))))
        spec, spec_digest = alike.spec, alike.digest
        if alike.ephemeral_volumes:
            spec = replace(
                spec, claims=(*spec.claims, *(f"{name}-{each}" for each in alike.ephemeral_volumes))
            )
            spec_digest = digest(spec)
        self.specs[spec_digest] = spec
        pod = Pod(
            name=f"{spec.namespace}/{name}",
            spec=spec_digest,
            uid=uid,
            admitted=admitted and not (uid or node),
            node=node,
            bound=node is not None,
            phase=phase if phase in ("Succeeded", "Failed") else None,
            ready=phase == "Running" and any(map(_says_ready, conditions)),
        )
        if status and raw["status"].get("startTime"):
            pod = replace(pod, started=_time(raw, "status", "startTime"))
        if status and (nominated := status.get("nominatedNodeName")) and not node and not pod.phase:
            pod = replace(pod, nominated=nominated)
        in_pool, warnings = spec.labels.get(POOL_NAME), alike.warnings
        if status and (ip := raw["status"].get("podIP")):
            if is_ip(ip):
                pod = replace(pod, ip=ip)
            elif in_pool:
                warnings = [*warnings, "status.podIP is not an IP address, so the pod's endpoint has none"]
        return _in_pool(pod, spec, raw) if in_pool else pod, warnings


def _says_ready(condition: _Condition) -> bool:
    return condition.get("type") == "Ready" and condition.get("status") in ("True", True)


def _time(raw: Raw, part: str, field: str) -> datetime | None:
    try:
        return instant(written) if (written := raw[part].get(field)) else None
    except ValueError as error:
        raise Invalid((f"{part}.{field}", str(error))) from None


def _in_pool(pod: Pod, spec: PodSpec, raw: Raw) -> Pod:
    return replace(
        pod,
        created=_time(raw, "metadata", "creationTimestamp"),
        pool=f"{spec.namespace}/{spec.labels[POOL_NAME]}",
        pool_revision=spec.labels.get(POOL_REVISION) or None,
        evict=POOL_EVICT in spec.labels,
        restarts=_restarts(raw.get("status") or {}),
        ports=named_ports(raw["spec"]),
    )


class _Restarts(msgspec.Struct, rename="camel"):
    restart_count: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] | None = None


def _restarts(status: Raw) -> tuple[int, ...]:
    try:
        containers = msgspec.convert(status.get("containerStatuses") or [], list[_Restarts])
    except (msgspec.ValidationError, UnicodeEncodeError):
        raise Invalid(
            ("status.containerStatuses", "must list containers, each with a whole restartCount")
        ) from None
    return tuple(each.restart_count or 0 for each in containers)


def _without(part: Any, unread: frozenset[str]) -> Any:
    if not isinstance(part, dict):
        return part
    kept = part.copy()
    for key in part:
        if key in unread:
            del kept[key]
    return kept


def _shared_part(raw: Raw) -> Raw:
    """The manifest without what sets it apart from its siblings. Every field left keeps its path."""
    metadata = _without(raw["metadata"], PodMetadata.unread)
    if isinstance(annotations := metadata.get("annotations"), dict):
        metadata["annotations"] = {
            key: value for key, value in annotations.items() if key in _OTHERS_READ or is_ours(key)
        }
        if _MIRROR in annotations and (node := raw["spec"].get("nodeName")):
            # A static pod. Older kubelets, and tools that tidy a dump, leave out its owner.
            owners = metadata.get("ownerReferences") or []
            if isinstance(owners, list):
                metadata["ownerReferences"] = [*owners, {"kind": "Node", "name": node, "controller": True}]
    spec = _without(raw["spec"], PodBody.unread)
    spec.pop("nodeName", None)
    if isinstance(volumes := spec.get("volumes"), list):
        # The API server gives each pod a token volume, and mounts of it, under a random name.
        spec["volumes"] = [{} if isinstance(each, dict) and "projected" in each else each for each in volumes]
        for key in ("containers", "initContainers"):
            if isinstance(spec.get(key), list):
                spec[key] = [_without(each, Container.unread) for each in spec[key]]
    return {**raw, "metadata": metadata, "spec": spec, "status": None}


def _resize_part(status: Raw, conditions: list[_Condition]) -> Raw:
    part: Raw = {
        "infeasible": status.get("resize") == "Infeasible"
        or any(
            each.get("type") == "PodResizePending" and each.get("reason") == "Infeasible"
            for each in conditions
        )
    }
    for key in ("containerStatuses", "initContainerStatuses"):
        part[key] = status.get(key)
        if isinstance(part[key], list):
            part[key] = [
                {field: each.get(field) for field in ("name", "allocatedResources", "resources")}
                if isinstance(each, dict)
                else each
                for each in part[key]
            ]
    return part

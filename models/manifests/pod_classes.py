"""What pods of one class share. Classes that differ only in labels and size are a family."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from models.manifests.containers import Resize, ResourceRequirements
from models.manifests.metadata import PodLabels, PodMetadata
from models.manifests.pod_specs import PodBody
from models.manifests.shapes import Invalid, Notes, Shape, names, validate
from models.specs import PodSpec, digest

Raw = dict[str, Any]

# Each keeps a validated manifest, which takes several kilobytes.
_MOST_FAMILIES = 1024


class Stage(msgspec.Struct, frozen=True):
    admitted: bool
    terminating: bool


class _SharedFields(Shape):
    unread = names("apiVersion kind")
    metadata: PodMetadata
    spec: PodBody
    status: Resize | None = None


class _Particulars(Shape):
    """What differs between the classes of one family."""

    labels: PodLabels
    resources: tuple[ResourceRequirements | None, ...]  # of each app container


@dataclass(slots=True)
class ReadClass:
    spec: PodSpec
    digest: str
    ephemeral_volumes: list[str]
    warnings: list[str]


class ClassReader:
    """Validates a class once, and of a family's later classes only what sets them apart."""

    def __init__(self) -> None:
        self._classes: dict[tuple[bytes, Stage], ReadClass] = {}
        self._families: dict[tuple[bytes, Stage], tuple[_SharedFields, ReadClass]] = {}
        self._encode = msgspec.msgpack.Encoder().encode

    def read(self, shared: Raw, stage: Stage) -> ReadClass:
        """Its metadata and spec must be maps. Raises Invalid."""
        try:
            key = self._encode(shared), stage
        except (TypeError, ValueError, OverflowError, RecursionError):
            # Validation refuses the odd value if it is in a field that we read.
            return _read_whole(shared, stage)[1]
        if (alike := self._classes.get(key)) is None:
            alike = self._classes[key] = self._read_new(shared, stage)
        return alike

    def _read_new(self, shared: Raw, stage: Stage) -> ReadClass:
        if not (parts := _split(shared)):
            return _read_whole(shared, stage)[1]
        common, particulars = parts
        key = self._encode(common), stage
        if (family := self._families.get(key)) and (relative := _read_relative(*family, particulars, stage)):
            return relative
        fields, alike = _read_whole(shared, stage)
        # A warning may be about the labels or the size, and so not hold for the rest of the family.
        if not alike.warnings:
            if len(self._families) >= _MOST_FAMILIES:
                self._families.clear()
            self._families[key] = fields, alike
        return alike


def _split(shared: Raw) -> tuple[Raw, Raw] | None:
    """What its family has in common, and its particulars. None if the containers are malformed."""
    metadata, spec = shared["metadata"], shared["spec"]
    containers = spec.get("containers")
    if not isinstance(containers, list):
        return None
    bare, resources = [], []
    for container in containers:
        if not isinstance(container, dict):
            return None
        bare.append(container | {"resources": None})
        resources.append(container.get("resources"))
    common = shared | {"metadata": metadata | {"labels": None}, "spec": spec | {"containers": bare}}
    return common, {"labels": metadata.get("labels"), "resources": resources}


def _read_whole(shared: Raw, stage: Stage) -> tuple[_SharedFields, ReadClass]:
    notes = Notes()
    fields = validate(_SharedFields, shared, notes)
    spec = fields.spec.pod_spec(
        "spec", fields.metadata.namespace or "default", fields.metadata, fields.status, stage.admitted
    )
    if (controller := fields.metadata.controller) or stage.terminating:
        spec = replace(spec, controller=controller, terminating=stage.terminating)
    return fields, ReadClass(spec, digest(spec), fields.spec.ephemeral_volumes, notes.warnings)


def _read_relative(
    fields: _SharedFields, first: ReadClass, particulars: Raw, stage: Stage
) -> ReadClass | None:
    """None if there is a fault or a warning, since only reading the whole gives its field's path."""
    notes = Notes()
    try:
        own = validate(_Particulars, particulars, notes)
        size = fields.spec.size("spec", own.resources, fields.status, stage.admitted)
    except Invalid:
        return None
    if notes.warnings:
        return None
    spec = replace(first.spec, labels=own.labels, **size)
    return ReadClass(spec, digest(spec), first.ephemeral_volumes, first.warnings)

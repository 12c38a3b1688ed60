"""What every manifest has: metadata, and the placement groups that a pod's annotations name."""

import re
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from models.gangs import GangRule
from models.kinds import OUR_GROUP, is_ours
from models.labels import (
    ADOPT,
    ALL_OR_NOTHING,
    CLAIM,
    CLUSTER,
    DO_NOT_DISRUPT,
    FAIL_FAST,
    HANDOVER,
    HOLD,
    KEPT,
    MOVE_HOLD,
    OUR_DELETION_COST,
    PREEMPTIBLE,
    RESERVATION_COUNTS,
    RESERVED,
    SAFE_TO_EVICT,
    SAME,
    TASKS,
    VOLCANO_GROUPS,
    VOLCANO_MINIMUM,
    VOLCANO_TASK,
    WARM_GOAL,
)
from models.manifests.fields import (
    FieldError,
    Flag,
    Instant,
    LabelMap,
    Name,
    NamespaceName,
    Text,
    duration,
    is_key,
    is_object_name,
)
from models.manifests.shapes import Notes, Shape, names
from models.records import Record
from models.specs import Groups
from models.spelling import hint, meant

_RELATIONS = {
    "podstow.io/group": "member",
    "podstow.io/exclude": "exclude",
    "podstow.io/require": "require",
    "podstow.io/avoid": "avoid",
    "podstow.io/prefer": "prefer",
}
_CAP = "podstow.io/max-per-node"
_GROUP_KEYS = (*_RELATIONS, _CAP)
GANG_KEYS = (ALL_OR_NOTHING, SAME)
_CLAIM_KEYS = (CLAIM, CLUSTER, HOLD, KEPT, MOVE_HOLD, OUR_DELETION_COST)
_POOL_KEYS = (ADOPT, HANDOVER, WARM_GOAL)
_MISPLACED_GOAL = f"{WARM_GOAL} is read only on a Pool, in its own metadata"
_TRUTHS = {"true": True, "false": False}
_GROUP_NAME = re.compile(r"[\w.:/-]{1,253}")


def _our_annotations(annotations: dict[str, Any]) -> dict[str, Any]:
    unread = (
        *(*_CLAIM_KEYS, *_POOL_KEYS, *GANG_KEYS),
        *(FAIL_FAST, PREEMPTIBLE, RESERVATION_COUNTS, RESERVED, TASKS),
    )
    ours = {key: value for key, value in annotations.items() if is_ours(key) and key not in unread}
    known = (*_GROUP_KEYS, *GANG_KEYS, WARM_GOAL)
    for key in ours:
        if key not in _GROUP_KEYS and (key.lower().startswith(f"{OUR_GROUP}/") or meant(key, known)):
            raise FieldError(key, f"is not an annotation that we know; {hint(key, known)}")
    return {key: value for key, value in ours.items() if key in _GROUP_KEYS}


def _group_names(key: str, value: object) -> tuple[str, ...]:
    if isinstance(value, str | None):
        listed = [name for part in (value or "").split(",") if (name := part.strip())]
        if all(map(_GROUP_NAME.fullmatch, listed)):
            return tuple(dict.fromkeys(listed))
    raise FieldError(
        key, "must be group names with commas between: up to 253 letters, digits and _ . : / - each"
    )


def _groups(annotations: dict[str, Any]) -> Groups | None:
    ours = _our_annotations(annotations)
    lists = {field: _group_names(key, ours.get(key)) for key, field in _RELATIONS.items()}
    cap = None
    if _CAP in ours:
        written = ours[_CAP]
        if isinstance(written, str) and re.fullmatch(r"[0-9]{1,9}", written.strip()):
            written = int(written)
        if type(written) is not int or not 1 <= written < 10**9:
            raise FieldError(_CAP, "must be a whole number, 1 or more")
        if not lists["member"]:
            raise FieldError(_CAP, "caps the pod's own groups, so it needs podstow.io/group")
        cap = written
    return Groups(**lists, max_per_node=cap) if any(lists.values()) else None


class Owner(Shape):
    unread = names("apiVersion uid blockOwnerDeletion")
    kind: Text
    name: Text
    controller: Flag = False


class _CommonMetadata(Shape):
    unread = names(
        "name generateName uid resourceVersion generation selfLink creationTimestamp deletionTimestamp "
        "deletionGracePeriodSeconds finalizers managedFields"
    )
    namespace: NamespaceName = ""
    labels: LabelMap
    owner_references: tuple[Owner, ...] = ()

    @property
    def controller(self) -> str:
        for owner in self.owner_references:
            if owner.controller:
                return f"{owner.kind}/{owner.name}"
        return ""


def do_not_disrupt(annotations: dict[str, Any], info: ValidationInfo) -> bool | timedelta | None:
    """A value that cannot be read protects the object, since an eviction cannot be taken back."""
    evictable = _TRUTHS.get(str(annotations.get(SAFE_TO_EVICT)).strip().lower())
    if evictable is False or (written := annotations.get(DO_NOT_DISRUPT)) is None:
        return None if evictable is None else not evictable
    if (truth := _TRUTHS.get(text := str(written).strip().lower())) is not None:
        return truth
    try:
        return duration(text) or False
    except ValueError:
        if isinstance(info.context, Notes):
            info.context.warnings.append(
                f"{DO_NOT_DISRUPT} is not true, false or a duration, so it counts as true"
            )
        return True


def _read_annotations(annotations: object, info: ValidationInfo) -> dict[str, Any]:
    if not isinstance(annotations, dict):
        raise ValueError("must be a map")
    if isinstance(info.context, Notes):
        info.context.warnings += [
            f"{key} is not read on a pod or a pod template; it belongs in the workload's own annotations"
            for key in GANG_KEYS
            if key in annotations
        ]
        if WARM_GOAL in annotations:
            info.context.warnings.append(_MISPLACED_GOAL)
    group = _name_in(annotations, VOLCANO_GROUPS[0]) or _name_in(annotations, VOLCANO_GROUPS[1])
    return {
        "groups": _groups(annotations),
        "do_not_disrupt": do_not_disrupt(annotations, info),
        "pod_group": group and f"VolcanoPodGroup.{group}",
        "task": _name_in(annotations, VOLCANO_TASK),
    }


def _name_in(annotations: dict[str, Any], key: str) -> str:
    if (name := annotations.get(key) or "") and not (isinstance(name, str) and is_object_name(name)):
        raise FieldError(key, "must be a name of letters, digits, '-', '_' and '.'")
    return name


def _gang_rule(annotations: dict[str, Any]) -> GangRule | None:
    def text(key: str) -> str:
        return "" if annotations.get(key) is None else str(annotations[key]).strip()

    same, minimum = text(SAME), text(VOLCANO_MINIMUM)
    if (whole := _TRUTHS.get(text(ALL_OR_NOTHING).lower() or "false")) is None:
        raise FieldError(ALL_OR_NOTHING, 'must be "true" or "false"')
    if same and not (isinstance(annotations[SAME], str) and is_key(same)):
        raise FieldError(SAME, "must be the key of one node label, such as topology.kubernetes.io/zone")
    if not re.fullmatch(r"[0-9]{0,9}", minimum):
        raise FieldError(VOLCANO_MINIMUM, "must be a whole number")
    rule = GangRule(None if whole else max(1, int(minimum or 1)), same)
    return rule if rule.binds else None


def _groups_are_not_labels(labels: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    if isinstance(info.context, Notes) and not labels.keys().isdisjoint(_GROUP_KEYS):
        info.context.warnings.append("podstow.io group keys are not read in labels; they are annotations")
    return labels


PodLabels = Annotated[LabelMap, AfterValidator(_groups_are_not_labels)]


class PodMetadata(_CommonMetadata):
    """Of a pod or a pod template."""

    labels: PodLabels
    # What they state, under the names of a PodSpec's fields.
    annotations: Annotated[dict[str, Any], PlainValidator(_read_annotations), Field(default_factory=dict)]


class Metadata(_CommonMetadata):
    """Of any object but a pod."""

    name: Name
    uid: Text = ""
    annotations: Annotated[dict[str, Any], Field(default_factory=dict)]
    creation_timestamp: Instant | None = None

    @field_validator("annotations")
    @classmethod
    def _groups_are_for_pods(cls, annotations: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        for key in _our_annotations(annotations):
            if isinstance(info.context, Notes):
                info.context.warnings.append(
                    f"metadata.annotations.{key} is not read here; it belongs on a pod or a pod template"
                )
        _gang_rule(annotations)
        return annotations

    @property
    def gang(self) -> GangRule | None:
        return _gang_rule(self.annotations)

    @property
    def same(self) -> str:
        return rule.same if (rule := self.gang) else ""

    @property
    def home(self) -> str:
        return self.namespace or "default"

    @property
    def full_name(self) -> str:
        return f"{self.home}/{self.name}"


class Manifest(Shape):
    """A whole object."""

    unread = names("apiVersion kind spec status")
    gang_keys: ClassVar[tuple[str, ...]] = ()  # the annotations about gangs that this kind may have
    takes_goal: ClassVar[bool] = False
    metadata: Metadata

    @model_validator(mode="after")
    def _our_keys_are_in_place(self, info: ValidationInfo) -> Self:
        if self.metadata and isinstance(info.context, Notes):
            for key in (*GANG_KEYS, WARM_GOAL):
                if key in self.metadata.labels:
                    info.context.warnings.append(f"{key} is not read in labels; it is an annotation")
            if WARM_GOAL in self.metadata.annotations and not self.takes_goal:
                info.context.warnings.append(_MISPLACED_GOAL)
            for key in GANG_KEYS:
                if key in self.metadata.annotations and key not in self.gang_keys:
                    info.context.warnings.append(
                        f"{key} is not read here; it belongs on a workload or a sandbox"
                    )
        return self

    def record(self) -> Record:
        raise NotImplementedError

"""OpenSandbox's kinds: Pool and BatchSandbox."""

import re
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
from pydantic import Field, PlainValidator, ValidationInfo, model_validator

from models import records
from models.labels import ALLOC_RELEASE, ALLOC_RELEASED, ALLOC_STATUS, FAIL_FAST, PREEMPTIBLE, WARM_GOAL
from models.manifests.containers import Container
from models.manifests.fields import Count, FieldError, Instant, Text, pace
from models.manifests.metadata import GANG_KEYS, Manifest
from models.manifests.pod_specs import PodBody, PodTemplate
from models.manifests.quantities import in_units
from models.manifests.shapes import Invalid, Notes, Rule, Shape, names, path_text
from models.sizing import summed
from models.specs import MAX_AMOUNT, PodSpec, digest

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_OBJECT_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_SHARE = re.compile(r"([0-9]{0,3}(?:[.,][0-9]{1,9})?)\s*(%?)")
_DEEPEST_TEMPLATE = 50


def _storable(value: object, path: tuple[str | int, ...]) -> Any:
    """A copy in plain JSON, without nulls. A fraction, which can only be a quantity, becomes its text."""
    fault = "is not a JSON value"
    if len(path) > _DEEPEST_TEMPLATE:
        fault = f"is nested more than {_DEEPEST_TEMPLATE} deep"
    elif isinstance(value, dict):
        return {
            _storable(str(key), path): _storable(child, (*path, str(key)))
            for key, child in value.items()
            if child is not None
        }
    elif isinstance(value, list | tuple):
        return [_storable(child, (*path, index)) for index, child in enumerate(value)]
    elif isinstance(value, str):
        if not _UNSTORABLE.search(value):
            return value
        fault = "holds a NUL or half of a surrogate pair"
    elif value is None or isinstance(value, bool):
        return value
    elif isinstance(value, int | float | Decimal):
        if value == value and -MAX_AMOUNT <= value <= MAX_AMOUNT:
            return value if isinstance(value, int) else str(Decimal(str(value)))
        fault = "is not a number that fits in 64 bits"
    elif isinstance(value, date):
        return value.isoformat()
    raise Invalid((path_text(path), fault))


def _revision(manifest: dict[str, Any]) -> str:
    """It is a label's value, which must begin and end with a letter or digit."""
    return digest(manifest).strip("-_")


def _template(written: PodTemplate | None, raw: object, namespace: str) -> records.Template:
    if written is None:
        return records.Template(PodSpec(namespace), _revision({}), {})
    manifest = _storable(raw, ("spec", "template"))
    stated = summed(each.resources.requests for each in written.spec.containers if each.resources)
    try:
        stated = in_units(stated)
    except ValueError as error:
        raise Invalid(("spec.template.spec.containers", str(error))) from None
    return records.Template(written.pod_spec(namespace), _revision(manifest), manifest, stated)


def _is_set(manifest: Manifest, annotation: str) -> bool:
    written = str(manifest.metadata.annotations.get(annotation, False)).strip().lower()
    if written not in ("true", "false"):
        raise Invalid((f"metadata.annotations.{annotation}", 'must be "true" or "false"'))
    return written == "true"


class _WrittenSpec(Shape):
    """Keeps the template as it was written, beside what is read from it."""

    written_template: Annotated[Any, Field(alias="template")] = None


class PaceStrategy(Rule):
    max_unavailable: Annotated[records.Pace | None, PlainValidator(pace)] = None


def _pace_of(strategy: PaceStrategy | None) -> records.Pace:
    return (strategy.max_unavailable if strategy else None) or records.Pace()


class RecycleStrategy(Shape):
    type: Literal["Delete", "Restart", "Noop"] = "Delete"


class Capacity(Rule):
    buffer_min: Count
    buffer_max: Count
    pool_min: Count
    pool_max: Count

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.buffer_min > self.buffer_max:
            raise FieldError("bufferMin", "must not be above bufferMax")
        if self.pool_min > self.pool_max:
            raise FieldError("poolMin", "must not be above poolMax")
        return self


class PoolSpec(_WrittenSpec):
    strays = "warn"
    template: PodTemplate | None = None
    capacity_spec: Capacity
    scale_strategy: PaceStrategy | None = None
    update_strategy: PaceStrategy | None = None
    recycle_strategy: RecycleStrategy | None = None

    @model_validator(mode="after")
    def _describes_its_pods(self, info: ValidationInfo) -> Self:
        if self.template is None and isinstance(info.context, Notes):
            info.context.warnings.append("spec.template is missing, so the pool's pods have no containers")
        return self


class Pool(Manifest):
    takes_goal = True
    spec: PoolSpec

    @model_validator(mode="after")
    def _its_goal_has_room(self, info: ValidationInfo) -> Self:
        is_fixed = self.spec.capacity_spec.buffer_min == self.spec.capacity_spec.buffer_max
        if is_fixed and WARM_GOAL in self.metadata.annotations and isinstance(info.context, Notes):
            info.context.warnings.append(f"{WARM_GOAL} has no effect while bufferMin equals bufferMax")
        return self

    def record(self) -> records.Pool:
        spec, capacity = self.spec, self.spec.capacity_spec
        return records.Pool(
            name=self.metadata.full_name,
            template=_template(spec.template, spec.written_template, self.metadata.home),
            buffer_min=capacity.buffer_min,
            buffer_max=capacity.buffer_max,
            pool_min=capacity.pool_min,
            pool_max=capacity.pool_max,
            labels=self.metadata.labels,
            scale_pace=_pace_of(spec.scale_strategy),
            update_pace=_pace_of(spec.update_strategy),
            recycle=spec.recycle_strategy.type if spec.recycle_strategy else "Delete",
            uid=self.metadata.uid,
            preemptible=_is_set(self, PREEMPTIBLE),
            warm_goal=self._warm_goal(),
        )

    def _warm_goal(self) -> float | None:
        if (written := self.metadata.annotations.get(WARM_GOAL)) is None:
            return None
        if (found := _SHARE.fullmatch(str(written).strip())) and found[1]:
            share = Decimal(found[1].replace(",", ".")) / (100 if found[2] else 1)
            if Decimal("0.5") <= share <= Decimal("0.9999"):
                return float(share)
        advice = 'must be a share of claims from "50%" to "99.99%", such as "99%" or "0.99"'
        raise Invalid((f"metadata.annotations.{WARM_GOAL}", advice))


class WishBody(PodBody):
    containers: tuple[Container, ...] = ()


class SandboxTemplate(PodTemplate):
    """It may only describe the pool that is wanted, and so need no containers."""

    spec: WishBody


class SandboxSpec(_WrittenSpec):
    unread = names("shardTaskPatches")
    unhonoured: ClassVar[dict[str, str]] = {
        "shardPatches": "every replica is taken to be like the template",
        "pause": "the sandbox keeps its pods",
    }
    replicas: Count = 1
    pool_ref: Text = ""
    template: SandboxTemplate | None = None
    expire_time: Instant | None = None
    task_template: Any = None  # its command and variables may be secret, so only its presence is kept
    task_resource_policy_when_completed: Literal["Retain", "Release"] = "Retain"

    @model_validator(mode="after")
    def _has_a_source_of_pods(self) -> Self:
        if not self.pool_ref and not (self.template and self.template.spec.containers):
            raise FieldError("poolRef", 'give a pool\'s name, "*", or a template with containers')
        if self.pool_ref not in ("", "*") and not _OBJECT_NAME.fullmatch(self.pool_ref):
            raise FieldError("poolRef", 'must be "*" or the bare name of a pool in the same namespace')
        return self


class _PodList(msgspec.Struct):
    pods: list[str] | None = None


class BatchSandbox(Manifest):
    gang_keys = GANG_KEYS
    spec: SandboxSpec

    def _pods_in(self, annotation: str) -> tuple[str, ...]:
        try:
            written = self.metadata.annotations.get(annotation) or "{}"
            pods = msgspec.json.decode(written, type=_PodList).pods or []
        except (msgspec.DecodeError, TypeError, ValueError, RecursionError):
            pods = None
        if pods is None or not all(map(_OBJECT_NAME.fullmatch, pods)):
            raise Invalid((f"metadata.annotations.{annotation}", 'must be JSON text like {"pods": ["name"]}'))
        return tuple(f"{self.metadata.home}/{pod}" for pod in dict.fromkeys(pods))

    def record(self) -> records.BatchSandbox:
        spec = self.spec
        return records.BatchSandbox(
            name=self.metadata.full_name,
            replicas=spec.replicas,
            pool_ref=spec.pool_ref,
            template=_template(spec.template, spec.written_template, self.metadata.home)
            if spec.template
            else None,
            labels=self.metadata.labels,
            expire_time=spec.expire_time,
            has_task=spec.task_template is not None,
            release=self._pods_in(ALLOC_RELEASE),
            inherited=self._pods_in(ALLOC_STATUS),
            inherited_recycled=self._pods_in(ALLOC_RELEASED),
            created=self.metadata.creation_timestamp,
            fail_fast=_is_set(self, FAIL_FAST),
            gang=self.metadata.gang,
            uid=self.metadata.uid,
        )

"""What may be bought: NodePools and InstanceTypes."""

import re
from collections import Counter
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from models import labels, records
from models.manifests.disruption import Disruption
from models.manifests.fields import (
    Count,
    DurationOrNever,
    FieldError,
    LabelMap,
    Money,
    PoolLimits,
    Text,
    TypeAmounts,
    Word,
)
from models.manifests.metadata import Manifest, Metadata, do_not_disrupt
from models.manifests.rules import Expression, WrittenTaint, taints
from models.manifests.shapes import Notes, Own, Rule, Shape, names
from models.specs import Requirement

_KUBELET_MAX_PODS = 110
_LEAST_LIKELY_BYTES = 2**22  # any less is a count of GiB or MiB that lacks its unit


def _current(key: str) -> str:
    return labels.BETA_ALIASES.get(key, key)


class PoolRequirement(Expression):
    min_values: Annotated[int, Field(strict=True, ge=1, le=50)] | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.operator in ("Gt", "Lt", "Gte", "Lte") and not re.fullmatch(r"[0-9]{1,18}", self.values[0]):
            raise FieldError("values", f"{self.operator} needs a whole number, 0 or more")
        if self.operator == "In" and (self.min_values or 0) > len(self.values):
            raise FieldError("minValues", "is more than the number of values")
        return self


class NodeClassReference(Shape):
    group: Text = ""
    kind: Text = ""
    name: Text = ""


class NodeTemplateSpec(Rule):
    unread = names("terminationGracePeriod")
    unhonoured: ClassVar[dict[str, str]] = {
        "kubelet": "each InstanceType's allocatable is taken as it stands"
    }
    requirements: tuple[PoolRequirement, ...] = ()
    taints: tuple[WrittenTaint, ...] = ()
    startup_taints: tuple[WrittenTaint, ...] = ()
    node_class_ref: NodeClassReference | None = None
    expire_after: DurationOrNever = None


class NodeTemplateMetadata(Shape):
    labels: LabelMap
    annotations: Any = None

    @model_validator(mode="after")
    def _protects_no_node(self, info: ValidationInfo) -> Self:
        is_marked = isinstance(self.annotations, dict) and do_not_disrupt(self.annotations, info)
        if is_marked and isinstance(info.context, Notes):
            info.context.warnings.append(
                "spec.template.metadata.annotations protects only the Nodes that are reported with them. "
                'To keep all its nodes, give the NodePool a budget of nodes: "0"'
            )
        return self


class NodeTemplate(Rule):
    metadata: NodeTemplateMetadata | None = None
    spec: NodeTemplateSpec | None = None


class NodePoolSpec(Rule):
    unhonoured: ClassVar[dict[str, str]] = {"replicas": "the pool grows with its pods, not to a fixed size"}
    template: NodeTemplate | None = None
    weight: Annotated[int, Field(strict=True, ge=0, le=100)] = 0
    limits: PoolLimits
    disruption: Disruption | None = None


class PoolMetadata(Metadata):
    name: Word  # it becomes a label's value


class NodePool(Manifest):
    metadata: PoolMetadata
    spec: NodePoolSpec

    def record(self) -> records.NodePool:
        template = self.spec.template
        node = template.spec if template else None
        requirements = node.requirements if node else ()
        own_labels = template.metadata.labels if template and template.metadata else {}
        node_class = vars(node.node_class_ref) if node and node.node_class_ref else {}
        by_strictness = sorted(requirements, key=lambda each: each.min_values or 0)
        return records.NodePool(
            name=self.metadata.name,
            requirements=tuple(
                Requirement(_current(each.key), each.operator, each.values) for each in requirements
            ),
            min_values={_current(each.key): each.min_values for each in by_strictness if each.min_values},
            labels={_current(key): value for key, value in own_labels.items()},
            taints=taints(node.taints) if node else (),
            startup_taints=taints(node.startup_taints) if node else (),
            weight=self.spec.weight,
            limits=self.spec.limits,
            node_class={key: value for key, value in node_class.items() if value},
            uid=self.metadata.uid,
            expire_after=node.expire_after if node else None,
            **(self.spec.disruption.stated() if self.spec.disruption else {}),
        )


class Offering(Own):
    price: Money
    zone: Word | None = None
    capacity_type: Literal["on-demand", "spot", "reserved"] = "on-demand"
    count: Count | None = None


class InstanceTypeSpec(Own):
    allocatable: TypeAmounts
    capacity: TypeAmounts | None = None
    price: Money | None = None
    offerings: tuple[Offering, ...] | None = None

    @model_validator(mode="after")
    def _has_one_price_an_offering(self) -> Self:
        if (self.price is None) == (self.offerings is None):
            raise FieldError("price", "give either a price or offerings")
        counts = Counter((each.zone, each.capacity_type) for each in self.offerings or ())
        for (zone, capacity_type), count in counts.items():
            if count > 1:
                raise FieldError("offerings", f"{capacity_type} in {zone or 'every zone'} is priced twice")
        return self

    @model_validator(mode="after")
    def _sizes_have_their_unit(self, info: ValidationInfo) -> Self:
        if isinstance(info.context, Notes):
            info.context.warnings += [
                f"{resource} is under 4Mi, since a bare number is bytes; write it with its unit, such as 16Gi"
                for amounts in (self.allocatable, self.capacity or {})
                for resource in ("memory", "ephemeral-storage")
                if 0 < amounts.get(resource, 0) < _LEAST_LIKELY_BYTES
            ]
        return self


class TypeMetadata(Metadata):
    strays = "refuse"
    name: Word  # it becomes a label's value, and clouds use names like Standard_D2s_v5


class InstanceType(Manifest):
    strays = "refuse"
    metadata: TypeMetadata
    spec: InstanceTypeSpec

    def record(self) -> records.InstanceType:
        spec = self.spec
        allocatable = {"pods": _KUBELET_MAX_PODS} | spec.allocatable
        offerings = [
            records.Offering(each.price, each.zone, each.capacity_type, each.count)
            for each in spec.offerings or ()
        ]
        return records.InstanceType(
            name=self.metadata.name,
            allocatable=allocatable,
            offerings=tuple(offerings) if spec.price is None else (records.Offering(spec.price),),
            # A capacity that names only cpu must not make the other resources free of a pool's limits.
            capacity=allocatable | spec.capacity if spec.capacity else {},
            labels={_current(key): value for key, value in self.metadata.labels.items()},
        )


class LaunchSpec(Own):
    id: Annotated[str, Field(strict=True, min_length=1, max_length=253)]
    adopt: bool = False


class Launch(Manifest):
    strays = "refuse"
    spec: LaunchSpec

    def record(self) -> records.Launch:
        return records.Launch(self.metadata.name, self.spec.id, self.spec.adopt)


class LaunchFailureSpec(Own):
    reason: Text = ""


class LaunchFailure(Manifest):
    strays = "refuse"
    spec: LaunchFailureSpec | None = None

    def record(self) -> records.LaunchFailure:
        return records.LaunchFailure(self.metadata.name, self.spec.reason if self.spec else "")

"""The CapacityBuffer of Kubernetes' autoscalers, and the PodTemplate that it may name."""

from typing import Annotated, Self

from pydantic import Field, ValidationInfo, model_validator

from models import headroom
from models.manifests import pod_specs
from models.manifests.fields import Count, FieldError, Name, Text, TypeAmounts, Word
from models.manifests.metadata import Manifest
from models.manifests.shapes import Notes, Rule, names

_ACTIVE = "buffer.x-k8s.io/active-capacity"


class PodTemplate(Manifest):
    template: pod_specs.PodTemplate

    def record(self) -> headroom.PodTemplate:
        return headroom.PodTemplate(self.metadata.full_name, self.template.pod_spec(self.metadata.home))


class TemplateReference(Rule):
    name: Name


class ScalableReference(TemplateReference):
    unread = names("apiGroup")
    kind: Word


class CapacityBufferSpec(Rule):
    provisioning_strategy: Text = _ACTIVE
    pod_template_ref: TemplateReference | None = None
    scalable_ref: ScalableReference | None = None
    replicas: Annotated[int, Field(strict=True, ge=0, le=headroom.MOST_UNITS)] | None = None
    percentage: Count | None = None
    limits: TypeAmounts | None = None

    @model_validator(mode="after")
    def _has_a_shape_and_a_size(self, info: ValidationInfo) -> Self:
        if (self.pod_template_ref is None) == (self.scalable_ref is None):
            raise FieldError("podTemplateRef", "give either a podTemplateRef or a scalableRef")
        if (
            self.replicas is None
            and not self.limits
            and not (self.scalable_ref and self.percentage is not None)
        ):
            raise FieldError("replicas", "give replicas, limits or, with a scalableRef, a percentage")
        if isinstance(info.context, Notes):
            if self.provisioning_strategy != _ACTIVE:
                info.context.warnings.append(f"only {_ACTIVE} is honoured, so no room is kept")
            if self.pod_template_ref and self.percentage:
                info.context.warnings.append("percentage is not honoured, since it needs a scalableRef")
        return self

    @property
    def source(self) -> str:
        if self.scalable_ref:
            return f"{self.scalable_ref.kind}/{self.scalable_ref.name}"
        assert self.pod_template_ref is not None
        return f"PodTemplate/{self.pod_template_ref.name}"


class CapacityBuffer(Manifest):
    spec: CapacityBufferSpec

    def record(self) -> headroom.CapacityBuffer:
        spec, is_active = self.spec, self.spec.provisioning_strategy == _ACTIVE
        return headroom.CapacityBuffer(
            self.metadata.full_name,
            spec.source,
            spec.replicas if is_active else 0,
            spec.percentage if is_active and spec.scalable_ref else None,
            spec.limits or {},
            self.metadata.uid,
        )

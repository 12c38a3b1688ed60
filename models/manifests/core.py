"""The Kubernetes kinds that make no pods."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from models import records
from models.manifests.fields import Flag, Image, Int32, LabelMap, NodeAmounts
from models.manifests.metadata import Manifest, do_not_disrupt
from models.manifests.rules import WrittenTaint, equalities, taints
from models.manifests.shapes import Shape, names
from models.specs import MAX_AMOUNT


class NodeSpec(Shape):
    unread = names("podCIDR podCIDRs providerID configSource externalID")
    taints: tuple[WrittenTaint, ...] = ()
    unschedulable: Flag = False


class NodeImage(Shape):
    names: tuple[Image, ...] = ()
    size_bytes: Annotated[int, Field(strict=True, ge=0, le=MAX_AMOUNT)] = 0


class NodeStatus(Shape):
    unread = names(
        "phase conditions addresses daemonEndpoints nodeInfo volumesInUse volumesAttached config "
        "runtimeHandlers features declaredFeatures"
    )
    allocatable: NodeAmounts
    capacity: NodeAmounts
    images: tuple[NodeImage, ...] = ()


class Node(Manifest):
    spec: NodeSpec | None = None
    status: NodeStatus | None = None
    _kept: bool | timedelta | None = None

    @model_validator(mode="after")
    def _read_do_not_disrupt(self, info: ValidationInfo) -> Self:
        self._kept = do_not_disrupt(self.metadata.annotations, info)
        return self

    @model_validator(mode="after")
    def _has_pod_slots(self, info: ValidationInfo) -> Self:
        if info.context and not (self.status and "pods" in (self.status.allocatable or self.status.capacity)):
            info.context.warnings.append("status.allocatable.pods is missing, so the node takes no pod")
        return self

    def record(self) -> records.Node:
        spec, status = self.spec, self.status
        allocatable = (status.allocatable or status.capacity) if status else {}
        return records.Node(
            name=self.metadata.name,
            labels=self.metadata.labels,
            allocatable=allocatable,
            capacity=status.capacity if status and status.capacity != allocatable else {},
            taints=taints(spec.taints) if spec else (),
            unschedulable=spec.unschedulable if spec else False,
            images={name: each.size_bytes for each in status.images for name in each.names} if status else {},
            keep=self._kept is True,
            keep_for=self._kept if isinstance(self._kept, timedelta) else None,
        )


class ServiceSpec(Shape):
    unread = names("ports type clusterIP clusterIPs sessionAffinity sessionAffinityConfig")
    selector: LabelMap


class Service(Manifest):
    spec: ServiceSpec | None = None

    def record(self) -> records.Service:
        selector = equalities(self.spec.selector) if self.spec else ()
        return records.Service(self.metadata.full_name, selector or None)


class Namespace(Manifest):
    def record(self) -> records.Namespace:
        # The API server adds this label, and namespace selectors rely on it.
        name = self.metadata.name
        return records.Namespace(name, self.metadata.labels | {"kubernetes.io/metadata.name": name})


class PriorityClass(Manifest):
    unread = Manifest.unread | names("description")
    value: Int32
    global_default: Flag = False
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"

    def record(self) -> records.PriorityClass:
        return records.PriorityClass(
            self.metadata.name, self.value, self.global_default, self.preemption_policy == "Never"
        )

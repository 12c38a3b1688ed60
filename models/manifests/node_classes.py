"""The provider's part of a NodePool: where its nodes may start, and what sets their size."""

from typing import Self

from pydantic import Field, ValidationInfo, model_validator

from models import machines
from models.manifests.fields import Flag, Text, Word
from models.manifests.metadata import Manifest
from models.manifests.shapes import Notes, Shape, names
from models.specs import digest

_Amounts = dict[str, str | float]


class Kubelet(Shape):
    """Only the settings that change what a node has for pods."""

    unread = names("evictionSoft evictionSoftGracePeriod evictionMaxPodGracePeriod")
    max_pods: int | None = None
    pods_per_core: int | None = None
    kube_reserved: _Amounts | None = None
    system_reserved: _Amounts | None = None
    eviction_hard: _Amounts | None = None


class Disk(Shape):
    unread = names("volumeType")
    volume_size: str | float | None = None


class BlockDeviceMapping(Shape):
    device_name: Text = ""
    root_volume: Flag = False
    ebs: Disk | None = None


class NodeClassSpec(Shape):
    kubelet: Kubelet | None = None
    block_device_mappings: tuple[BlockDeviceMapping, ...] = ()
    instance_store_policy: Text = ""
    ami_family: Text = ""

    @model_validator(mode="after")
    def _leaves_the_catalog_alone(self, info: ValidationInfo) -> Self:
        if self.kubelet and self.kubelet.model_fields_set and isinstance(info.context, Notes):
            info.context.warnings.append(
                "kubelet is not honoured, so a type's size is the catalog's until a node of it has arrived"
            )
        return self


class Subnet(Shape):
    unread = names("id")
    zone: Word
    zone_id: Text = Field("", alias="zoneID")


class NodeClassStatus(Shape):
    subnets: tuple[Subnet, ...] = ()


class EC2NodeClass(Manifest):
    spec: NodeClassSpec | None = None
    status: NodeClassStatus | None = None

    def record(self) -> machines.EC2NodeClass:
        subnets = self.status.subnets if self.status else ()
        sizing = self.spec.model_dump(exclude_defaults=True) if self.spec else {}
        return machines.EC2NodeClass(
            self.metadata.name,
            zones=dict(sorted((each.zone, each.zone_id) for each in subnets)),
            sizing=digest(sizing) if sizing else "",
            uid=self.metadata.uid,
        )

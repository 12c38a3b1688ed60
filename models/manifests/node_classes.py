"""The provider's part of a NodePool: where its nodes may start, and what sets their size."""

import re
from collections import defaultdict
from typing import Any, Self

from pydantic import Field, ValidationInfo, model_validator

from models import machines
from models.labels import RESERVATION_COUNTS
from models.manifests.fields import Count, FieldError, Flag, Text, Word
from models.manifests.metadata import Manifest
from models.manifests.quantities import in_units, thousandths
from models.manifests.shapes import Notes, Shape, names
from models.specs import Resources, digest

_Amounts = dict[str, str | float]
_RESERVABLE = {name: name for name in ("cpu", "memory", "ephemeral-storage")}
_SIGNALS = {"memory.available": "memory", "nodefs.available": "ephemeral-storage"}
# Where an image family keeps pods' files, if not on /dev/xvda.
_DATA_DEVICES = {"bottlerocket": "/dev/xvdb", "windows": "/dev/sda1"}


class Kubelet(Shape):
    """Only the settings that change what a node has for pods."""

    unread = names("evictionSoft evictionSoftGracePeriod evictionMaxPodGracePeriod")
    max_pods: Count | str | None = None
    pods_per_core: Count | None = None
    kube_reserved: _Amounts | None = None
    system_reserved: _Amounts | None = None
    eviction_hard: _Amounts | None = None

    @model_validator(mode="after")
    def _is_plain(self, info: ValidationInfo) -> Self:
        """Karpenter may take an expression for a value. Refusing the class for that would lose its zones."""
        if isinstance(info.context, Notes):
            info.context.warnings += [
                f"kubelet.{field} is not a plain amount, so it is not honoured"
                for field in self.as_fields()[1]
            ]
        return self

    def as_fields(self) -> tuple[dict[str, Any], list[str]]:
        """The fields of the record, and the settings that cannot be read."""
        unread = ["maxPods"] if isinstance(self.max_pods, str) else []
        amounts: dict[str, Resources] = defaultdict(dict)
        reserves = (
            ("kubeReserved", "kube_reserved", self.kube_reserved),
            ("systemReserved", "system_reserved", self.system_reserved),
            ("evictionHard", "eviction_amounts", self.eviction_hard),
        )
        for setting, field, values in reserves:
            resources = _SIGNALS if setting == "evictionHard" else _RESERVABLE
            for key, value in sorted((values or {}).items()):
                if (resource := resources.get(key)) is None:
                    continue
                try:
                    if resources is _SIGNALS and str(value).endswith("%"):
                        amounts["eviction_millionths"][resource] = _millionths(str(value))
                    else:
                        amounts[field] |= in_units({resource: thousandths(value)})
                except ValueError:
                    unread.append(f"{setting}.{key}")
        max_pods = self.max_pods if isinstance(self.max_pods, int) else None
        return {**amounts, "max_pods": max_pods, "pods_per_core": self.pods_per_core or 0}, unread


def _millionths(percentage: str) -> int:
    """The kubelet reads 100% as no threshold."""
    if (share := 10 * thousandths(percentage.removesuffix("%"))) > 10**6:
        raise ValueError("is more than all")
    return share % 10**6


class Disk(Shape):
    unread = names("volumeType")
    volume_size: str | float | None = None

    @model_validator(mode="after")
    def _is_a_quantity(self) -> Self:
        try:
            self.size_bytes()
        except ValueError as error:
            raise FieldError("volumeSize", str(error)) from None
        return self

    def size_bytes(self) -> int | None:
        return None if self.volume_size is None else thousandths(self.volume_size) // 1000


class BlockDeviceMapping(Shape):
    device_name: Text = ""
    root_volume: Flag = False
    ebs: Disk | None = None


class ImageTerm(Shape):
    unread = names("id name owner tags ssmParameter")
    alias: Text = ""


class NodeClassSpec(Shape):
    kubelet: Kubelet | None = None
    block_device_mappings: tuple[BlockDeviceMapping, ...] = ()
    instance_store_policy: Text = ""
    ami_family: Text = ""
    ami_selector_terms: tuple[ImageTerm, ...] = Field((), exclude=True)  # a newer image is of the same size

    def sizes(self) -> dict[str, Any]:
        """The fields of the record. The disk is chosen as Karpenter's AWS provider chooses it."""
        alias = next((each.alias for each in self.ami_selector_terms if each.alias), "")
        family = (self.ami_family or alias).lower()
        device = next((at for name, at in _DATA_DEVICES.items() if family.startswith(name)), "/dev/xvda")
        disks = self.block_device_mappings
        usual = disks[-1:] if family == "custom" else [each for each in disks if each.device_name == device]
        sizes = (
            each.ebs and each.ebs.size_bytes() for each in (*(d for d in disks if d.root_volume), *usual)
        )
        fields = self.kubelet.as_fields()[0] if self.kubelet else {}
        if family.startswith("bottlerocket"):
            fields["pods_per_core"] = 0  # it has no such setting
        disk_bytes = next((each for each in sizes if each), None)
        return fields | {"disk_bytes": disk_bytes, "instance_store": self.instance_store_policy == "RAID0"}


class Subnet(Shape):
    unread = names("id")
    zone: Word
    zone_id: Text = Field("", alias="zoneID")


class CapacityReservation(Shape):
    unread = names("endTime instanceMatchCriteria ownerID")
    id: Word
    instance_type: Word
    availability_zone: Word
    reservation_type: Word = "default"
    state: Text = "active"


def _reservation_counts(annotations: dict[str, Any]) -> dict[str, int]:
    counts = {}
    for part in filter(str.strip, re.split(r"[,\n]", str(annotations.get(RESERVATION_COUNTS) or ""))):
        if not (found := re.fullmatch(r"\s*([\w-]+)\s*=\s*([0-9]{1,9})\s*", part)):
            raise FieldError(
                f"metadata.annotations.{RESERVATION_COUNTS}", 'must be like "cr-0a1b=4, cr-2c3d=10"'
            )
        counts[found[1]] = int(found[2])
    return counts


class NodeClassStatus(Shape):
    capacity_reservations: tuple[CapacityReservation, ...] = ()
    subnets: tuple[Subnet, ...] = ()


class EC2NodeClass(Manifest):
    spec: NodeClassSpec | None = None
    status: NodeClassStatus | None = None

    @property
    def _active(self) -> list[CapacityReservation]:
        listed = {each.id: each for each in self.status.capacity_reservations} if self.status else {}
        return [each for _, each in sorted(listed.items()) if each.state == "active"]

    @model_validator(mode="after")
    def _reservations_have_a_count(self, info: ValidationInfo) -> Self:
        """Karpenter asks EC2 for it, and does not write it down."""
        counts = _reservation_counts(self.metadata.annotations)
        if (unknown := [each.id for each in self._active if each.id not in counts]) and isinstance(
            info.context, Notes
        ):
            info.context.warnings.append(
                f"its status does not say how large {', '.join(unknown)} is, so it counts as one node; "
                f'annotate it with {RESERVATION_COUNTS}: "{unknown[0]}=COUNT"'
            )
        return self

    def record(self) -> machines.EC2NodeClass:
        counts = _reservation_counts(self.metadata.annotations)
        subnets = self.status.subnets if self.status else ()
        sizing = self.spec.model_dump(exclude_defaults=True) if self.spec else {}
        return machines.EC2NodeClass(
            self.metadata.name,
            zones=dict(sorted((each.zone, each.zone_id) for each in subnets)),
            sizing=digest(sizing) if sizing else "",
            uid=self.metadata.uid,
            **(self.spec.sizes() if self.spec else {}),
            reservations=tuple(
                machines.Reservation(
                    each.id,
                    each.instance_type,
                    each.availability_zone,
                    counts.get(each.id, 1),
                    each.reservation_type,
                )
                for each in self._active
            ),
        )

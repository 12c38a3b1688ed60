"""Volumes, their claims, and what the storage drivers report."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from models import storage
from models.manifests.fields import Count, Flag, Instant, Key, Text
from models.manifests.metadata import Manifest, Metadata
from models.manifests.quantities import in_units, thousandths
from models.manifests.rules import LabelSelector, NodeSelector, selector
from models.manifests.shapes import Rule, Shape, names
from models.specs import NodeTerm, Requirement, digest

Size = Annotated[int, PlainValidator(lambda raw: in_units({"storage": thousandths(raw)})["storage"])]


class StorageMetadata(Metadata):
    deletion_timestamp: Instant | None = None

    def annotation(self, key: str) -> str:
        return str(self.annotations.get(key) or "")


class Amount(Shape):
    storage: Size = 0


class Status(Shape):
    unread = names("accessModes capacity conditions allocatedResources message reason")
    phase: Text = ""


class _Terms(Shape):
    """What a volume offers and a claim asks for."""

    storage_class_name: Text = ""
    access_modes: tuple[Text, ...] = ()
    volume_mode: Literal["Filesystem", "Block"] = "Filesystem"
    volume_attributes_class_name: Text = ""

    def shared_fields(self, metadata: StorageMetadata) -> dict[str, Any]:
        return {
            "storage_class": metadata.annotation(storage.BETA_CLASS) or self.storage_class_name,
            "access_modes": self.access_modes,
            "block": self.volume_mode == "Block",
            "attributes_class": self.volume_attributes_class_name,
            "deleting": metadata.deletion_timestamp is not None,
        }


class VolumeAffinity(Rule):
    required: NodeSelector | None = None

    @model_validator(mode="after")
    def _reads_labels_alone(self, info: ValidationInfo) -> Self:
        if info.context and self.required and any(term.fields for term in self.required.terms()):
            info.context.warnings.append(
                "matchFields is not honoured in a volume's node affinity, as in kube-scheduler; "
                "match the label kubernetes.io/hostname"
            )
        return self


class ClaimReference(Shape):
    namespace: Text = ""
    name: Text = ""
    uid: Text = ""


class CsiSource(Shape):
    driver: Text = ""
    volume_handle: str = ""


class VolumeSpec(_Terms):
    unread = names("hostPath local nfs mountOptions persistentVolumeReclaimPolicy")
    node_affinity: VolumeAffinity | None = None
    capacity: Amount | None = None
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    aws_elastic_block_store: Any = None
    azure_disk: Any = None
    cinder: Any = None
    gce_persistent_disk: Any = None

    @property
    def driver(self) -> str:
        if self.csi:
            return self.csi.driver
        stated = set(map(to_camel, self.model_fields_set))
        return next((driver for field, _, driver in storage.IN_TREE if field in stated), "")


class PersistentVolume(Manifest):
    metadata: StorageMetadata
    spec: VolumeSpec = Field(default_factory=VolumeSpec)
    status: Status | None = None

    def record(self) -> storage.PersistentVolume:
        spec, claim = self.spec, self.spec.claim_ref
        required = spec.node_affinity.required if spec.node_affinity else None
        return storage.PersistentVolume(
            name=self.metadata.name,
            node_terms=required.terms() if required else None,
            labels=self.metadata.labels,
            size=spec.capacity.storage if spec.capacity else 0,
            claim=f"{claim.namespace or 'default'}/{claim.name}" if claim else "",
            claim_uid=claim.uid if claim else "",
            unavailable=self.status is not None and self.status.phase not in ("", "Available"),
            driver=spec.driver,
            # It is only compared, and may be long or name an account.
            handle=digest(spec.csi.volume_handle) if spec.csi and spec.csi.volume_handle else "",
            **spec.shared_fields(self.metadata),
        )


class ClaimResources(Shape):
    unread = names("limits")
    requests: Amount | None = None


class ClaimSpec(_Terms):
    unread = names("dataSource dataSourceRef")
    volume_name: Text = ""
    resources: ClaimResources | None = None
    selector: LabelSelector | None = None


class ClaimTemplate(Shape):
    unread = names("apiVersion kind")
    metadata: StorageMetadata
    spec: ClaimSpec = Field(default_factory=ClaimSpec)
    status: Status | None = None

    def record(self) -> storage.PersistentVolumeClaim:
        metadata, spec, phase = self.metadata, self.spec, self.status.phase if self.status else ""
        names_class = (
            "storage_class_name" in spec.model_fields_set or storage.BETA_CLASS in metadata.annotations
        )
        completed = storage.BIND_COMPLETED in metadata.annotations
        return storage.PersistentVolumeClaim(
            metadata.full_name,
            volume=spec.volume_name,
            one_pod="ReadWriteOncePod" in spec.access_modes,
            uid=metadata.uid,
            size=spec.resources.requests.storage if spec.resources and spec.resources.requests else 0,
            selector=selector(spec.selector) or (),
            selected_node="" if spec.volume_name else metadata.annotation(storage.SELECTED_NODE),
            # A manifest written by hand has neither a phase nor the annotation, and is taken at its word.
            unconfirmed=bool(spec.volume_name) and phase == "Pending" and not completed,
            lost=phase == "Lost",
            wants_default=not (spec.volume_name or names_class),
            **spec.shared_fields(metadata),
        )


class PersistentVolumeClaim(ClaimTemplate, Manifest):
    unread = Manifest.unread
    metadata: StorageMetadata


class TopologyExpression(Rule):
    key: Key
    values: tuple[Text, ...]


class Topology(Rule):
    match_label_expressions: tuple[TopologyExpression, ...] = ()

    def term(self) -> NodeTerm:
        return NodeTerm(
            tuple(Requirement(each.key, "In", each.values) for each in self.match_label_expressions)
        )


class StorageClass(Manifest):
    unread = Manifest.unread | names("parameters reclaimPolicy mountOptions allowVolumeExpansion")
    provisioner: Text
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()

    def record(self) -> storage.StorageClass:
        default = str(self.metadata.annotations.get(storage.DEFAULT_CLASS)).lower() == "true"
        return storage.StorageClass(
            self.metadata.name,
            self.provisioner,
            delayed=self.volume_binding_mode == "WaitForFirstConsumer",
            topologies=tuple(each.term() for each in self.allowed_topologies),
            default=default,
            created=self.metadata.creation_timestamp if default else None,
        )


class Attachable(Shape):
    count: Count | None = None


class NodeDriver(Shape):
    unread = names("nodeID topologyKeys")
    name: Text
    allocatable: Attachable | None = None


class NodeDrivers(Shape):
    drivers: tuple[NodeDriver, ...] = ()


class CSINode(Manifest):
    spec: NodeDrivers = Field(default_factory=NodeDrivers)

    def record(self) -> storage.CSINode:
        limits = {
            each.name: each.allocatable.count if each.allocatable else None for each in self.spec.drivers
        }
        return storage.CSINode(self.metadata.name, limits)


class DriverSpec(Shape):
    storage_capacity: Flag = False


class CSIDriver(Manifest):
    spec: DriverSpec = Field(default_factory=DriverSpec)

    def record(self) -> storage.CSIDriver:
        return storage.CSIDriver(self.metadata.name, self.spec.storage_capacity)


class CSIStorageCapacity(Manifest):
    storage_class_name: Text
    node_topology: LabelSelector | None = None
    capacity: Size | None = None
    maximum_volume_size: Size | None = None

    def record(self) -> storage.CSIStorageCapacity:
        largest = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return storage.CSIStorageCapacity(
            self.metadata.full_name, self.storage_class_name, selector(self.node_topology), largest
        )


class AttachedSource(Shape):
    persistent_volume_name: Text = ""


class AttachmentSpec(Shape):
    attacher: Text
    node_name: Text
    source: AttachedSource


class VolumeAttachment(Manifest):
    spec: AttachmentSpec

    def record(self) -> storage.VolumeAttachment:
        spec = self.spec
        return storage.VolumeAttachment(
            self.metadata.name, spec.attacher, spec.node_name, spec.source.persistent_volume_name
        )

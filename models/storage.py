"""Volumes, their claims and their drivers, with the rules of binding that the engine and the bridge share."""

from collections.abc import Iterable
from datetime import datetime

from models.selectors import matches, well_formed
from models.specs import Labels, Named, NodeTerm, Selector

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
ATTACH_LIMIT = "attach-limit.podstow.io/"  # with a driver's name, it is a label of an instance type
NO_PROVISIONER = "kubernetes.io/no-provisioner"
# A volume's field for an in-tree disk, that disk's provisioner, and the CSI driver that serves both today.
IN_TREE = (
    ("awsElasticBlockStore", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
)


class PersistentVolume(Named, frozen=True):
    node_terms: tuple[NodeTerm, ...] | None = None
    labels: Labels = {}
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    block: bool = False
    attributes_class: str = ""
    claim: str = ""  # "namespace/name" in its claimRef
    claim_uid: str = ""
    unavailable: bool = False  # its phase is not Available
    deleting: bool = False
    driver: str = ""
    handle: str = ""

    def is_kept_for(self, claim: "PersistentVolumeClaim") -> bool:
        return self.claim == claim.name and self.claim_uid in ("", claim.uid)

    def reaches(self, node_labels: Labels) -> bool:
        """kube-scheduler shows a volume only the node's labels, so its matchFields always hold."""
        return self.node_terms is None or any(
            (term.labels or term.fields)
            and all(map(well_formed, term.labels))
            and matches(term.labels, node_labels)
            for term in self.node_terms
        )


class PersistentVolumeClaim(Named, frozen=True):
    volume: str = ""  # empty while unbound
    one_pod: bool = False  # ReadWriteOncePod
    uid: str = ""
    storage_class: str = ""
    size: int = 0
    access_modes: tuple[str, ...] = ()
    block: bool = False
    attributes_class: str = ""
    selector: Selector = ()
    selected_node: str = ""
    unconfirmed: bool = False  # it names a volume, and the volume controller has yet to agree
    deleting: bool = False
    lost: bool = False
    wants_default: bool = False  # it is unbound, and names no class, not even the empty one

    @property
    def fault(self) -> str | None:
        """Why no pod may start with it, in kube-scheduler's words."""
        if self.lost:
            return lost_claim(self.name)
        return deleted_claim(self.name) if self.deleting else None

    def candidates(self, volumes: Iterable[PersistentVolume]) -> list[PersistentVolume]:
        """The volumes that it could be bound to, best first. One that is kept for it is the only choice."""
        fitting = sorted(filter(self._fits, volumes), key=lambda volume: (volume.size, volume.name))
        return [each for each in fitting if each.is_kept_for(self)][:1] or [
            each
            for each in fitting
            if not (each.claim or each.unavailable)
            and matches(self.selector, each.labels)
            and set(self.access_modes) <= set(each.access_modes)
        ]

    def _fits(self, volume: PersistentVolume) -> bool:
        return (
            volume.storage_class == self.storage_class
            and volume.size >= self.size
            and (volume.block, volume.attributes_class) == (self.block, self.attributes_class)
            and not volume.deleting
        )


class StorageClass(Named, frozen=True):
    provisioner: str
    delayed: bool = False  # WaitForFirstConsumer
    topologies: tuple[NodeTerm, ...] = ()  # none: anywhere
    default: bool = False
    created: datetime | None = None  # of a default one, since the newest counts

    @property
    def driver(self) -> str:
        return next((driver for _, old, driver in IN_TREE if old == self.provisioner), self.provisioner)


class CSINode(Named, frozen=True):
    limits: dict[str, int | None] = {}  # how many volumes each of its drivers can attach; None for any number


class CSIDriver(Named, frozen=True):
    reports_capacity: bool = False


class CSIStorageCapacity(Named, frozen=True):
    storage_class: str
    nodes: Selector | None = None
    largest: int | None = None  # the largest volume that can be made


class VolumeAttachment(Named, frozen=True):
    driver: str
    node: str
    volume: str = ""


def _about(claim: str) -> str:
    return f'persistentvolumeclaim "{claim.rpartition("/")[2]}"'


def missing_claim(claim: str) -> str:
    return f"{_about(claim)} not found"


def deleted_claim(claim: str) -> str:
    return f"{_about(claim)} is being deleted"


def lost_claim(claim: str) -> str:
    return f"{_about(claim)} bound to non-existent persistentvolume"


def in_binding_order(claims: Iterable[PersistentVolumeClaim]) -> list[PersistentVolumeClaim]:
    return sorted(claims, key=lambda claim: (claim.size, claim.name))

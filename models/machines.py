"""What is known of a NodePool's machines besides the catalog."""

from datetime import datetime

from models.specs import Frozen, Named, Resources


class Reservation(Frozen, frozen=True):
    """Machines that are held for the user, and paid for whether or not they run."""

    id: str
    instance_type: str
    zone: str
    count: int
    type: str


class EC2NodeClass(Named, frozen=True):
    zones: dict[str, str] = {}  # those with a subnet, each with its id or ""; empty while none is reported
    sizing: str = ""  # a digest of the settings on which a node's size depends
    uid: str = ""
    max_pods: int | None = None
    pods_per_core: int = 0
    kube_reserved: Resources = {}
    system_reserved: Resources = {}
    # The hard eviction thresholds, by resource: as an amount, or in millionths of the capacity.
    eviction_amounts: Resources = {}
    eviction_millionths: Resources = {}
    disk_bytes: int | None = None  # of the volume that the kubelet uses
    instance_store: bool = False  # the kubelet uses a type's local disks, if it has any
    reservations: tuple[Reservation, ...] = ()


class MeasuredSize(Named, frozen=True):
    """A type came smaller than its catalog entry. The name is "NodePool/type"."""

    allocatable: Resources  # only what fell short
    node: str  # on which it was seen
    basis: str  # a digest of the catalog's size and the node class, with which it stands or falls
    until: datetime

"""The objects of a cluster, as the engine holds them and the ledger stores them.

A record's class name is its kind. Fields under "decided" are the engine's: input leaves them at their
defaults, and they carry over when the object is applied again.
"""

from datetime import datetime, timedelta
from typing import Literal

from models.admission import LimitRange, RuntimeClass
from models.disruption import (
    Budget,
    Consolidation,
    Eviction,
    EvictionFailure,
    Interruption,
    Move,
    NodeActivity,
    NodePoolPolicy,
    Nomination,
    PodDisruptionBudget,
)
from models.gangs import (
    Gang,
    GangReservation,
    GangRule,
    KubernetesPodGroup,
    KubernetesWorkload,
    PodGroup,
    VolcanoPodGroup,
)
from models.headroom import CapacityBuffer, Headroom, PodTemplate
from models.machines import EC2NodeClass, MeasuredSize
from models.overlays import NodeOverlay
from models.quotas import ElasticQuota, QuotaStatus, ResourceQuota
from models.sandboxes import BatchSandbox as BatchSandbox
from models.sandboxes import Claim as Claim
from models.sandboxes import Pool as Pool
from models.sandboxes import PoolProfile as PoolProfile
from models.sandboxes import PoolStatus as PoolStatus
from models.sandboxes import Recycling as Recycling
from models.sandboxes import Template as Template
from models.specs import Frozen, HostPort, Labels, PodSpec, Resources, Selector, Taint
from models.specs import Named as Named
from models.specs import Pace as Pace
from models.storage import CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment
from models.storage import PersistentVolume as PersistentVolume
from models.storage import PersistentVolumeClaim as PersistentVolumeClaim
from models.waiting import Obstacle as Obstacle
from models.waiting import Waiting as Waiting
from models.workloads import CustomWorkload, HorizontalPodAutoscaler


class Purchase(Frozen, frozen=True):
    """How we came to buy a node."""

    packing: str
    node_pool: str
    instance_type: str
    price: float  # per hour, nodeFee included
    revision: int
    # What the DaemonSets that will run there take, their pod slots included.
    daemon_requests: Resources = {}
    daemon_ports: tuple[HostPort, ...] = ()
    labels: Labels = {}  # the values chosen where the NodePool allows several
    deadline: datetime | None = None  # by when it must be ready, if it was bought under readiness Reported
    arrived: bool = False  # a Node has been applied for it, though that may still be starting
    # The Pools and BatchSandboxes whose pods it was bought for: the first few by name, and how many in all.
    pools: tuple[str, ...] = ()
    pool_count: int = 0
    claims: tuple[str, ...] = ()
    claim_count: int = 0
    launch: str = ""  # the launcher's name for the machine, once it has reported a Launch
    time: datetime | None = None  # of the purchase; format 1 left it out
    # Digests of its NodePool's template and requirements at that time, by which drift is told.
    template: str = ""
    requirements: str = ""
    retiring: str = ""  # the move that is emptying it
    interrupted: bool = False  # the cloud is about to take it back, or someone else drains it
    drained: bool = False  # the latter, which may be called off
    # Under minValues, what it was bought to hold. Every option holds that much, whatever pods join later.
    requests: Resources = {}
    listed: Resources = {}  # the catalog's amounts, where it came with less
    unreported: tuple[str, ...] = ()  # the devices and labels that its pods wait for
    daemons: tuple[str, ...] = ()  # the DaemonSets that will run there


class Node(Named, frozen=True):
    labels: Labels = {}
    allocatable: Resources = {}
    capacity: Resources = {}  # empty: the same as allocatable
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    images: dict[str, int] = {}  # bytes, under each name that the image has
    # decided
    purchase: Purchase | None = None
    planned: bool = False  # bought, and not yet reported free of its startup taints
    keep: bool = False  # input: it is never released
    keep_for: timedelta | None = None  # input: it is not released until so long after its purchase

    @property
    def is_closed(self) -> bool:
        """It is on its way out, so it takes no new pod."""
        return self.purchase is not None and bool(self.purchase.retiring or self.purchase.interrupted)


class Decision(Frozen, frozen=True):
    """The facts of a placement that no later engine may rewrite."""

    score: int
    runner_up: str | None = None
    runner_up_score: int | None = None
    removed: dict[str, int] = {}  # nodes that each filter removed


class Backoff(Frozen, frozen=True):
    """A pod's placements could not be carried out. It is forgotten once the pod is bound."""

    failures: int
    node: str = ""  # of the last failure
    reason: str = ""
    until: datetime | None = None  # when the pod is tried again; None once that time has come


# Why a pod is condemned, if the bridge must first have its task stopped.
RAN_TASK = "ran a task"


class Pod(Named, frozen=True):
    spec: str  # the digest of its PodSpec
    uid: str = ""
    node: str | None = None
    bound: bool = False  # it came with its nodeName
    phase: Literal["Succeeded", "Failed"] | None = None  # set once it has finished and counts for nothing
    ready: bool = False  # reported Running and Ready
    created: datetime | None = None  # read for pool pods only
    pool: str | None = None
    pool_revision: str | None = None  # None on input: the pool's current template
    evict: bool = False
    restarts: tuple[int, ...] = ()  # each container's restartCount, read for pool pods only
    # decided
    arrival: int = 0
    request: str | None = None  # the request that brought or caused it
    maker: str | None = None  # "Kind/namespace/name" of the object that we made it for
    waiting: Waiting | None = None
    decision: Decision | None = None
    recycling: Recycling | None = None
    cause: Claim | None = None  # what its pool grew for; the pod may go to another sandbox
    backoff: Backoff | None = None
    condemned: str = ""  # why the bridge is to delete it; it counts as terminating until it is gone
    stray: bool = False  # Podstow made it, but this ledger did not or has deleted it: it only takes room
    evicting: str = ""  # the move or preemptor for which it has been asked to leave
    started: datetime | None = None  # input too
    admitted: bool = False  # input: it has passed admission, though it has no uid or node to show it
    nominated: str = ""  # input: status.nominatedNodeName
    ip: str = ""  # input: status.podIP
    ports: dict[str, int] = {}  # its named container ports, kept only for the pods of pools and sandboxes

    @property
    def is_parked(self) -> bool:
        """It gets no attempt for now, whatever room there is."""
        return (
            self.stray or bool(self.held_by) or (self.backoff is not None and self.backoff.until is not None)
        )

    @property
    def held_by(self) -> str:
        """The quota that holds it back, as "Kind namespace/name"."""
        return self.waiting.quota if self.waiting else ""

    @property
    def is_refused_by_quota(self) -> bool:
        """A ResourceQuota keeps it from being created, so it counts towards no quota."""
        return self.held_by.startswith(ResourceQuota.__name__)


class DaemonSet(Named, frozen=True):
    template: PodSpec


class Workload(Named, frozen=True):
    """An object that keeps some number of like pods running."""

    template: PodSpec
    replicas: int = 1  # for a Job, the pods that should be running now
    selector: Selector | None = None
    controller: str = ""  # "Kind/name" of its own controlling owner
    first_ordinal: int = 0
    claim_templates: tuple[str, ...] = ()
    gang: GangRule | None = None


class Deployment(Workload, frozen=True):
    surge: Pace | None = None  # None: 25%


class ReplicaSet(Workload, frozen=True): ...


class ReplicationController(Workload, frozen=True): ...


class StatefulSet(Workload, frozen=True):
    claims: tuple[PersistentVolumeClaim, ...] = ()  # what its claim templates ask for, under their names


class Job(Workload, frozen=True): ...


class Service(Named, frozen=True):
    selector: Selector | None = None


class Namespace(Named, frozen=True):
    labels: Labels = {}


class PriorityClass(Named, frozen=True):
    value: int
    global_default: bool = False
    never_preempts: bool = False


class NodePool(Named, frozen=True):
    requirements: Selector = ()
    min_values: dict[str, int] = {}
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    weight: int = 0
    limits: Resources = {}  # on summed capacity; "nodes" counts nodes
    consolidate_after: timedelta | None = timedelta(0)  # None: never
    node_class: dict[str, str] = {}
    uid: str = ""
    only_when_empty: bool = False  # consolidationPolicy: WhenEmpty
    budgets: tuple[Budget, ...] = (Budget(Pace(10)),)
    expire_after: timedelta | None = None


class Offering(Frozen, frozen=True):
    price: float
    zone: str | None = None  # None: every zone that the NodePool names
    capacity_type: str = "on-demand"
    count: int | None = None  # the most nodes of it that can exist at once, over all NodePools
    labels: Labels = {}  # that its nodes have besides their type's


class InstanceType(Named, frozen=True):
    allocatable: Resources
    offerings: tuple[Offering, ...]
    capacity: Resources = {}  # empty: the same as allocatable
    labels: Labels = {}


SETTINGS_NAME = "default"


class Cluster(Named, frozen=True):
    """The settings. There is at most one, named SETTINGS_NAME."""

    profile: str = "default"
    packer: Literal["cost", "classic"] = "cost"
    allocator: Literal["spread", "packed"] = "spread"
    readiness: Literal["Assumed", "Reported"] = "Assumed"
    pack_idle: timedelta = timedelta(seconds=1)
    pack_max: timedelta = timedelta(seconds=10)
    node_fee: float = 0.0
    max_hourly_cost: float | None = None
    expand_workloads: bool = True
    scheduler_names: tuple[str, ...] = ()
    pool_profile: PoolProfile = PoolProfile()
    pack_effort: float = 1.0
    launch_timeout: timedelta = timedelta(minutes=15)
    consolidation: Literal["Never", "Advise", "Act"] = "Never"
    eviction_cost: float = 0.03
    consolidation_idle: timedelta = timedelta(seconds=200)
    consolidation_max: timedelta = timedelta(seconds=270)
    hpa_replicas: Literal["Min", "Max"] = "Min"
    rollout_surge: bool = False
    max_spot_share: float = 1.0  # of a NodePool's cpu, in one spot offering
    preference_cost: float = 0.1
    preemption: Literal["Never", "LastResort", "First"] = "Never"


class Bridge(Named, frozen=True):
    """A real cluster is joined to this one. There is at most one, named SETTINGS_NAME."""

    scheduler_names: tuple[str, ...]
    cluster_uid: str = ""  # of its kube-system namespace; empty lets any bridge take over
    ledger_id: str = ""  # tells this ledger's pods from those of one that was lost or cleared
    observe: bool = False  # nothing that is decided is carried out
    evicts: bool = False  # it has the rights to carry out moves
    preempts: bool = False  # it has the right to delete victims


class Packing(Named, frozen=True):
    """Like nodes bought together. They name it in their Purchase, and it goes with the last of them."""

    node_pool: str
    instance_type: str
    options: tuple[str, ...]
    price: float
    revision: int
    packer: str
    # Of the whole plan that this packing is part of.
    plan_cost: float
    plan_pods: int
    lower_bound: float | None = None
    option_prices: tuple[float, ...] = ()
    preference_cost: float = 0.0  # what soft rules added to the price of the whole plan
    unmet: dict[str, str] = {}  # why each soft rule of its pods is not met, by the rule's digest


class Launch(Named, frozen=True):
    """A report that the planned node of this name is being launched. It is acted on, and not kept."""

    id: str
    adopt: bool = False  # the node is one that runs already, and is to count as bought


class LaunchFailure(Named, frozen=True):
    """A report that the planned node of this name could not be launched. It is acted on, and not kept."""

    reason: str = ""


class BindFailure(Named, frozen=True):
    """A report that the pod of this name could not be put on its node. It is acted on, and not kept."""

    node: str = ""  # empty: whichever it has
    uid: str = ""
    reason: str = ""


class SetAside(Named, frozen=True):
    """An offering that is not bought for now."""

    instance_type: str
    zone: str | None
    capacity_type: str
    until: datetime
    reason: str = ""
    reclaimed: bool = False  # the cloud took a node of it back, and may yet sell another


class IdleNode(Named, frozen=True):
    """A node that we bought and that holds no pod but its own DaemonSet and static ones."""

    since: datetime
    until: datetime | None  # when it is released; None for never


class OpenRequest(Named, frozen=True):
    """A request that has been applied and waits for the packer. Its name is the request's id."""

    revision: int
    pods: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    sandboxes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    evictions: tuple[tuple[str, str, str], ...] = ()  # each victim, its node and its preemptor
    owner: str = ""  # the claim token that sent it


Record = (
    Node
    | Pod
    | DaemonSet
    | Deployment
    | ReplicaSet
    | ReplicationController
    | StatefulSet
    | Job
    | CustomWorkload
    | HorizontalPodAutoscaler
    | Service
    | Namespace
    | PriorityClass
    | LimitRange
    | ResourceQuota
    | ElasticQuota
    | QuotaStatus
    | RuntimeClass
    | PersistentVolume
    | PersistentVolumeClaim
    | StorageClass
    | CSINode
    | CSIDriver
    | CSIStorageCapacity
    | VolumeAttachment
    | NodePool
    | InstanceType
    | Cluster
    | Pool
    | PoolStatus
    | BatchSandbox
    | Packing
    | OpenRequest
    | Launch
    | LaunchFailure
    | SetAside
    | EC2NodeClass
    | MeasuredSize
    | NodeOverlay
    | PodTemplate
    | CapacityBuffer
    | Headroom
    | PodGroup
    | VolcanoPodGroup
    | KubernetesPodGroup
    | KubernetesWorkload
    | Gang
    | GangReservation
    | IdleNode
    | Bridge
    | BindFailure
    | PodDisruptionBudget
    | NodePoolPolicy
    | Move
    | Eviction
    | Nomination
    | EvictionFailure
    | Interruption
    | NodeActivity
    | Consolidation
)

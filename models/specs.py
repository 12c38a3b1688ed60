"""What scheduling reads of a pod.

These shapes are stored as JSON with defaults left out, so a new field with a default changes
neither old rows nor old digests.
"""

from base64 import urlsafe_b64encode
from datetime import timedelta
from hashlib import blake2b
from sys import intern
from typing import Literal

import msgspec
from msgspec.structs import force_setattr

Labels = dict[str, str]
# CPU in millicores, everything else in whole units. No amount is above MAX_AMOUNT.
Resources = dict[str, int]
MAX_AMOUNT = 2**63 - 1
Thousandths = dict[str, int]  # of a unit, for amounts that have yet to be added up

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
ANY_ADDRESS = intern("0.0.0.0")

_canonical = msgspec.json.Encoder(order="deterministic")


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A value that never changes and takes no part in a reference cycle."""


class Named(Frozen, frozen=True, tag_field="kind", tag=True):
    name: str  # "namespace/name" for a namespaced kind

    @property
    def kind(self) -> str:
        return type(self).__name__


class Pace(Frozen, frozen=True):
    """A count or a percentage, such as a maxUnavailable."""

    amount: int = 25
    percent: bool = True

    def of(self, whole: int) -> int:
        """A percentage rounds up."""
        return -(-self.amount * whole // 100) if self.percent else self.amount


def digest(value: object) -> str:
    """A short name for a value that depends on its content alone."""
    return urlsafe_b64encode(blake2b(_canonical.encode(value), digest_size=15).digest()).decode()


def _intern(value: Frozen, *fields: str) -> None:
    """msgspec leaves out only the very object that is the default, and equal specs need equal digests."""
    for field in fields:
        force_setattr(value, field, intern(getattr(value, field)))


class Requirement(Frozen, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()


# All must hold, so the empty selector matches everything. Where None is allowed it matches nothing.
Selector = tuple[Requirement, ...]


class NodeTerm(Frozen, frozen=True):
    """One node selector term. An empty or malformed term matches no node."""

    labels: Selector = ()
    fields: Selector = ()
    weight: int = 0  # of a preferred term


class Taint(Frozen, frozen=True):
    key: str
    effect: str
    value: str = ""


class Toleration(Frozen, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""
    exists: bool = False
    comparison: Literal["Gt", "Lt"] | None = None  # of the taint's value to this one, as integers


class HostPort(Frozen, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def __post_init__(self) -> None:
        _intern(self, "protocol", "address")


class Spread(Frozen, frozen=True):
    key: str
    max_skew: int
    hard: bool
    selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class PodTerm(Frozen, frozen=True):
    """One inter-pod affinity term, as written: the engine fills in the owner's namespace and labels."""

    key: str
    selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()
    weight: int = 0  # of a preferred term; negative for anti-affinity


class Groups(Frozen, frozen=True):
    """Placement groups. Each list keeps the order written, without repeats."""

    member: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()
    prefer: tuple[str, ...] = ()
    max_per_node: int | None = None


class Amounts(Frozen, frozen=True):
    """Of a container or a whole pod. A limit has already stood in for a missing request."""

    requests: Thousandths = {}
    limits: Thousandths = {}
    sidecar: bool = False


class Written(Frozen, frozen=True):
    """What admission reads of a pod that has yet to pass it, and that the rest of its PodSpec leaves out."""

    containers: tuple[Amounts, ...] = ()
    init_containers: tuple[Amounts, ...] = ()
    pod_level: Amounts | None = None
    overhead: Thousandths = {}
    runtime_class: str = ""


class Metered(Frozen, frozen=True):
    """What only a ResourceQuota reads of a pod."""

    limits: Resources = {}  # the pod's, of CPU, memory and ephemeral storage
    deadline: bool = False  # it has an activeDeadlineSeconds
    only_overhead: bool = False  # all the CPU and memory that it requests is its runtime's


class PodSpec(Frozen, frozen=True):
    """Everything that pods of one class have in common."""

    namespace: str = "default"
    labels: Labels = {}
    # The effective request, without zeros and without the pod slot.
    requests: Resources = {}
    # The effective request again, with the scoring defaults for containers that state none.
    scoring_cpu: int = 0
    scoring_memory: int = 0
    images: tuple[str, ...] = ()  # one per app container
    init_images: tuple[str, ...] = ()
    node_selector: Selector = ()
    node_terms: tuple[NodeTerm, ...] | None = None  # None: no required node affinity
    preferred_node_terms: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()  # as written; the engine adds the API server's defaults
    ports: tuple[HostPort, ...] = ()
    spreads: tuple[Spread, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_pod_terms: tuple[PodTerm, ...] = ()
    groups: Groups | None = None
    priority: int | None = None
    priority_class: str = ""
    never_preempts: bool = False
    scheduler_name: str = intern("default-scheduler")
    gates: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()  # PersistentVolumeClaims in the pod's namespace
    controller: str = ""  # "Kind/name" of the controlling owner; "Node/name" marks a static pod
    terminating: bool = False
    # True: it is never moved. False: it opts in, as a Job's pod must. A duration: not until it is so old.
    do_not_disrupt: bool | timedelta | None = None
    # Admission takes it away. A lone container that states only requests has no need of it.
    written: Written | None = None
    forbidden: str = ""  # why the API server would not create the pod
    metered: Metered | None = None
    # "Kind.name" of the gang that an annotation or field names. A Workload's is followed by ":group:key".
    pod_group: str = ""
    task: str = ""  # Volcano's

    def __post_init__(self) -> None:
        _intern(self, "namespace", "scheduler_name")

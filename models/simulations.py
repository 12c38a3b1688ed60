"""What a simulation gives. Times are seconds from its start, and None means "to the end"."""

from typing import NotRequired

from typing_extensions import TypedDict


class BilledNode(TypedDict):
    name: str
    instance_type: str
    zone: str | None
    price: float  # per hour
    launched: float
    terminated: float | None


class Stay(TypedDict):
    pod: str
    node: str
    since: float
    until: float | None


class SandboxClaim(TypedDict):
    """A new sandbox on a pool, or one that is scaled up."""

    sandbox: str
    pool: str | None  # None: none was ever eligible
    at: float
    until: float | None  # when it had all its pods, or gave up
    served: bool
    warm: bool


class ChosenBuffer(TypedDict):
    pool: str
    at: float
    buffer: int
    reason: str


class History(TypedDict):
    nodes: list[BilledNode]
    stays: list[Stay]
    claims: list[SandboxClaim]
    buffers: list[ChosenBuffer]


class PoolResult(TypedDict):
    name: str
    claims: int
    warm_claims: int
    unserved_claims: int  # they gave up, or still waited at the end
    mean_wait: float  # of all claims, warm ones too
    longest_wait: float
    idle_pod_hours: float
    idle_cost: float


class Sample(TypedDict):
    """All per hour."""

    at: float
    cost: float
    floor: float
    idle: NotRequired[float]  # the part of the cost that is for idle warm pods, if there are pools
    actual: NotRequired[float]  # what the recorded cluster really cost


class Simulation(TypedDict):
    consolidation: str
    eviction_cost: float
    seconds: float
    bill: float
    lower_bound: float  # the samples' floors, each until the next
    evictions: int
    evictions_per_pod_day: float
    moves: int
    nodes_launched: int
    pod_time_running: float  # a share
    mean_wait: float  # until a pod first runs
    longest_wait: float
    never_ran: int  # pods that still waited for their first node at the end
    pools: list[PoolResult]
    warnings: list[str]
    samples: list[Sample]
    history: History
    # Only for a recorded cluster.
    since: NotRequired[str]
    actual_bill: NotRequired[float]

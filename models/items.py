"""The items of the paged lists, and the replies about a request, as users see them.

Amounts are whole numbers: CPU in millicores, memory and storage in bytes, anything else as a count.
Times are RFC 3339 in UTC. `revision` and `time` say when the object itself last changed.
"""

from typing import Any, Generic, Literal, NotRequired, TypeVar

# pydantic reads typing.TypedDict only from Python 3.12 on.
from typing_extensions import TypedDict

from models.results import Allocation, Endpoint, Evicted, PackingResult, Placement, Result, Unschedulable

Item = TypeVar("Item")
Status = Literal["queued", "packing", "done", "failed"]


class Page(TypedDict, Generic[Item]):
    """Pass `next` as `after` for the following page. It is null on the last."""

    items: list[Item]
    next: str | None


class ObjectPage(TypedDict):
    """`time` is when the revision was decided. It tells it from its namesake in a restored database."""

    revision: int
    time: str | None
    items: list[dict[str, Any]]
    next: str | None


class ClusterItem(TypedDict):
    """A cluster. Its revision is 0 until its first request is decided."""

    name: str
    revision: int
    created: str


class PlacementItem(Placement):
    """A pod that holds room on a node. The scores are null unless the scheduler chose the node."""

    requests: dict[str, int]
    planned: bool  # the node is bought, and has not been reported yet
    bound: bool  # the pod came with its nodeName
    pool: str | None
    score: int | None
    runner_up: str | None
    runner_up_score: int | None
    removed: dict[str, int]  # nodes that each filter removed
    request: str | None
    revision: int
    time: str


class PackingItem(PackingResult):
    """Like nodes bought together: those that remain, with the pods now on them."""

    name: str
    packer: str
    # Of the whole plan that this packing was part of.
    plan_cost: float
    lower_bound: float | None
    revision: int
    time: str


class AllocationItem(Allocation):
    """A sandbox and the pods that it holds."""

    replicas: int
    released: list[str]
    request: str | None
    revision: int
    time: str


class HeldPod(TypedDict):
    pod: str
    node: str | None


class SandboxItem(TypedDict):
    """A sandbox. It is whole when it waits for nothing; until then `message` and `reasons` say why."""

    name: str
    pool: str | None
    replicas: int
    whole: bool
    pods: list[HeldPod]  # in order of receipt
    released: list[str]
    missing: int
    message: str | None
    reasons: dict[str, int]
    expire_time: str | None
    labels: dict[str, str]
    request: str | None
    revision: int
    time: str
    endpoints: list[Endpoint]  # in the order of `pods`
    owner: str | None  # the claim token that made it


class PoolFigures(TypedDict):
    """How a pool has served its claims, and what its available pods cost. Costs are None without prices."""

    name: str
    claims: int
    warm_claims: int
    warm_share: float | None  # of recent claims, whose weight halves each day
    idle_pod_hours: float
    idle_cost: float | None
    idle_hourly_cost: float | None
    # These are None unless the pool has a goal.
    warm_goal: float | None
    buffer: int | None
    buffer_reason: str | None


class PoolItem(PoolFigures):
    """A pool. `updated` counts the pods made from `template_revision`."""

    total: int
    allocated: int
    available: int
    updated: int
    template_revision: str
    buffer_min: int
    buffer_max: int
    pool_min: int
    pool_max: int
    scale_max_unavailable: str  # such as "3" or "25%"
    update_max_unavailable: str
    recycle: str
    labels: dict[str, str]
    revision: int
    time: str


class QuotaItem(TypedDict):
    """A quota and its use. A ResourceQuota's `hard` is its `max`, under keys such as `requests.cpu`."""

    kind: Literal["ResourceQuota", "ElasticQuota"]
    name: str
    namespace: str
    used: dict[str, int]
    min: dict[str, int]
    max: dict[str, int]
    borrowed: dict[str, int]  # what an ElasticQuota's namespace uses above its min
    held_back: int  # pods that this quota holds back
    waiting: int  # all the namespace's pods that have no node, for whatever reason
    revision: int
    time: str


class PendingItem(Unschedulable):
    """A pod without a node, or a sandbox without an eligible pool."""

    packing: bool  # the packer has yet to answer
    request: str | None
    revision: int
    time: str


class NodeItem(TypedDict):
    """A node. `requested` counts pod slots and, on a bought node, what its DaemonSets take."""

    name: str
    pods: int
    requested: dict[str, int]
    allocatable: dict[str, int]
    labels: dict[str, str]
    unschedulable: bool
    planned: bool
    # Null unless we bought it.
    node_pool: str | None
    instance_type: str | None
    packing: str | None
    price: float | None
    # The Pools and BatchSandboxes that it was bought for: the first 20 by name, and how many in all.
    pools: list[str]
    pool_count: int
    claims: list[str]
    claim_count: int
    revision: int
    time: str
    closed: bool  # it takes no new pod, since it is in a move or interrupted
    move: str | None  # the move that is emptying it
    interrupted: bool
    capacity_type: str | None  # such as spot or on-demand, by its labels


class MovedNodeItem(TypedDict):
    name: str | None  # null for a node that is only advised
    instance_type: str
    price: float


class MoveItem(TypedDict):
    """A move in its latest phase. `saving` is the hourly price of the old nodes less that of the new."""

    name: str
    reason: str
    phase: Literal["Advised", "Withdrawn", "Moving", "Done", "Failed"]
    old: list[MovedNodeItem]
    new: list[MovedNodeItem]
    pods: int  # how many it set out to evict
    saving: float
    cause: str | None  # why it failed
    started: str
    ended: str | None
    revision: int
    time: str


class EvictionItem(Evicted):
    """A pod that was asked to leave `node`. `for` names the move, which held room on `target`.

    Under Preemption it names the preemptor, and `target` is empty.
    """

    phase: Literal["Evicting", "Gone", "Done"]
    target: str
    controller: str | None
    successor: str | None  # the pod that was made in its place, or the pod itself
    asked: str
    ended: str | None
    revision: int
    time: str


class EventItem(TypedDict):
    """One change to one object. `object` is its new state, without any pod template; null if removed."""

    revision: int
    position: int  # within the revision
    time: str
    type: str
    kind: str
    name: str
    request: str | None
    detail: dict[str, Any] | None
    object: dict[str, Any] | None


class RequestItem(TypedDict):
    """A request, without its result."""

    id: str
    cluster: str
    status: Status
    idempotency_key: str | None
    submitter: str | None  # token:NAME, loopback or queue
    created: str
    finished: str | None
    revision: int | None  # the one that applied it
    error: str | None  # why it failed


class RequestReply(RequestItem):
    """A request. It has a result once it is done."""

    result: Result | None
    notice: NotRequired[str]  # why it does not finish, if no worker is alive or the database takes no writes


class Receipt(TypedDict):
    """The request is stored and will be decided."""

    id: str
    status: Status
    notice: NotRequired[str]  # only after a wait


class DryRunReply(TypedDict):
    """What the request would lead to. Nothing is stored, so it has no id."""

    id: None
    status: Literal["done", "failed"]
    result: Result | None
    error: str | None


class ProblemItem(TypedDict):
    """One fault and its place. A part of the place that does not apply is empty."""

    source: str
    object: str
    field: str
    message: str


class Refusal(TypedDict):
    """The body of every error. `detail` is for people; a 422 also lists its problems."""

    detail: str
    problems: NotRequired[list[ProblemItem]]


class QueueStatus(TypedDict):
    """`backlog` counts the work that is due, and `oldest_seconds` is 0 when there is none."""

    name: str
    workers: int
    backlog: int
    oldest_seconds: float


class Obstacle(TypedDict):
    """The nodes that one kind of obstacle keeps. `message` says why `node`, the most wasteful, stays."""

    obstacle: str
    nodes: int
    waste: float  # per hour
    node: str
    message: str


class LastSearch(TypedDict):
    """What the last search for moves found. No nodes could have held the pods for less than `floor`."""

    time: str
    hourly: float
    floor: float
    above_floor: float
    blocked: list[Obstacle]


class MoveFigures(TypedDict):
    """Savings are per hour. `saved` adds up those of the finished consolidation moves, as they were made."""

    under_way: int
    under_way_saving: float
    advised: int
    advised_saving: float
    done: int
    failed: int
    evictions: int  # those that are done
    saved: float
    search: LastSearch | None


class ClusterStatus(TypedDict):
    """`queued`, `done` and `failed` count requests. The cost is that of the nodes that Podstow bought."""

    name: str
    revision: int
    queued: int
    done: int
    failed: int
    pending_pods: int
    short_sandboxes: int  # those that lack pods, or have yet to get a pool
    hourly_cost: float
    moves: MoveFigures
    pools: list[PoolFigures]


class Bucket(TypedDict):
    """How many values were at most `up_to`."""

    up_to: float
    count: int


class Distribution(TypedDict):
    """A histogram over all batches so far."""

    count: int
    sum: float
    buckets: list[Bucket]


class ServiceStatus(TypedDict):
    """All but the numbers of workers is of the clusters that the caller may see."""

    queues: list[QueueStatus]
    clusters: list[ClusterStatus]
    batch_requests: Distribution
    decide_seconds: Distribution
    pack_seconds: Distribution
    search_seconds: Distribution
    notice: NotRequired[str]  # why the database takes no writes, which also hides live workers

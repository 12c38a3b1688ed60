"""The answer to a request, as users see it."""

from collections.abc import Sequence
from typing import NotRequired

# pydantic reads typing.TypedDict only from Python 3.12 on.
from typing_extensions import TypedDict


class Placement(TypedDict):
    pod: str
    node: str


class PackedNode(TypedDict):
    name: str
    labels: dict[str, str]
    pods: list[str]


class RunnerUp(TypedDict):
    instance_type: str
    price: float


class PackingResult(TypedDict):
    node_pool: str
    instance_type: str
    instance_type_options: list[str]
    node_quantity: int
    price: float
    nodes: list[PackedNode]
    fullness: dict[str, float]  # the share of each resource that is requested, DaemonSets included
    runner_up: RunnerUp | None  # the next of the options


class Endpoint(TypedDict):
    pod: str
    ip: str | None  # null until the pod is reported with one
    node: str | None
    ports: dict[str, int]  # the container ports that have a name


class Allocation(TypedDict):
    sandbox: str
    pool: str | None
    pods: list[str]
    missing: int
    message: str | None  # why some are missing
    endpoints: list[Endpoint]  # in the order of `pods`


class Unschedulable(TypedDict):
    kind: str
    name: str
    message: str
    reasons: dict[str, int]


# "for" is a keyword.
Evicted = TypedDict("Evicted", {"pod": str, "node": str, "reason": str, "for": str})


class Cost(TypedDict):
    hourly: float
    lower_bound: float | None
    preferences: NotRequired[float]  # the part of `hourly` that is paid for soft rules, if any is


class Explanation(TypedDict):
    feasible: list[str]
    rejected: dict[str, list[str]]
    scores: dict[str, dict[str, int]]


class KeptHeadroom(TypedDict):
    buffer: str
    units: int
    missing: int
    nodes: dict[str, int]  # units on each


class Result(TypedDict):
    placements: list[Placement]
    packings: list[PackingResult]
    allocations: list[Allocation]
    unschedulable: list[Unschedulable]
    cost: Cost
    warnings: list[str]
    evictions: list[Evicted]
    headroom: NotRequired[list[KeptHeadroom]]  # if the request applies a CapacityBuffer, or what one names
    explanations: NotRequired[dict[str, Explanation]]


class MovedNodeResult(TypedDict):
    name: str
    instance_type: str
    price: float


class MovedPod(TypedDict):
    pod: str
    node: str
    target: str
    successor: str  # its own name, unless a pool replaces it


class PlannedMove(TypedDict):
    name: str | None  # None for the release of a node that is empty already
    reason: str
    old: list[MovedNodeResult]
    new: list[MovedNodeResult]
    pods: list[MovedPod]
    saving: float  # per hour


class MovesResult(Result):
    moves: list[PlannedMove]  # in order
    blocked: dict[str, str]  # the nodes that no move may empty, and why


class RunningNode(TypedDict):
    name: str
    instance_type: str | None
    price: float | None
    pods: int  # without those that every node runs
    kept: str | None  # why it stays; None if it can go


class Repack(TypedDict):
    """Costs are per hour, and leave out the unpriced nodes."""

    now: float | None  # None if no worker has a price
    afresh: float  # the new nodes and the kept ones
    saving: float | None
    lower_bound: float | None  # on `afresh`
    nodes: list[RunningNode]
    unpriced: list[str]
    pending: list[str]


class RepackResult(MovesResult):
    repack: Repack


class Diff(TypedDict):
    """The hourly price of all nodes."""

    before: float
    after: float
    change: float


class DiffRow(Diff):
    name: str
    count_before: int  # a workload's pods, waiting or not, or a type's nodes
    count_after: int


class Misfit(TypedDict):
    workload: str
    count: int  # how many more wait than in the base
    message: str


class Breakdown(TypedDict):
    """Each of the two lists of rows adds up to the diff."""

    workloads: list[DiffRow]
    instance_types: list[DiffRow]
    no_longer_fits: list[Misfit]
    released: list[str]  # running nodes that the change empties, and their NodePool then ends
    emptied: list[str]  # those that it empties, and that stay
    unpriced: list[str]
    base_warnings: list[str]  # those that only the base has


class DiffResult(Result):
    diff: Diff
    breakdown: Breakdown


def runner_up(options: Sequence[str], prices: Sequence[float]) -> RunnerUp | None:
    return {"instance_type": options[1], "price": prices[1]} if len(prices) > 1 else None

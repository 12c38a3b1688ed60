"""Summaries of a cluster's present, which the web page draws. Amounts are as in `models.items`."""

from typing import Literal

# pydantic reads typing.TypedDict only from Python 3.12 on.
from typing_extensions import TypedDict

from models.items import MoveItem, PoolItem
from models.results import RunnerUp


class ResourceColumns(TypedDict):
    requested: list[int]
    allocatable: list[int]


class NodeMap(TypedDict):
    """Every node by name, in columns: each list has one entry for each node."""

    revision: int
    names: list[str]
    planned: list[bool]
    unschedulable: list[bool]
    closed: list[bool]
    pods: list[int]
    # From the purchase, or else from the node's well-known labels.
    node_pool: list[str | None]
    instance_type: list[str | None]
    zone: list[str | None]
    capacity_type: list[str | None]
    price: list[float | None]
    resources: dict[str, ResourceColumns]


class Tenants(TypedDict):
    """Pods of one size on one node."""

    count: int
    requests: dict[str, int]  # of each


class Box(TypedDict):
    """A bought node. `overhead` is what its DaemonSets take; `tenants` are the other pods."""

    name: str
    planned: bool
    allocatable: dict[str, int]
    overhead: dict[str, int]
    tenants: list[Tenants]


class DrawnPacking(TypedDict):
    """Like nodes bought together. `boxes` has the first few by name, and the rest is of all that remain."""

    name: str
    node_pool: str
    instance_type: str
    price: float
    runner_up: RunnerUp | None
    nodes: int
    fullness: dict[str, float]
    boxes: list[Box]


class Unlisted(TypedDict):
    """A plan's packings that are on other pages, with the nodes that they still have."""

    packings: int
    nodes: int
    cost: float


class Plan(TypedDict):
    """One answer of the packer. The cost, bound and pods are as they were when it was bought."""

    revision: int
    time: str | None
    packer: str
    pods: int
    cost: float
    lower_bound: float | None
    packings: list[DrawnPacking]
    unlisted: Unlisted


class Plans(TypedDict):
    """Some of the `total` packings, newest first, under their plans."""

    revision: int
    total: int
    plans: list[Plan]


class Alike(TypedDict):
    """Objects that ask for the same and wait with the same message. `name` is the first of them."""

    name: str
    count: int
    message: str | None
    requests: dict[str, int]


class WaitingGroup(TypedDict):
    """What waits for the same reasons, whatever the numbers in the message. `examples` are the commonest."""

    kind: Literal["pod", "sandbox"]
    count: int
    reasons: list[str]
    refusal: str | None  # why no node can be bought, for the first example
    packing: bool  # the packer has yet to answer
    examples: list[Alike]


class WaitingGroups(TypedDict):
    """The largest groups first. The totals also count those that are left out."""

    revision: int
    pods: int
    sandboxes: int
    groups: list[WaitingGroup]


# Only a warm pod can be handed out. One that is leaving has finished, or is being evicted or deleted.
PodState = Literal["held", "recycling", "warm", "starting", "waiting", "leaving"]


class PoolPod(TypedDict):
    name: str
    node: str | None
    holder: str | None  # the sandbox


class PodsInState(TypedDict):
    """`pods` has the first few by name."""

    state: PodState
    count: int
    pods: list[PoolPod]


class PoolPods(TypedDict):
    revision: int
    pool: PoolItem
    states: list[PodsInState]


class LatestMoves(TypedDict):
    """Some of the moves that are under way or advised, and the last few that ended. Newest first."""

    revision: int
    standing: list[MoveItem]
    ended: list[MoveItem]


class Match(TypedDict):
    kind: Literal["pod", "node", "sandbox"]
    name: str
    deleted: bool


class Matches(TypedDict):
    """`more` says that a kind has more matches than are given."""

    items: list[Match]
    more: bool

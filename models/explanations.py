"""Why a pod, node or sandbox came to be as it is, as users see it.

Amounts and times are as in `models.items`. A part that does not apply to an object is null.
"""

from typing import Literal, NotRequired

# pydantic reads typing.TypedDict only from Python 3.12 on.
from typing_extensions import TypedDict

Kind = Literal["pod", "node", "sandbox"]
# Whether the details that are worked out on demand could be added to what the decision recorded.
Evidence = Literal["recorded", "recomputed", "differs", "pruned"]


class Occasion(TypedDict):
    """A batch, and the request behind what happened in it. What has been pruned is null."""

    revision: int
    time: str | None
    request: str | None
    submitter: str | None


class Step(Occasion):
    """One of the object's own events."""

    type: str
    summary: str


class Requester(TypedDict):
    request: str
    submitter: str | None
    pods: int  # how many of the node's pods it accounts for


class Contender(TypedDict):
    """A node that passed the filters."""

    node: str
    total: int
    scores: dict[str, int]  # by plugin, before weighting; empty if only the total is known


class ResolvedProfile(TypedDict):
    """A profile as it stood in one batch."""

    name: str
    chosen_by: Literal["Cluster", "schedulerName"]
    filters: list[str]  # in the order in which they ran
    scorers: dict[str, int]  # with their weights


class Scoring(TypedDict):
    """How a pod's node was chosen."""

    profile: str | None
    nodes: int | None  # in the cluster at the time
    feasible: int | None
    removed: dict[str, int]  # nodes that each filter removed, of those that reached it
    reasons: dict[str, int]  # the same nodes, by the reasons that they gave
    weights: dict[str, int]  # by plugin
    ranking: list[Contender]  # the winner, then the runners-up


class Lack(TypedDict):
    resource: str
    wanted: int
    free: int
    short: int


class Nearest(TypedDict):
    """The node that came closest to taking a pod."""

    node: str
    lacks: list[Lack]
    objections: list[str]  # those that are not about room


class Wait(TypedDict):
    """Why a pod found no node."""

    message: str
    reasons: dict[str, int]
    nearest: Nearest | None  # at the decision
    nearest_now: Nearest | None  # at the explanation's revision, if the pod still waits then
    packing: bool  # the packer had yet to answer
    refusal: str | None  # why no node can be bought


class Alternative(TypedDict):
    instance_type: str
    price: float
    node_pool: str
    zone: str | None
    capacity_type: str | None
    within_limits: bool


class PurchasePlan(TypedDict):
    """All the nodes that were bought together."""

    packer: str
    cost: float
    pods: int
    lower_bound: float | None
    gap: float | None  # cost over the bound, less one
    preference_cost: NotRequired[float]  # the part of `cost` that was paid for soft rules, if any was


class Tenant(TypedDict):
    pod: str
    requests: dict[str, int]
    request: str | None


class Bought(TypedDict):
    """A node as it was bought. One that arrived may have another name or type."""

    node: str
    packing: str
    node_pool: str
    instance_type: str
    zone: str | None
    capacity_type: str | None
    price: float
    pods: list[Tenant]
    requests: list[Requester]
    pools: list[str]  # the first few, as with the claims
    pool_count: int
    claims: list[str]
    claim_count: int
    buffers: NotRequired[list[str]]  # the CapacityBuffers whose headroom it was bought for, if any
    next_cheapest: Alternative | None
    plan: PurchasePlan | None


class MoveNode(TypedDict):
    name: str
    instance_type: str
    price: float


class MoveAccount(TypedDict):
    """The move that an object had a part in, as it stood at the explanation's revision."""

    name: str
    reason: str  # Consolidation, Drift, Expiry or Interruption
    phase: str  # Moving, Done or Failed
    old: list[MoveNode]
    new: list[MoveNode]
    pods: int  # how many it set out to evict
    saving: float  # per hour, once it is done; below zero if the new nodes cost more
    cause: str | None  # why it failed


class Staying(TypedDict):
    """Why a bought node is still there. The figures are per hour, and null where no search would weigh it."""

    obstacle: str
    message: str
    until: str | None  # when time alone ends the obstacle
    waste: float | None  # its price, less the worth of its pods
    saving: float | None  # of emptying it alone, by estimate
    needed: float | None  # the least saving that would pay for the evictions


class PoolVerdict(TypedDict):
    pool: str
    score: float | None  # null if it was not eligible
    reasons: dict[str, str]  # by predicate


class PodSource(TypedDict):
    """Where one of a sandbox's pods came from."""

    pod: str
    # Free before it was asked for, made for this claim, come free meanwhile, or held before we saw it.
    origin: Literal["warm", "made", "awaited", "inherited", "unknown"]
    held: bool  # still, or when the sandbox ended
    received: Occasion | None
    available: Occasion | None  # since when it could be handed out
    recycled: bool  # an earlier sandbox had used it
    node: str | None
    bought: bool  # we bought that node


class Explained(TypedDict):
    """What every explanation has."""

    cluster: str
    name: str
    revision: int  # the one looked at: the present, or `at`
    summary: str  # the answer in one sentence
    decided: Occasion | None
    deleted: Occasion | None
    evidence: Evidence
    notes: list[str]
    timeline: list[Step]  # the latest events of this life of the name, oldest first
    timeline_cut: bool  # there were earlier ones


class PodExplanation(Explained):
    kind: Literal["pod"]
    # Scored onto a node, seated on one bought for it, sent with its nodeName, refused, or never tried.
    # A pod that is "moved" took room that a move held for it, or that came free before its own node arrived.
    outcome: Literal["placed", "packed", "bound", "waiting", "undecided", "moved"]
    node: str | None
    phase: str | None  # Succeeded or Failed
    requests: dict[str, int]
    profile: ResolvedProfile | None  # as the deciding batch recorded it, which those of version 1 did not
    scoring: Scoring | None
    waiting: Wait | None  # also for a packed pod: why no node that was there took it
    purchase: Bought | None
    move: MoveAccount | None  # the last that evicted it, or the pod whose place it took


class NodeExplanation(Explained):
    kind: Literal["node"]
    outcome: Literal["bought", "applied"]
    planned: bool
    purchase: Bought | None
    move: MoveAccount | None  # the one that retires it, or else the one that bought it
    staying: Staying | None


class SandboxExplanation(Explained):
    kind: Literal["sandbox"]
    # Its pool was chosen for it, it named one, it has its own template, or no pool is eligible.
    outcome: Literal["chosen", "named", "standalone", "waiting"]
    pool: str | None
    replicas: int
    missing: int
    message: str | None  # why it lacks pods
    pools: list[PoolVerdict]  # best first
    pods: list[PodSource]  # the first few, those held before those given back
    pod_count: int


AnyExplanation = PodExplanation | NodeExplanation | SandboxExplanation

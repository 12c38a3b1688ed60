"""The records of moves and evictions, and of what limits them."""

from datetime import datetime, timedelta
from typing import Literal

from models.specs import Frozen, Named, Pace, PodSpec, Resources, Selector

Reason = Literal["Consolidation", "Drift", "Expiry", "Interruption"]
EvictionReason = Literal[Reason, "Preemption"]
BudgetReason = Literal["Empty", "Drifted", "Underutilized"]
Drain = Literal["Begun", "CalledOff"]

PURPOSES: dict[str, str] = {
    "Consolidation": "to lower the bill",
    "Drift": "since a node had drifted from its NodePool",
    "Expiry": "since a node had reached its expireAfter",
    "Interruption": "since a node was being reclaimed or drained",
}


class PodDisruptionBudget(Named, frozen=True):
    selector: Selector | None = None
    min_available: Pace | None = None
    max_unavailable: Pace | None = None
    always_evict_unhealthy: bool = False


class Budget(Frozen, frozen=True):
    """How many of a NodePool's nodes may drain at once."""

    nodes: Pace
    reasons: tuple[BudgetReason, ...] = ()  # empty: all
    schedule: str = ""  # cron, in UTC; empty: always
    duration: timedelta | None = None


class NodePoolPolicy(Named, frozen=True):
    """Stands in for some fields of the NodePool of its name."""

    stated: tuple[str, ...] = ()  # which of the following
    limits: Resources = {}
    consolidate_after: timedelta | None = None
    only_when_empty: bool = False
    budgets: tuple[Budget, ...] = ()
    expire_after: timedelta | None = None


class MovedNode(Frozen, frozen=True):
    """A node that a move retires or buys. The Node itself may be long gone."""

    name: str
    instance_type: str
    price: float


class Move(Named, frozen=True):
    """Retires some nodes, buys none or several, and gives each pod of the old nodes a place."""

    reason: Reason
    phase: Literal["Advised", "Moving", "Done", "Failed"]
    old: tuple[MovedNode, ...]
    new: tuple[MovedNode, ...]
    pods: int  # how many it sets out to evict
    started: datetime
    draining: tuple[str, ...] = ()  # the old nodes that have had their turn under the NodePool's budget
    deadline: datetime | None = None  # it fails unless it gets on before this
    ended: datetime | None = None
    cause: str = ""  # why it failed
    refused: tuple[str, ...] = ()  # the pods that it left on an interrupted node, after an EvictionFailure

    @property
    def saving(self) -> float:
        """Per hour. A move that is not for consolidation may cost more than it saves."""
        return round(sum(each.price for each in self.old) - sum(each.price for each in self.new), 9)


class Eviction(Named, frozen=True):
    """One pod's part in a move, under the pod's name. It holds room on the target for the pod's successor.

    A victim of preemption has no target, and its successor is placed like any pod.
    """

    reason: EvictionReason
    move: str  # what it is for: under Preemption, the preemptor
    node: str  # that the pod leaves
    target: str
    spec: PodSpec  # whole, since the room is still held when the last pod of its class has gone
    phase: Literal["Planned", "Evicting", "Gone", "Done"] = "Planned"
    successor: str = ""  # the pod that took the room
    time: datetime | None = None  # when the pod was asked to leave
    deadline: datetime | None = None  # until when the room is held, or a successor waits for the pod to go
    ended: datetime | None = None
    quota: str = ""  # the ElasticQuota of a preemptor that needs the pod's quota, whatever room it finds

    @property
    def held_node(self) -> str | None:
        return self.target if self.target and not self.successor and self.phase != "Done" else None


class Nomination(Named, frozen=True):
    """Holds room for the waiting pod of this name while others leave. Another scheduler may have made it."""

    node: str  # empty once it has lapsed, and only remembers what was tried
    spec: PodSpec
    arrival: int  # the pod's, which tells it from a later one of its name
    victims: tuple[str, ...] = ()  # that it waits for
    group: str = ""  # those that share one are placed together or not at all
    evicted: tuple[str, ...] = ()  # under its earlier nominations
    barred: tuple[str, ...] = ()  # the nodes on which an eviction for it was refused

    @property
    def held_node(self) -> str | None:
        return self.node or None


class EvictionFailure(Named, frozen=True):
    """A report that the pod of this name could not be evicted. It is acted on, and not kept."""

    reason: str = ""


class Interruption(Named, frozen=True):
    """A report that the cloud is about to take back the node of this name. It is acted on, and not kept."""

    reason: str = ""
    drain: Drain | None = None  # it is not the cloud, but someone who drains the node


class NodeActivity(Named, frozen=True):
    """When a pod last came to the bought node of this name, or left it. Not kept under Never."""

    time: datetime


class Blocked(Frozen, frozen=True):
    """The nodes that one kind of obstacle keeps from being moved."""

    obstacle: str
    nodes: int
    waste: float  # per hour: their price, less the worth of their pods
    node: str  # the most wasteful of them
    message: str  # why that one stays


class Consolidation(Named, frozen=True):
    """What the last search for moves found. There is at most one, named as the settings are."""

    time: datetime
    hourly: float  # the price of the bought nodes
    floor: float  # no nodes could hold their pods for less
    blocked: tuple[Blocked, ...] = ()

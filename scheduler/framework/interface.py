"""What a filter and a scorer are. Each is asked once per class, and answers for all nodes at once."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from scheduler.framework.context import Classes, PlacementContext
from scheduler.framework.refusal import Refusal
from scheduler.state.classes import PodClass
from scheduler.state.table import ALL, Ints, Mask, Numbers, Rows


class Reach(Enum):
    """What the framework must work out again after a pod lands."""

    NONE = "the answer depends on the node records alone"
    NODE = "only the answer for the node that took the pod can change"
    CLUSTER = "any node's answer can change"


class Peers(NamedTuple):
    """The pods that a check counts. It tells the packer what a class may share a new node with."""

    classes: Classes
    key: str  # the label whose domains it counts in; the hostname for a rule about one node
    most: int | None  # how many may be there besides this pod; None if it wants one there
    may_lead: bool = False  # it wants company, but may go first while there is none anywhere
    is_skew: bool = False  # `most` counts from the emptiest domain, and not from zero


class Use(NamedTuple):
    """What a check counts that no request names. The packer adds it up as it does a resource."""

    resource: str
    amount: int
    limits: Ints  # by node


class Check(Struct, frozen=True):
    reason: str
    passes: Callable[[Rows], Numbers]  # true where a node passes; asked about all rows unless Reach.NODE
    reach: Reach = Reach.NONE
    peers: Peers | None = None
    always_reported: bool = False  # even by a node that fails an earlier check of the same filter
    use: Use | None = None

    def allows(self, row: int) -> bool:
        """Whether one node passes."""
        return bool(self.passes(row) if self.reach is Reach.NODE else self.passes(ALL)[row])


class Veto(Exception):
    """Raised by a filter when no node can take the pod, whatever the node. The text is the reason."""


class Filter(Protocol):
    @property
    def name(self) -> str: ...

    def checks(self, pod: PodClass, context: PlacementContext) -> Sequence[Check]:
        """No checks means that every node passes. A node is refused for the first check that it fails."""

    def refusals(self, pod: PodClass) -> Iterable[Refusal]:
        """One for each reason that it could give the pod, in any cluster."""


class PerNode(Struct, frozen=True):
    """A score that depends on one node and its pods."""

    of: Callable[[Rows], Numbers]


class Relative(Struct, frozen=True):
    """A score that depends on other nodes too. It is given the feasible ones, and only those are read."""

    of: Callable[[Mask], Numbers]


Score = int | PerNode | Relative


class Scorer(Protocol):
    @property
    def name(self) -> str: ...

    def score(self, pod: PodClass, context: PlacementContext) -> Score | None:
        """An int if it is the same for every node, and None if the scorer has no say on this pod."""


def fixed(reason: str, mask: Mask) -> list[Check]:
    """The checks of a filter that has one answer per node, whichever pods come and go."""
    return [] if mask.all() else [Check(reason, mask.__getitem__)]


def scaled(raw: Ints, feasible: Mask) -> Ints:
    """0 to 100, against the best feasible node."""
    top = int((raw * feasible).max())
    return raw * 100 // top if top else np.zeros_like(raw)

"""What a cluster cost over a period, as users see it.

Amounts are in the catalog's currency, to six decimals. Times are RFC 3339 in UTC.
"""

from typing import Literal

from typing_extensions import TypedDict

DECIMALS = 6
LineKind = Literal["group", "ungrouped", "daemonsets", "idle"]


class SpendLine(TypedDict):
    """A part of the total. Only a `group` has a name, so no user's name can pass for another kind.

    `group` is the pods that each grouping gives the same name, and `ungrouped` those to which one gives none.
    `daemonsets` is their pods and the room kept for them. `idle` is room that nothing took.
    """

    kind: LineKind
    name: str | None  # under several groupings, their names with commas between
    cost: float
    # If no grouping is of pods: what the line's nodes cost whole, with DaemonSets and idle room.
    node_cost: float | None
    groups: dict[str, str | None]  # each grouping's name for it
    node_hours: float  # that its cost pays for


class UnpricedNode(TypedDict):
    """A node that is missing from the total for these hours."""

    name: str
    hours: float
    reason: str
    cluster: str


class Spend(TypedDict):
    """The `cost` of the lines adds up to `total` exactly. Groups come first, by day and then by cost."""

    cluster: str  # or several, with commas between
    since: str
    until: str  # never later than now
    by: str  # the groupings, likewise
    total: float
    lines: list[SpendLine]
    node_hours: float  # of the priced nodes
    estimated: float  # the part of the total that is for nodes we did not buy, at the catalog's prices
    awaited_hours: float  # of nodes that were bought and had yet to be reported, which cost nothing
    unpriced: list[UnpricedNode]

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


class History(TypedDict):
    nodes: list[BilledNode]
    stays: list[Stay]


class Sample(TypedDict):
    """All per hour."""

    at: float
    cost: float
    floor: float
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
    warnings: list[str]
    samples: list[Sample]
    history: History
    # Only for a recorded cluster.
    since: NotRequired[str]
    actual_bill: NotRequired[float]

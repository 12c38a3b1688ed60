"""What `podstow replay` and `podstow prune` report."""

from typing import TypedDict

from models.explanations import ResolvedProfile


class Difference(TypedDict):
    batch: int
    table: str  # where the recorded side is stored
    object: str  # such as "Pod default/web"; empty for the batch itself
    field: str  # empty for the whole object
    recorded: str
    replayed: str


class Breach(TypedDict):
    """An invariant that a batch of another engine version broke."""

    batch: int
    message: str


class Span(TypedDict):
    """Batches in a row of which the same is true."""

    first: int
    last: int
    message: str


class Replayed(TypedDict):
    cluster: str
    oldest_revision: int
    batches: int  # decided again
    packings: int  # solved again
    difference_count: int
    differences: list[Difference]  # the first of each batch, and of all
    notes: list[Span]
    older_batches: int  # of another engine version, and so only checked against the invariants
    breach_count: int
    breaches: list[Breach]  # the first of each batch, and of all
    profiles: list[ResolvedProfile]  # that decided the batch, if one was asked for


class Figures(TypedDict):
    """A whole cluster after a batch."""

    nodes: int
    nodes_used: int  # with a pod that is not a DaemonSet's
    pods_waiting: int
    hourly_cost: float  # of the nodes that were bought
    bought: dict[str, int]  # in this batch and its packing, by instance type


class Move(TypedDict):
    pod: str
    # A node's name, with its instance type if it is new. None if the pod has no node.
    recorded: str | None
    what_if: str | None


class WhatIf(TypedDict):
    cluster: str
    batch: int
    recorded_settings: dict[str, str]
    what_if_settings: dict[str, str]
    recorded: Figures
    packed: (
        Figures | None
    )  # if the batch left pods for the packer: the record, carried on until they had nodes
    what_if: Figures
    moves: list[Move]
    notes: list[str]


class PrunedCluster(TypedDict):
    cluster: str
    oldest_revision: int
    events: int
    batches: int
    state_rows: int
    requests: int


class Pruned(TypedDict):
    dry_run: bool
    clusters: list[PrunedCluster]
    specs: int
    notes: list[str]

"""The records of warm pools, and of the sandboxes that claim their pods."""

from datetime import datetime
from typing import Any, Literal

from models.gangs import GangRule
from models.pools import Sizing, Usage
from models.specs import Frozen, Labels, Named, Pace, PodSpec, Resources
from models.waiting import Waiting


class Recycling(Frozen, frozen=True):
    """A pool pod was given back, and may not yet go to another sandbox."""

    deadline: datetime | None = None  # set once a restart has been asked for
    restarts: tuple[int, ...] = ()  # the counts that the restart must raise


class Claim(Frozen, frozen=True):
    """A sandbox's call on a pool. It outlives the sandbox."""

    sandbox: str
    request: str | None = None


class PoolProfile(Frozen, frozen=True):
    """How a pool is chosen for a sandbox that says "*"."""

    predicates: tuple[str, ...] = ("capacity", "image", "resource", "nodeselector")
    scorers: tuple[tuple[str, int], ...] = (("resbalance", 100),)  # name and weight
    strategy: Literal["LeastAllocated", "MostAllocated"] = "LeastAllocated"
    label_keys: tuple[str, ...] = ()


class Template(Frozen, frozen=True):
    """A Pool's or sandbox's pod template."""

    spec: PodSpec
    revision: str  # the digest of the manifest
    manifest: dict[str, Any]  # whole, since real pods are made from it
    # Stated requests summed over the app containers, limits unread: what pool choice compares.
    stated_requests: Resources = {}


class Pool(Named, frozen=True):
    template: Template
    buffer_min: int
    buffer_max: int
    pool_min: int
    pool_max: int
    labels: Labels = {}
    scale_pace: Pace = Pace()
    update_pace: Pace = Pace()
    recycle: Literal["Delete", "Restart", "Noop"] = "Delete"
    uid: str = ""
    preemptible: bool = False  # a pod that a sandbox holds may be a victim
    warm_goal: float | None = None  # the share of claims that its buffer is sized to serve at once


class PoolStatus(Named, frozen=True):
    """Kept apart from its Pool, so that a claim does not store the template again."""

    revision: str
    total: int = 0
    allocated: int = 0
    available: int = 0
    updated: int = 0
    usage: Usage | None = None
    sizing: Sizing | None = None  # while the pool has a goal


class BatchSandbox(Named, frozen=True):
    replicas: int = 1
    pool_ref: str = ""  # as written: empty, a pool's bare name, or "*"
    template: Template | None = None
    labels: Labels = {}
    expire_time: datetime | None = None
    release: tuple[str, ...] = ()  # pods that it asks to give back, as "namespace/name"
    # What OpenSandbox's own controller had given it, and had recycled of those, before we saw it.
    inherited: tuple[str, ...] = ()
    inherited_recycled: tuple[str, ...] = ()
    created: datetime | None = None
    fail_fast: bool = False  # a request that asks for more than its pool can give fails
    uid: str = ""
    has_task: bool = False  # it has a taskTemplate, or has had one
    # decided
    arrival: int = 0
    request: str | None = None
    pool: str | None = None  # "namespace/name"
    pods: tuple[str, ...] = ()  # those it holds, in order of receipt
    released: tuple[str, ...] = ()  # those it gave back, which are not made up for
    released_slots: tuple[int, ...] = ()  # where each of those stood in the order of receipt
    waiting: Waiting | None = None
    turn: int = 0  # its place in the pool's line while it lacks pods; the lowest is next, then the oldest
    owner: str = ""  # the claim token that made it
    readdressed: int = 0  # how often its pods' endpoints have changed, so that its revision follows them
    gang: GangRule | None = None  # input

    @property
    def missing(self) -> int:
        return max(0, self.replicas - len(self.pods) - len(self.released))

    @property
    def demand(self) -> int:
        """The pods that it holds or waits for."""
        return len(self.pods) + self.missing

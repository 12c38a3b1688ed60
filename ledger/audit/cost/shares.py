"""How one node's price is shared among its pods over time.

A node is as full as its fullest resource, and the rest of its price is idle. The full part is shared by
dominant share: the largest part of any one resource that a pod requests. Times are hours into the period.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from models.specs import Labels, PodSpec, Resources

# Dominant shares are whole numbers out of this, so that their running sum cannot drift.
_WHOLE_NODE = 10**15


class Stint(NamedTuple):
    """A stretch of time in which a node's price and size stayed the same."""

    start: float
    end: float
    price: float
    allocatable: Resources
    daemon_requests: Resources
    node_pool: str | None = None
    instance_type: str | None = None
    zone: str | None = None
    capacity_type: str | None = None
    estimated: bool = False
    names: tuple[str | None, ...] = ()  # what each grouping calls it

    @property
    def cost(self) -> float:
        return self.price * (self.end - self.start)


@dataclass(frozen=True, slots=True, eq=False)
class Tenancy:
    """A stretch of time in which a pod held room on a node."""

    start: float
    end: float
    spec: PodSpec
    wanted: bool = True  # it passes the filters
    claim_labels: Labels | None = None  # of the sandbox that held it then; they outrank the pod's
    # These two are known only where a grouping or a filter needs them.
    sandbox: str | None = None
    submitter: str | None = None

    @property
    def labels(self) -> Labels:
        return self.spec.labels | self.claim_labels if self.claim_labels else self.spec.labels

    @property
    def is_daemon(self) -> bool:
        return self.spec.controller.startswith("DaemonSet/")


# "kept" is room for DaemonSet pods that have not been reported.
Payer = Tenancy | Literal["kept", "idle"]


class Charge(NamedTuple):
    stint: Stint
    payer: Payer
    amount: float


def share_out(stints: Sequence[Stint], tenancies: Sequence[Tenancy]) -> Iterator[Charge]:
    """The charges of each stint add up to its cost. Stints are in order, and none is of no length."""
    moves = [(time, each) for each in tenancies if each.start < each.end for time in (each.start, each.end)]
    moves.sort(key=lambda move: -move[0])
    present: dict[Tenancy, None] = {}
    for stint in stints:
        while moves and moves[-1][0] <= stint.start:
            time, tenancy = moves.pop()
            if time == tenancy.start:
                present[tenancy] = None
            else:
                del present[tenancy]
        meter = _Meter(stint)
        for tenancy in present:
            meter.enter(tenancy)
        while moves and moves[-1][0] < stint.end:
            time, tenancy = moves.pop()
            meter.run_until(time)
            if time == tenancy.start:
                present[tenancy] = None
                meter.enter(tenancy)
            else:
                del present[tenancy]
                yield Charge(stint, tenancy, meter.leave(tenancy))
        meter.run_until(stint.end)
        for tenancy in present:
            yield Charge(stint, tenancy, meter.leave(tenancy))
        yield Charge(stint, "kept", meter.kept_cost)
        yield Charge(stint, "idle", meter.idle_cost)


class _Meter:
    """Counts what one unit of share has cost so far, so a pod that comes or goes touches no other pod."""

    def __init__(self, stint: Stint) -> None:
        self._stint = stint
        self._room = [(name, amount) for name, amount in stint.allocatable.items() if amount]
        self._time = stint.start
        self._requested = Counter[str]()
        self._unreported = Counter(stint.daemon_requests)  # below zero where daemons take more than was kept
        self._shares = 0
        self._reading = 0.0
        self._entries: dict[Tenancy, tuple[int, float]] = {}  # its share, and the reading when it came
        self.kept_cost = self.idle_cost = 0.0

    def enter(self, tenancy: Tenancy) -> None:
        requests = tenancy.spec.requests | {"pods": 1}
        share = self._dominant_share(requests)
        self._entries[tenancy] = share, self._reading
        self._shares += share
        self._requested.update(requests)
        if tenancy.is_daemon:
            self._unreported.subtract(requests)

    def leave(self, tenancy: Tenancy) -> float:
        requests = tenancy.spec.requests | {"pods": 1}
        share, reading = self._entries.pop(tenancy)
        self._shares -= share
        self._requested.subtract(requests)
        if tenancy.is_daemon:
            self._unreported.update(requests)
        return share * (self._reading - reading)

    def run_until(self, time: float) -> None:
        if time == self._time:
            return
        cost, self._time = self._stint.price * (time - self._time), time
        kept = +self._unreported
        kept_share = self._dominant_share(kept) if kept else 0
        fullness = self._dominant_share(self._requested + kept if kept else self._requested) / _WHOLE_NODE
        self.idle_cost += cost * (1 - fullness)
        if fullness:
            unit_cost = cost * fullness / (self._shares + kept_share)
            self._reading += unit_cost
            self.kept_cost += unit_cost * kept_share

    def _dominant_share(self, requests: Resources) -> int:
        # Rounded up, so that whatever fills a node at all has a share to be charged by.
        parts = [-(-requests.get(name, 0) * _WHOLE_NODE // amount) for name, amount in self._room]
        return min(_WHOLE_NODE, max(parts, default=0))

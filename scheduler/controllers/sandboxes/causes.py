"""Which claim each new pool pod is made for, and so what a node is bought for."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import cycle, islice, repeat
from typing import NamedTuple

from models.records import BatchSandbox, Claim, Pod
from scheduler.controllers.sandboxes.allocation import ALLOCATORS
from scheduler.state import ClusterState
from scheduler.state.journal import Reader
from scheduler.state.sandbox_index import Stage, owner_of, unready_stages

# A record names this many pools, claims or requests, and counts them all.
MOST_NAMED = 20


class Causes:
    """Lasts for one batch."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._reader = Reader(state.journal)
        # By pool: a claim for each pod that was handed out and is not yet made up for.
        self._served: defaultdict[str, deque[Claim]] = defaultdict(deque)
        self._latest: dict[str | None, Claim] = {}

    def note_served(self, sandbox: BatchSandbox, count: int) -> None:
        self._served[sandbox.pool or ""].extend(repeat(Claim(sandbox.name, sandbox.request), count))

    def of_growth(self, pool: str, count: int) -> list[Claim | None]:
        """First the needs that no pod is on its way for, then the claims that drew the buffer down."""
        state, served = self._state, self._served[pool]
        coming = state.sandbox_index.book(pool).count_free(unready_stages(state.settings))
        needs = list(self._needs(pool, coming + count))
        causes = needs[coming:]
        while served and len(causes) < count:
            causes.append(served.popleft())
        if causes:
            self._latest[pool] = causes[-1]
        if len(causes) == count:
            return list(causes)
        return [*causes, *islice(cycle(needs or [self._under_way(pool)]), count - len(causes))]

    def _needs(self, pool: str, most: int) -> Iterator[Claim]:
        """A claim for each pod that is wanted, in the order that they will be served."""
        state, sandboxes = self._state, self._state.all(BatchSandbox)
        allocator = state.settings.allocator
        names = islice(state.sandbox_index.book(pool).in_serving_order(allocator), most)
        needs = {name: sandboxes[name].missing for name in names}
        return (Claim(name, sandboxes[name].request) for name in islice(ALLOCATORS[allocator](needs), most))

    def _under_way(self, pool: str) -> Claim | None:
        """A paced refill goes on when its earlier pods come up, and still for the same claim."""
        for event, before in self._reader.unread():
            after = event.record
            if (
                type(before) is Pod
                and type(after) is Pod
                and before.cause
                and Stage.of(after) > Stage.of(before)
            ):
                self._latest.setdefault(before.pool, before.cause)
        return self._latest.get(pool)


class Origins(NamedTuple):
    """What lies behind some pods. Each list is in name order, and cut to MOST_NAMED."""

    pools: tuple[str, ...]
    pool_count: int
    claims: tuple[str, ...]
    claim_count: int
    requests: tuple[str, ...]
    request_count: int


def origins(pods: Iterable[Pod]) -> Origins:
    pools: set[str | None] = set()
    claims: set[str | None] = set()
    requests: set[str | None] = set()
    for pod in pods:
        pools.add(pod.pool)
        claims.add(pod.cause.sandbox if pod.cause else owner_of(pod))
        requests.add(pod.cause.request if pod.cause else pod.request)
    return Origins(*_bounded(pools), *_bounded(claims), *_bounded(requests))


def _bounded(names: set[str | None]) -> tuple[tuple[str, ...], int]:
    known = sorted(filter(None, names))
    return tuple(known[:MOST_NAMED]), len(known)

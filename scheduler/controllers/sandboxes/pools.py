"""One pass over one pool: evict, allocate, recycle, replace outdated pods, resize, report."""

from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from models.disruption import Eviction
from models.records import BatchSandbox, Pod, Pool, PoolStatus, Waiting
from scheduler.controllers.sandboxes.allocation import allocate
from scheduler.controllers.sandboxes.holdings import delete_pods, receive, tell
from scheduler.controllers.sandboxes.making import PodMaker
from scheduler.controllers.sandboxes.recycling import recycle_released
from scheduler.controllers.sandboxes.shortage import no_such_pool, pool_shortage
from scheduler.controllers.sandboxes.sizing import Census, allowance, resize
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import PoolBook, Role, gist, unready_stages, usable_stages


class PoolPass:
    """A pass that changes anything is followed by another, after placement has had its turn."""

    def __init__(self, cycle: Cycle, pool: Pool, maker: PodMaker) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._pool = pool
        self._maker = maker
        self._usable = usable_stages(cycle.state.settings)
        self._unready = unready_stages(cycle.state.settings)

    @property
    def _book(self) -> PoolBook:
        return self._state.sandbox_index.book(self._pool.name)

    def run(self) -> None:
        journal_length = len(self._state.journal)
        self._evict()
        self._allocate()
        if self._book.count(Role.RELEASED):
            # The next pass may hand these out, so growing now could make pods that nobody needs.
            recycle_released(self._cycle, self._pool)
            return
        self._resize()
        if len(self._state.journal) == journal_length:
            self._report()

    def _evict(self) -> None:
        for name in self._book.names(Role.UNWANTED):
            delete_pods(self._state, [name], "finished" if self._state.all(Pod)[name].phase else "evicted")

    def _allocate(self) -> None:
        book, sandboxes = self._book, self._state.all(BatchSandbox)
        if not book.wanted:
            return
        allocator = self._state.settings.allocator
        pods = list(islice(self._spare(), book.wanted))
        # Under either allocator, n pods reach no further than the first n sandboxes.
        needs = {
            name: sandboxes[name].missing for name in islice(book.in_serving_order(allocator), len(pods))
        }
        # Whoever gets a pod goes to the back of the line, so the next pass takes up the round from here.
        turns = {pod: cycle for cycle, pod in enumerate(pods, book.last_turn + 1)}
        for name, share in allocate(allocator, pods, needs).pods.items():
            sandbox = sandboxes[name]
            self._maker.causes.note_served(sandbox, len(share))
            if allocator == "spread":
                sandbox = replace(sandbox, turn=turns[share[-1]])
            receive(self._state, sandbox, share)

    def _spare(self) -> Iterator[str]:
        """Oldest first. Those that a move is to replace come last, since a claim on one would end it."""
        evictions, leaving = self._state.all(Eviction), []
        for name in self._book.oldest_free(self._usable):
            if name in evictions and evictions[name].phase == "Planned":
                leaving.append(name)
            else:
                yield name
        yield from leaving

    def _census(self) -> Census:
        book = self._book
        return Census(
            live=book.live,
            every=book.size,
            held=book.held,
            spare=book.count_free(self._usable),
            unready=book.count_live(self._unready),
            shortfall=book.wanted,
            surge=len(self._state.index.moves.surges.of(self._pool.name)),
        )

    def _resize(self) -> None:
        pool, book, census = self._pool, self._book, self._census()
        revision = pool.template.revision
        room = max(0, allowance(pool.update_pace, census.live) - census.unready)
        outdated_ready = list(islice(book.oldest_free(self._usable, not_on=revision), room))
        outdated = [*book.oldest_free(self._unready, not_on=revision), *outdated_ready]
        change = resize(
            pool, census._replace(spare=census.spare - len(outdated_ready), outdated=len(outdated))
        )
        delete_pods(self._state, outdated[: change.delete_outdated], "outdated")
        if change.delete_excess:
            unheld = chain(self._book.newest_free(self._unready), self._book.newest_free(self._usable))
            delete_pods(self._state, list(islice(unheld, change.delete_excess)), "excess")
        if change.create:
            self._maker.for_pool(pool, change.create)

    def _report(self) -> None:
        book, revision = self._book, self._pool.template.revision
        status = PoolStatus(
            self._pool.name,
            revision,
            total=book.total,
            allocated=book.held,
            available=book.count_free(self._usable),
            updated=book.revisions[revision],
        )
        self._state.put("pool.status", status)
        if book.wanted:
            _tell_needy(self._state, book, pool_shortage(self._state, self._pool, book))


def tend_missing_pool(state: ClusterState, name: str) -> None:
    """Pods that name a pool which does not exist are left alone, for it may yet be applied."""
    _tell_needy(state, state.sandbox_index.book(name), no_such_pool(name))


def _tell_needy(state: ClusterState, book: PoolBook, waiting: Waiting) -> None:
    misinformed = [names for told, names in book.told.items() if told != gist(waiting)]
    for name in sorted(chain.from_iterable(misinformed)):
        tell(state, state.all(BatchSandbox)[name], waiting)

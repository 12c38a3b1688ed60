"""One pass over one pool: evict, allocate, recycle, replace outdated pods, resize, report."""

from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from models.disruption import Eviction
from models.gangs import gang_name
from models.records import BatchSandbox, Pod, Pool, PoolStatus, Waiting
from scheduler.controllers.sandboxes.allocation import allocate
from scheduler.controllers.sandboxes.holdings import delete_pods, receive, tell
from scheduler.controllers.sandboxes.making import PodMaker
from scheduler.controllers.sandboxes.metering import Meter
from scheduler.controllers.sandboxes.recycling import recycle_released
from scheduler.controllers.sandboxes.shortage import behind, no_such_pool, pool_shortage, whole_shortage
from scheduler.controllers.sandboxes.sizing import Census, allowance, resize
from scheduler.controllers.sandboxes.whole_claims import Growth, growth_of, holding_up, share_of, whole_claims
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.sandbox_index import Age, PoolBook, Role, Stage, age, gist, unready_stages, usable_stages


class PoolPass:
    """A pass that changes anything is followed by another, after placement has had its turn."""

    def __init__(self, cycle: Cycle, pool: Pool, maker: PodMaker, meter: Meter) -> None:
        self._cycle = cycle
        self._state = cycle.state
        self._pool = pool
        self._maker = maker
        self._meter = meter
        self._usable = usable_stages(cycle.state.settings)
        self._unready = unready_stages(cycle.state.settings)

    @property
    def _book(self) -> PoolBook:
        return self._state.sandbox_index.book(self._pool.name)

    def run(self) -> None:
        journal_length = len(self._state.journal)
        self._evict()
        if self._book.whole:
            self._allocate_in_order()
        else:
            self._allocate()
        if self._book.count(Role.RELEASED):
            # The next pass may hand these out, so growing now could make pods that nobody needs.
            recycle_released(self._cycle, self._pool)
            return
        self._resize(self._meter.update(self._pool, self._book))
        if len(self._state.journal) == journal_length:
            self._report()

    def _evict(self) -> None:
        for name in self._book.names(Role.UNWANTED):
            delete_pods(self._state, [name], "finished" if self._state.all(Pod)[name].phase else "evicted")

    def _allocate_in_order(self) -> None:
        """An all-or-nothing sandbox has its turn after those that are older."""
        state = self._state
        first = holding_up(state, self._pool, self._cycle.now)
        for sandbox in whole_claims(state, self._pool.name):
            if not self._book.count_free(self._usable):
                return
            self._allocate(before=age(sandbox))
            is_enough = sandbox.missing <= self._book.count_free(self._usable)
            if is_enough and (share := share_of(sandbox, self._spare(), state)):
                receive(state, sandbox, share)
                first = holding_up(state, self._pool, self._cycle.now) if sandbox is first else first
            elif sandbox is first:
                return
        self._allocate()

    def _allocate(self, before: Age | None = None) -> None:
        book, sandboxes = self._book, self._state.all(BatchSandbox)
        if not book.wanted or (before and book.needy[0] > before):
            return
        allocator = self._state.settings.allocator
        pods = list(islice(self._spare(), book.wanted))
        # Under either allocator, n pods reach no further than the first n sandboxes.
        line = (
            name for name in book.in_serving_order(allocator) if not before or age(sandboxes[name]) < before
        )
        needs = {name: sandboxes[name].missing for name in islice(line, len(pods))}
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

    def _grow_whole(self) -> Growth | None:
        """All at once, whatever the pool's pace, so that the nodes can be bought together."""
        state, book = self._state, self._book
        growth = growth_of(state, self._pool) if book.whole else None
        if state.index.gangs.waiting:
            # Pods that were made for another such sandbox would now be bought for one by one.
            own = gang_name("BatchSandbox", growth.sandbox.name) if growth else ""
            pods = map(state.all(Pod).__getitem__, book.oldest_free((Stage.PACKING, Stage.UNSCHEDULABLE)))
            if stale := [pod.name for pod in pods if pod.waiting and pod.waiting.gang not in ("", own)]:
                delete_pods(state, stale, "excess")
                growth = growth and growth_of(state, self._pool)
        if growth:
            delete_pods(state, [pod.name for pod in growth.excess], "excess")
            if growth.missing:
                self._maker.for_whole_claim(self._pool, growth.sandbox, growth.missing)
        return growth

    def _resize(self, buffer: int | None) -> None:
        growth = self._grow_whole()
        pool, book, census = self._pool, self._book, self._census()
        if growth:
            census = census._replace(unready=census.unready - len(growth.for_claim))
        revision = pool.template.revision
        outdated: list[str] = []
        if book.revisions[revision] < book.total:
            room = max(0, allowance(pool.update_pace, census.live) - census.unready)
            outdated_ready = list(islice(book.oldest_free(self._usable, not_on=revision), room))
            outdated = [*book.oldest_free(self._unready, not_on=revision), *outdated_ready]
            census = census._replace(spare=census.spare - len(outdated_ready), outdated=len(outdated))
        change = resize(pool, census, buffer)
        delete_pods(self._state, outdated[: change.delete_outdated], "outdated")
        if growth:
            return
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
        self._meter.store(status, book)
        if book.whole:
            self._tell_all()
        elif book.wanted:
            _tell_needy(self._state, book, pool_shortage(self._state, self._pool, book))

    def _tell_all(self) -> None:
        state, pool, book = self._state, self._pool, self._book
        growth, first = growth_of(state, pool), holding_up(state, pool, self._cycle.now)
        usual = pool_shortage(state, pool, book)
        for sandbox in whole_claims(state, pool.name):
            tell(state, sandbox, whole_shortage(state, pool, sandbox, growth))
        _tell_needy(state, book, behind(state, pool, first, usual.packing) if first else usual)


def tend_missing_pool(state: ClusterState, name: str) -> None:
    """Pods that name a pool which does not exist are left alone, for it may yet be applied."""
    _tell_needy(state, state.sandbox_index.book(name), no_such_pool(name))
    for sandbox in whole_claims(state, name):
        tell(state, sandbox, no_such_pool(name))


def _tell_needy(state: ClusterState, book: PoolBook, waiting: Waiting) -> None:
    misinformed = [names for told, names in book.told.items() if told != gist(waiting)]
    for name in sorted(chain.from_iterable(misinformed)):
        tell(state, state.all(BatchSandbox)[name], waiting)

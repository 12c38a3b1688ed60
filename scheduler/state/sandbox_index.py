"""What each pool has and what is asked of it, kept current so that a claim reads only what it takes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from enum import IntEnum, auto
from heapq import merge
from typing import Any, NamedTuple, TypeVar

from sortedcontainers import SortedList

from models.records import BatchSandbox, Cluster, OpenRequest, Pod, Pool, PoolStatus, Record, Waiting
from models.specs import PodSpec
from scheduler.state.multimap import MultiMap

ANY_POOL = "*"
# Among a waiting sandbox's reasons when some pool lacks only room, so that waiting can help.
CAPACITY_EXHAUSTED = "PoolCapacityExhausted"
SANDBOX_MAKER = "BatchSandbox/"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

K = TypeVar("K")
Age = tuple[int, str]  # sorts oldest first, then by name


def age(record: Pod | BatchSandbox) -> Age:
    return ((record.created or _EPOCH) - _EPOCH) // _MICROSECOND, record.name


def namespace_of(name: str) -> str:
    return name.partition("/")[0]


def owner_of(pod: Pod) -> str | None:
    """The sandbox without a pool that this pod was made for."""
    if pod.pool is None and pod.maker and pod.maker.startswith(SANDBOX_MAKER):
        return pod.maker.removeprefix(SANDBOX_MAKER)
    return None


class Stage(IntEnum):
    """How far a pod has come towards being usable."""

    NEW = auto()  # placement has not spoken
    PACKING = auto()
    UNSCHEDULABLE = auto()
    PLACED = auto()
    READY = auto()

    @staticmethod
    def of(pod: Pod) -> "Stage":
        if pod.node is not None:
            return Stage.READY if pod.ready else Stage.PLACED
        if pod.waiting is None:
            return Stage.NEW
        return Stage.PACKING if pod.waiting.packing else Stage.UNSCHEDULABLE


Stages = tuple[Stage, ...]
_UNPLACED = (Stage.NEW, Stage.PACKING, Stage.UNSCHEDULABLE)


def usable_stages(settings: Cluster) -> Stages:
    return (Stage.READY,) if settings.readiness == "Reported" else (Stage.PLACED, Stage.READY)


def unready_stages(settings: Cluster) -> Stages:
    return (*_UNPLACED, Stage.PLACED) if settings.readiness == "Reported" else _UNPLACED


class Role(IntEnum):
    FREE = auto()
    HELD = auto()
    RELEASED = auto()  # its recycling has yet to begin
    RESTARTING = auto()
    UNWANTED = auto()  # nobody holds it, and it has finished or has the evict label
    TERMINATING = auto()


_FREE, _TERMINATING = Role.FREE, Role.TERMINATING  # looking a member up is slow, and every pod asks
_HELD_ROLES = (Role.HELD, Role.RELEASED, Role.RESTARTING)


class _Member(NamedTuple):
    """A pool's pod as it is filed, so that taking it out again works nothing out twice."""

    pod: Pod
    role: Role
    stage: Stage
    age: Age


class PoolBook:
    """One pool's pods, and the sandboxes that lack pods from it. The Pool itself need not exist."""

    def __init__(self) -> None:
        self.size = 0
        self.roles: dict[Role, set[str]] = {}
        self.revisions: Counter[str | None] = Counter()  # of the pods that are not terminating
        self.wanted = 0
        self.needy: SortedList[Age] = SortedList()
        self.line: SortedList[tuple[int, int, str]] = SortedList()  # the same, by turn and then age
        self.whole: SortedList[Age] = SortedList()  # all-or-nothing sandboxes, which those three leave out
        # Grouped by what they were last told, so that only those told something else are visited.
        self.told: dict[tuple[str, bool] | None, set[str]] = {}
        self._free: dict[tuple[Stage, str | None], SortedList[Age]] = {}
        self._held_stages: Counter[Stage] = Counter()

    def count(self, *roles: Role) -> int:
        return sum(len(self.roles.get(role, ())) for role in roles)

    def names(self, *roles: Role) -> list[str]:
        return sorted(name for role in roles for name in self.roles.get(role, ()))

    @property
    def held(self) -> int:
        """A pod counts as held until its recycling ends."""
        return self.count(*_HELD_ROLES)

    @property
    def last_turn(self) -> int:
        return self.line[-1][0] if self.line else 0

    def in_serving_order(self, allocator: str) -> Iterator[str]:
        """The sandboxes that lack pods. Finish reading before changing the state."""
        return (entry[-1] for entry in (self.line if allocator == "spread" else self.needy))

    @property
    def live(self) -> int:
        return self.count(Role.FREE, *_HELD_ROLES)

    @property
    def total(self) -> int:
        return self.size - self.count(Role.TERMINATING)

    def count_live(self, stages: Stages) -> int:
        return self.count_free(stages) + sum(self._held_stages[stage] for stage in stages)

    def count_free(self, stages: Stages) -> int:
        return sum(map(len, self._queues(stages)))

    def oldest_free(self, stages: Stages, *, not_on: str | None = None) -> Iterator[str]:
        """Unheld pods, leaving out those of one revision. Finish reading before changing the state."""
        return (name for _, name in merge(*self._queues(stages, not_on)))

    def newest_free(self, stages: Stages) -> Iterator[str]:
        return (name for _, name in merge(*map(_newest_first, self._queues(stages))))

    def _queues(self, stages: Stages, not_on: str | None = None) -> list[SortedList[Age]]:
        return [
            queue
            for (stage, revision), queue in self._free.items()
            if stage in stages and (not_on is None or revision != not_on)
        ]

    def tally_pod(self, member: _Member, sign: int) -> None:
        pod, role, stage, pod_age = member
        revision = pod.pool_revision
        self.size += sign
        _tally(self.roles, role, pod.name, sign)
        if role is _TERMINATING:
            return
        if count := self.revisions.get(revision, 0) + sign:
            self.revisions[revision] = count
        else:
            self.revisions.pop(revision)
        if role is _FREE:
            queue = self._free.get((stage, revision))
            if sign > 0:
                if queue is None:
                    queue = self._free[stage, revision] = SortedList()
                queue.add(pod_age)
            elif queue is not None and len(queue) > 1:
                queue.remove(pod_age)
            else:
                del self._free[stage, revision]
        elif role in _HELD_ROLES:
            self._held_stages[stage] += sign

    def tally_need(self, sandbox: BatchSandbox, sign: int) -> None:
        sandbox_age = age(sandbox)
        if sandbox.gang:
            _tally_sorted(self.whole, sandbox_age, sign)
            return
        self.wanted += sign * sandbox.missing
        _tally_sorted(self.needy, sandbox_age, sign)
        _tally_sorted(self.line, (sandbox.turn, *sandbox_age), sign)
        _tally(self.told, gist(sandbox.waiting), sandbox.name, sign)


def gist(waiting: Waiting | None) -> tuple[str, bool] | None:
    return None if waiting is None else (waiting.message, waiting.packing)


class SandboxIndex:
    """Derived from the records alone, whatever order they come in."""

    def __init__(self, specs: Mapping[str, PodSpec]) -> None:
        self.pools: dict[str, set[str]] = {}  # by namespace
        self.choosing: dict[str, set[str]] = {}  # sandboxes that have yet to get a pool, by namespace
        self.awaiting_room: dict[str, SortedList[Age]] = {}  # those among them, by each pool that is full
        self.own_pods: dict[str, set[str]] = {}  # by the sandbox that they were made for
        self.demand_by_owner: Counter[str] = Counter()
        self.with_whole_claims: set[str] = set()  # pools for which an all-or-nothing sandbox waits
        self.expiries: SortedList[tuple[datetime, str]] = SortedList()
        self.restart_deadlines: SortedList[tuple[datetime, str]] = SortedList()
        self.reviews: SortedList[tuple[datetime, str]] = SortedList()  # of the pools that have a goal
        # The open requests that applied each.
        self.open_for_pool: MultiMap[str, str] = MultiMap()
        self.open_for_sandbox: MultiMap[str, str] = MultiMap()
        self._specs = specs
        self._books: dict[str, PoolBook] = {}
        self._members: dict[str, _Member] = {}
        self._holders: dict[str, str] = {}

    def holder(self, pod_name: str) -> str | None:
        return self._holders.get(pod_name)

    def is_ready_and_free(self, pod_name: str) -> bool:
        member = self._members.get(pod_name)
        return member is not None and member.role is _FREE and member.stage is Stage.READY

    def book(self, pool_name: str) -> PoolBook:
        """Good until the next change: an empty book is not kept."""
        return self._books.get(pool_name) or PoolBook()

    def update(self, before: Record | None, after: Record | None) -> None:
        for record, sign in ((before, -1), (after, 1)):
            if type(record) is Pod:
                if record.pool is not None:
                    self._tally_member(record, record.pool, sign)
                elif record.maker is not None and (owner := owner_of(record)):
                    _tally(self.own_pods, owner, record.name, sign)
            elif type(record) is BatchSandbox:
                self._tally_sandbox(record, sign)
                self._tally_holdings(record, after if sign < 0 else before, sign)
            elif type(record) is Pool:
                _tally(self.pools, namespace_of(record.name), record.name, sign)
            elif type(record) is PoolStatus:
                if record.sizing and record.sizing.due:
                    _tally_sorted(self.reviews, (record.sizing.due, record.name), sign)
            elif type(record) is OpenRequest:
                for name in record.pools:
                    self.open_for_pool.file(name, record.name, sign > 0)
                for name in record.sandboxes:
                    self.open_for_sandbox.file(name, record.name, sign > 0)

    def _tally_member(self, pod: Pod, pool: str, sign: int) -> None:
        if sign > 0:
            member = self._members[pod.name] = _Member(pod, self._role(pod), Stage.of(pod), age(pod))
            self._open(pool).tally_pod(member, sign)
        else:
            self._books[pool].tally_pod(self._members.pop(pod.name), sign)
            self._close_if_empty(pool)
        if pod.recycling and pod.recycling.deadline:
            _tally_sorted(self.restart_deadlines, (pod.recycling.deadline, pod.name), sign)

    def _role(self, pod: Pod) -> Role:
        if self._specs[pod.spec].terminating:
            return Role.TERMINATING
        if pod.name in self._holders:
            return Role.HELD
        if pod.evicting and not pod.phase:  # a victim, which no sandbox may be given
            return Role.TERMINATING
        if pod.evict or pod.phase:
            return Role.UNWANTED
        if pod.recycling:
            return Role.RESTARTING if pod.recycling.deadline else Role.RELEASED
        return _FREE

    def _tally_sandbox(self, sandbox: BatchSandbox, sign: int) -> None:
        if sandbox.owner:
            self.demand_by_owner[sandbox.owner] += sign * sandbox.demand
            if not self.demand_by_owner[sandbox.owner]:
                del self.demand_by_owner[sandbox.owner]
        if sandbox.expire_time is not None:
            _tally_sorted(self.expiries, (sandbox.expire_time, sandbox.name), sign)
        if sandbox.pool is None:
            if sandbox.pool_ref == ANY_POOL:
                _tally(self.choosing, namespace_of(sandbox.name), sandbox.name, sign)
                if (told := sandbox.waiting) and CAPACITY_EXHAUSTED in told.reasons:
                    for key in told.full_pools or (namespace_of(sandbox.name),):
                        _tally_sorted(self.awaiting_room.setdefault(key, SortedList()), age(sandbox), sign)
                        if not self.awaiting_room[key]:
                            del self.awaiting_room[key]
        elif sandbox.missing:
            self._open(sandbox.pool).tally_need(sandbox, sign)
            self._close_if_empty(sandbox.pool)

    def _tally_holdings(self, sandbox: BatchSandbox, other_version: Record | None, sign: int) -> None:
        unchanged = other_version.pods if isinstance(other_version, BatchSandbox) else ()
        if sandbox.pods == unchanged:
            return
        for name in set(sandbox.pods).difference(unchanged):
            if sign > 0:
                self._holders[name] = sandbox.name
            elif self._holders.get(name) == sandbox.name:
                del self._holders[name]
            if member := self._members.get(name):
                book = self._books[member.pod.pool or ""]
                book.tally_pod(member, -1)
                self._members[name] = _Member(member.pod, self._role(member.pod), member.stage, member.age)
                book.tally_pod(self._members[name], 1)

    def _open(self, pool: str) -> PoolBook:
        if pool not in self._books:
            self._books[pool] = PoolBook()
        return self._books[pool]

    def _close_if_empty(self, pool: str) -> None:
        book = self._books[pool]
        (self.with_whole_claims.add if book.whole else self.with_whole_claims.discard)(pool)
        if not (book.size or book.wanted or book.whole):
            del self._books[pool]


def _tally(groups: dict[K, set[str]], key: K, name: str, sign: int) -> None:
    if sign > 0:
        groups.setdefault(key, set()).add(name)
    else:
        groups[key].remove(name)
        if not groups[key]:
            del groups[key]


def _tally_sorted(items: SortedList[Any], item: Any, sign: int) -> None:
    if sign > 0:
        items.add(item)
    else:
        items.remove(item)


def _newest_first(queue: SortedList[Age]) -> Iterator[Age]:
    """Ages negated, so that pods made at one moment still go by name."""
    end = len(queue)
    while end:
        start = queue.bisect_left((queue[end - 1][0], ""))
        yield from ((-created, name) for created, name in queue.islice(start, end))
        end = start

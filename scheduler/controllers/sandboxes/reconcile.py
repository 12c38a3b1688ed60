"""Brings the pools and sandboxes that a batch touched to where they should be."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from heapq import merge
from itertools import groupby, takewhile

from msgspec.structs import replace
from sortedcontainers import SortedList

from models.records import BatchSandbox, Cluster, Node, Pod, Pool, Recycling
from scheduler.controllers import Controller
from scheduler.controllers.sandboxes.choice import Candidate, Choice, choose_pool
from scheduler.controllers.sandboxes.holdings import (
    endpoint,
    in_line,
    lose,
    readdress,
    recycle,
    remove_sandbox,
    settled,
    tell,
)
from scheduler.controllers.sandboxes.making import PodMaker
from scheduler.controllers.sandboxes.metering import Meter
from scheduler.controllers.sandboxes.pools import PoolPass, tend_missing_pool
from scheduler.controllers.sandboxes.recycling import end_restarts
from scheduler.controllers.sandboxes.standalone import tend_standalone
from scheduler.controllers.sandboxes.whole_claims import crowded_out, promised_pods, window_end
from scheduler.framework.cycle import Cycle
from scheduler.state import ClusterState
from scheduler.state.bridging import runs_tasks
from scheduler.state.index import earliest
from scheduler.state.journal import Reader
from scheduler.state.sandbox_index import ANY_POOL, Age, age, namespace_of, owner_of

# Losses after which the same pod is still there, with whatever its sandbox left in it.
_SURVIVED = ("terminating", "left its pool", "lost its node")


@dataclass
class _Agenda:
    """What the changes since the last step call for."""

    pools: set[str] = field(default_factory=set)
    standalone: set[str] = field(default_factory=set)
    choosing: set[str] = field(default_factory=set)
    roomier: set[str] = field(default_factory=set)  # pools that have more room than before
    losses: defaultdict[str, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    readdressed: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by holder


class Sandboxes(Controller):
    def __init__(self, cycle: Cycle) -> None:
        super().__init__(cycle)
        self._index = cycle.state.sandbox_index
        self._reader = Reader(cycle.state.journal)
        self._maker = PodMaker(cycle)
        self._meters: dict[str, Meter] = {}
        # Whether such a sandbox holds up the later ones changes with time alone.
        self._agenda = _Agenda(pools={sandbox.pool or "" for sandbox in self._crowded_out()})

    def wake_at(self) -> datetime | None:
        timer = earliest(self._index.expiries, self._index.restart_deadlines, self._index.reviews)
        windows = (window_end(sandbox, self._cycle.now) for sandbox in self._crowded_out())
        return min(filter(None, (timer, *windows)), default=None)

    def _crowded_out(self) -> Iterator[BatchSandbox]:
        """All-or-nothing sandboxes that wait for others to end, while yet others wait too."""
        for name in self._index.with_whole_claims:
            book, pool = self._index.book(name), self._state.all(Pool).get(name)
            if pool and (book.wanted or len(book.whole) > 1) and (sandbox := crowded_out(self._state, pool)):
                yield sandbox

    def step(self) -> None:
        state, sandboxes = self._state, self._state.all(BatchSandbox)
        self.record_losses()
        for name in self._cycle.due(self._index.expiries):
            remove_sandbox(state, "sandbox.expired", sandboxes[name], None)
        if self._cycle.timers_fire:
            end_restarts(self._cycle)
            due = takewhile(lambda review: review[0] <= self._cycle.now, self._index.reviews)
            self._agenda.pools.update(name for _, name in due)
        self._read_journal()
        self._choose_pools()
        self._read_journal()
        agenda, self._agenda = self._agenda, _Agenda()
        for name in sorted(agenda.pools):
            if pool := state.all(Pool).get(name):
                PoolPass(self._cycle, pool, self._maker, self._meter(name)).run()
            else:
                tend_missing_pool(state, name)
        for sandbox in sorted((sandboxes[name] for name in agenda.standalone if name in sandboxes), key=age):
            if not sandbox.pool_ref:
                tend_standalone(state, sandbox, self._maker)

    def _meter(self, pool: str) -> Meter:
        if pool not in self._meters:
            self._meters[pool] = Meter(self._cycle, pool)
        return self._meters[pool]

    def _read_journal(self) -> None:
        settings_changed = False
        changed_namespaces = set()
        for event, before in self._reader.unread():
            after = event.record
            record = after or before
            if type(record) is Pod:
                was = before if type(before) is Pod else None
                if record.pool or record.maker or (was and (was.node or was.pool or was.maker)):
                    self._note_pod(was, record if after else None)
            elif isinstance(record, BatchSandbox) and event.type != "sandbox.waiting":
                self._note_sandbox(record)
                if record.pool and event.type in ("sandbox.applied", "sandbox.assigned"):
                    self._meter(record.pool).note_claim(record, before)
                if event.type == "sandbox.allocated" and event.detail and record.name in self._agenda.losses:
                    # What befell a pod of the same name before this sandbox received it is not its loss.
                    for pod in event.detail["pods"]:
                        self._agenda.losses[record.name].pop(pod, None)
                if isinstance(before, BatchSandbox) and before.pool is not None:
                    self._agenda.pools.add(before.pool)
                    if _demand(after, before.pool) < _demand(before, before.pool):
                        self._agenda.roomier.add(before.pool)
            elif isinstance(record, Pool):
                self._agenda.pools.add(record.name)
                changed_namespaces.add(namespace_of(record.name))
                self._meter(record.name).is_reconfigured = True
            elif type(after) is Node and type(before) is Node and before.planned and not after.planned:
                self._note_ready_node(after)
            elif isinstance(record, Cluster):
                settings_changed = True
        if settings_changed:
            self._agenda.pools.update(self._state.all(Pool))
            self._agenda.standalone.update(self._index.own_pods)
            changed_namespaces.update(self._index.choosing)
        for namespace in changed_namespaces:
            self._agenda.choosing.update(self._index.choosing.get(namespace, ()))

    def _note_sandbox(self, sandbox: BatchSandbox) -> None:
        if sandbox.pool is not None:
            self._agenda.pools.add(sandbox.pool)
        elif sandbox.pool_ref == ANY_POOL:
            self._agenda.choosing.add(sandbox.name)
        else:
            self._agenda.standalone.add(sandbox.name)

    def _note_ready_node(self, node: Node) -> None:
        for name in node.purchase.pools if node.purchase else ():
            if (pool := self._state.all(Pool).get(name)) and pool.warm_goal:
                self._meter(name).note_ready_node(node)
                self._agenda.pools.add(name)

    def _note_pod(self, before: Pod | None, after: Pod | None) -> None:
        for pod in (before, after):
            if pod is None or (pod.pool is None and pod.maker is None):
                continue
            if pod.pool is not None:
                self._agenda.pools.add(pod.pool)
            elif owner := owner_of(pod):
                self._agenda.standalone.add(owner)
        if before is None:
            return
        if after and after.pool and after.ready and not (before.ready or before.recycling):
            self._meter(after.pool).note_ready_pod(after)
        if before.recycling and before.pool:
            self._agenda.roomier.add(before.pool)
        if holder := self._index.holder(before.name):
            if cause := self._loss(before, after):
                self._agenda.losses[holder].setdefault(before.name, cause)
            elif after and endpoint(after) != endpoint(before):
                self._agenda.readdressed[holder].add(before.name)

    def _loss(self, before: Pod, after: Pod | None) -> str | None:
        """How this change takes a held pod from its sandbox, if it does."""
        if after is None:
            return "deleted"
        if after.phase:
            return "finished"
        if self._state.specs[after.spec].terminating:
            return "terminating"
        if after.pool != before.pool:
            return "left its pool"
        return "lost its node" if after.node is None and before.node is not None else None

    def record_losses(self) -> None:
        """Take the pods that they have lost off the sandboxes' lists. Nothing before this may be undone."""
        state = self._state
        self._read_journal()
        for name, causes in sorted(self._agenda.losses.items()):
            if not causes:
                continue
            sandbox = state.all(BatchSandbox)[name]
            lose(state, sandbox, dict(sorted(causes.items())))
            for pod_name, cause in sorted(causes.items()):
                pod = state.all(Pod).get(pod_name)
                if pod is None or cause not in _SURVIVED:
                    continue
                if sandbox.has_task and runs_tasks(state):
                    recycle(state, [pod_name], sandbox, None)
                elif pod.pool or sandbox.pool:
                    # Marked rather than deleted, since a terminating pod still takes room on its node.
                    state.put("pod.released", replace(pod, recycling=Recycling()), detail={"sandbox": name})
        self._agenda.losses.clear()
        for name, pods in sorted(self._agenda.readdressed.items()):
            if holder := state.all(BatchSandbox).get(name):
                readdress(state, holder, pods)
        self._agenda.readdressed.clear()

    def _choose_pools(self) -> None:
        state, agenda, sandboxes = self._state, self._agenda, self._state.all(BatchSandbox)
        asked = sorted(age(sandboxes[name]) for name in agenda.choosing if name in sandboxes)
        for (_, name), _ in groupby(merge(asked, *map(self._in_line_for, sorted(agenda.roomier)))):
            sandbox = sandboxes[name]
            if sandbox.pool is not None or sandbox.pool_ref != ANY_POOL:
                continue
            choice = choose_pool(sandbox, pool_candidates(state, sandbox), state.settings.pool_profile)
            if choice.pool is not None:
                assign_pool(state, sandbox, choice)
            elif sandbox.name in agenda.choosing:
                # A retry that fails again is not recorded, or each release would rewrite all that wait.
                tell(state, sandbox, choice.refusal())

    def _in_line_for(self, name: str) -> Iterator[Age]:
        """The sandboxes that the pool refused only for being full, oldest first, while it has room."""
        pool, index = self._state.all(Pool).get(name), self._index
        # Format 1 did not say which pools those were, so such sandboxes are filed under their namespace.
        for line in merge(*(_onwards(index.awaiting_room, key) for key in (name, namespace_of(name)))):
            if pool is None or (room := pool.pool_max - promised_pods(self._state, pool)) <= 0:
                return
            if self._state.all(BatchSandbox)[line[1]].replicas <= room:
                yield line


def assign_pool(state: ClusterState, sandbox: BatchSandbox, choice: Choice) -> None:
    detail = {"pool": choice.pool, "scores": choice.scores, "rejected": choice.rejected}
    assigned = in_line(state, settled(replace(sandbox, pool=choice.pool)))
    state.put("sandbox.assigned", assigned, sandbox.request, detail)


def _onwards(lines: Mapping[str, SortedList[Age]], key: str) -> Iterator[Age]:
    """Each in order, though the line changes meanwhile."""
    last = None
    while last := next(lines[key].irange(last, inclusive=(False, True)), None) if key in lines else None:
        yield last


def pool_candidates(state: ClusterState, sandbox: BatchSandbox) -> list[Candidate]:
    """Pods that a pool owes count as allocated, or a burst of claims would all pick the same pool."""
    index, candidates = state.sandbox_index, []
    for name in sorted(index.pools.get(namespace_of(sandbox.name), ())):
        book = index.book(name)
        promised = promised_pods(state, state.all(Pool)[name])
        candidates.append(Candidate(state.all(Pool)[name], max(book.total, promised), promised))
    return candidates


def _demand(sandbox: object, pool: str) -> int:
    if isinstance(sandbox, BatchSandbox) and sandbox.pool == pool:
        return sandbox.demand
    return 0

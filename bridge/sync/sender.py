"""Sends the cluster's changes to the ledger, one request at a time and each name once in a round."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from bridge.kube.cluster_view import ClusterView
from bridge.kube.kinds import READ, Key, Object
from bridge.kube.trimming import sendable
from bridge.service.client import Service
from bridge.service.ledger_view import LedgerView
from bridge.sync import batches, joining
from bridge.sync.batches import Change
from bridge.sync.comparison import already_holds, came_from_cluster, held_records, is_newly_bound
from bridge.sync.delivery import Delivery
from bridge.sync.reading import Reading, closed, node_of
from models.labels import MADE, NODE_POOL, PLANNED_NODE, POOL_NAME
from models.records import SETTINGS_NAME, Bridge, Pod, Record

log = logging.getLogger("podstow.bridge")

Rewriter = Callable[[str, Object], Object | None]

# Changes gather for this long after a round, since a request costs as much as hundreds of pods in it.
_GATHER_SECONDS = 0.1
# That a pod is bound where the ledger has it changes no decision, so such news gathers for longer.
_CONFIRM_SECONDS = 1.0
# The engine itself removes objects with these labels, and sandboxes, before the cluster does.
_ENGINE_REMOVES = frozenset((MADE, POOL_NAME, NODE_POOL, PLANNED_NODE))

_STAND_IN_EFFECTS = {
    "Pod": "It still counts against its node.",
    "Node": "It is given no pods.",
    "BatchSandbox": "It keeps the pods that it has.",
}


class Sender:
    def __init__(
        self, cluster: ClusterView, ledger: LedgerView, service: Service, scheduler_name: str, observe: bool
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._service = service
        self._delivery = Delivery(service, self._reject)
        self._tie = partial(joining.tie, cluster, ledger, scheduler_name, observe)
        self._joined: Bridge | None = None  # as we sent it to this history of the ledger
        self._rewriters: defaultdict[str, list[Rewriter]] = defaultdict(list)
        self._dirty: dict[Key, None] = {}
        self._reports: list[Change] = []
        self._supplied: dict[Key, Object] = {}
        self._once_in_step: list[Callable[[], object]] = []
        self._sent: dict[Key, int] = {}  # the hash of what was last offered, taken or not
        self._rejected: dict[Key, tuple[str, str]] = {}  # its uid and the cause, as last logged
        self._unmeasured: dict[str, str] = {}  # the node of each running pod whose size we cannot read
        self._on_skip: defaultdict[str, list[Callable[[str], object]]] = defaultdict(list)
        self._reading = Reading()
        self._needs_sync = True
        self._upsets = 0  # how often the views have been in doubt
        self._catching_up = 0  # changes sent since it was last in step
        self._wake = asyncio.Event()
        self._in_step = asyncio.Event()
        self._next_round = asyncio.Event()  # set at the end of the next round to begin
        for kind in READ:
            cluster.on_change(kind, self._note_pod if kind == "Pod" else partial(self._note, kind))
            if kind != "BatchSandbox":
                ledger.on_change(kind, partial(self._mend, kind))
        cluster.on_freshness(self._upset)
        ledger.on_stale(self._upset)
        ledger.on_relist(self._join_afresh)
        ledger.on_change("Bridge", self._check_tie)
        cluster.on_change("Namespace", self._check_cluster)

    def report(self, manifest: Object) -> None:
        """Queue a manifest that the engine acts on and does not keep, such as a BindFailure."""
        self._reports.append(batches.report(manifest))
        self._wake.set()

    def touch(self, kind: str, name: str) -> None:
        """Send the object again though it has not changed, or its deletion."""
        self._sent.pop((kind, name), None)
        self._note(kind, name)

    def supply(self, kind: str, name: str, manifest: Object | None) -> None:
        """Keep in the ledger an object that the cluster does not have, until None is supplied."""
        if self._supplied.pop((kind, name), None) != manifest:
            self._note(kind, name)
        if manifest:
            self._supplied[kind, name] = manifest

    def when_in_step(self, callback: Callable[[], object]) -> None:
        """Call back once, and at once if it is in step now."""
        if self._in_step.is_set():
            callback()
        else:
            self._once_in_step.append(callback)

    def add_rewriter(self, kind: str, rewriter: Rewriter) -> None:
        """It gives the object to send without changing its argument. On None the ledger is left as it is."""
        self._rewriters[kind].append(rewriter)

    def fault(self, kind: str, name: str, uid: str) -> str | None:
        """Why that very object is skipped, if it is."""
        skipped_uid, cause = self._rejected.get((kind, name), ("", None))
        return cause if skipped_uid == uid else None

    def on_skipped(self, kind: str, callback: Callable[[str], object]) -> None:
        self._on_skip[kind].append(callback)

    @property
    def is_in_step(self) -> bool:
        return self._in_step.is_set()

    async def in_step(self) -> None:
        """Return once the ledger has decided on the whole cluster, and neither view is known to be stale."""
        while not self._in_step.is_set():
            await self._in_step.wait()

    async def flush(self) -> None:
        """Return once the ledger's view shows what it made of every change that the watches have seen."""
        self._wake.set()
        await self._next_round.wait()
        await self._ledger.caught_up(self._delivery.revision)
        await self.in_step()

    async def run(self) -> None:
        """Until it is cancelled. Raises Mismatch, or Refused for our token or cluster name."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._delivery.log_late_warnings())
            while True:
                await self._wake.wait()
                self._wake.clear()
                if self._cluster.is_fresh and joining.cluster_uid(self._cluster):
                    ended, self._next_round = self._next_round, asyncio.Event()
                    await self._round()
                    ended.set()
                    await asyncio.sleep(_GATHER_SECONDS)

    def _note(self, kind: str, name: str) -> None:
        self._dirty[kind, name] = None
        self._wake.set()

    def _note_pod(self, name: str) -> None:
        pod, record = self._cluster.get("Pod", name), self._ledger.get(Pod, name)
        if not (pod and record and is_newly_bound(pod, record)):
            self._note("Pod", name)
            return
        if not self._dirty:  # or else a round is on its way
            asyncio.get_running_loop().call_later(_CONFIRM_SECONDS, self._wake.set)
        self._dirty["Pod", name] = None

    def _upset(self) -> None:
        self._upsets += 1
        self._in_step.clear()
        self._wake.set()

    def _start_over(self) -> None:
        self._needs_sync = True
        self._upset()

    def _join_afresh(self) -> None:
        self._joined = None
        self._start_over()

    def _check_tie(self, _: str) -> None:
        """An observer gives way to a bridge that schedules, or the two would take turns for ever."""
        held, ours = self._ledger.get(Bridge, SETTINGS_NAME), self._joined
        if ours and held:
            held = replace(held, evicts=ours.evicts, preempts=ours.preempts)
        if ours and held not in (ours, replace(ours, observe=False)):
            self._start_over()

    def _check_cluster(self, _: str) -> None:
        """Another cluster may come to answer at the same address."""
        if self._joined and self._joined.cluster_uid != joining.cluster_uid(self._cluster):
            self._join_afresh()

    def _mend(self, kind: str, name: str) -> None:
        """Someone deleted from the ledger what the cluster still has."""
        if self._ledger.get(kind, name) is None and (kind, name) not in self._rejected:
            manifest = self._cluster.get(kind, name)
            if manifest and _ENGINE_REMOVES.isdisjoint(manifest["metadata"].get("labels") or ()):
                self.touch(kind, name)

    async def _round(self) -> None:
        upsets, held = self._upsets, await self._records_to_compare() if self._needs_sync else {}
        # Whether to delete an object depends on what the ledger has made of all that it was sent.
        await self._ledger.caught_up(self._delivery.revision)
        if self._needs_sync or not self._cluster.is_fresh:
            self._needs_sync |= bool(held)
            return
        for batch in batches.in_batches(self._take_changes(held)):
            await self._delivery.deliver(batch, self._is_current)
            self._catching_up += 0 if self._in_step.is_set() else len(batch)
            if self._needs_sync:
                return
        if not self._in_step.is_set():
            await self._ledger.caught_up(self._delivery.revision)
            if upsets == self._upsets:
                self._in_step.set()
                while self._once_in_step:
                    self._once_in_step.pop()()
                count, self._catching_up = self._catching_up, 0
                extra = {"cluster": self._service.cluster, "revision": self._ledger.revision}
                log.info("The ledger is in step with the cluster; changes sent: %d", count, extra=extra)

    async def _records_to_compare(self) -> dict[Key, Record]:
        self._needs_sync = False
        await self._ledger.fresh()
        wanted = self._tie()
        joining.check(wanted, self._cluster, self._ledger, was_joined=self._joined is not None)
        self._joined = wanted
        await self._delivery.insist([batches.report(joining.manifest_of(wanted))])
        await self._ledger.caught_up(self._delivery.revision)
        held = await held_records(self._ledger, self._service)
        self._sent.clear()
        self._dirty |= dict.fromkeys((kind, name) for kind in READ for name in self._cluster.names(kind))
        self._dirty |= dict.fromkeys([*held, *self._supplied])
        return held

    def _take_changes(self, held: dict[Key, Record]) -> list[Change]:
        changes, self._reports, self._reading = self._reports, [], Reading()
        dirty, self._dirty = self._dirty, {}
        # Nodes come last, because a pod that cannot be read may close its node, or go and open it.
        for kind, name in dirty:
            if kind != "Node":
                changes += self._changes_to(kind, name, held.get((kind, name)))
        for kind, name in dirty | self._dirty:
            if kind == "Node":
                self._dirty.pop((kind, name), None)
                changes += self._changes_to(kind, name, held.get((kind, name)))
        return changes

    def _changes_to(self, kind: str, name: str, held: Record | None = None) -> list[Change]:
        key, manifest = (kind, name), self._cluster.get(kind, name) or self._supplied.get((kind, name))
        if manifest is None:
            self._sent.pop(key, None)
            self._rejected.pop(key, None)
            self._reopen(key)
            return self._deletion(kind, name)
        version = manifest["metadata"].get("resourceVersion", "")
        for rewrite in self._rewriters[kind]:
            if (manifest := rewrite(name, manifest)) is None:
                self._sent.pop(key, None)
                return []
        if kind == "Node" and name in self._unmeasured.values():
            manifest = closed(manifest)
        change = batches.application(kind, name, sendable(kind, manifest), version)
        if self._sent.get(key) == hash(change.body):
            return []
        self._sent[key] = hash(change.body)
        changes = [change]
        if held or key in self._rejected:
            assert change.manifest is not None
            if fault := self._reading.fault(kind, change.manifest):
                changes = self._reject(change, fault)
            else:
                self._rejected.pop(key, None)
                self._reopen(key)
        return [each for each in changes if not (held and self._is_held(each, held))]

    def _is_current(self, change: Change) -> bool:
        """An open form of a node may have been queued before one of its pods closed it."""
        if change.kind == "Node" and change.manifest and change.name in self._unmeasured.values():
            return change.manifest == closed(change.manifest)
        return True

    def _is_held(self, change: Change, held: Record) -> bool:
        if change.manifest and change.kind == held.kind:
            read = self._reading.record(change.kind, change.manifest)
            return not isinstance(read, str) and already_holds(held, read)
        return False

    def _deletion(self, kind: str, name: str) -> list[Change]:
        record = self._ledger.get(kind, name)
        return [batches.deletion(kind, name)] if record and came_from_cluster(record) else []

    def _reject(self, change: Change, cause: str) -> list[Change]:
        """Report a change that cannot be applied, and give what keeps the ledger safe without it."""
        kind, name, manifest = change.kind, change.name, change.manifest
        if manifest is None or kind not in READ:
            log.error("A change to %s %s is skipped: %s", kind, name, cause)
            return []
        stand_in = self._reading.stand_in(kind, manifest)
        if kind == "BatchSandbox" and self._ledger.get(kind, name):
            stand_in = None  # its earlier form holds its pods
        node = node_of(manifest) if kind == "Pod" else None
        if stand_in and (sent := batches.application(kind, name, stand_in)).body != change.body:
            changes = [sent]
            effect = _STAND_IN_EFFECTS[kind]
            self._reopen((kind, name))
        elif node:
            changes, effect = [], f"Its node {node} is given no more pods."
            if self._unmeasured.get(name) != node:
                self._reopen((kind, name))
                self._unmeasured[name] = node
                changes = self._changes_to("Node", node)
        elif kind == "Pod":
            # An earlier form of it must not be bound under rules that it no longer has.
            changes, effect = self._deletion(kind, name), "It is not scheduled."
            self._reopen((kind, name))
        else:
            changes, effect = [], "An earlier form of it, if there is one, stays in force."
        told = manifest["metadata"].get("uid", ""), cause
        if self._rejected.get((kind, name)) != told:
            self._rejected[kind, name] = told
            log.warning("%s %s is skipped. %s Cause: %s", kind, name, effect, cause)
            for callback in self._on_skip[kind]:
                callback(name)
        return changes

    def _reopen(self, key: Key) -> None:
        if key[0] == "Pod" and (node := self._unmeasured.pop(key[1], None)):
            self._note("Node", node)

"""One cluster in memory: its records, the indexes over them, and a journal that can undo changes."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from models.batches import Advance, Counters, Event, Snapshot
from models.quotas import ElasticQuota, ResourceQuota
from models.records import SETTINGS_NAME, Cluster, Decision, Named, Node, Pod, Record
from models.specs import PodSpec, digest
from scheduler.state.index import ClusterIndex
from scheduler.state.journal import Entry
from scheduler.state.quota_index import QuotaIndex
from scheduler.state.sandbox_index import SandboxIndex
from scheduler.state.table import NodeTable

R = TypeVar("R", bound=Named)

_DEFAULT_SETTINGS = Cluster(SETTINGS_NAME)
_QUOTA_KINDS = frozenset((ResourceQuota.__name__, ElasticQuota.__name__))


class Trial:
    """Undoes what is changed within it, unless `keep` is called. Trials nest."""

    __slots__ = ("_kept", "_start", "_state")

    def __init__(self, state: "ClusterState") -> None:
        self._state = state
        self._start = len(state.journal), state.counters
        self._kept = False

    def keep(self) -> None:
        self._kept = True

    def __enter__(self) -> "Trial":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._kept:
            self._state._undo(*self._start)


class ClusterState:
    """A change holds only once `commit` is called.

    `assign` and `unassign` carry out our own choice of a pod's node. All else goes through `put` or `remove`.

    A state loaded afresh and one caught up from events hold their records in different orders,
    so no decision may depend on the order of a dict or set here.
    """

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        snapshot = snapshot or Snapshot()
        self.revision = self._committed_revision = snapshot.revision
        self.counters = self._committed_counters = snapshot.counters
        self.specs: dict[str, PodSpec] = dict(snapshot.specs)
        self.made_specs: dict[str, PodSpec] = {}
        self.journal: list[Entry] = []
        self._pretended: list[Entry] = []
        self._records: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self.index = ClusterIndex(self.specs)
        self.sandbox_index = SandboxIndex(self.specs)
        self.quotas = QuotaIndex(self.specs, self.index, self._records)
        for record in snapshot.records:
            self._set(record.kind, record.name, record)

    def all(self, kind: type[R]) -> dict[str, R]:
        """The live records of one kind, by name. Do not change it."""
        return cast("dict[str, R]", self._records[kind.__name__])

    def get(self, kind: str, name: str) -> Record | None:
        return self._records[kind].get(name)

    def records(self) -> list[Record]:
        return [named[name] for _, named in sorted(self._records.items()) for name in sorted(named)]

    @property
    def settings(self) -> Cluster:
        return self.all(Cluster).get(SETTINGS_NAME, _DEFAULT_SETTINGS)

    @property
    def table(self) -> NodeTable:
        return self.index.table(self.all(Node))

    def put(
        self, event: str, record: Record, request: str | None = None, detail: dict[str, Any] | None = None
    ) -> None:
        """Store a record. One equal to what is there makes no event."""
        kind = type(record).__name__
        if self._records[kind].get(record.name) != record:
            before = self._set(kind, record.name, record)
            self.journal.append(Entry(Event(event, kind, record.name, record, request, detail), before))

    def remove(
        self, event: str, record: Record, request: str | None = None, detail: dict[str, Any] | None = None
    ) -> None:
        before = self._set(record.kind, record.name, None)
        self.journal.append(Entry(Event(event, record.kind, record.name, None, request, detail), before))

    def assign(
        self,
        event: str,
        placings: Iterable[tuple[Pod, str, Decision | None]],
        request: str | None = None,
        detail: dict[str, Any] | None = None,
    ) -> None:
        """Give each pod, as it is stored, this node. An event with no request given names the pod's own."""
        pods, journal, changes = self._records["Pod"], self.journal, []
        for pod, node, decision in placings:
            pods[pod.name] = placed = replace(pod, node=node, decision=decision, waiting=None)
            journal.append(Entry(Event(event, "Pod", pod.name, placed, request or pod.request, detail), pod))
            changes.append((pod, placed))
            if pod.pool or pod.maker:
                self.sandbox_index.update(pod, placed)
        self.index.update_places(changes)
        for before, after in changes if self.quotas.books else ():
            self.quotas.update(before, after)

    def unassign(
        self,
        event: str,
        pods: Iterable[Pod],
        request: str | None = None,
        detail: dict[str, Any] | None = None,
    ) -> None:
        """Store these pods with no node."""
        for pod in pods:
            bare = replace(pod, node=None, decision=None, ready=False, evicting="", ip="")
            self.put(event, bare, request, detail)

    def add_spec(self, spec: PodSpec) -> str:
        """Hold a spec that was made from a template, and give its digest."""
        key = digest(spec)
        self.made_specs[key] = self.specs.setdefault(key, spec)
        return key

    def take(self, counter: str, count: int = 1) -> range:
        """The next numbers of the "arrivals" or "names" counter."""
        first = getattr(self.counters, counter) + 1
        self.counters = replace(self.counters, **{counter: first + count - 1})
        return range(first, first + count)

    def trial(self) -> Trial:
        """It costs what its changes cost, whatever the size of the cluster."""
        return Trial(self)

    def _undo(self, length: int, counters: Counters) -> None:
        self.counters = counters
        while len(self.journal) > length:
            event, before = self.journal.pop()
            self._set(event.kind, event.name, before)

    def commit(self) -> None:
        """The ledger has stored the plan: this is now the next revision."""
        self._settle(self.revision + 1)

    def pretend_commit(self) -> None:
        """Go on to the next revision in a way that `rollback` still undoes."""
        self.revision += 1
        self._pretended += self.journal
        self.journal = []

    def uncommitted(self) -> list[Entry]:
        return self._pretended + self.journal

    def rollback(self) -> None:
        """Go back to the last commit."""
        self.journal = self.uncommitted()
        self._undo(0, self._committed_counters)
        self._settle(self._committed_revision)

    def catch_up(self, advance: Advance) -> None:
        self.specs.update(advance.specs)
        for event in advance.events:
            self._set(event.kind, event.name, event.record)
        self.counters = advance.counters
        self._settle(advance.revision)

    def _settle(self, revision: int) -> None:
        self.revision = self._committed_revision = revision
        self._committed_counters = self.counters
        self.journal, self._pretended = [], []
        self.made_specs = {}
        self.index.forget_unused_specs()

    def _set(self, kind: str, name: str, record: Record | None) -> Record | None:
        named = self._records[kind]
        before = named.get(name)
        if record is None:
            named.pop(name, None)
        else:
            named[name] = record
        self.index.update(before, record)
        if self.quotas.books or kind in _QUOTA_KINDS:
            self.quotas.update(before, record)
        if before is not None or type(record) is not Pod or record.pool or record.maker:
            self.sandbox_index.update(before, record)
        return before

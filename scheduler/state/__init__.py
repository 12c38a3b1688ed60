"""One cluster in memory: its records, the indexes over them, and a journal that can undo changes."""

from collections import defaultdict
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from models.batches import Advance, Counters, Event, Snapshot
from models.records import SETTINGS_NAME, Cluster, Named, Node, Record
from models.specs import PodSpec, digest
from scheduler.state.index import ClusterIndex
from scheduler.state.journal import Entry
from scheduler.state.sandbox_index import SandboxIndex
from scheduler.state.table import NodeTable

R = TypeVar("R", bound=Named)

_DEFAULT_SETTINGS = Cluster(SETTINGS_NAME)


class ClusterState:
    """Every change goes through `put` or `remove`, and holds only once `commit` is called.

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

    def savepoint(self) -> tuple[int, Counters]:
        return len(self.journal), self.counters

    def undo(self, savepoint: tuple[int, Counters]) -> None:
        length, self.counters = savepoint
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

    def rollback(self) -> None:
        """Go back to the last commit."""
        self.journal = self._pretended + self.journal
        self.undo((0, self._committed_counters))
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
        self.sandbox_index.update(before, record)
        return before

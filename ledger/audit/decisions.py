"""What an explanation reads: one object's own events, and the batch in which it was decided."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar, cast

import msgspec
from sqlalchemy import select

from ledger.audit.paging import View
from ledger.event_index.tags import Scope, outset_tag
from ledger.queue.requests import read_changes
from ledger.store.events import object_events, read_events
from ledger.store.history import load_snapshot, read_head
from ledger.store.rows import read_versions
from ledger.store.specs import read_specs
from models.batches import Batch, Event, Proposal, Request, Snapshot
from models.explanations import Occasion
from models.records import Named
from models.specs import PodSpec
from models.tables import batches, requests

R = TypeVar("R", bound=Named)

# Stands for all that happened to an object before the oldest revision, with the record that it left.
PRUNED = "pruned"
_FIRST_READ, _GROWTH = 32, 8


class Stage(NamedTuple, Generic[R]):
    """An event, and the object as that left it."""

    revision: int
    event: Event
    record: R

    @property
    def pruned(self) -> bool:
        return self.event.type == PRUNED


class Life(Generic[R]):
    """The latest life of a name as of a revision. It gives its stages newest first, and reads on demand."""

    def __init__(self, view: View, kind: type[R], name: str, revision: int | None = None) -> None:
        self._view, self._kind, self.name = view, kind.__name__, name
        self._until = view.revision if revision is None else revision
        self._events: list[tuple[int, Event]] = []
        self._is_whole = False
        self._read(_FIRST_READ)
        # The event that removed it, if one has.
        self.end = self._events[0] if self._events and self._events[0][1].record is None else None

    def __iter__(self) -> Iterator[Stage[R]]:
        position = 1 if self.end else 0
        while position < len(self._events) or not self._is_whole:
            if position >= len(self._events):
                self._read(position * _GROWTH)
                continue
            revision, event = self._events[position]
            if event.record is None:
                return
            yield Stage(revision, event, cast("R", event.record))
            position += 1

    @property
    def last(self) -> Stage[R] | None:
        return next(iter(self), None)

    def outset(self) -> Stage[R]:
        """The last event that `outset_tag` marks, found without reading those since."""
        view = self._view
        tag = outset_tag(self._kind, self.name)
        for revision, event in object_events(view.connection, view.cluster_id, *tag, self._until, 1):
            if revision > view.oldest_revision:
                return Stage(revision, event, cast("R", event.record))
        [(revision, event)] = self._left_by_pruning()
        return Stage(revision, event, cast("R", event.record))

    def _read(self, limit: int) -> None:
        view, oldest = self._view, self._view.oldest_revision
        found = object_events(view.connection, view.cluster_id, self._kind, self.name, self._until, limit)
        self._events = [(revision, event) for revision, event in found if revision > oldest]
        self._is_whole = len(self._events) < limit
        if self._is_whole and oldest:
            self._events += self._left_by_pruning()

    def _left_by_pruning(self) -> Iterator[tuple[int, Event]]:
        view, oldest = self._view, self._view.oldest_revision
        for version in read_versions(view.connection, view.cluster_id, self._kind, self.name, 1, oldest):
            if version.until_revision is None or version.until_revision > oldest:
                yield oldest, Event(PRUNED, self._kind, self.name, version.record)


class Archive:
    """Look-ups in one view's past. Each costs by the size of the cluster or of one batch."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._times: dict[int, str | None] = {}
        self._submitters: dict[str, str | None] = {}

    def occasion(self, revision: int, request: str | None) -> Occasion:
        if revision not in self._times:
            self._times[revision] = self.view.times({revision}).get(revision)
        submitter = self.submitters([request])[request] if request else None
        return {
            "revision": revision,
            "time": self._times[revision],
            "request": request,
            "submitter": submitter,
        }

    def submitters(self, ids: Iterable[str]) -> dict[str, str | None]:
        """By request: at least these."""
        unknown = set(ids) - self._submitters.keys()
        self._submitters |= dict.fromkeys(unknown)
        rows = self.view.lookup(select(requests.c.id, requests.c.submitter), requests.c.id, unknown)
        self._submitters |= {row.id: row.submitter for row in rows}
        return self._submitters

    def specs(self, digests: Iterable[str]) -> dict[str, PodSpec]:
        return read_specs(self.view.connection, set(digests))

    def snapshot(self, revision: int) -> Snapshot:
        head = read_head(self.view.connection, self.view.cluster_id)
        assert head is not None
        return load_snapshot(self.view.connection, head, revision)

    def now(self) -> datetime:
        """The present, or the time of a past view's batch."""
        view = self.view
        head = read_head(view.connection, view.cluster_id)
        assert head is not None
        own = batches.c.cluster_id == view.cluster_id, batches.c.revision == view.revision
        then: datetime = view.connection.scalar(select(batches.c.time).where(*own)) or head.now
        return max(then, head.now) if view.is_present else then

    def events(self, revision: int) -> list[Event]:
        """Of one batch."""
        found = read_events(self.view.connection, self.view.cluster_id, revision - 1, revision)
        return [event for _, event in found]

    def events_through(self, revision: int, last: Event) -> list[Event]:
        """A batch's events, as far as its last one of this type for this object."""
        events = self.events(revision)
        while events and (events[-1].type, events[-1].name) != (last.type, last.name):
            events.pop()
        return events

    def last_handover(self, pod: str, revision: int) -> int:
        """The last batch up to this one in which a sandbox's event names the pod, or else the oldest."""
        scope = Scope(self.view.connection, self.view.cluster_id, revision)
        oldest = self.view.oldest_revision
        return next((found for found, _ in scope.rows(("pod", pod), oldest, 1, newest=True)), oldest)

    def engine_version(self, revision: int) -> str | None:
        query = select(batches.c.engine_version).where(
            batches.c.cluster_id == self.view.cluster_id, batches.c.revision == revision
        )
        version: str | None = self.view.connection.scalar(query)
        return version

    def batch(self, revision: int) -> Batch | None:
        """As the engine was given it. None if a request of it is gone."""
        query = select(batches.c.time, batches.c.requests, batches.c.proposal).where(
            batches.c.cluster_id == self.view.cluster_id, batches.c.revision == revision
        )
        row = self.view.connection.execute(query).one()
        changes = read_changes(self.view.connection, row.requests)
        if len(changes) < len(row.requests):
            return None
        taken = tuple(Request(request, changes[request]) for request in row.requests)
        return Batch(row.time, taken, msgspec.convert(row.proposal, Proposal) if row.proposal else None)

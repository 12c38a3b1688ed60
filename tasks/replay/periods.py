"""A cluster's events from some time on, a batch at a time, for a simulation."""

from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from sqlalchemy import Connection, select

from ledger.audit.paging import timestamp
from ledger.store.events import read_events
from ledger.store.history import load_snapshot, oldest_revision, read_head
from ledger.store.specs import read_specs, spec_digests
from ledger.store.timeline import revision_at
from models.batches import Event
from models.specs import PodSpec
from models.tables import batches
from scheduler.simulation.recorded import RecordedBatch
from tasks.replay.replaying import NotKept

_REVISIONS_AT_ONCE = 1000
_MOST_SPECS = 10_000


class RecordedPeriod:
    """From `since`, or the cluster's first batch if that is later, to now. Raises NotKept."""

    def __init__(self, connection: Connection, cluster: str, since: datetime | None) -> None:
        self._connection = connection
        head = read_head(connection, cluster)
        if head is None or not head.version.revision:
            raise NotKept(f"Nothing has been recorded for cluster {cluster} yet.")
        self._head = head
        self._times = select(batches.c.revision, batches.c.time).where(
            batches.c.cluster_id == head.cluster_id
        )
        oldest = oldest_revision(connection, head.cluster_id)
        begins: datetime = (
            connection.execute(self._times.where(batches.c.revision == (oldest or 1))).one().time
        )
        if oldest and since and since < begins:
            raise NotKept(
                f"--since: the history of cluster {cluster} before {timestamp(begins)} has been pruned. "
                "Begin after that, or leave --since out to use all that is kept."
            )
        self.since = max(since or begins, begins)
        self.seconds = (head.now - self.since).total_seconds()
        if self.seconds <= 0:
            raise NotKept("--since: must be in the past")
        self._first = max(oldest, revision_at(connection, head.cluster_id, self.since))

    def batches(self) -> Iterator[RecordedBatch]:
        connection, cluster_id, last = self._connection, self._head.cluster_id, self._head.version.revision
        yield self._start()
        specs, at = dict[str, PodSpec](), 0.0
        for after in range(self._first, last, _REVISIONS_AT_ONCE):
            until = min(after + _REVISIONS_AT_ONCE, last)
            within = self._times.where(batches.c.revision > after, batches.c.revision <= until)
            times = {row.revision: row.time for row in connection.execute(within)}
            for revision, group in groupby(read_events(connection, cluster_id, after, until), itemgetter(0)):
                events = [event for _, event in group]
                specs = specs if len(specs) < _MOST_SPECS else {}
                if missing := {
                    key for key in spec_digests(each.record for each in events) if key not in specs
                }:
                    specs.update(read_specs(connection, missing))
                # The database's clock may have been set back.
                at = min(max(at, (times[revision] - self.since).total_seconds()), self.seconds)
                yield RecordedBatch(at, events, specs)
        yield RecordedBatch(self.seconds, (), {})

    def _start(self) -> RecordedBatch:
        snapshot = load_snapshot(self._connection, self._head, self._first)
        return RecordedBatch(
            0, [Event("", each.kind, each.name, each) for each in snapshot.records], snapshot.specs
        )

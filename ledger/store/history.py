"""Reading a cluster for the engine: the whole of it, or what happened since a revision."""

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import msgspec
from sqlalchemy import Connection, bindparam, select

from ledger.db.statements import Statement
from ledger.formats import require_known
from ledger.store.events import read_events
from ledger.store.rows import read_records
from ledger.store.specs import read_specs, spec_digests
from models.batches import Advance, Counters, Snapshot
from models.tables import Moment, batches, clusters


@dataclass(frozen=True, slots=True)
class Version:
    """A revision and its batch's time, which tells it from its namesake in a database since restored."""

    revision: int = 0
    time: datetime | None = None


@dataclass(frozen=True, slots=True)
class Head:
    """Where a cluster stands."""

    cluster_id: int
    name: str
    version: Version
    pack_at: datetime | None
    wake_at: datetime | None
    now: datetime  # by the database's clock
    format: int

    @classmethod
    def from_row(cls, row: Any) -> "Head":
        version = Version(row.revision, row.time)
        return cls(row.id, row.name, version, row.pack_at, row.wake_at, row.now, row.format)


HEAD_COLUMNS = "c.id, c.name, c.revision, b.time, c.pack_at, c.wake_at, {now} AS now, c.format"
HEAD_TABLES = "clusters c LEFT JOIN batches b ON b.cluster_id = c.id AND b.revision = c.revision"
HEAD_TYPES = {"time": Moment(), "pack_at": Moment(), "wake_at": Moment(), "now": Moment()}

_HEAD_BY_ID = Statement(f"SELECT {HEAD_COLUMNS} FROM {HEAD_TABLES} WHERE c.id = :cluster", **HEAD_TYPES)
_HEAD_BY_NAME = Statement(f"SELECT {HEAD_COLUMNS} FROM {HEAD_TABLES} WHERE c.name = :cluster", **HEAD_TYPES)
_OLDEST = select(clusters.c.oldest_revision).where(clusters.c.id == bindparam("cluster"))
_BATCHES = select(batches.c.revision, batches.c.time, batches.c.counters).where(
    batches.c.cluster_id == bindparam("cluster"),
    batches.c.revision.in_([bindparam("since"), bindparam("until")]),
)


def read_head(connection: Connection, cluster: int | str) -> Head | None:
    """By the cluster's id or its name."""
    statement = _HEAD_BY_ID if isinstance(cluster, int) else _HEAD_BY_NAME
    row = statement.run(connection, cluster=cluster).one_or_none()
    return None if row is None else Head.from_row(row)


def oldest_revision(connection: Connection, cluster_id: int) -> int:
    oldest: int = connection.execute(_OLDEST, {"cluster": cluster_id}).scalar_one()
    return oldest


def load_snapshot(connection: Connection, head: Head, revision: int | None = None) -> Snapshot:
    """The cluster now, or at a past revision. `head` must come from the same read transaction."""
    require_known(head.name, head.format)
    wanted = head.version.revision if revision is None else revision
    if wanted == 0:
        return Snapshot()
    span = {"cluster": head.cluster_id, "since": wanted, "until": wanted}
    counters = msgspec.convert(connection.execute(_BATCHES, span).one().counters, Counters)
    records = tuple(read_records(connection, head.cluster_id, revision))
    return Snapshot(wanted, counters, records, read_specs(connection, spec_digests(records)))


def read_advance(
    connection: Connection, head: Head, since: Version, *, known_specs: Container[str], max_events: int
) -> Advance | None:
    """What leads from `since` to the head. None if that is too long, or `since` is not in this history."""
    require_known(head.name, head.format)
    revision = head.version.revision
    span = {"cluster": head.cluster_id, "since": since.revision, "until": revision}
    ends = {row.revision: row for row in connection.execute(_BATCHES, span)}
    if since.revision not in ends or ends[since.revision].time != since.time:
        return None
    # A pruned revision may keep its batch, but not the events that follow it.
    if since.revision < oldest_revision(connection, head.cluster_id):
        return None
    events = read_events(connection, head.cluster_id, since.revision, revision)
    happened = tuple(event for _, event in islice(events, max_events + 1))
    if len(happened) > max_events:
        return None
    digests = spec_digests(event.record for event in happened)
    specs = read_specs(connection, (digest for digest in digests if digest not in known_specs))
    return Advance(revision, msgspec.convert(ends[revision].counters, Counters), happened, specs)

"""Dropping a cluster's history up to a revision, a few rows at a time.

The oldest revision is raised first, so no reader ever sees a history that is half dropped.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, Table, bindparam, delete, select, tuple_, update

from ledger.db.database import Database
from ledger.db.writes import together
from ledger.event_index.pairs import EPOCH_BATCHES
from ledger.integrity.checksums import checksums_of, write_checksums
from ledger.integrity.recorded import snapshots_packed
from ledger.integrity.recorded_rows import STATE_TABLES
from ledger.store.counters import count_unbatched
from ledger.store.history import Head
from ledger.store.rows import read_records
from models.batches import Proposal
from models.records import Node, OpenRequest, Packing, Pod, Record
from models.tables import (
    allocations,
    batches,
    clusters,
    event_chunks,
    event_pairs,
    event_tags,
    held_at,
    proposals,
    requests,
)

ROWS_PER_TRANSACTION = 1000


@dataclass(slots=True)
class Cut:
    """Where a cluster's history is to begin, and what must stay from before that."""

    cluster_id: int
    revision: int
    failed_before: datetime | None  # for the requests that no batch took
    checksums: dict[str, str] = field(default_factory=dict)
    batches: set[int] = field(default_factory=set)
    requests: set[str] = field(default_factory=set)

    def drops(self, request: Row[*tuple[Any, ...]]) -> bool:
        if request.id in self.requests or request.finished_at is None:
            return False
        if request.finished_revision is not None:
            return bool(request.finished_revision <= self.revision)
        return self.failed_before is not None and request.finished_at < self.failed_before


def spare_snapshots(connection: Connection, head: Head, revision: int) -> int:
    """Go back far enough that each proposal that stays can be solved again."""
    seen = snapshots_packed(connection, head.cluster_id, 0, head.version.revision)
    pending = connection.scalar(select(proposals.c.proposal).where(proposals.c.cluster_id == head.cluster_id))
    if pending is not None:
        revision = min(revision, msgspec.convert(pending, Proposal).revision)
    for taker in sorted(seen, reverse=True):
        if taker > revision:
            revision = min(revision, seen[taker])
    return revision


def plan_cut(connection: Connection, cluster_id: int, revision: int, time: datetime | None) -> Cut:
    """With no time, that of the revision's batch counts."""
    ours = batches.c.cluster_id == cluster_id
    time = time or connection.scalar(select(batches.c.time).where(ours, batches.c.revision == revision))
    records = list(read_records(connection, cluster_id, revision))
    cut = Cut(cluster_id, revision, time, checksums_of(records), {revision})
    for record in records:
        _keep_causes(cut, record)
    for table in STATE_TABLES:
        held = table.c.cluster_id == cluster_id, held_at(table, revision)
        cut.batches.update(connection.scalars(select(table.c.from_revision).where(*held).distinct()))
        if table is allocations:
            cut.requests.update(connection.scalars(select(table.c.request).where(*held).distinct()))
    # SQLite would give the highest number out again, and a list's cursor would then pass over its new owner.
    newest = select(requests.c.id).where(requests.c.cluster_id == cluster_id)
    cut.requests.update(connection.scalars(newest.order_by(requests.c.sequence.desc()).limit(1)))
    return cut


def _keep_causes(cut: Cut, record: Record) -> None:
    if request := getattr(record, "request", None):
        cut.requests.add(request)
    if isinstance(record, Pod) and record.cause and record.cause.request:
        cut.requests.add(record.cause.request)
    elif isinstance(record, Node) and record.purchase:
        cut.batches.add(record.purchase.revision)
    elif isinstance(record, Packing | OpenRequest):
        cut.batches.add(record.revision)


def raise_oldest(database: Database, cut: Cut) -> None:
    lower = update(clusters).where(
        clusters.c.id == cut.cluster_id, clusters.c.oldest_revision <= cut.revision
    )
    with database.write() as connection:
        if connection.execute(lower.values(oldest_revision=cut.revision)).rowcount:
            write_checksums(connection, cut.cluster_id, cut.checksums)


class Dropper:
    """Each method gives how many it dropped, or in a dry run would have."""

    def __init__(self, database: Database, cut: Cut, *, dry_run: bool) -> None:
        self._database, self._cut, self._dry_run = database, cut, dry_run

    def events(self) -> int:
        for _ in self._drop(event_tags, ("tag", "revision"), event_tags.c.revision <= self._cut.revision):
            pass
        for _ in self._drop(
            event_pairs, ("pair", "epoch"), event_pairs.c.epoch < self._cut.revision // EPOCH_BATCHES
        ):
            pass
        old = event_chunks.c.revision <= self._cut.revision
        dropped = self._drop(event_chunks, ("revision", "position"), old, "count")
        return sum(row._mapping["count"] for row in dropped)

    def state_rows(self) -> int:
        total = 0
        for table in STATE_TABLES:
            key = [column.name for column in table.primary_key if column.name != "cluster_id"]
            total += sum(1 for _ in self._drop(table, key, table.c.until_revision <= self._cut.revision))
        return total

    def batches(self) -> int:
        old, kept = batches.c.revision < self._cut.revision, self._cut.batches
        return sum(
            1 for _ in self._drop(batches, ("revision",), old, wanted=lambda row: row.revision not in kept)
        )

    def requests(self) -> int:
        columns = "id", "finished_at", "finished_revision"
        finished = requests.c.finished_at.is_not(None)
        total = 0
        for page in self._pages(requests, ("sequence",), finished, *columns):
            doomed = [row.sequence for row in page if self._cut.drops(row)]
            total += len(doomed)
            if doomed and not self._dry_run:
                self._drop_requests(doomed)
        return total

    def _drop_requests(self, sequences: list[int]) -> None:
        gone = (
            delete(requests).where(requests.c.sequence.in_(sequences)).returning(requests.c.finished_revision)
        )
        with self._database.write() as connection:
            # Metrics count these from their rows, so the count moves to the totals as the rows go.
            if unbatched := connection.scalars(gone).all().count(None):
                with together(connection) as writes:
                    count_unbatched(writes, self._cut.cluster_id, unbatched)

    def _drop(
        self,
        table: Table,
        key: Sequence[str],
        condition: ColumnElement[bool],
        *more: str,
        wanted: Callable[[Row[*tuple[Any, ...]]], bool] = lambda _: True,
    ) -> Iterator[Row[*tuple[Any, ...]]]:
        one = delete(table).where(
            table.c.cluster_id == self._cut.cluster_id, *(table.c[name] == bindparam(name) for name in key)
        )
        for page in self._pages(table, key, condition, *more):
            doomed = [row for row in page if wanted(row)]
            if doomed and not self._dry_run:
                with self._database.write() as connection:
                    connection.execute(one, [dict(zip(key, row, strict=False)) for row in doomed])
            yield from doomed

    def _pages(
        self, table: Table, key: Sequence[str], condition: ColumnElement[bool], *more: str
    ) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
        query = select(*(table.c[name] for name in (*key, *more)))
        return pages(
            self._database, query.where(table.c.cluster_id == self._cut.cluster_id, condition), len(key)
        )


def pages(database: Database, query: Any, key_length: int) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """In the order of the query's first columns, each page going on where the last one ended."""
    key = list(query.selected_columns)[:key_length]
    following = query = query.order_by(*key).limit(ROWS_PER_TRANSACTION)
    while True:
        with database.read_each() as connection:
            page = connection.execute(following).all()
        yield page
        if len(page) < ROWS_PER_TRANSACTION:
            return
        following = query.where(tuple_(*key) > tuple(page[-1][:key_length]))

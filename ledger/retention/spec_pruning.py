"""Dropping the pod specs that nothing refers to. Clusters share them, and a new request may bring one back.

Whoever stores a reference also inserts its spec, in the same transaction. So with inserts locked out, a
look at what has been stored since the first search settles it: a writer has either committed, and is
seen, or has yet to insert, and will store the spec anew.
"""

from collections.abc import Iterable, Mapping

import msgspec
from sqlalchemy import Connection, Text, cast, delete, or_, select

from ledger.db.database import Database
from ledger.db.statements import select_keys
from ledger.integrity.recorded import ROWS_AT_ONCE, long_read
from ledger.retention.pruning import ROWS_PER_TRANSACTION, Cut, pages
from ledger.store.events import read_events
from ledger.store.history import oldest_revision
from ledger.store.specs import spec_digests
from models.batches import Changes
from models.tables import batches, clusters, pods, requests, specs

# Writers queue behind a lock that is waited for, and a worker gives up after three seconds.
_LOCK = "SET LOCAL lock_timeout = '1s'; LOCK TABLE specs IN SHARE ROW EXCLUSIVE MODE"
_CHANGES = cast(requests.c.changes, Text).label("changes")
_decode_changes = msgspec.json.Decoder(Changes).decode


class UnusedSpecs:
    def __init__(self, database: Database, cuts: Mapping[int, Cut]) -> None:
        """What the cuts drop counts as gone, so that a dry run gets the same answer."""
        self._database = database
        self._seen: dict[int, int] = {}  # each cluster's revision when it was last looked at
        self.digests = {row.digest for page in pages(database, select(specs.c.digest), 1) for row in page}
        self.dropped = 0
        with long_read(database) as connection:
            query = select(clusters.c.id, clusters.c.oldest_revision, clusters.c.revision)
            for cluster_id, oldest, revision in connection.execute(query).all():
                cut = cuts.get(cluster_id)
                self._search(connection, cluster_id, cut.revision if cut else oldest, revision, cut)
                self._seen[cluster_id] = revision

    def drop(self) -> None:
        while self.digests:
            # Once without the lock, so that little is left to do under it.
            with self._database.read() as connection:
                self._catch_up(connection)
            with self._database.write() as connection:
                if not self._database.is_sqlite:
                    connection.exec_driver_sql(_LOCK)
                self._catch_up(connection)
                some = [self.digests.pop() for _ in range(min(len(self.digests), ROWS_PER_TRANSACTION))]
                dropped = connection.execute(delete(specs).where(specs.c.digest.in_(some))).rowcount
            self.dropped += dropped

    def _search(
        self, connection: Connection, cluster_id: int, oldest: int, last: int, cut: Cut | None
    ) -> None:
        kept = or_(pods.c.until_revision.is_(None), pods.c.until_revision > oldest)
        held = select(pods.c.spec).where(pods.c.cluster_id == cluster_id, kept).distinct()
        self.digests.difference_update(connection.scalars(held))
        if self.digests:
            query = select(requests.c.id, requests.c.finished_at, requests.c.finished_revision, _CHANGES)
            query = query.where(requests.c.cluster_id == cluster_id).execution_options(yield_per=ROWS_AT_ONCE)
            self._spare_asked(
                row.changes for row in connection.execute(query) if not (cut and cut.drops(row))
            )
        if self.digests:
            self._spare_in_events(connection, cluster_id, oldest, last)

    def _catch_up(self, connection: Connection) -> None:
        # The queue first: a request that leaves it meanwhile is then found in its batch.
        self._spare_asked(connection.scalars(select(_CHANGES).where(requests.c.status == "queued")))
        for cluster_id, revision in connection.execute(select(clusters.c.id, clusters.c.revision)).all():
            seen, self._seen[cluster_id] = self._seen.get(cluster_id, 0), revision
            if revision > seen:
                new = batches.c.cluster_id == cluster_id, batches.c.revision > seen
                ids = [
                    each for ids in connection.scalars(select(batches.c.requests).where(*new)) for each in ids
                ]
                rows = select_keys(connection, "SELECT CAST(changes AS text) FROM requests", "id", ids)
                self._spare_asked(text for (text,) in rows)
                self._spare_in_events(connection, cluster_id, seen, revision)
                self._spare_present(connection, cluster_id, seen)

    def _spare_present(self, connection: Connection, cluster_id: int, seen: int) -> None:
        """Another prune may have dropped the events since `seen`."""
        if (oldest := oldest_revision(connection, cluster_id)) > seen:
            self._search(connection, cluster_id, oldest, self._seen[cluster_id], None)

    def _spare_asked(self, texts: Iterable[str | None]) -> None:
        for text in filter(None, texts):
            self.digests -= spec_digests(_decode_changes(text).apply)

    def _spare_in_events(self, connection: Connection, cluster_id: int, after: int, last: int) -> None:
        """A pod that came and went in one batch has events and no row."""
        self.digests -= spec_digests(
            event.record for _, event in read_events(connection, cluster_id, after, last)
        )

"""What the lists share: the cluster and revision that they look at, and how a page is cut."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, Table, and_, select

from ledger.audit.filters import UNFILTERED, Filters
from ledger.store.timeline import revision_at
from models.tables import batches, clusters, held_at, held_between, since_ended, still_held

Item = TypeVar("Item")
Row = TypeVar("Row")

# Far below either database's limit on the parameters of one statement.
_VALUES_PER_LOOKUP = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_LAST_TICK = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _TICK


class NotFound(Exception):
    """There is no such cluster or request."""


class NotReached(Exception):
    """The cluster has not come to the revision that was asked for."""


class Pruned(Exception):
    """The history that was asked for has been dropped."""


@dataclass(frozen=True, slots=True)
class Key:
    """An item's place in its list. Each list uses the parts that it is sorted by."""

    name: str = ""
    major: int = 0
    minor: int = 0


@dataclass(frozen=True, slots=True)
class Slice(Generic[Item]):
    items: list[Item]
    last: Key | None  # None if nothing follows


@dataclass(frozen=True, slots=True)
class View:
    """One cluster as of one revision, inside one read transaction."""

    connection: Connection
    cluster: str
    cluster_id: int
    revision: int
    is_present: bool
    filters: Filters = UNFILTERED
    oldest_revision: int = 0  # the earliest that pruning has left
    format: int = 1

    def holds(self, table: Table) -> ColumnElement[bool]:
        if not self.is_present:
            return held_between(table, self.cluster_id, self.revision, self.revision)
        # The present has indexes of its own, which leave history out.
        return and_(table.c.cluster_id == self.cluster_id, held_at(table))

    def following(
        self, query: Select[*tuple[Any, ...]], table: Table, name: str, count: int
    ) -> Sequence[Any]:
        """The rows of a state table that come after a name."""
        query = query.where(table.c.name > name).order_by(table.c.name).limit(count)
        if self.is_present:
            return self.connection.execute(query.where(self.holds(table))).all()
        # Apart, since the rows that still hold have an index in the order of their names.
        cluster, revision = self.cluster_id, self.revision
        parts = still_held(table, cluster, revision), since_ended(table, cluster, revision, revision)
        rows = [row for part in parts for row in self.connection.execute(query.where(part))]
        return sorted(rows, key=lambda row: row.name)[:count]

    def lookup(
        self, query: Select[*tuple[Any, ...]], column: ColumnElement[Any], values: Collection[Any]
    ) -> Iterator[Any]:
        """The rows for some values of a column.

        Not a join: just after a bulk write the planner has no statistics, and may join by scanning.
        """
        wanted = sorted(values)
        for start in range(0, len(wanted), _VALUES_PER_LOOKUP):
            some = wanted[start : start + _VALUES_PER_LOOKUP]
            yield from self.connection.execute(query.where(column.in_(some))).all()

    def require_kept(self, revision: int) -> None:
        if revision < self.oldest_revision:
            time = self.times({self.oldest_revision}).get(self.oldest_revision)
            raise Pruned(
                f"That part of the history of cluster {self.cluster} has been pruned. "
                f"It now begins at revision {self.oldest_revision}{f', decided at {time}' if time else ''}."
            )

    def times(self, revisions: set[int]) -> dict[int, str]:
        query = select(batches.c.revision, batches.c.time).where(batches.c.cluster_id == self.cluster_id)
        return {
            row.revision: timestamp(row.time) for row in self.lookup(query, batches.c.revision, revisions)
        }


def open_view(
    connection: Connection, cluster: str, at: int | datetime | None = None, filters: Filters = UNFILTERED
) -> View:
    """Raises NotFound, NotReached or Pruned."""
    query = select(clusters.c.id, clusters.c.revision, clusters.c.oldest_revision, clusters.c.format)
    found = connection.execute(query.where(clusters.c.name == cluster)).first()
    if found is None:
        raise NotFound(f"There is no cluster named {cluster}. A cluster exists from its first request.")
    if isinstance(at, datetime):
        at = revision_at(connection, found.id, at)
    revision = found.revision if at is None else at
    if revision > found.revision:
        raise NotReached(f"the cluster is only at revision {found.revision}")
    is_present = revision == found.revision
    view = View(
        connection, cluster, found.id, revision, is_present, filters, found.oldest_revision, found.format
    )
    view.require_kept(revision)
    return view


def keep_to_indexes(connection: Connection) -> None:
    """Until the transaction ends. PostgreSQL prices an indexed row as a seek, and so would scan history."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL enable_seqscan = off")


def cut(rows: Sequence[Row], limit: int, key: Callable[[Row], Key]) -> tuple[Sequence[Row], Key | None]:
    """A page from up to `limit + 1` rows. The extra one only shows that more follow."""
    return rows[:limit], key(rows[limit - 1]) if len(rows) > limit else None


def by_name(row: Any) -> Key:
    return Key(row.name)


def by_time(time: datetime, name: str) -> Key:
    return Key(name, (time - _EPOCH) // _TICK)


def time_of(key: Key) -> datetime:
    return _EPOCH + min(key.major, _LAST_TICK) * _TICK


def timestamp(time: datetime) -> str:
    return time.isoformat(timespec="microseconds").replace("+00:00", "Z")

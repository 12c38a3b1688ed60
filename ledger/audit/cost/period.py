"""The period that spend is summed over, and where each state row falls within it."""

from array import array
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Table, literal_column, select

from ledger.audit.paging import Pruned, View, timestamp
from ledger.store.timeline import revision_at
from models.tables import batches, held_between

_HOUR = timedelta(hours=1)


def history_begins(view: View, now: datetime) -> datetime:
    first = batches.c.cluster_id == view.cluster_id, batches.c.revision == (view.oldest_revision or 1)
    begins: datetime = view.connection.scalar(select(batches.c.time).where(*first)) or now
    return begins


def unindexed(name: ColumnElement[str]) -> ColumnElement[str]:
    """For use beside `overlaps`. A planner might follow the column's index through all history."""
    return name.concat(literal_column("''"))


class Period:
    """From the view's `since`, or the start of its history, to its `until` or now, whichever is sooner."""

    def __init__(self, view: View, now: datetime) -> None:
        self._cluster_id = view.cluster_id
        since, until = view.filters.since, view.filters.until
        ours = select(batches.c.revision, batches.c.time).where(batches.c.cluster_id == view.cluster_id)
        begins = history_begins(view, now)
        if view.oldest_revision and ((since and since < begins) or (until and until <= begins)):
            raise Pruned(
                f"The history of cluster {view.cluster} before {timestamp(begins)} has been pruned, "
                "so the total would fall short. Begin the period then or later."
            )
        self.until = min(until or now, now)
        self.since = min(since or begins, self.until)
        self.hours = (self.until - self.since) / _HOUR

        self._first = max(view.oldest_revision, revision_at(view.connection, view.cluster_id, self.since))
        self._last = max(self._first, revision_at(view.connection, view.cluster_id, self.until))
        within = ours.where(batches.c.revision > self._first, batches.c.revision <= self._last)
        self._starts = array("d", [0.0])  # of each revision from the first
        for _, time in view.connection.execute(within.order_by(batches.c.revision)).yield_per(10_000):
            # Should the database's clock have been set back, no row gets a negative length.
            self._starts.append(min(max((time - self.since) / _HOUR, self._starts[-1]), self.hours))

    def overlaps(self, table: Table) -> ColumnElement[bool]:
        """Selects the rows of a state table that held at some time in the period."""
        return held_between(table, self._cluster_id, self._first, self._last)

    def span(self, row: Any) -> tuple[float, float]:
        """When a state row began and ended, in hours into the period."""
        return self._start_of(row.from_revision), self._start_of(row.until_revision)

    def days(self, start: float, end: float) -> Iterator[tuple[str, float, float]]:
        """A span in hours, cut at each midnight in UTC, with the date of each part."""
        midnight = (
            (self.since + start * _HOUR).astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        )
        while start < end:
            day, midnight = midnight.date().isoformat(), midnight + timedelta(days=1)
            if start < (finish := min(end, (midnight - self.since) / _HOUR)):
                yield day, start, finish
                start = finish

    def _start_of(self, revision: int | None) -> float:
        if revision is None or revision > self._last:
            return self.hours
        return self._starts[max(0, revision - self._first)]

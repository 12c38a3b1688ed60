"""The period that spend is summed over, and where each state row falls within it."""

from array import array
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Table, select

from ledger.audit.paging import Pruned, View, timestamp
from ledger.store.timeline import revision_at
from models.tables import batches, held_between

_HOUR = timedelta(hours=1)


class Period:
    """From the view's `since`, or the start of its history, to its `until` or now, whichever is sooner."""

    def __init__(self, view: View, now: datetime) -> None:
        self._cluster_id = view.cluster_id
        since, until = view.filters.since, view.filters.until
        ours = select(batches.c.revision, batches.c.time).where(batches.c.cluster_id == view.cluster_id)
        oldest = view.connection.execute(
            ours.where(batches.c.revision == (view.oldest_revision or 1))
        ).first()
        begins = oldest.time if oldest else now
        if view.oldest_revision and ((since and since < begins) or (until and until <= begins)):
            raise Pruned(
                f"History before {timestamp(begins)} has been pruned, so the total would fall short. "
                "Begin the period then or later."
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

    def _start_of(self, revision: int | None) -> float:
        if revision is None or revision > self._last:
            return self.hours
        return self._starts[max(0, revision - self._first)]

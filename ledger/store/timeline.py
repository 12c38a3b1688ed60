"""From a time to a cluster's revision. It is 0 if no batch that early is kept."""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, select

from models.tables import batches


def revision_at(connection: Connection, cluster_id: int, time: datetime) -> int:
    return _latest(connection, cluster_id, batches.c.time <= time)


def last_revision_before(connection: Connection, cluster_id: int, time: datetime) -> int:
    return _latest(connection, cluster_id, batches.c.time < time)


def _latest(connection: Connection, cluster_id: int, early: ColumnElement[bool]) -> int:
    # The time first: the index has no order by revision, so a planner might sort every earlier batch.
    ours = batches.c.cluster_id == cluster_id
    time = select(batches.c.time).where(ours, early).order_by(batches.c.time.desc()).limit(1).correlate(None)
    query = select(batches.c.revision).where(ours, batches.c.time == time.scalar_subquery())
    return max(connection.scalars(query), default=0)

"""From a time to a cluster's revision. It is 0 if no batch that early is kept."""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, select

from models.tables import batches


def revision_at(connection: Connection, cluster_id: int, time: datetime) -> int:
    return _latest(connection, cluster_id, batches.c.time <= time)


def last_revision_before(connection: Connection, cluster_id: int, time: datetime) -> int:
    return _latest(connection, cluster_id, batches.c.time < time)


def _latest(connection: Connection, cluster_id: int, early: ColumnElement[bool]) -> int:
    query = select(batches.c.revision).where(batches.c.cluster_id == cluster_id, early)
    return connection.scalar(query.order_by(batches.c.time.desc(), batches.c.revision.desc()).limit(1)) or 0

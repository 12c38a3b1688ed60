"""Whose turn it is when clusters compete for a worker."""

from sqlalchemy import select

from ledger.db.database import Database
from ledger.queue.leases import Queue, unattended
from models.tables import leases


def longest_unserved(database: Database, queue: Queue) -> int | None:
    """Of the clusters with work and no worker, the one that had a worker longest ago, or never."""
    waiting = unattended(database, queue)
    if len(waiting) < 2:
        return next(iter(waiting), None)
    # A lease that was let go keeps its end, which tells when it was last taken or renewed.
    served = select(leases.c.cluster_id).where(leases.c.queue == queue).order_by(leases.c.expires_at)
    with database.read_each() as connection:
        ranks = {cluster_id: rank for rank, cluster_id in enumerate(connection.scalars(served))}
    return min(waiting, key=lambda cluster_id: (ranks.get(cluster_id, -1), cluster_id))

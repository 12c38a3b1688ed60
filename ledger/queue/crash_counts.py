"""Counting the deaths of workers against the work that they had in hand."""

from collections.abc import Sequence

from ledger.db.database import Database
from ledger.db.statements import Statement
from ledger.queue.leases import Lease

_COUNT_ATTEMPT = Statement("UPDATE requests SET attempts = attempts + 1 WHERE id = :id AND status = 'queued'")
_OF_LEASE = "cluster_id = :cluster AND queue = :queue"
_FORGET_OTHERS = Statement(f"DELETE FROM trials WHERE {_OF_LEASE} AND subject <> :subject")
_UNFINISHED = Statement(f"SELECT count(*) FROM trials WHERE {_OF_LEASE}")
_BEGIN = Statement(
    "INSERT INTO trials (cluster_id, queue, holder, subject) VALUES (:cluster, :queue, :holder, :subject)"
)


def count_attempt(database: Database, lease: Lease, request_ids: Sequence[str]) -> None:
    """These requests were next in line when the lease's last holder was lost."""
    with database.write(lease.cluster_id) as connection:
        _COUNT_ATTEMPT.run_many(connection, [{"id": request_id} for request_id in request_ids])


def begin_attempt(database: Database, lease: Lease, subject: str) -> int:
    """Note that the holder works on this alone. Gives the number of workers in a row that died of it.

    A holder takes its note back as it lets go, however late. So a freeze or an outage of the database,
    which also lose a lease, leave no mark.
    """
    lease.in_attempt = True
    with database.write_each() as connection:
        _FORGET_OTHERS.run(connection, subject=subject, **lease.key)
        unfinished: int = _UNFINISHED.run(connection, **lease.key).scalar_one()
        _BEGIN.run(connection, subject=subject, **lease.key)
    return min(unfinished, lease.takeovers)

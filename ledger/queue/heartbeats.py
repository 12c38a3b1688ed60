"""Which queues have a live worker. No decision rests on it."""

from collections.abc import Iterable

from sqlalchemy import Connection

from ledger.db.database import UNAVAILABLE, Database
from ledger.db.outages import storage_fault
from ledger.db.statements import Statement
from ledger.formats import FORMAT_VERSION
from ledger.queue.leases import Queue

# A heartbeat lasts as long as a lease, so a worker counts as dead when its clusters are up for taking.
_BEAT = Statement(f"""
    INSERT INTO heartbeats (worker, queue, expires_at, format)
    VALUES (:worker, :queue, {{lease_end}}, {FORMAT_VERSION})
    ON CONFLICT (worker, queue) DO UPDATE SET expires_at = excluded.expires_at
""")
# The heartbeat of no worker, which has run out as it is written.
_PROBE = Statement("""
    INSERT INTO heartbeats (worker, queue, expires_at, format) VALUES ('probe', 'decide', {now}, 1)
    ON CONFLICT (worker, queue) DO UPDATE SET expires_at = excluded.expires_at
""")
_LEAVE = Statement("DELETE FROM heartbeats WHERE worker = :worker")
_FORGET_DEAD = Statement("DELETE FROM heartbeats WHERE expires_at <= {now}")
_LIVE = Statement("SELECT queue, count(*) AS workers FROM heartbeats WHERE expires_at > {now} GROUP BY queue")
_NEWEST = Statement("SELECT queue, max(format) FROM heartbeats WHERE expires_at > {now} GROUP BY queue")
_CLUSTER_FORMAT = Statement("SELECT format FROM clusters WHERE name = :cluster")


def beat(database: Database, worker: str, queues: Iterable[Queue]) -> None:
    row = {"worker": worker, "lease_seconds": database.lease_seconds}
    with database.write_each() as connection:
        _BEAT.run_many(connection, [row | {"queue": queue} for queue in queues])


def leave(database: Database, worker: str) -> None:
    with database.write_each() as connection:
        _LEAVE.run(connection, worker=worker)


def forget_dead(database: Database) -> None:
    with database.write_each() as connection:
        _FORGET_DEAD.run(connection)


def live_workers(connection: Connection) -> dict[str, int]:
    """By queue. A queue with none is left out."""
    return {row.queue: row.workers for row in _LIVE.run(connection)}


def write_fault(database: Database) -> str | None:
    """Why the database takes no writes, if so. Workers then seem dead, as heartbeats are writes too."""
    if fault := database.recent_fault:
        return fault
    with database.read_each() as connection:
        if live_workers(connection) or database.is_writing:
            return None
    try:
        with database.write_each() as connection:
            _PROBE.run(connection)
    except UNAVAILABLE as error:
        return storage_fault(error)
    return None


def absence_notice(connection: Connection, cluster: str, status: str) -> str | None:
    """What to tell the sender of an unfinished request, if a queue that it needs has no worker for it."""
    newest, needed = _formats(connection, cluster)
    # What the packer proposes is applied by the decide queue.
    for queue in ("pack", "decide") if status == "packing" else ("decide",):
        if queue not in newest:
            return (
                f"No worker is alive for the {queue} queue. "
                "The request is stored, and goes on once `podstow worker` runs."
            )
        if newest[queue] < needed:
            return (
                f"Cluster {cluster} is in format {needed}, which is too new for the workers of the {queue} "
                "queue. The request is stored, and goes on once one of them is upgraded."
            )
    return None


def is_superseded(database: Database, cluster: str) -> bool:
    """Whether a later release has written to the cluster, or has a worker alive to take requests for it."""
    with database.read_each() as connection:
        newest, needed = _formats(connection, cluster)
    return max(newest.get("decide", 0), needed) > FORMAT_VERSION


def _formats(connection: Connection, cluster: str) -> tuple[dict[str, int], int]:
    """That of each queue's newest live worker, and the cluster's."""
    newest = {row[0]: row[1] for row in _NEWEST.run(connection)}
    return newest, _CLUSTER_FORMAT.run(connection, cluster=cluster).scalar() or 0

"""Which queues have a live worker. It only informs people: no decision rests on it."""

from collections.abc import Iterable

from sqlalchemy import Connection

from ledger.db.database import Database
from ledger.db.statements import Statement
from ledger.queue.leases import Queue

# A heartbeat lasts as long as a lease, so a worker counts as dead when its clusters are up for taking.
_BEAT = Statement("""
    INSERT INTO heartbeats (worker, queue, expires_at) VALUES (:worker, :queue, {lease_end})
    ON CONFLICT (worker, queue) DO UPDATE SET expires_at = excluded.expires_at
""")
_LEAVE = Statement("DELETE FROM heartbeats WHERE worker = :worker")
_FORGET_DEAD = Statement("DELETE FROM heartbeats WHERE expires_at <= {now}")
_LIVE = Statement("SELECT queue, count(*) AS workers FROM heartbeats WHERE expires_at > {now} GROUP BY queue")


def beat(database: Database, worker: str, queues: Iterable[Queue]) -> None:
    with database.write_each() as connection:
        _BEAT.run_many(connection, [{"worker": worker, "queue": queue} for queue in queues])


def leave(database: Database, worker: str) -> None:
    with database.write_each() as connection:
        _LEAVE.run(connection, worker=worker)


def forget_dead(database: Database) -> None:
    with database.write_each() as connection:
        _FORGET_DEAD.run(connection)


def live_workers(connection: Connection) -> dict[str, int]:
    """By queue. A queue with none is left out."""
    return {row.queue: row.workers for row in _LIVE.run(connection)}


def absence_notice(connection: Connection, status: str) -> str | None:
    """What to tell the sender of an unfinished request, if a queue that it needs has no worker."""
    live = live_workers(connection)
    # What the packer proposes is applied by the decide queue.
    for queue in ("pack", "decide") if status == "packing" else ("decide",):
        if queue not in live:
            return (
                f"No worker is alive for the {queue} queue. "
                "The request is stored, and goes on once `podstow worker` runs."
            )
    return None

"""What waits for a cluster's writer: queued requests, the packer's proposal, and the times to wake."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, update

from ledger.db.database import Database, to_json
from ledger.db.statements import Statement
from ledger.formats import FORMAT_VERSION
from ledger.store.history import HEAD_COLUMNS, HEAD_TABLES, HEAD_TYPES, Head
from models.batches import Proposal
from models.tables import clusters

# A request that is larger than this by itself is a batch of its own.
MAX_BATCH_OBJECTS = 20_000
MAX_BATCH_REQUESTS = 256


@dataclass(frozen=True, slots=True)
class QueuedRequest:
    id: str
    changes_json: str  # decoded by the worker, so that one it cannot read fails alone
    attempts: int = 0  # how often a worker was lost while this was next in line


@dataclass(frozen=True, slots=True)
class StoredProposal:
    proposal_json: str
    pack_seconds: float


@dataclass(frozen=True, slots=True)
class Backlog:
    head: Head
    requests: tuple[QueuedRequest, ...] = ()
    proposal: StoredProposal | None = None


# One statement, so the requests are the ones that were queued at the head's revision.
_BACKLOG = Statement(
    f"""
    SELECT {HEAD_COLUMNS}, p.pack_seconds, r.id AS request, r.attempts, CAST(r.changes AS text) AS changes
    FROM {HEAD_TABLES}
    LEFT JOIN proposals p ON p.cluster_id = c.id
    LEFT JOIN (
        SELECT sequence, objects, sum(objects) OVER (ORDER BY sequence) AS total
        FROM (
            SELECT sequence, objects FROM requests WHERE cluster_id = :cluster AND status = 'queued'
            ORDER BY sequence LIMIT {MAX_BATCH_REQUESTS}
        ) oldest
    ) q ON q.total <= {MAX_BATCH_OBJECTS} OR q.total = q.objects
    LEFT JOIN requests r ON r.sequence = q.sequence
    WHERE c.id = :cluster
    ORDER BY q.sequence
    """,
    **HEAD_TYPES,
)
_PROPOSAL = Statement(
    "SELECT CAST(proposal AS text) AS proposal, pack_seconds FROM proposals WHERE cluster_id = :cluster"
)
_STORE_PROPOSAL = Statement("""
    INSERT INTO proposals (cluster_id, created_at, pack_seconds, proposal)
    VALUES (:cluster, {now}, :seconds, :proposal) ON CONFLICT DO NOTHING
""")
_RAISE_FORMAT = Statement(
    f"UPDATE clusters SET format = {FORMAT_VERSION} WHERE id = :cluster AND format < {FORMAT_VERSION}"
)
_DROP_PROPOSAL = Statement("DELETE FROM proposals WHERE cluster_id = :cluster")


def read_backlog(database: Database, cluster_id: int) -> Backlog:
    """As much as makes one batch, oldest first."""
    with database.read_each() as connection:
        rows = _BACKLOG.run(connection, cluster=cluster_id).all()
        has_proposal = rows[0].pack_seconds is not None
        stored = _PROPOSAL.run(connection, cluster=cluster_id).one_or_none() if has_proposal else None
    requests = tuple(QueuedRequest(row.request, row.changes, row.attempts) for row in rows if row.request)
    return Backlog(
        Head.from_row(rows[0]),
        requests,
        StoredProposal(stored.proposal, stored.pack_seconds) if stored else None,
    )


def store_proposal(database: Database, cluster_id: int, proposal: Proposal, seconds: float) -> None:
    """A cluster has at most one: a second is dropped."""
    with database.write_each() as connection:
        _RAISE_FORMAT.run(connection, cluster=cluster_id)
        _STORE_PROPOSAL.run(connection, cluster=cluster_id, seconds=seconds, proposal=to_json(proposal))


def drop_proposal(connection: Connection, cluster_id: int) -> None:
    _DROP_PROPOSAL.run(connection, cluster=cluster_id)


def postpone(database: Database, head: Head, until: datetime, *, packing: bool) -> None:
    """Put off packing, and drop its proposal, or else put off the wake. Not if the cluster has moved on."""
    timer = clusters.c.pack_at if packing else clusters.c.wake_at
    unmoved = update(clusters).where(
        clusters.c.id == head.cluster_id, clusters.c.revision == head.version.revision
    )
    with database.write(head.cluster_id) as connection:
        if connection.execute(unmoved.values({timer: until})).rowcount and packing:
            drop_proposal(connection, head.cluster_id)

"""The state of the service, for people and for Prometheus. It reads what is present, not the history."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, get_args

import msgspec
from sqlalchemy import Connection

from ledger.audit.paging import timestamp
from ledger.audit.pool_figures import pool_figures
from ledger.db.statements import Statement
from ledger.queue.heartbeats import live_workers
from ledger.queue.leases import Queue
from ledger.store.counters import BOUNDS, EVICTION_DONE, MOVE_DONE, MOVE_FAILED, MOVES, OUTCOMES, UNBATCHED
from models.items import (
    Bucket,
    ClusterStatus,
    Distribution,
    LastSearch,
    MoveFigures,
    QueueStatus,
    ServiceStatus,
)
from models.tables import Moment

_QUEUED = "FROM requests r WHERE r.cluster_id = c.id AND r.status = 'queued'"
_MOVES = "FROM moves m WHERE m.cluster_id = c.id AND m.until_revision IS NULL AND m.phase"
# Each subquery has a partial index that holds only the rows it wants.
_CLUSTERS = Statement(
    f"""
    SELECT c.id, c.name, c.revision, c.pack_at, c.wake_at, p.created_at AS proposed_at, {{now}} AS now,
        (SELECT count(*) {_QUEUED}) AS queued,
        (SELECT r.created_at {_QUEUED} ORDER BY r.sequence LIMIT 1) AS queued_at,
        (SELECT count(*) FROM requests r
         WHERE r.cluster_id = c.id AND r.status = 'failed' AND r.finished_revision IS NULL) AS unbatched,
        (SELECT count(*) FROM pods o
         WHERE o.cluster_id = c.id AND o.node IS NULL AND o.until_revision IS NULL AND o.phase IS NULL
        ) AS pending,
        (SELECT count(*) FROM sandboxes b
         WHERE b.cluster_id = c.id AND b.until_revision IS NULL AND b.message IS NOT NULL) AS short,
        (SELECT sum(n.price) FROM nodes n WHERE n.cluster_id = c.id AND n.until_revision IS NULL) AS cost,
        (SELECT count(*) {_MOVES} = 'Moving') AS moving,
        (SELECT sum(m.saving) {_MOVES} = 'Moving') AS moving_saving,
        (SELECT count(*) {_MOVES} = 'Advised') AS advised,
        (SELECT sum(m.saving) {_MOVES} = 'Advised') AS advised_saving,
        (SELECT CAST(s.rest AS text) FROM objects s
         WHERE s.cluster_id = c.id AND s.until_revision IS NULL AND s.kind = 'Consolidation'
        ) AS search
    FROM clusters c LEFT JOIN proposals p ON p.cluster_id = c.id
    ORDER BY c.name
    """,
    **dict.fromkeys(("pack_at", "wake_at", "proposed_at", "now", "queued_at"), Moment()),
)
_POOLS = Statement(
    """
    SELECT p.cluster_id, p.name, p.available, CAST(p.rest AS text) AS rest
    FROM clusters c CROSS JOIN pools p WHERE p.cluster_id = c.id AND p.until_revision IS NULL ORDER BY p.name
    """
)
_COUNTERS = Statement(
    "SELECT cluster_id, name, bucket, count AS number, total FROM tallies ORDER BY cluster_id, name, bucket"
)


def read_status(connection: Connection, visible: Collection[str] | None) -> ServiceStatus:
    """Of the visible clusters, or of all. Call it in a transaction, so that the figures agree."""
    rows = {row.id: row for row in _CLUSTERS.run(connection) if visible is None or row.name in visible}
    outcomes: Counter[tuple[int, str]] = Counter()
    ended: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    observed = defaultdict(list)
    for counter in _COUNTERS.run(connection):
        if counter.name == OUTCOMES:
            outcomes[counter.cluster_id, counter.bucket] = counter.number
        elif counter.name == MOVES:
            ended[counter.cluster_id][counter.bucket] = counter
        elif counter.cluster_id in rows:
            observed[counter.name].append(counter)
    pools = defaultdict(list)
    for pool in _POOLS.run(connection):
        if cluster := rows.get(pool.cluster_id):
            rest = msgspec.json.decode(pool.rest)
            pools[cluster.id].append(pool_figures(pool.name, pool.available, rest, cluster.now))
    live = live_workers(connection)
    return ServiceStatus(
        queues=[_queue(queue, live.get(queue, 0), rows.values()) for queue in get_args(Queue)],
        clusters=[
            ClusterStatus(
                name=row.name,
                revision=row.revision,
                queued=row.queued,
                done=outcomes[row.id, "done"],
                failed=outcomes[row.id, "failed"] + outcomes[row.id, UNBATCHED] + row.unbatched,
                pending_pods=row.pending,
                short_sandboxes=row.short,
                hourly_cost=round(row.cost or 0.0, 9),
                moves=_moves(row, ended[row.id]),
                pools=pools[row.id],
            )
            for row in rows.values()
        ],
        batch_requests=_distribution(BOUNDS["batch_requests"], observed["batch_requests"]),
        decide_seconds=_distribution(BOUNDS["decide_seconds"], observed["decide_seconds"]),
        pack_seconds=_distribution(BOUNDS["pack_seconds"], observed["pack_seconds"]),
        search_seconds=_distribution(BOUNDS["search_seconds"], observed["search_seconds"]),
    )


def _moves(cluster: Any, ended: Mapping[str, Any]) -> MoveFigures:
    counts = Counter({bucket: counter.number for bucket, counter in ended.items()})
    return MoveFigures(
        under_way=cluster.moving,
        under_way_saving=round(cluster.moving_saving or 0.0, 9),
        advised=cluster.advised,
        advised_saving=round(cluster.advised_saving or 0.0, 9),
        done=counts[MOVE_DONE],
        failed=counts[MOVE_FAILED],
        evictions=counts[EVICTION_DONE],
        saved=round(ended[MOVE_DONE].total, 9) if MOVE_DONE in ended else 0.0,
        search=cluster.search and _search(msgspec.json.decode(cluster.search)),
    )


def _search(found: dict[str, Any]) -> LastSearch:
    return LastSearch(
        time=timestamp(datetime.fromisoformat(found["time"])),
        hourly=found["hourly"],
        floor=found["floor"],
        above_floor=round(max(0.0, found["hourly"] - found["floor"]), 6),
        blocked=found.get("blocked", []),
    )


def _queue(queue: Queue, workers: int, clusters: Collection[Any]) -> QueueStatus:
    due = [
        (number, (row.now - since).total_seconds()) for row in clusters for number, since in _due(queue, row)
    ]
    return QueueStatus(
        name=queue,
        workers=workers,
        backlog=sum(number for number, _ in due),
        oldest_seconds=max([0.0, *(age for _, age in due)]),
    )


def _due(queue: Queue, cluster: Any) -> list[tuple[int, datetime]]:
    """Each kind of work that the cluster has for the queue: how much, and since when."""
    if queue == "pack":
        work = [] if cluster.proposed_at else [(1, cluster.pack_at)]
    else:
        work = [(cluster.queued, cluster.queued_at), (1, cluster.proposed_at), (1, cluster.wake_at)]
    return [(number, since) for number, since in work if since is not None and since <= cluster.now]


def _distribution(bounds: Sequence[float], counters: Sequence[Any]) -> Distribution:
    counts: Counter[float] = Counter()
    for counter in counters:
        counts[float(counter.bucket)] += counter.number
    return Distribution(
        count=counts.total(),
        sum=sum(counter.total for counter in counters),
        buckets=[
            Bucket(up_to=bound, count=sum(number for upper, number in counts.items() if upper <= bound))
            for bound in bounds[:-1]
        ],
    )

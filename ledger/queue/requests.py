"""Storing a request. Once that has committed, the request cannot be lost."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from ledger.db.database import Database, to_json
from ledger.db.statements import Statement, select_keys
from ledger.formats import FORMAT_VERSION
from ledger.queue.format_one import as_format_one
from ledger.store.specs import read_specs, spec_digests, store_specs
from models.batches import Changes
from models.specs import MAX_AMOUNT


class KeyReused(Exception):
    """The idempotency key belongs to an earlier request with another body."""


class BacklogFull(Exception):
    """The cluster has as many queued requests as it may."""


@dataclass(frozen=True, slots=True)
class NewRequest:
    id: str
    cluster: str
    body_digest: str
    idempotency_key: str | None = None
    submitter: str | None = None
    # One of these two: a request with an error is stored as failed.
    changes: Changes | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Stored:
    id: str
    status: str
    cluster_id: int
    # A worker was deciding the cluster just before the commit. It may have left since.
    met_lease: bool = field(default=False, compare=False)


class _Stamped(Changes, frozen=True):
    """As stored, with the format of the release that read the body."""

    format: int = 1


# Counted in the insert, so that it costs no round trip. Inserts that run at once do not see each other.
_QUEUED = "(SELECT count(*) FROM requests q WHERE q.cluster_id = clusters.id AND q.status = 'queued')"
_INSERT = Statement(f"""
    INSERT INTO requests (id, cluster_id, status, idempotency_key, body_digest, submitter, objects,
                          changes, error, created_at, finished_at)
    SELECT :id, id, :status, :key, :digest, :submitter, :objects,
           :changes, :error, {{now}}, CASE WHEN :failed THEN {{now}} END
    FROM clusters WHERE name = :cluster AND (:failed OR (format >= {FORMAT_VERSION} AND {_QUEUED} < :backlog))
    ON CONFLICT DO NOTHING RETURNING cluster_id, EXISTS (
        SELECT 1 FROM leases l
        WHERE l.cluster_id = requests.cluster_id AND l.queue = 'decide' AND l.holder IS NOT NULL
    ) AS met_lease
""")
_FIND = Statement("""
    SELECT id, status, cluster_id, body_digest FROM requests
    WHERE cluster_id = (SELECT id FROM clusters WHERE name = :cluster) AND idempotency_key = :key
    UNION ALL
    SELECT id, status, cluster_id, body_digest FROM requests WHERE id = :id
""")
_CHANGES = Statement("SELECT CAST(changes AS text) FROM requests WHERE id = :id")
_IS_FULL = Statement(f"SELECT 1 FROM clusters WHERE name = :cluster AND {_QUEUED} >= :backlog")
_ADD_OR_STAMP_CLUSTER = Statement(f"""
    INSERT INTO clusters (name, created_at, format) VALUES (:cluster, {{now}}, {FORMAT_VERSION})
    ON CONFLICT (name) DO UPDATE SET format = excluded.format WHERE clusters.format < excluded.format
""")
_FAIL = Statement("""
    UPDATE requests SET status = 'failed', error = :error, finished_at = {now}, attempts = attempts + 1
    WHERE id = :id AND status = 'queued'
""")


def store_request(database: Database, request: NewRequest, backlog: int = MAX_AMOUNT) -> Stored:
    """Store a request, or find the first one with its key or id. A cluster begins with its first request.

    Raises KeyReused, and BacklogFull if `backlog` requests of the cluster are queued already.
    """
    changes = request.changes
    specs = changes.specs if changes else {}
    status = "queued" if changes else "failed"
    values = {
        "id": request.id,
        "cluster": request.cluster,
        "status": status,
        "failed": changes is None,
        "key": request.idempotency_key,
        "digest": request.body_digest,
        "submitter": request.submitter,
        "objects": len(changes.apply) + len(changes.delete) if changes else 0,
        "changes": to_json(_stamped(changes)) if changes else None,
        "error": request.error,
        "backlog": backlog,
    }
    # The usual request, with no pods and for a cluster that exists, is a single statement.
    with database.write() if specs else database.write_each() as connection:
        while (row := _INSERT.run(connection, **values).one_or_none()) is None:
            if earlier := _find_earlier(connection, request):
                return earlier
            if changes and _IS_FULL.run(connection, cluster=request.cluster, backlog=backlog).first():
                raise BacklogFull(
                    f"Cluster {request.cluster} has reached its limit of {backlog:,} queued requests "
                    "(PODSTOW_MAX_BACKLOG), so this one was not taken. Send it again shortly, "
                    "and check that a worker is running."
                )
            _ADD_OR_STAMP_CLUSTER.run(connection, cluster=request.cluster)
        store_specs(connection, specs)
    return Stored(request.id, status, row.cluster_id, bool(row.met_lease))


def _stamped(changes: Changes) -> _Stamped:
    return _Stamped(**asdict(replace(changes, specs={})), format=FORMAT_VERSION)


def _find_earlier(connection: Connection, request: NewRequest) -> Stored | None:
    row = _FIND.run(connection, cluster=request.cluster, key=request.idempotency_key, id=request.id).first()
    if row is None:
        return None
    if row.body_digest != request.body_digest and not _repeats_format_one(connection, row.id, request):
        raise KeyReused(f"the key was used for request {row.id}, whose body was different")
    return Stored(row.id, row.status, row.cluster_id)


def _repeats_format_one(connection: Connection, earlier: str, request: NewRequest) -> bool:
    text = _CHANGES.run(connection, id=earlier).scalar()
    if not (text and request.changes) or msgspec.json.decode(text, type=_Stamped).format != 1:
        return False
    return as_format_one(read_changes(connection, [earlier])[earlier]) == as_format_one(request.changes)


def fail_request(database: Database, request_id: str, error: str) -> None:
    """End a queued request without a batch. One that a batch has taken meanwhile is left alone."""
    with database.write_each() as connection:
        _FAIL.run(connection, id=request_id, error=error)


def read_changes(connection: Connection, request_ids: Iterable[str]) -> dict[str, Changes]:
    """What each request asked for, with its specs. One that is gone or was invalid is left out."""
    rows = select_keys(connection, "SELECT id, CAST(changes AS text) FROM requests", "id", list(request_ids))
    asked = {request: msgspec.json.decode(text, type=Changes) for request, text in rows if text}
    digests = {request: spec_digests(changes.apply) for request, changes in asked.items()}
    specs = read_specs(connection, set().union(*digests.values()))
    return {
        request: replace(changes, specs={digest: specs[digest] for digest in digests[request]})
        for request, changes in asked.items()
    }

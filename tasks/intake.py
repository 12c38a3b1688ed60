"""Taking a request in, from the API or from the queue."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from ledger.db.database import UNAVAILABLE
from ledger.queue.leases import is_held
from ledger.queue.requests import NewRequest, Stored, store_request
from ledger.store.history import read_head
from models.batches import Changes
from models.errors import InputError, Problem
from models.results import Result
from models.specs import digest
from scheduler import engine
from scheduler.state import ClusterState
from tasks.runtime import Runtime

MAX_KEY_LENGTH = 255
REQUEST_ID_BYTES = 10
_UNDECODED = "\N{REPLACEMENT CHARACTER}"  # what a query makes of bytes that are not UTF-8
_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


@dataclass(frozen=True, slots=True)
class Accepted:
    id: str
    status: str


def new_request_id() -> str:
    return secrets.token_hex(REQUEST_ID_BYTES)


def body_digest(changes: Changes) -> str:
    """Equal for bodies that ask for the same, however they are spelt."""
    return digest(replace(changes, specs={}))  # each pod holds its spec's digest already


def is_cluster_name(name: object) -> bool:
    return isinstance(name, str) and _CLUSTER_NAME.fullmatch(name) is not None


def is_idempotency_key(key: object) -> bool:
    if not isinstance(key, str) or _UNDECODED in key:
        return False
    return 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable()


def check_names(cluster: object, idempotency_key: object = None) -> None:
    problems = []
    if not is_cluster_name(cluster):
        message = "must be 1 to 253 letters, digits, '.', '_' or '-', and begin with a letter or digit"
        problems.append(Problem(source="request", field="cluster", message=message))
    if idempotency_key is not None and not is_idempotency_key(idempotency_key):
        message = f"must be text of 1 to {MAX_KEY_LENGTH} printable characters"
        problems.append(Problem(source="request", field="Idempotency-Key", message=message))
    if problems:
        raise InputError(problems)


def accept(
    runtime: Runtime,
    cluster: str,
    changes: Changes,
    *,
    body_digest: str,
    idempotency_key: str | None,
    request_id: str | None = None,
    submitter: str | None = None,
) -> Accepted:
    """Commit a request, then wake a worker unless one is at it. Raises KeyReused and BacklogFull."""
    request = NewRequest(
        request_id or new_request_id(), cluster, body_digest, idempotency_key, submitter, changes
    )
    stored = store_request(runtime.database, request, runtime.limits.backlog)
    if stored.status == "queued" and not _will_be_found(runtime, stored):
        runtime.queues.wake("decide", stored.cluster_id)
    return Accepted(stored.id, stored.status)


def _will_be_found(runtime: Runtime, stored: Stored) -> bool:
    """A worker that holds the lease after our commit looks again when it lets go, so it needs no message."""
    try:
        return stored.met_lease and is_held(runtime.database, stored.cluster_id, "decide")
    except UNAVAILABLE:  # the request is stored, and its sender must be told so
        return False


def dry_run(runtime: Runtime, cluster: str, changes: Changes) -> Result:
    """What the request would come to now. It stores nothing. Raises Forbidden."""
    with runtime.dry_run_slots:
        with runtime.database.read_each() as connection:
            head = read_head(connection, cluster)
        if head is None:
            return engine.simulate(ClusterState(), changes, datetime.now(UTC), runtime.config)
        with runtime.dry_run_states.checkout(head) as held:
            return engine.simulate(held.state, changes, head.now, runtime.config)

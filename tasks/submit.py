"""A request that a producer put straight on the queue."""

import json
import logging
from datetime import date
from hashlib import blake2b

from ledger.formats import TooNew
from ledger.queue.heartbeats import is_superseded
from ledger.queue.requests import BacklogFull, KeyReused, NewRequest, store_request
from models.batches import Changes
from models.errors import InputError, Problem, printable
from models.manifests import Source, read_changes
from tasks import intake
from tasks.runtime import Runtime

_DIGEST_BYTES = 16
_SUBMITTER = "queue"

log = logging.getLogger("podstow.submit")


def submit(runtime: Runtime, message_id: str, cluster: object, body: object, key: object) -> None:
    """Store the request, as failed if it is invalid. A message that comes twice is stored once.

    Raises TooNew during an upgrade: a body has no stamp, and only the newest reader is sure to see all of it.
    """
    if not isinstance(cluster, str) or not intake.is_cluster_name(cluster):
        # It is not quoted: with the arguments in the wrong order, it is the body.
        log.error("Message %s is dropped: its first argument cannot name a cluster", printable(message_id))
        return
    if is_superseded(runtime.database, cluster):
        raise TooNew(f"Message {printable(message_id)} for cluster {cluster} is left to an upgraded worker.")
    data = _encoded(body)
    # A producer may give two different messages one id, and neither may be lost for that.
    raw_digest = blake2b(data or b"", digest_size=_DIGEST_BYTES).hexdigest()
    identity = ascii((message_id, cluster, _encoded([key]), raw_digest)).encode()
    request_id = blake2b(identity, digest_size=intake.REQUEST_ID_BYTES).hexdigest()
    usable_key = str(key) if intake.is_idempotency_key(key) else None
    try:
        try:
            intake.check_names(cluster, key)
            changes = _read(runtime, body, data)
        except InputError as error:
            refused = NewRequest(request_id, cluster, raw_digest, usable_key, _SUBMITTER, error=str(error))
            store_request(runtime.database, refused)
        else:
            intake.accept(
                runtime,
                cluster,
                changes,
                body_digest=intake.body_digest(changes),
                idempotency_key=usable_key,
                request_id=request_id,
                submitter=_SUBMITTER,
            )
    except (KeyReused, BacklogFull) as error:
        # It is stored without the key, which stays with the first request or is free for the next try.
        cause = f"Idempotency-Key {usable_key}: {error}" if usable_key else str(error)
        store_request(
            runtime.database, NewRequest(request_id, cluster, raw_digest, None, _SUBMITTER, error=cause)
        )


def _encoded(body: object) -> bytes | None:
    """The body as the route would get it, so that the same limits hold. None if it is too deep for that."""
    if isinstance(body, str):
        # A lone surrogate goes through as bytes that the reader refuses.
        return body.encode(errors="surrogatepass")
    try:
        text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), default=_as_text)
    except RecursionError:
        return None
    return text.encode(errors="backslashreplace")  # which is also JSON's way to write a lone surrogate


def _as_text(value: object) -> str:
    """Celery's JSON also carries times, decimals and UUIDs."""
    return value.isoformat() if isinstance(value, date) else str(value)


def _read(runtime: Runtime, body: object, data: bytes | None) -> Changes:
    if not isinstance(body, str | dict | list):
        message = "must be a manifest, a list of them, an apply/delete envelope, or their YAML or JSON text"
    elif data is None:
        message = runtime.limits.too_deep
    else:
        return read_changes(
            [Source("request", data)],
            profiles=runtime.config.profiles,
            limits=runtime.limits,
            kinds=runtime.config.workload_kinds,
        )
    raise InputError([Problem(source="request", field="body", message=message)])

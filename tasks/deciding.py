"""The decide queue's work: load, decide, commit. It is a cluster's only writer."""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import msgspec

from ledger.commits import Effort, Stale, commit_plan
from ledger.db.database import to_json
from ledger.formats import require_known
from ledger.queue.backlog import Backlog, StoredProposal, postpone, read_backlog
from ledger.queue.crash_counts import begin_attempt, count_attempt
from ledger.queue.leases import Lease, Queue
from ledger.queue.requests import fail_request
from ledger.store.history import Head, Version
from ledger.store.specs import read_specs, spec_digests
from models.batches import Batch, Changes, Plan, Proposal, Request
from models.collector import collector_paused
from models.specs import PodSpec
from scheduler import engine
from tasks.config.resolved import resolved_profiles
from tasks.failures import DEATHS_TO_BLAME, DEATHS_TO_SUSPECT, EngineFailed, blamed_on_engine, killed_workers
from tasks.log_fields import about
from tasks.packing import refusal
from tasks.runtime import Runtime
from tasks.signals import cluster_topic

# A worker holds a delayed message in memory, so a time further off is left to the sweep.
_LONGEST_COUNTDOWN_SECONDS = 60
# SQLite's clock counts whole milliseconds, and a message that is early finds nothing due.
_COUNTDOWN_MARGIN_SECONDS = 0.002
_RETRY_AFTER = timedelta(seconds=30)

log = logging.getLogger("podstow.decide")
_decode_changes = msgspec.json.Decoder(Changes).decode
_decode_proposal = msgspec.json.Decoder(Proposal).decode


def decide_once(runtime: Runtime, cluster_id: int, lease: Lease | None = None) -> None:
    """Raises TooNew."""
    backlog = read_backlog(runtime.database, cluster_id)
    require_known(backlog.head.name, backlog.head.format)
    try:
        if lease and lease.takeovers:
            in_hand = backlog.requests[:1] if _begins_with_suspect(backlog) else backlog.requests
            ids = [request.id for request in in_hand]
            count_attempt(runtime.database, lease, ids)
            fields = about(backlog.head, requests=ids)
            log.warning(
                "Cluster %s is taken over from a worker that was lost", backlog.head.name, extra=fields
            )
        if lease and (lease.takeovers >= DEATHS_TO_SUSPECT or _begins_with_suspect(backlog)):
            _try_alone(runtime, backlog, lease)
        else:
            _decide_or_isolate(runtime, backlog)
    except Stale as stale:
        log.warning("A batch is dropped: %s", stale, extra=about(backlog.head))


def _begins_with_suspect(backlog: Backlog) -> bool:
    return bool(backlog.requests) and backlog.requests[0].attempts >= DEATHS_TO_SUSPECT


def _try_alone(runtime: Runtime, backlog: Backlog, lease: Lease) -> None:
    """Decide only the first part of a batch that workers died on. Halving would cost a death at each step."""
    head = backlog.head
    if backlog.proposal:
        part, subject = Backlog(head, (), backlog.proposal), f"proposal at {head.version.revision}"
    elif backlog.requests:
        part, subject = Backlog(head, backlog.requests[:1]), f"request {backlog.requests[0].id}"
    else:
        part, subject = backlog, f"timers at {head.version.revision}"
    # Loaded first: a cluster that is too large for the worker is no fault of a request.
    with runtime.decide_states.checkout(head):
        pass
    deaths = begin_attempt(runtime.database, lease, subject)
    if deaths < DEATHS_TO_BLAME:
        _decide_or_isolate(runtime, part)
    elif part.proposal and deaths >= DEATHS_TO_BLAME + DEATHS_TO_SUSPECT:
        log.error(
            "Packing is put off on cluster %s: workers die even on buying nothing",
            head.name,
            extra=about(head),
        )
        postpone(runtime.database, head, head.now + _RETRY_AFTER, packing=True)
    else:
        _give_up(runtime, part, killed_workers(deaths))


def _decide_or_isolate(runtime: Runtime, backlog: Backlog) -> Head:
    """Halve a batch that fails until the part at fault is alone. Gives the cluster's head afterwards."""
    try:
        return _decide(runtime, backlog)
    except EngineFailed as failure:
        head, requests = backlog.head, backlog.requests
        if backlog.proposal and requests:
            parts = [Backlog(head, (), backlog.proposal), Backlog(head, requests)]
        elif len(requests) > 1:
            middle = len(requests) // 2
            parts = [Backlog(head, requests[:middle]), Backlog(head, requests[middle:])]
        else:
            return _give_up(runtime, backlog, failure)
    for part in parts:
        head = _decide_or_isolate(runtime, replace(part, head=head))
    return head


def _give_up(runtime: Runtime, backlog: Backlog, failure: EngineFailed) -> Head:
    """Get a lone request, proposal or timer out of the cluster's way."""
    head = backlog.head
    ids = [request.id for request in backlog.requests]
    log.error("The engine failed on cluster %s", head.name, exc_info=failure, extra=about(head, requests=ids))
    if ids:
        fail_request(runtime.database, ids[0], f"Podstow could not decide this request: {failure}")
        runtime.signals.announce([*ids, cluster_topic(head.name)])
        return head
    if backlog.proposal:
        nothing = StoredProposal(to_json(refusal(runtime, head, failure)), backlog.proposal.pack_seconds)
        try:
            return _decide(runtime, Backlog(head, (), nothing))
        except EngineFailed:
            log.exception("Packing is put off on cluster %s", head.name, extra=about(head))
    postpone(runtime.database, head, head.now + _RETRY_AFTER, packing=backlog.proposal is not None)
    return head


def _decide(runtime: Runtime, backlog: Backlog) -> Head:
    head = backlog.head
    started = time.perf_counter()
    # One collection, once the senders have been told, where each step would otherwise end with its own.
    with runtime.decide_states.checkout(head) as held, collector_paused():
        if held.version != head.version:
            raise Stale("the cluster moved on after its requests were read")
        with blamed_on_engine():
            batch = _batch(runtime, backlog, held.state.specs)
            loaded = time.perf_counter()
            plan = engine.decide(held.state, batch, runtime.config)
            effort = Effort(
                engine.ENGINE_VERSION,
                loaded - started,
                time.perf_counter() - loaded,
                backlog.proposal.pack_seconds if backlog.proposal else None,
                runtime.config.recorded,
                resolved_profiles(runtime.config, held.state),
            )
            commit_plan(
                runtime.database,
                head.cluster_id,
                batch,
                plan,
                effort,
                held.state,
                follows=head.version.time,
                paired=held.paired,
            )
        runtime.signals.announce([*plan.outcomes, cluster_topic(head.name)])
        held.state.commit()
        held.version = version = Version(plan.revision, batch.now)
    _log_commit(head, plan, time.perf_counter() - started)
    now = head.now + timedelta(seconds=time.perf_counter() - started)
    # A time that stands has its message on the way, unless a proposal kept that from being acted on.
    if plan.pack_at != head.pack_at or backlog.proposal:
        _wake_at(runtime, "pack", head, plan.pack_at, now)
    if plan.wake_at != head.wake_at:
        _wake_at(runtime, "decide", head, plan.wake_at, now)
    return replace(head, version=version, pack_at=plan.pack_at, wake_at=plan.wake_at)


def _log_commit(head: Head, plan: Plan, seconds: float) -> None:
    fields = about(head, revision=plan.revision, requests=list(plan.outcomes), seconds=round(seconds, 6))
    if failed := [request_id for request_id, outcome in plan.outcomes.items() if outcome.status == "failed"]:
        fields["failed"] = failed
    log.info("Committed a batch", extra=fields)
    for fault in plan.faults:
        log.warning("%s", fault, extra=about(head, revision=plan.revision))


def _batch(runtime: Runtime, backlog: Backlog, known_specs: Mapping[str, PodSpec]) -> Batch:
    decoded = {request.id: _decode_changes(request.changes_json) for request in backlog.requests}
    digests = {request_id: sorted(spec_digests(changes.apply)) for request_id, changes in decoded.items()}
    unknown = {digest for wanted in digests.values() for digest in wanted if digest not in known_specs}
    fetched: dict[str, PodSpec] = {}
    if unknown:
        with runtime.database.read_each() as connection:
            fetched = read_specs(connection, unknown)
    requests = []
    for request_id, changes in decoded.items():
        specs = {digest: fetched.get(digest) or known_specs[digest] for digest in digests[request_id]}
        requests.append(Request(request_id, msgspec.structs.replace(changes, specs=specs)))
    proposal = _decode_proposal(backlog.proposal.proposal_json) if backlog.proposal else None
    return Batch(backlog.head.now, tuple(requests), proposal)


def _wake_at(runtime: Runtime, queue: Queue, head: Head, when: datetime | None, now: datetime) -> None:
    if when is None:
        return
    seconds = (when - now).total_seconds() + _COUNTDOWN_MARGIN_SECONDS
    if seconds <= _LONGEST_COUNTDOWN_SECONDS:
        runtime.queues.wake(queue, head.cluster_id, seconds)

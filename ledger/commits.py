"""The one transaction that moves a cluster to its next revision."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, exists, update

from ledger.db.database import Database, to_json
from ledger.db.statements import Statement
from ledger.db.writes import Writes, together
from ledger.event_index.pairs import Paired, write_pairs
from ledger.event_index.tagging import Known, tag_events
from ledger.event_index.tags import write_tags
from ledger.formats import FORMAT_VERSION
from ledger.queue.backlog import drop_proposal
from ledger.store.configurations import write_configuration, write_profiles
from ledger.store.counters import count_batch
from ledger.store.events import write_events
from ledger.store.rows import begin_rows, end_rows
from ledger.store.specs import store_specs
from models.batches import Batch, Plan, RecordedConfig
from models.collector import collector_paused
from models.errors import printable
from models.explanations import ResolvedProfile
from models.tables import batches, clusters


class Stale(Exception):
    """Another worker got there first. Nothing was written."""


@dataclass(frozen=True, slots=True)
class Effort:
    """Which engine made a plan, by which rules, and how long each step took."""

    engine_version: str
    load_seconds: float = 0.0
    decide_seconds: float = 0.0
    pack_seconds: float | None = None
    configuration: RecordedConfig | None = None
    profiles: Sequence[ResolvedProfile] = ()


_ADVANCE = update(clusters).where(
    clusters.c.id == bindparam("cluster"),
    clusters.c.revision == bindparam("expected"),
    clusters.c.format <= FORMAT_VERSION,
)
_ADVANCE_IN_HISTORY = _ADVANCE.where(
    exists().where(
        batches.c.cluster_id == clusters.c.id,
        batches.c.revision == clusters.c.revision,
        batches.c.time == bindparam("follows"),
    )
)
_OUTCOME = """
    status = :status, result = :result, error = :error,
    finished_at = CASE WHEN :finished THEN {now} END,
    finished_revision = CASE WHEN :finished THEN :revision END
"""
_ANSWER_QUEUED = Statement(f"""
    UPDATE requests SET {_OUTCOME}, revision = :revision, attempts = attempts + 1
    WHERE id = :id AND status = 'queued'
""")
_ANSWER_PACKING = Statement(f"UPDATE requests SET {_OUTCOME} WHERE id = :id AND status = 'packing'")


def commit_plan(
    database: Database,
    cluster_id: int,
    batch: Batch,
    plan: Plan,
    effort: Effort,
    known: Known | None = None,
    *,
    follows: datetime | None = None,
    paired: Paired | None = None,
) -> None:
    """Write all of a plan or none of it. Raises Stale unless it follows the cluster's present revision.

    `follows` is the time of that revision. A failover may have lost it, and given its number to another.
    A writer that also passes the same `paired` to each of a cluster's commits spares them work.
    """
    paired = paired or Paired()
    paired.begin(plan.revision, follows)
    with collector_paused(), database.write(cluster_id) as connection:
        _advance(connection, cluster_id, plan, follows)
        store_specs(connection, plan.specs)
        tagged = tag_events(connection, cluster_id, plan, known)
        with together(connection) as writes:
            end_rows(writes, cluster_id, plan.revision, plan.rows)
        with together(connection) as writes:
            _write_batch(writes, cluster_id, batch, plan, effort)
            write_events(writes, cluster_id, plan.revision, plan.events)
            written = write_tags(writes, cluster_id, plan.revision, tagged)
            write_pairs(connection, writes, cluster_id, plan, written, paired)
            begin_rows(writes, cluster_id, plan.revision, plan.rows, plan.events)
        _write_outcomes(connection, batch, plan)
        if batch.proposal is not None:
            drop_proposal(connection, cluster_id)
    paired.committed(plan.revision, batch.now)


def _advance(connection: Connection, cluster_id: int, plan: Plan, follows: datetime | None) -> None:
    # This locks the cluster's row, so of two writers the second waits here and then finds it moved.
    check = {"cluster": cluster_id, "expected": plan.revision - 1}
    values = {"revision": plan.revision, "pack_at": plan.pack_at, "wake_at": plan.wake_at}
    statement, history = (_ADVANCE_IN_HISTORY, {"follows": follows}) if follows else (_ADVANCE, {})
    if connection.execute(statement, check | history | values | {"format": FORMAT_VERSION}).rowcount != 1:
        raise Stale(f"the cluster is no longer at revision {plan.revision - 1}, or is in a later format")


def _write_batch(writes: Writes, cluster_id: int, batch: Batch, plan: Plan, effort: Effort) -> None:
    row = {
        "time": batch.now,
        "engine_version": effort.engine_version,
        "configuration": effort.configuration and effort.configuration.digest,
        "profiles": write_profiles(writes, effort.profiles),
        "counters": to_json(plan.counters),
        "requests": to_json([request.id for request in batch.requests]),
        "proposal": _json_or_null(batch.proposal),
        "faults": _json_or_null(plan.faults or None),
        "extender_replies": _json_or_null(plan.extender_replies or None),
        "load_seconds": effort.load_seconds,
        "decide_seconds": effort.decide_seconds,
        "pack_seconds": effort.pack_seconds,
    }
    shared = {"cluster_id": cluster_id, "revision": plan.revision}
    writes.insert(batches, shared, {name: [value] for name, value in row.items()})
    write_configuration(writes, effort.configuration)
    solving = "search_seconds" if batch.proposal and batch.proposal.search else "pack_seconds"
    count_batch(
        writes,
        cluster_id,
        plan,
        batch_requests=len(batch.requests),
        decide_seconds=effort.decide_seconds,
        **{solving: effort.pack_seconds},
    )


def _write_outcomes(connection: Connection, batch: Batch, plan: Plan) -> None:
    answers = {
        request_id: {
            "id": request_id,
            "revision": plan.revision,
            "status": outcome.status,
            "finished": outcome.status != "packing",
            "result": _json_or_null(outcome.result),
            "error": outcome.error and printable(outcome.error),
        }
        for request_id, outcome in plan.outcomes.items()
    }
    taken = [answers.pop(request.id) for request in batch.requests]
    if _ANSWER_QUEUED.run_many(connection, taken) != len(taken):
        raise Stale("a request of the batch is no longer queued")
    _ANSWER_PACKING.run_many(connection, list(answers.values()))


def _json_or_null(value: object) -> str | None:
    return None if value is None else to_json(value)

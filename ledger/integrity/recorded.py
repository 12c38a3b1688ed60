"""The reads behind `podstow replay`. Each takes a connection whose transaction sees one moment."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import JSON, Connection, Row, Table, Text, cast, func, select

from ledger.audit.history import read_request
from ledger.db.database import Database
from ledger.db.statements import select_keys
from ledger.store.counters import OUTCOMES
from models.batches import Counters, Proposal
from models.specs import PodSpec
from models.tables import batches, requests, tallies

ROWS_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class RecordedBatch:
    revision: int
    time: datetime
    engine_version: str
    configuration: str | None
    profiles: str | None
    counters: Counters
    requests: tuple[str, ...]
    proposal: Proposal | None
    faults: tuple[str, ...] | None
    extender_replies: list[dict[str, Any]] | None


@contextmanager
def long_read(database: Database) -> Iterator[Connection]:
    """A read transaction that may stay idle for as long as a solve takes."""
    with database.read() as connection:
        if not database.is_sqlite:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        yield connection


def raw_columns(table: Table) -> list[Any]:
    """JSON comes as text, so that one spoilt value does not end a whole stream."""
    return [cast(each, Text).label(each.name) if isinstance(each.type, JSON) else each for each in table.c]


def decoded(table: Table, row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
    """A row of `raw_columns`. What is not valid JSON stays text."""
    values = dict(zip(map(str, row._fields), row, strict=True))
    return values | {name: from_json(values[name]) for name in _json_columns(table)}


@cache
def _json_columns(table: Table) -> list[str]:
    return [str(column.name) for column in table.c if isinstance(column.type, JSON)]


def from_json(text: Any) -> Any:
    try:
        return text and msgspec.json.decode(text)
    except (msgspec.DecodeError, TypeError):
        return text


def read_batch(connection: Connection, cluster_id: int, revision: int) -> RecordedBatch:
    """Raises LookupError, and ValueError or MsgspecError if it cannot be read."""
    query = select(*raw_columns(batches)).where(
        batches.c.cluster_id == cluster_id, batches.c.revision == revision
    )
    if (row := connection.execute(query).first()) is None:
        raise LookupError(f"batch {revision} is not stored")
    return msgspec.convert(decoded(batches, row), RecordedBatch)


def snapshots_packed(connection: Connection, cluster_id: int, after: int, until: int) -> dict[int, int]:
    """For each batch in the range that took a proposal, the revision that the packer saw."""
    query = select(batches.c.revision, cast(batches.c.proposal, Text)).where(
        batches.c.cluster_id == cluster_id,
        batches.c.revision.between(after + 1, until),
        batches.c.proposal.is_not(None),
    )
    found = {}
    for revision, text in connection.execute(query.execution_options(yield_per=ROWS_AT_ONCE)):
        if isinstance(proposal := from_json(text), dict) and isinstance(proposal.get("revision"), int):
            found[revision] = proposal["revision"]
    return found


def read_answers(connection: Connection, ids: Collection[str]) -> dict[str, dict[str, Any]]:
    """What the requests were told, and by which batches."""
    query = "SELECT id, status, revision, finished_revision, objects, error FROM requests"
    return {
        row.id: row._asdict() | {"result": from_json(read_request(connection, row.id)[1])}
        for row in select_keys(connection, query, "id", sorted(ids))
    }


def read_spec_rows(connection: Connection, digests: Collection[str]) -> dict[str, dict[str, Any]]:
    texts = ", ".join(f"CAST({name} AS text) AS {name}" for name in ("requests", "labels", "spec"))
    query = f"SELECT digest, namespace, cpu, memory, {texts} FROM specs"
    return {
        row.digest: row._asdict() | {"requests": from_json(row.requests), "labels": from_json(row.labels)}
        for row in select_keys(connection, query, "digest", sorted(digests))
    }


def spec_columns(spec: PodSpec) -> dict[str, Any]:
    """What the columns beside a spec must say."""
    amounts = {name: spec.requests.get(name, 0) for name in ("cpu", "memory")}
    return amounts | {"namespace": spec.namespace, "requests": spec.requests, "labels": spec.labels}


def read_totals(connection: Connection, cluster_id: int) -> Counter[str]:
    """The counts that metrics are made of: of each histogram, and of each outcome."""
    totals = Counter[str]()
    for row in connection.execute(select(tallies).where(tallies.c.cluster_id == cluster_id)).mappings():
        totals[row["bucket"] if row["name"] == OUTCOMES else row["name"]] += row["count"]
    return totals


def count_outcomes(connection: Connection, cluster_id: int) -> dict[str, int]:
    """Of the requests that a batch finished."""
    query = select(requests.c.status, func.count()).where(
        requests.c.cluster_id == cluster_id, requests.c.finished_revision.is_not(None)
    )
    counts = dict(connection.execute(query.group_by(requests.c.status)).all())
    return {status: counts.get(status, 0) for status in ("done", "failed")}

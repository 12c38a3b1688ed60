"""Writes records to a ledger with no engine in between."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import text

from ledger.commits import Effort, commit_plan
from ledger.queue.requests import NewRequest, store_request
from ledger.store.history import load_snapshot, read_head
from models.batches import Batch, Changes, Counters, Event, Outcome, Plan, Request
from models.specs import PodSpec, digest

START = datetime(2026, 1, 1, tzinfo=UTC)
SPEC = PodSpec(labels={"app": "web"}, requests={"cpu": 500, "memory": 2**40})
SPEC_DIGEST = digest(SPEC)


def queue(database, request_id, changes=None, *, cluster="c", key=None, body="body"):
    return store_request(database, NewRequest(request_id, cluster, body, key, changes=changes or Changes()))


def commit(database, cluster_id, revision, rows=(), *, requests=(), proposal=None, paired=None, **fields):
    events = [
        Event("changed", (after or before).kind, (after or before).name, after) for before, after in rows
    ]
    plan = {
        "counters": Counters(arrivals=revision),
        "events": events,
        "specs": {SPEC_DIGEST: SPEC},
        "outcomes": dict.fromkeys(requests, Outcome("done", {"warnings": []})),
        "pack_at": None,
        "wake_at": None,
    }
    time = START + timedelta(seconds=revision)
    batch = Batch(time, tuple(Request(each, Changes()) for each in requests), proposal)
    follows = time - timedelta(seconds=1) if paired and revision > 1 else None
    plan = Plan(revision, rows=list(rows), **plan | fields)
    commit_plan(database, cluster_id, batch, plan, Effort("test"), follows=follows, paired=paired)


def snapshot(database, cluster, revision=None):
    with database.read() as connection:
        return load_snapshot(connection, read_head(connection, cluster), revision)


def by_key(records):
    return {(record.kind, record.name): record for record in records}


def query(database, sql, **parameters):
    with database.read() as connection:
        return [tuple(row) for row in connection.execute(text(sql), parameters)]


def execute(database, sql):
    with database.write() as connection:
        connection.exec_driver_sql(sql)

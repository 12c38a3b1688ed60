"""Real workers under a backlog. A trigger holds them inside a batch, so nothing here depends on speed."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psycopg
import pytest

from ledger.queue.backlog import MAX_BATCH_REQUESTS
from models.tables import requests
from tests import processes
from tests.cli.commands import podstow
from tests.ledger.helpers import query
from tests.servers import eventually, migrated
from tests.services import COMMAND
from tests.shared import ROOT
from tests.worker.helpers import INSTANCE_TYPE, QUICK_PACKING, finished, node, pod, row, rows, send
from tests.worker.test_redis import living_members
from worker.app import connect
from worker.settings import Settings

PATIENCE = 90
WITH_SHORT_TURNS = [sys.executable, "-m", "tests.worker.short_turns"]
# It polls, since a worker gives up on a lock that it has to wait for.
GATE = """
    SELECT pg_advisory_lock(6);
    CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        WHILE NOT pg_try_advisory_xact_lock_shared(6) LOOP PERFORM pg_sleep(0.05); END LOOP;
        RETURN NULL;
    END $$;
    CREATE TRIGGER gate BEFORE INSERT ON {table} EXECUTE FUNCTION gate()
"""
AT_GATE = """
    SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()
"""


@pytest.fixture
def environment(postgres_url, redis_url):
    return os.environ | {"PODSTOW_DATABASE_URL": postgres_url, "PODSTOW_REDIS_URL": redis_url}


@pytest.fixture
def runtime(postgres_url, redis_url):
    with connect(Settings(database_url=migrated(postgres_url), redis_url=redis_url)) as runtime:
        yield runtime


@pytest.fixture
def start(runtime, environment, tmp_path):
    started, log = [], tmp_path / "log"

    def start(*options, command=COMMAND, **variables):
        arguments, env = [*command, "worker", *options], environment | variables
        started.append(processes.start(arguments, log, cwd=ROOT, env=env, own_session=True))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    print(log.read_text() if started else "")


@pytest.fixture
def gated(postgres_url):
    """Stops inserts into a table, and gives a function that waits until so many are stopped."""

    @contextmanager
    def gate(table):
        with psycopg.connect(postgres_url, autocommit=True) as holder:
            holder.execute(GATE.format(table=table))
            yield lambda count: eventually(lambda: holder.execute(AT_GATE).fetchone() == (count,), PATIENCE)

    return gate


def backlog(runtime, clusters):
    return [send(runtime, node("n"), pod("p"), cluster=f"c{number}") for number in range(clusters)]


def drained(runtime):
    eventually(lambda: not rows(runtime.database, requests.c.finished_at.is_(None)), PATIENCE)
    found = rows(runtime.database)
    assert {each.status for each in found} == {"done"}
    return found


def test_workers_join_and_leave_amid_a_backlog_and_each_finishes_its_batch(
    runtime, start, gated, environment
):
    backlog(runtime, 6)
    with gated("event_chunks") as in_a_batch:
        first = start("--queues", "decide")
        in_a_batch(1)
        second = start("--queues", "decide", "--concurrency", "2")
        in_a_batch(3)
        for process in (first, second):
            process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            first.wait(2)
    assert [first.wait(PATIENCE), second.wait(PATIENCE)] == [0, 0]
    assert sorted(each.status for each in rows(runtime.database)) == ["done"] * 3 + ["queued"] * 3
    start("--queues", "decide")
    assert {each.revision for each in drained(runtime)} == {1}
    podstow("verify", "--drained", **environment)


@pytest.mark.skipif(sys.platform != "linux", reason="processes are counted in /proc")
def test_autoscale_grows_with_a_backlog_and_shrinks_though_the_sweep_goes_on(runtime, start, gated):
    # Celery's 30 s, cut down to a little more than the time between sweeps.
    process = start("--queues", "decide", "--autoscale", "3,1", AUTOSCALE_KEEPALIVE="2.5")

    def pool_size():
        return len(living_members(process.pid)) - 2  # less the command and the queue's Celery worker

    finished(runtime.database, send(runtime, node("n")))
    with gated("event_chunks") as in_a_batch:
        backlog(runtime, 6)
        in_a_batch(3)
        assert pool_size() == 3
    drained(runtime)
    eventually(lambda: pool_size() == 1, PATIENCE)
    assert finished(runtime.database, send(runtime, pod("p"))).status == "done"


def wanting_nodes(runtime):
    return [send(runtime, QUICK_PACKING, INSTANCE_TYPE, pod("p"), cluster=name) for name in "abc"]


def test_with_defaults_a_placement_goes_through_while_packing_has_all_it_can_take(runtime, start, gated):
    with gated("proposals") as packing:
        waiting = wanting_nodes(runtime)
        start()
        packing(1)
        placed = finished(runtime.database, send(runtime, node("n"), pod("q"), cluster="a"))
        assert [each["pod"] for each in placed.result["placements"]] == ["default/q"]
        assert row(runtime.database, waiting[-1]).finished_at is None
    drained(runtime)


def test_each_queue_can_have_a_pool_of_its_own_size(runtime, start, gated):
    wanting_nodes(runtime)
    start("--queues", "decide")
    eventually(lambda: {each.status for each in rows(runtime.database)} == {"packing"}, PATIENCE)
    with gated("proposals") as packing:
        assert not query(runtime.database, "SELECT 1 FROM leases WHERE queue = 'pack'")
        start("--queues", "pack", "--concurrency", "3")
        packing(3)
    assert [each.result["cost"]["hourly"] for each in drained(runtime)] == [0.5] * 3


def test_a_flood_is_cut_into_capped_batches_and_a_quiet_cluster_goes_after_the_first(runtime, start):
    # Each request leaves a message, so the quiet cluster's is behind hundreds of the flood's.
    for _ in range(2 * MAX_BATCH_REQUESTS + 1):
        send(runtime, node("n"), cluster="flooded")
    send(runtime, node("n"), cluster="quiet")
    start("--queues", "decide", command=WITH_SHORT_TURNS)
    drained(runtime)
    order = """
        SELECT c.name, json_array_length(b.requests) FROM batches b JOIN clusters c ON c.id = b.cluster_id
        ORDER BY b.time
    """
    assert [tuple(each) for each in query(runtime.database, order)] == [
        ("flooded", MAX_BATCH_REQUESTS),
        ("quiet", 1),
        ("flooded", MAX_BATCH_REQUESTS),
        ("flooded", 1),
    ]

"""What managed PostgreSQL does to its clients: it fails over, pools them, and runs out of room."""

import asyncio
import json
import shutil
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, exc

from ledger.db.database import UNAVAILABLE, Database
from ledger.db.outages import storage_fault
from ledger.queue.heartbeats import write_fault
from tasks.registry import work
from tests.bridge.test_ledger_view import following
from tests.cli.commands import podstow
from tests.ledger.helpers import execute, query
from tests.replicas import PgBouncer, PostgresPair
from tests.servers import eventually
from tests.services import ClusterClient, Service
from tests.shared import missing
from tests.worker.helpers import node, pod, row, send
from tests.worker.test_tasks import before_deciding, unconsumed_runtime

on_postgresql = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
PORT = "SELECT inet_server_port()"


@contextmanager
def opened(url):
    database = Database(url)
    try:
        yield database
    finally:
        database.dispose()


def test_writers_readers_and_the_bridge_follow_the_primary(tmp_path):
    async def bridge_across_a_switchover(service):
        async with following(service.url, "c") as view:

            async def add(name):
                reply = await view.service.submit(json.dumps(node(name)).encode(), name)
                await view.caught_up(reply.revision)

            lost = asyncio.Event()
            await add("before")
            view.on_stale(lost.set)
            await asyncio.to_thread(pair.switch_over)
            await add("after")
            # It has come back for a new stream, and so has checked that the history is still its own.
            await lost.wait()
            return sorted(view.names("Node"))

    # The standby is named first, and the primary after it.
    with PostgresPair() as pair, opened(pair.url()) as writer, opened(pair.url()) as reader:
        assert query(writer, PORT) == query(reader, PORT) == [(pair.primary.port,)]
        with Service(tmp_path, pair.url()) as service:
            assert asyncio.run(bridge_across_a_switchover(service)) == ["after", "before"]
        with pytest.raises(UNAVAILABLE, match="read-only"):
            execute(writer, "DELETE FROM leases")
        execute(writer, "DELETE FROM leases")
        eventually(lambda: query(reader, PORT) == [(pair.primary.port,)], 5)


@on_postgresql
def test_a_read_only_database_is_named_in_place_of_absent_workers(database, database_url, postgres_server):
    assert write_fault(database) is None
    postgres_server.execute(f"ALTER DATABASE {database.url.database} SET default_transaction_read_only = on")
    with opened(database_url) as later:
        assert write_fault(later) == "The database is read-only."
    host = f"127.0.0.1:{postgres_server.port}"
    # Among several hosts libpq refuses to connect at all, and the 503 is worded from that error.
    with (
        opened(database_url.replace(host, f"{host},{host}")) as several,
        pytest.raises(UNAVAILABLE) as refusal,
    ):
        query(several, PORT)
    assert storage_fault(refusal.value) == "The database is read-only."


@on_postgresql
def test_the_command_does_not_advise_starting_a_service_that_lacks_its_database(
    tmp_path, database, database_url, postgres_server
):
    name = database.url.database
    with Service(tmp_path, database_url) as service:
        postgres_server.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        postgres_server.execute(
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        )
        told = podstow("status", code=1, PODSTOW_URL=service.url).stderr
    assert "The database is unavailable" in told and "The service is running" in told
    assert "podstow serve" not in told


def test_a_plan_is_not_committed_on_another_revision_of_the_same_number(database, monkeypatch):
    runtime, batches = unconsumed_runtime(database), []
    send(runtime, node("n"))
    work(runtime, "decide", 1)

    def swap_history_once(batch):
        batches.append(batch)
        if len(batches) == 1:
            execute(database, "UPDATE batches SET time = '2020-01-01 00:00:00.000000'")

    request = send(runtime, pod("p"))
    before_deciding(monkeypatch, swap_history_once)
    work(runtime, "decide", 1)
    eventually(lambda: work(runtime, "decide", 1) or row(database, request).status == "done")
    assert len(batches) == 2


@on_postgresql
def test_it_works_through_pgbouncer_in_transaction_mode(database, postgres_server):
    name = database.url.database
    postgres_server.execute(f"ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'")
    with PgBouncer(postgres_server) as bouncer, opened(bouncer.url(name)) as pooled:
        with opened(bouncer.url(name)) as other, ExitStack() as held:  # so that it has three servers
            for _ in range(3):
                held.enter_context(other.read())
        runtime = unconsumed_runtime(pooled)
        # psycopg would prepare each statement at its sixth run.
        for number in range(8):
            request = send(runtime, node(f"n{number}"), pod(f"p{number}"))
            work(runtime, "decide", 1)
            assert row(pooled, request).status == "done"
        settings = "SELECT current_setting('jit'), current_setting('idle_in_transaction_session_timeout')"
        for _ in range(3):
            with pooled.write() as connection:
                assert connection.exec_driver_sql(settings).one() == ("off", "30s")
            with pooled.read_each() as connection:  # nothing is left for the server's next client
                assert connection.exec_driver_sql(settings).one() == ("on", "0")
    times = query(database, "SELECT time FROM batches")
    assert len(times) == 8 and all(abs(datetime.now(UTC) - time) < timedelta(hours=1) for (time,) in times)


@on_postgresql
def test_a_request_waits_while_postgresql_cannot_extend_a_file(
    database, database_url, postgres_server, redis_url, tmp_path
):
    prlimit = shutil.which("prlimit") or missing("prlimit is not installed")
    # Another process then writes the log, as a session that failed to would stop the whole server.
    postgres_server.execute(f"ALTER DATABASE {database.url.database} SET synchronous_commit = off")

    def limit_sessions(size):
        sessions = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND datname = "
        for (pid,) in postgres_server.execute(f"{sessions}'{database.url.database}'"):
            postgres_server.run(prlimit, f"--pid={pid}", f"--fsize={size}:")

    runtime = unconsumed_runtime(database)
    request = send(runtime, node("n"))
    execute(database, "INSERT INTO leases (cluster_id, queue, expires_at) VALUES (1, 'decide', now())")
    with Service(tmp_path, database_url, redis_url, workers=0) as service:
        limit_sessions(0)
        work(runtime, "decide", 1)
        assert row(database, request).status == "queued"
        assert "disk is full" in database.recent_fault
        refused = ClusterClient(service, "c").post([pod("p")])
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
        assert "disk is full" in refused.json()["detail"]
        limit_sessions("unlimited")
    work(runtime, "decide", 1)
    assert row(database, request).status == "done"


@on_postgresql
def test_only_a_refusal_of_the_values_is_not_an_outage(database):
    outages = [
        "XX000",
        "XX001",
        "53100",
        "54000",
        "58030",
        "08P01",
        "26000",
        "42P05",
        "42P01",
        "0A000",
        "P0001",
    ]
    refusals = {"23505": exc.IntegrityError, "22003": exc.DataError}
    for state, expected in (dict.fromkeys(outages, UNAVAILABLE) | refusals).items():
        with pytest.raises(expected), database.write() as connection:
            connection.exec_driver_sql(f"DO $$ BEGIN RAISE SQLSTATE '{state}'; END $$")


@on_postgresql
def test_a_session_that_ends_in_its_commit_behind_pgbouncer_fails_no_request(database, postgres_server):
    for statement in (
        "CREATE FUNCTION quit() RETURNS trigger LANGUAGE plpgsql AS"
        " $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); RETURN NULL; END $$",
        "CREATE CONSTRAINT TRIGGER quit AFTER INSERT ON batches INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION quit()",
    ):
        execute(database, statement)
    with PgBouncer(postgres_server) as bouncer, opened(bouncer.url(database.url.database)) as pooled:
        runtime = unconsumed_runtime(pooled)
        request = send(runtime, node("n"))
        work(runtime, "decide", 1)
        assert pooled.connections_lost
        assert (row(database, request).status, row(database, request).error) == ("queued", None)
        execute(database, "DROP TRIGGER quit ON batches")
        work(runtime, "decide", 1)
    assert row(database, request).status == "done"


@on_postgresql
def test_a_server_that_ends_new_sessions_too_fails_no_request(database, postgres_server, monkeypatch):
    runtime, ended = unconsumed_runtime(database), []
    request = send(runtime, node("n"))
    sessions = f"FROM pg_stat_activity WHERE datname = '{database.url.database}'"

    def end_sessions_twice(*_):
        if len(ended) < 2:
            ended.append(postgres_server.execute(f"SELECT pg_terminate_backend(pid, 5000) {sessions}"))

    # The pool finds its idle connection closed, and then the one that it opens in its place.
    before_deciding(monkeypatch, end_sessions_twice)
    event.listen(database.engine, "connect", end_sessions_twice)
    work(runtime, "decide", 1)
    assert len(ended) == 2
    assert (row(database, request).status, row(database, request).error) == ("queued", None)
    work(runtime, "decide", 1)
    assert row(database, request).status == "done"

"""Faults of the database and of Redis, for which no request may be blamed."""

import resource
import time
from contextlib import suppress

import pytest
from sqlalchemy import event, exc

from ledger.db.database import UNAVAILABLE, Database
from ledger.db.schema import migrate
from ledger.queue.leases import Lease, release_overdue
from tasks.failures import DEATHS_TO_BLAME, DEATHS_TO_SUSPECT
from tasks.registry import work
from tests.builders import settings
from tests.ledger.helpers import execute, query
from tests.servers import RedisServer, eventually
from tests.services import ClusterClient, Service
from tests.worker.helpers import INSTANCE_TYPE, node, pod, row, send
from tests.worker.test_tasks import before_deciding, unconsumed_runtime
from worker.app import _redis_app
from worker.reconnecting import PromptConsumer

EXPIRE = "UPDATE leases SET expires_at = '2020-01-01'"


@pytest.mark.parametrize("taken_over", [True, False], ids=["on taking over", "after waiting for its lock"])
def test_the_holder_ends_a_writer_that_is_stuck_inside_a_statement(runtime, monkeypatch, taken_over):
    monkeypatch.setattr("ledger.db.database._WRITER_LOCK_SECONDS", 0.1)
    database = runtime.database
    request = send(runtime, node("n"))
    if taken_over:
        assert Lease(database, 1, "decide").take()
        execute(database, EXPIRE)
    with pytest.raises(UNAVAILABLE), database.write(1) as stuck:
        stuck.exec_driver_sql("UPDATE clusters SET revision = 1")
        stuck.connection.dbapi_connection.pgconn.send_query(b"SELECT pg_sleep(600)")
        eventually(lambda: work(runtime, "decide", 1) or row(database, request).status == "done")
        stuck.connection.dbapi_connection.pgconn.get_result()
        stuck.connection.dbapi_connection.pgconn.get_result()
    assert query(database, "SELECT revision FROM batches") == [(1,)]


def test_a_transaction_that_the_server_ended_for_idling_is_an_outage(runtime):
    with pytest.raises(UNAVAILABLE), runtime.database.write() as connection:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 1")
        while True:
            time.sleep(0.05)
            connection.exec_driver_sql("SELECT 1")


def test_a_write_to_a_standby_is_an_outage(runtime):
    with pytest.raises(UNAVAILABLE), runtime.database.read() as connection:
        connection.exec_driver_sql("DELETE FROM leases")


def test_a_missing_grant_fails_no_request(runtime, monkeypatch):
    def write_without_a_grant(connection, *_):
        connection.exec_driver_sql("SET LOCAL ROLE pg_monitor")
        connection.exec_driver_sql("DELETE FROM tallies")

    request = send(runtime, node("n"))
    with monkeypatch.context() as patch:
        patch.setattr("ledger.commits._write_outcomes", write_without_a_grant)
        work(runtime, "decide", 1)
    assert row(runtime.database, request).status == "queued"
    work(runtime, "decide", 1)
    assert row(runtime.database, request).status == "done"


def test_leases_lost_to_outages_never_add_up_to_blame(database, monkeypatch):
    runtime, down = unconsumed_runtime(database), []

    @event.listens_for(database.engine, "before_cursor_execute")
    def refuse(*_):
        if down:
            raise exc.OperationalError(None, None, OSError("down"))

    def lose_the_database(batch):
        release_overdue(database)
        down.append(batch)

    request = send(runtime, node("n"))
    with monkeypatch.context() as patch:
        before_deciding(patch, lose_the_database)
        # Each successor takes over before the release that the last outage held up.
        patch.setattr("ledger.queue.leases.release_overdue", lambda _: None)
        for _ in range(2 * (DEATHS_TO_SUSPECT + DEATHS_TO_BLAME)):
            work(runtime, "decide", 1)
            down.clear()
            execute(database, EXPIRE)
    assert row(database, request).attempts > DEATHS_TO_SUSPECT + DEATHS_TO_BLAME
    work(runtime, "decide", 1)
    assert row(database, request).status == "done"
    assert query(database, "SELECT * FROM trials") == []


def test_a_batch_that_sqlite_has_no_room_for_waits_whole(tmp_path):
    database = Database(f"sqlite:///{tmp_path / 'podstow.db'}")
    migrate(database)
    runtime = unconsumed_runtime(database)
    request = send(runtime, *(node(f"n{number}") for number in range(300)))
    pages = [1]  # SQLite reads it as the present size

    @event.listens_for(database.engine, "checkout")
    def cap(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages[0]}")

    for _ in range(2 * (DEATHS_TO_SUSPECT + DEATHS_TO_BLAME)):
        work(runtime, "decide", 1)
    assert (row(database, request).status, query(database, "SELECT name FROM nodes")) == ("queued", [])
    pages[0] = 10**6
    work(runtime, "decide", 1)
    assert query(database, "SELECT count(*) FROM nodes") == [(300,)]
    database.dispose()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limiting another process needs Linux")
def test_while_sqlite_cannot_write_the_api_answers_503_and_then_resumes(tmp_path):
    with Service(tmp_path) as service:
        cluster, api = ClusterClient(service, "c"), service.processes[0].pid
        cluster.send(node("n"), INSTANCE_TYPE, settings(packWindow={"idle": "1m", "max": "1m"}))
        unfinished = cluster.post([pod("first", "4"), pod("second", "4")], wait=60, until="applied").json()[
            "id"
        ]
        _, hard = room = resource.prlimit(api, resource.RLIMIT_FSIZE)
        resource.prlimit(api, resource.RLIMIT_FSIZE, (0, hard))
        refused = cluster.post([pod("refused")])
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
        assert "disk is full" in refused.json()["detail"]
        assert cluster.column("requests", "status") == ["done", "packing"]
        for path in (f"/v1/requests/{unfinished}", "/v1/status"):
            assert service.http.get(path).json()["notice"].startswith("The database's disk is full")
        resource.prlimit(api, resource.RLIMIT_FSIZE, room)
        cluster.send(node("m"))
        assert cluster.column("placements", "pod") == ["default/first", "default/second"]
        assert service.stop() == [0]
        assert "threads can only be started once" not in service.log()


def test_the_wait_between_tries_to_reach_redis_never_grows(monkeypatch):
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        if len(waits) == 100:
            raise KeyboardInterrupt

    monkeypatch.setattr("kombu.utils.functional.sleep", sleep)
    with RedisServer() as server, _redis_app(server.url) as app, app.connection_for_read() as connection:
        server.stop()
        with suppress(KeyboardInterrupt):
            PromptConsumer.ensure_connected(None, connection)
    # kombu sleeps a wait's whole seconds one by one, and then the rest.
    assert waits == [1, 0] * 50


def test_a_damaged_sqlite_file_is_an_outage(tmp_path):
    (tmp_path / "podstow.db").write_text("not a database" * 100)
    with pytest.raises(UNAVAILABLE), Database(f"sqlite:///{tmp_path / 'podstow.db'}").read():
        pass

"""A rolling upgrade to the next release, which is this one with its format raised."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
import redis
from celery import Celery
from typer.testing import CliRunner

from ledger.commits import Stale
from ledger.formats import FORMAT_VERSION, TooNew
from ledger.queue.leases import unattended
from podstow.cli import app
from tasks import intake
from tasks.deciding import decide_once
from tasks.packing import pack_once
from tasks.registry import work
from tasks.submit import submit as submit_message
from tests.builders import changes, instance_type, node, pod
from tests.ledger.helpers import commit, execute, query
from tests.replay.histories import History
from tests.replay.test_replay import edit
from tests.servers import eventually
from tests.services import ClusterClient, Service

NEXT = FORMAT_VERSION + 1
NEXT_RELEASE = [
    sys.executable,
    "-c",
    f"from ledger import formats; formats.FORMAT_VERSION = {NEXT}; from podstow.cli import main; main()",
]
TABLES = ("requests", "proposals", "batches", "clusters", "leases", "trials")


NEWER_WORK = {
    "a request's kind": edit("requests", "changes", '"Pod"', '"FromALaterRelease"', "status = 'queued'"),
    "a request's field": edit("requests", "changes", '"spec"', '"gang":"g","spec"', "status = 'queued'"),
    "a proposal's field": edit("proposals", "proposal", '"packer"', '"moves":[1],"packer"'),
    "a state row's kind": "UPDATE objects SET kind = 'FromALaterRelease'",
    "an event's kind": edit("event_chunks", "events", '"Pod"', '"FromALaterRelease"'),
}


def stored(database):
    return [query(database, f"SELECT * FROM {table} ORDER BY 1, 2") for table in TABLES]


@pytest.mark.parametrize("newer", NEWER_WORK)
def test_a_worker_leaves_a_newer_cluster_untouched_and_says_so_once(database, caplog, newer):
    history = History(database)
    history.send(node("a"), instance_type("t", 8, "8Gi", 1))
    behind = history.worker
    history.queue(pod("big", 7))
    history.decide(history.new_worker())
    execute(database, "UPDATE clusters SET pack_at = created_at")
    if "proposal" in newer:
        history.propose()
    history.queue(pod("first"))
    execute(database, NEWER_WORK[newer])
    execute(database, f"UPDATE clusters SET format = {NEXT}")
    history.queue(pod("second"))
    before = stored(database)

    for worker in (behind, history.new_worker()):
        caplog.clear()
        for queue in ("decide", "pack") * 2:
            work(worker, queue, 1)
        assert len([each for each in caplog.messages if f"c is in format {NEXT}" in each]) == 2
        # As if the stamp had come just after the lease was taken.
        for step in (decide_once, pack_once):
            with pytest.raises(TooNew):
                step(worker, 1)
        with pytest.raises(TooNew):
            intake.dry_run(worker, "c", changes(pod("p")))
    assert unattended(database, "decide") == unattended(database, "pack") == []
    assert stored(database) == before

    History(database, "other").queue(node("a"))
    [other] = unattended(database, "decide")
    work(behind, "decide", other)
    assert query(database, f"SELECT status FROM requests WHERE cluster_id = {other}") == [("done",)]


def test_each_write_raises_the_format_and_no_batch_commits_over_a_later_one(database):
    history = History(database)
    history.queue(instance_type("t", 8, "8Gi", 1))
    for write in (lambda: history.queue(pod("p")), history.decide, history.propose):
        execute(database, "UPDATE clusters SET format = 1")
        write()
        assert query(database, "SELECT format FROM clusters") == [(FORMAT_VERSION,)]
    execute(database, f"UPDATE clusters SET format = {NEXT}")
    with pytest.raises(Stale):
        commit(database, 1, history.revision + 1)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("command", ["verify", "replay", "prune --before 1"])
def test_the_commands_that_read_records_refuse_a_newer_cluster(database, database_url, monkeypatch, command):
    History(database).send(node("a"))
    execute(database, f"UPDATE clusters SET format = {NEXT}")
    monkeypatch.setenv("PODSTOW_DATABASE_URL", database_url)
    failure = CliRunner().invoke(app, command.split()).exception
    assert failure.code == 2 and f"Cluster c is in format {NEXT}" in str(failure)


@contextmanager
def next_worker(old):
    command = [*NEXT_RELEASE, "worker", "--concurrency", "1"]
    with subprocess.Popen(command, env=old.environment, stderr=subprocess.DEVNULL) as worker:
        try:
            yield
        finally:
            worker.terminate()


def test_a_rolling_upgrade_loses_and_reorders_nothing(tmp_path, postgres_url, redis_url, monkeypatch):
    def submit(name):
        producer.send_task("podstow.submit", ("c", pod(name, "100m"), name))

    def keys(status):
        return [each["idempotency_key"] for each in through_old.items("requests") if each["status"] == status]

    (tmp_path / "old").mkdir()
    (tmp_path / "new").mkdir()
    with (
        Service(tmp_path / "old", postgres_url, redis_url) as old,
        Celery(broker=redis_url, set_as_current=False) as producer,
        redis.Redis.from_url(redis_url) as broker,
    ):
        through_old = ClusterClient(old, "c")
        through_old.post([node("a")], key="before", wait=60)
        monkeypatch.setattr(Service, "command", NEXT_RELEASE)
        with Service(tmp_path / "new", postgres_url, redis_url, workers=0) as new:
            waiting = ClusterClient(new, "c").post([pod("p")], key="newer", wait=0.1).json()
        assert waiting["status"] == "queued" and "too new for the workers" in waiting["notice"]
        through_old.post([pod("q")], key="behind")
        messages = [f"message-{number}" for number in range(12)]
        for name in messages[:8]:
            submit(name)
        # One wake-up for each of the two requests, and the messages.
        eventually(lambda: broker.llen(f"decide-after-{FORMAT_VERSION}") == 10)
        assert "It is left to an upgraded worker of the decide queue" in old.log()
        assert ClusterClient(old, "other").send(node("a"), pod("p"))["placements"]
        assert keys("queued") == ["newer", "behind"]
        refused = through_old.get("objects"), old.http.get("/v1/clusters/c/explain/node?name=a")
        assert [each.status_code for each in (*refused, through_old.post([], dry_run=True))] == [503] * 3

        old_worker = old.processes.pop()
        old_worker.terminate()
        old_worker.wait()
        for name in messages[8:]:
            submit(name)
        with next_worker(old):
            eventually(lambda: len(keys("done")) == 15, 60)
        assert keys("done") == ["before", "newer", "behind", *messages]


def test_a_message_goes_to_the_next_release_as_soon_as_that_has_a_worker(database):
    history = History(database)
    execute(
        database, f"INSERT INTO heartbeats VALUES ('new', 'decide', '2999-01-01 00:00:00.000000', {NEXT})"
    )
    with pytest.raises(TooNew):
        submit_message(history.worker, "id", "c", node("a"), None)
    assert query(database, "SELECT id FROM requests") == []
    execute(database, "UPDATE heartbeats SET expires_at = '2000-01-01 00:00:00.000000'")
    submit_message(history.worker, "id", "c", node("a"), None)
    assert query(database, "SELECT status FROM requests") == [("queued",)]

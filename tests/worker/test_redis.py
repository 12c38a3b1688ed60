"""Real `podstow worker` processes, on a Redis and a PostgreSQL that these tests may stop."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from celery import Celery
from redis import Redis

from models.tables import requests
from tests import processes
from tests.ledger.helpers import query
from tests.servers import PostgresServer, eventually
from tests.services import COMMAND
from tests.worker.helpers import INSTANCE_TYPE, QUICK_PACKING, finished, node, pod, row, rows, send
from worker.app import connect
from worker.settings import Settings

PRODUCER = """
import json, sys
from celery import Celery

app = Celery(broker=sys.argv[1])
for call in json.load(sys.stdin):
    app.send_task("podstow.submit", **call)
assert not {"podstow", "tasks", "worker", "models"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def settings(postgres, redis_url):
    return Settings(database_url=postgres.new_ledger(), redis_url=redis_url)


@pytest.fixture
def runtime(settings):
    with connect(settings) as runtime:
        yield runtime


@pytest.fixture
def worker(settings, tmp_path):
    environment = os.environ | {
        "PODSTOW_DATABASE_URL": settings.database_url,
        "PODSTOW_REDIS_URL": settings.redis_url,
    }
    log = tmp_path / "log"

    @contextmanager
    def start(*options, program=COMMAND, **variables):
        command = [*program, "worker", "--concurrency", "1", *options]
        log.write_text("")
        process = processes.start(command, log, cwd=tmp_path, env=environment | variables, own_session=True)
        process.log = log
        try:
            eventually(lambda: process.poll() is not None or "Ready for the decide" in log.read_text())
            assert process.poll() is None
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(log.read_text())

    return start


def produce(settings, *calls):
    command = [sys.executable, "-I", "-c", PRODUCER, settings.redis_url]
    subprocess.run(command, input=json.dumps(calls), text=True, check=True)


def ended(database, count):
    def enough():
        found = rows(database, requests.c.finished_at.is_not(None))
        return len(found) >= count and found

    return eventually(enough)


def children(pid):
    return map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())


def living_members(group):
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, its_group = stat.read_text().rpartition(")")[2].split()[:3]
            if int(its_group) == group and state != "Z":
                members.append(int(stat.parent.name))
    return members


def test_workers_decide_pack_and_signal_and_do_not_outlive_their_parent(worker, runtime):
    heard = threading.Event()
    with worker("--concurrency", "2") as process, runtime.signals.listen("cluster/c", heard.set):
        request = send(runtime, QUICK_PACKING, INSTANCE_TYPE, pod("p"))
        assert finished(runtime.database, request).result["cost"]["hourly"] == 0.5
        assert heard.wait(30)
        if sys.platform == "linux":
            # The parent, and for each of two queues a Celery worker with two processes.
            assert len(living_members(process.pid)) == 7
            process.kill()
            eventually(lambda: not living_members(process.pid))


def test_a_worker_ignores_the_users_own_modules_and_celery_variables(worker, runtime, tmp_path):
    for module in ("tasks", "models", "worker", "celeryconfig"):
        (tmp_path / f"{module}.py").write_text("open('imported', 'w')")
    theirs = {"CELERY_BROKER_URL": "memory://", "CELERY_RESULT_BACKEND": "nonsense://"}
    with worker(program=[Path(sys.executable).with_name("podstow")], **theirs) as process:
        request = send(runtime, QUICK_PACKING, INSTANCE_TYPE, pod("p"))
        assert finished(runtime.database, request).status == "done"
    assert not (tmp_path / "imported").exists()
    assert "nonsense" not in process.log.read_text()


def test_sigterm_finishes_the_batch_in_hand(worker, runtime):
    database = runtime.database
    with worker("--autoscale", "2,1") as process:
        finished(database, send(runtime, node("n")))
        with database.write() as connection:
            connection.exec_driver_sql("LOCK TABLE events IN EXCLUSIVE MODE")
            request = send(runtime, pod("p"))
            eventually(lambda: query(database, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            process.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1.5)
        assert process.wait(30) == 0
        assert row(database, request).status == "done"


def test_a_request_accepted_while_redis_is_down_is_decided_when_it_is_back(worker, runtime, redis_server):
    with worker():
        redis_server.stop()
        request = send(runtime, node("n"))
        assert row(runtime.database, request).status == "queued"
        redis_server.start()
        assert finished(runtime.database, request).status == "done"


def test_sigterm_is_prompt_after_redis_went_with_a_task_on_its_way_to_the_pool(worker, runtime, redis_server):
    def signal_pool(number):
        [consumer] = children(process.pid)
        for each in children(consumer):
            os.kill(each, number)

    # A consumer whose pool is full does not read from Redis, and so would not notice it going.
    with worker("--queues", "decide", "--concurrency", "12") as process:
        signal_pool(signal.SIGSTOP)
        eventually(lambda: runtime.queues.sweep("decide"))
        with Redis.from_url(redis_server.url) as client:
            eventually(lambda: not client.llen("decide"))
        redis_server.stop()
        eventually(lambda: "trying again each second" in process.log.read_text())
        signal_pool(signal.SIGCONT)
        process.terminate()
        assert process.wait(25) == 0


def test_a_stock_producer_s_requests_are_validated_like_any_other(worker, runtime, settings):
    calls = [
        {"args": ["c", {"apply": [node("n"), pod("p")]}, "envelope"]},
        {"args": ["c", {"apply": [node("n"), pod("p")]}, "envelope"]},
        {"args": ["c", [node("m")]], "task_id": "doubled"},
        {"args": ["c", [node("m")]], "task_id": "doubled"},
        {"args": ["c", node("pickled"), "pickle"], "serializer": "pickle"},
        {"args": ["no/such name", node("n"), "nowhere"]},
        {"args": ["c", pod("q", cpu="lots"), "quantity"]},
        {"args": ["c", 7, "number"]},
        {"args": ["c", "kind: \ud800", "surrogate"]},
        {"args": ["c", node("other"), "envelope"]},
        {"args": ["c", node("n"), ["key"]]},
        {"kwargs": {"cluster": "c", "body": json.dumps(node("o")), "idempotency_key": "text"}},
    ]
    with worker():
        produce(settings, *calls)
        found = ended(runtime.database, 8)
    assert [(each.idempotency_key, each.status) for each in found] == [
        ("envelope", "done"),
        (None, "done"),
        ("quantity", "failed"),
        ("number", "failed"),
        ("surrogate", "failed"),
        (None, "failed"),
        (None, "failed"),
        ("text", "done"),
    ]
    assert [each["pod"] for each in found[0].result["placements"]] == ["default/p"]
    assert "Pod default/q" in found[2].error
    assert found[0].id in found[5].error


def test_a_submitted_request_outlasts_the_database_s_outage_and_a_restart_of_the_worker(
    worker, runtime, settings, postgres
):
    with worker() as process:
        postgres.stop()
        try:
            produce(settings, *({"args": ["c", node(name), name]} for name in "abc"))
            eventually(lambda: process.log.read_text().count("A submitted request waits") > 1)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            postgres.start()
    with worker():
        assert {each.idempotency_key for each in ended(runtime.database, 3)} == set("abc")


@pytest.mark.parametrize("backlog", [0, 200], ids=["an idle worker", "a busy worker"])
def test_sigterm_amid_a_stream_of_submitted_requests_loses_none(worker, runtime, settings, backlog):
    sent = 0

    def submit():
        nonlocal sent
        sent += 1
        producer.send_task("podstow.submit", args=["c", node(f"n{sent}"), str(sent)], task_id=str(sent))

    with Celery(broker=settings.redis_url, set_as_current=False) as producer:
        for _ in range(1 + backlog):
            submit()
        with worker("--queues", "decide", "--concurrency", "2") as process:
            ended(runtime.database, 1)
            process.terminate()
            eventually(lambda: process.poll() is not None or submit())
    with Redis.from_url(settings.redis_url) as client:
        queued = {json.loads(message)["headers"]["id"] for message in client.lrange("celery", 0, -1)}
    stored = {each.idempotency_key for each in rows(runtime.database)}
    assert queued | stored == {str(number + 1) for number in range(sent)}

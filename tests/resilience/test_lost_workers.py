"""Real workers that die or freeze on their work."""

import os
import signal
import sys

import pytest
from redis import Redis

from tasks.failures import DEATHS_TO_BLAME, DEATHS_TO_SUSPECT
from tests.ledger.helpers import query
from tests.servers import eventually
from tests.worker.helpers import INSTANCE_TYPE, QUICK_PACKING, finished, node, pod, row, send
from tests.worker.test_tasks import before_deciding
from worker.embedded import embedded
from worker.settings import Settings

DEATHS = DEATHS_TO_SUSPECT + DEATHS_TO_BLAME


def test_a_request_that_kills_every_worker_fails_alone_and_an_unlucky_one_survives(runtime, saboteur):
    database = runtime.database
    send(runtime, node("n"))
    ids = [send(runtime, pod(f"p{number}")) for number in range(4)]
    poison, unlucky = ids[1], ids[2]
    saboteur.order(poison)
    saboteur.order(unlucky)
    saboteur.start("--queues", "decide", "--concurrency", "1")
    saboteur.hurry_until(lambda: len(saboteur.struck()) == DEATHS + DEATHS_TO_BLAME - 1)
    saboteur.spare(unlucky)
    saboteur.hurry_until(lambda: row(database, ids[-1]).finished_at)
    assert [row(database, each).status for each in ids] == ["done", "failed", "done", "done"]
    assert f"its worker died {DEATHS_TO_BLAME} times" in row(database, poison).error
    assert row(database, poison).attempts > DEATHS
    assert [name[-1] for (name,) in query(database, "SELECT pod FROM placements ORDER BY 1")] == list("023")


def test_a_request_on_which_a_plugin_exits_does_not_hold_up_its_cluster(runtime, saboteur):
    poison, innocent = send(runtime, node("a")), send(runtime, node("b"))
    saboteur.order(poison, "exit")
    saboteur.start("--queues", "decide", "--concurrency", "1")
    saboteur.hurry_until(
        lambda: row(runtime.database, innocent).finished_at or len(saboteur.struck()) > DEATHS
    )
    assert [row(runtime.database, each).status for each in (poison, innocent)] == ["failed", "done"]


def test_an_embedded_worker_outlasts_a_plugin_that_exits(tmp_path, monkeypatch):
    with embedded(Settings(database_url=f"sqlite:///{tmp_path / 'podstow.db'}")) as runtime:
        with monkeypatch.context() as patch:
            before_deciding(patch, lambda _: sys.exit(3))
            assert "SystemExit: 3" in finished(runtime.database, send(runtime, node("a"))).error
        assert finished(runtime.database, send(runtime, node("b"))).status == "done"


@pytest.mark.parametrize("point", ["pack", "buy"])
def test_when_packing_kills_every_worker_its_pods_are_told_why(runtime, saboteur, point):
    request = send(runtime, QUICK_PACKING, INSTANCE_TYPE, pod("p"))
    saboteur.order(point)
    saboteur.start("--concurrency", "1")
    result = saboteur.hurry_until(lambda: row(runtime.database, request).result)
    assert "its worker died" in result["unschedulable"][0]["message"]
    assert len(saboteur.struck()) == DEATHS
    assert finished(runtime.database, send(runtime, node("n"))).status == "done"
    assert query(runtime.database, "SELECT pod FROM placements") == [("default/p",)]


def test_a_worker_frozen_in_its_commit_is_overtaken_and_blames_nobody_when_thawed(runtime, saboteur):
    database = runtime.database
    request = send(runtime, node("n"), pod("p"))
    saboteur.order("commit", "SIGSTOP")
    saboteur.start("--queues", "decide", "--concurrency", "2")
    (frozen,) = eventually(saboteur.struck, 90)
    saboteur.spare("commit")
    saboteur.hurry_until(lambda: row(database, request).finished_at)
    os.kill(frozen, signal.SIGCONT)
    eventually(lambda: "terminating connection due to administrator" in saboteur.log.read_text())
    assert (row(database, request).status, row(database, request).attempts) == ("done", 2)
    assert query(database, "SELECT revision FROM batches") == [(1,)]


def test_a_worker_outlasts_a_redis_that_is_killed_emptied_and_frozen(runtime, saboteur, redis_server):
    def works(name):
        return finished(runtime.database, send(runtime, node(name))).status == "done"

    saboteur.start("--queues", "decide", "--concurrency", "1")
    eventually(lambda: "Ready for the decide" in saboteur.log.read_text(), 90)
    redis_server.stop()
    eventually(lambda: "trying again each second" in saboteur.log.read_text())
    redis_server.start()
    assert works("a")
    with Redis.from_url(redis_server.url) as client:
        client.flushall()
    assert works("b")
    redis_server.process.send_signal(signal.SIGSTOP)
    request = send(runtime, node("c"))
    redis_server.process.send_signal(signal.SIGCONT)
    assert finished(runtime.database, request).status == "done"

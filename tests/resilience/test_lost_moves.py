"""A move on the real queues, through the death of its worker."""

import os
import signal

from tests.builders import node, pod_spec, settings
from tests.disruption.harness import TYPES, app, own, pool
from tests.ledger.helpers import query
from tests.servers import eventually
from tests.worker.helpers import finished, send


def test_the_search_runs_on_the_pack_queue_and_its_move_outlives_the_worker(runtime, saboteur):
    def named(event):
        return [
            name for (name,) in query(runtime.database, f"SELECT name FROM events WHERE type = '{event}'")
        ]

    def tell(*manifests):
        request = send(runtime, *manifests)
        assert finished(runtime.database, request).status == "done"

    def restart(*options):
        os.killpg(saboteur.process.pid, signal.SIGKILL)
        saboteur.process.wait()
        saboteur.hurry(saboteur.hurried + 1)
        saboteur.start("--concurrency", "1", *options)

    acting = settings(readiness="Reported", consolidation="Act", packWindow={"idle": "50ms", "max": "1s"})
    saboteur.start("--concurrency", "1")
    request = send(runtime, acting, *TYPES, pool(zones="ab"), app(replicas=1))
    (old,) = eventually(lambda: named("node.planned"), 90)
    finished(runtime.database, request)
    tell(node(old, 2))

    # An interruption asks for a search at once, but this worker does not serve the queue that runs it.
    restart("--queues", "decide")
    tell(own("Interruption", old))
    tell(node("bystander", "100m"))
    assert named("move.started") == []

    restart()
    (move,) = eventually(lambda: named("move.started"), 90)
    (new,) = set(named("node.planned")) - {old}
    restart("--queues", "decide")
    assert named("pod.evicting") == []
    tell(node(new, 2))
    (evicted,) = named("pod.evicting")
    ended = {"metadata": {"name": evicted.partition("/")[2]}, "status": {"phase": "Failed"}}
    tell({"apiVersion": "v1", "kind": "Pod", "spec": pod_spec()} | ended)
    assert (named("move.done"), named("node.released"), named("move.failed")) == ([move], [old], [])
    assert (new,) in query(runtime.database, "SELECT node FROM placements")

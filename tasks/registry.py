"""The Celery tasks. Running any of them twice is harmless."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery
from celery.exceptions import Reject

from ledger.db.database import UNAVAILABLE, cause_of
from ledger.formats import TooNew, require_known
from ledger.queue.leases import Lease, Queue, release_overdue, unattended
from ledger.store.history import read_head
from tasks.deciding import decide_once
from tasks.packing import pack_once
from tasks.queues import SUBMIT_TASK, SWEEP_TASK, handover_queue, task_name
from tasks.runtime import Runtime
from tasks.submit import submit
from tasks.turns import end_turn, whose_turn

# After this long on one cluster a worker goes to the back of the queue, so that other clusters get a turn.
_TURN_SECONDS = 0.5
_SUBMIT_RETRY_SECONDS = 1.0
_STEPS: dict[Queue, Callable[[Runtime, int, Lease], None]] = {"decide": decide_once, "pack": pack_once}

log = logging.getLogger("podstow.tasks")


def work(runtime: Runtime, queue: Queue, cluster_id: int) -> None:
    """Do what is due on a cluster, unless another worker is at it."""
    turn_ends = time.monotonic() + _TURN_SECONDS
    try:
        cluster_id = whose_turn(runtime, queue, cluster_id)
        lease = Lease(runtime.database, cluster_id, queue)
        worked = False
        # Trying again after letting go finds work whose own wake-up met our lease and left.
        while lease.take():
            worked = True
            with lease.kept():
                _STEPS[queue](runtime, cluster_id, lease)
            if time.monotonic() > turn_ends:
                end_turn(runtime, queue, cluster_id)
                return
        if not worked:
            _require_known(runtime, cluster_id)
    except TooNew as error:
        if (queue, cluster_id) not in runtime.left:
            runtime.left.add((queue, cluster_id))
            log.warning("%s It is left to an upgraded worker of the %s queue.", error, queue)
        runtime.queues.hand_over(queue, cluster_id)
    except UNAVAILABLE as error:
        log.warning("Cluster %d waits for the database: %s", cluster_id, cause_of(error))


def _require_known(runtime: Runtime, cluster_id: int) -> None:
    with runtime.database.read_each() as connection:
        if head := read_head(connection, cluster_id):
            require_known(head.name, head.format)


def sweep(runtime: Runtime, queue: Queue) -> None:
    """Wake the clusters whose message was lost, or whose worker was."""
    try:
        release_overdue(runtime.database)
        for cluster_id in unattended(runtime.database, queue):
            runtime.queues.wake(queue, cluster_id)
    except UNAVAILABLE as error:
        log.warning("The sweep waits for the database: %s", cause_of(error))


def register(app: Celery, runtime: Runtime) -> None:
    # Not shared: Celery would copy a shared task, and with it this runtime, into every app of the process.
    @app.task(name=task_name("decide"), shared=False)
    def decide_task(cluster_id: int) -> None:
        work(runtime, "decide", cluster_id)

    @app.task(name=task_name("pack"), shared=False)
    def pack_task(cluster_id: int) -> None:
        work(runtime, "pack", cluster_id)

    @app.task(name=SWEEP_TASK, shared=False)
    def sweep_task(queue: Queue) -> None:
        sweep(runtime, queue)

    @app.task(name=SUBMIT_TASK, shared=False, bind=True, max_retries=None)
    def submit_task(
        task: Any, cluster: object = None, body: object = None, idempotency_key: object = None
    ) -> None:
        if ahead := runtime.queues.handover_ahead_of(task.request.delivery_info.get("routing_key")):
            with suppress(Reject):
                task.retry(countdown=0, queue=ahead)
        while True:
            try:
                return submit(runtime, str(task.request.id), cluster, body, idempotency_key)
            except TooNew as error:
                log.warning("%s", error)
                with suppress(Reject):
                    task.retry(countdown=0, queue=handover_queue("decide"))
            except UNAVAILABLE as error:
                log.warning("A submitted request waits for the database: %s", cause_of(error))
            # Not a countdown: that would keep the message in a worker's memory, and a restart would lose it.
            time.sleep(_SUBMIT_RETRY_SECONDS)
            with suppress(Reject):  # Redis is down too, so this process holds the only copy
                task.retry(countdown=0)

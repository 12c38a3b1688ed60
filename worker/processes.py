"""`podstow worker`: a Celery worker with a pool of its own for each queue, under one parent."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import AbstractContextManager
from multiprocessing.connection import wait
from typing import Any

from celery import Celery, signals

from ledger.queue.leases import Queue
from models.collector import settle_collector
from models.errors import InputError, Problem
from tasks.queues import QUEUES, Queues
from worker.app import CONSUMED, redis_runtime
from worker.autoscaling import BacklogAutoscaler
from worker.heartbeat import heartbeat
from worker.logs import configure_logs
from worker.settings import Settings
from worker.shutdown import ReturnMessages, shorten_wait_for_results
from worker.sweeper import Sweeper

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PARENT_CHECK_SECONDS = 0.2

log = logging.getLogger("podstow.worker")


def run_workers(
    settings: Settings, queues: list[str], concurrency: int, autoscale: tuple[int, int] | None
) -> int:
    """Run until a signal or until one queue's worker dies, and give the exit status.

    `autoscale` is the most and the fewest processes of each queue. Raises InputError.
    """
    chosen = [queue for queue in QUEUES if queue in queues]
    if not queues or set(queues) - set(chosen):
        raise InputError([Problem(field="--queues", message=f"must name some of {', '.join(QUEUES)}")])
    configure_logs(settings.log_format, settings.log_level)
    with redis_runtime(settings, listening=False) as (app, runtime):
        # No process may inherit another's connection.
        runtime.database.dispose()
        settle_collector()
        fork = multiprocessing.get_context("fork")
        workers = [
            fork.Process(target=_consume, args=(app, queue, concurrency, autoscale, os.getpid()), name=queue)
            for queue in chosen
        ]
        return _supervise(workers, heartbeat(runtime.database, chosen))


def _supervise(workers: list[Any], beating: AbstractContextManager[None]) -> int:
    asked_to_stop = False

    def stop(*_: object) -> None:
        nonlocal asked_to_stop
        asked_to_stop = True
        for worker in workers:
            worker.terminate()

    # Held back until every worker exists, so that none is missed.
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    for worker in workers:
        worker.start()
    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    # The heartbeat is here, as this process has done its forking and a queue's worker never has.
    with beating:
        # A pool's processes inherit their worker's sentinel, so its death is also polled for.
        while all(worker.is_alive() for worker in workers):
            wait([worker.sentinel for worker in workers], timeout=1)
        died = not asked_to_stop
        if died:
            log.error("A queue's worker has died; stopping the others")
            stop()
        for worker in workers:
            worker.join()
    return int(died)


def _consume(
    app: Celery, queue: Queue, concurrency: int, autoscale: tuple[int, int] | None, parent: int
) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    threading.Thread(target=_die_with, args=(parent,), name="parent", daemon=True).start()
    sweeper = Sweeper(Queues(app), queue)

    def on_ready(**_: object) -> None:
        log.info("Ready for the %s queue", queue)
        sweeper.start()

    signals.worker_ready.connect(on_ready)
    # With a receiver here, Celery leaves the logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    app.steps["consumer"].add(ReturnMessages)
    shorten_wait_for_results()
    app.set_current()
    worker: Any = app.Worker(
        hostname=f"{queue}-{os.getpid()}@{socket.gethostname()}",
        queues=CONSUMED[queue],
        pool_cls="prefork",
        concurrency=concurrency,
        autoscale=autoscale,
        autoscaler_cls=BacklogAutoscaler,
        quiet=True,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )
    worker.start()
    sweeper.stop()
    sys.exit(worker.exitcode)


def _die_with(parent: int) -> None:
    """Celery has the pool's processes end with this one."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)

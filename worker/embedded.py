"""The whole service in one process: a real Celery consumer for each queue, on queues in memory."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from celery import Celery

from ledger.db.database import Database
from ledger.db.schema import migrate
from ledger.queue.leases import Queue
from tasks.config import load_config
from tasks.queues import QUEUES, Queues
from tasks.registry import register
from tasks.runtime import Runtime
from tasks.signals import Signals
from worker.app import make_app
from worker.heartbeat import heartbeat
from worker.memory import Broker
from worker.settings import Settings
from worker.sweeper import Sweeper

_TIMER_PRECISION_SECONDS = 0.02


@contextmanager
def embedded(settings: Settings) -> Iterator[Runtime]:
    """Migrate, and consume until the block ends. Leaving it finishes the batches in hand."""
    config = load_config(settings.config)
    with ExitStack() as stack:
        database = Database(settings.database_url, settings.lease_seconds)
        stack.callback(database.dispose)
        migrate(database)
        broker = Broker()
        app = make_app(
            "memory://embedded",  # kombu warns of a URL with no host
            broker_transport="worker.memory:Transport",
            broker_transport_options={"broker": broker},
            # No limit: there is no other consumer to leave a message for.
            worker_prefetch_multiplier=0,
            worker_timer_precision=_TIMER_PRECISION_SECONDS,
        )
        stack.callback(app.close)
        runtime = Runtime(database, config, Queues(app), Signals(), cache_mib=settings.cache_mib)
        register(app, runtime)
        app.finalize()
        stack.enter_context(heartbeat(database, QUEUES))
        timers = [stack.enter_context(_consuming(app, broker, runtime, queue)) for queue in QUEUES]
        # An idle timer would take a second to notice that it is to stop. All are roused before the broker
        # closes, since that stops every consumer, and a timer that has stopped cannot be called.
        for timer in timers:
            stack.callback(timer.call_repeatedly, _TIMER_PRECISION_SECONDS, lambda: None)
        yield runtime


@contextmanager
def _consuming(app: Celery, broker: Broker, runtime: Runtime, queue: Queue) -> Iterator[Any]:
    """Gives the consumer's timer."""
    ready = threading.Event()
    # A consumer reads its queues from its app as it starts, so one starts only when the last is ready.
    controller: Any = app.WorkController(
        hostname=f"{queue}@embedded",
        queues=[queue],
        pool_cls="solo",
        concurrency=1,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
        ready_callback=lambda _consumer: ready.set(),
    )

    def consume() -> None:
        # Celery finds a task through the app of the thread, and runs delayed ones on its timer's thread.
        app.set_current()
        controller.timer.call_after(0, app.set_current)
        controller.start()

    thread = threading.Thread(target=consume, name=queue, daemon=True)
    thread.start()
    while not ready.wait(0.1):
        if not thread.is_alive():
            raise RuntimeError(f"the embedded {queue} consumer did not start")
    sweeper = Sweeper(runtime.queues, queue)
    sweeper.start()
    try:
        yield controller.timer
    finally:
        sweeper.stop()
        broker.close()
        thread.join()

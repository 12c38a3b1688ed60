"""Every worker asks for a sweep of its own queue, so there is no beat process to keep alive."""

import threading

from ledger.queue.leases import Queue
from tasks.queues import Queues

SWEEP_SECONDS = 2.0


class Sweeper:
    """It only publishes: pool processes fork from this one, and must not inherit a query in progress."""

    def __init__(self, queues: Queues, queue: Queue) -> None:
        self._queues = queues
        self._queue = queue
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"sweep-{queue}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._queues.sweep(self._queue)
            self._stopping.wait(SWEEP_SECONDS)

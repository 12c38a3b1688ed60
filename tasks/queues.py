"""Messages to the workers. Each is a mere wake-up: the work is in SQL, and the sweep finds what is missed."""

import logging
import time
from collections.abc import Callable

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from ledger.queue.leases import Queue

QUEUES: tuple[Queue, ...] = ("decide", "pack")
SWEEP_TASK = "podstow.sweep"
SUBMIT_TASK = "podstow.submit"
_PAUSE_SECONDS = 1.0

log = logging.getLogger("podstow.queues")


def task_name(queue: Queue) -> str:
    return f"podstow.{queue}"


class Breaker:
    """After a failure, sends nothing for a moment, so that a frozen Redis does not slow every request."""

    def __init__(self) -> None:
        self._paused_until = 0.0
        self._failing = False

    def attempt(self, send: Callable[[], object]) -> bool:
        if time.monotonic() < self._paused_until:
            return False
        try:
            send()
        except (OperationalError, RedisError, OSError) as error:
            if not self._failing:
                log.warning("Redis is unavailable; accepted requests wait in the database: %s", error)
            self._failing = True
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            return False
        self._failing = False
        return True


class Queues:
    def __init__(self, app: Celery) -> None:
        self._app = app
        self._breaker = Breaker()

    def wake(self, queue: Queue, cluster_id: int, after_seconds: float = 0) -> bool:
        """False if the message could not be sent."""
        return self._send(task_name(queue), cluster_id, queue, after_seconds)

    def sweep(self, queue: Queue) -> bool:
        return self._send(SWEEP_TASK, queue, queue, 0)

    def _send(self, task: str, argument: int | str, queue: Queue, after_seconds: float) -> bool:
        countdown = after_seconds if after_seconds > 0 else None
        return self._breaker.attempt(
            lambda: self._app.send_task(
                task, (argument,), queue=queue, countdown=countdown, ignore_result=True
            )
        )

"""Messages to the workers. Each is a mere wake-up: the work is in SQL, and the sweep finds what is missed."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from ledger.formats import FORMAT_VERSION
from ledger.queue.leases import Queue

QUEUES: tuple[Queue, ...] = ("decide", "pack")
SWEEP_TASK = "podstow.sweep"
SUBMIT_TASK = "podstow.submit"
_PAUSE_SECONDS = 1.0
_REDIS_DOWN = (OperationalError, RedisError, OSError)

log = logging.getLogger("podstow.queues")


def task_name(queue: Queue) -> str:
    return f"podstow.{queue}"


def handover_queue(queue: Queue, left_by: int = FORMAT_VERSION) -> str:
    """Where the workers of one format put the messages that are too new for them."""
    return f"{queue}-after-{left_by}"


def handed_over(queue: Queue) -> list[str]:
    """The queues that earlier releases fill for this one. Version 1 hands nothing over."""
    return [handover_queue(queue, earlier) for earlier in range(2, FORMAT_VERSION)]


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
        except _REDIS_DOWN as error:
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

    def hand_over(self, queue: Queue, cluster_id: int) -> bool:
        """Wake a worker of a later release, now or when one starts."""
        return self._send(task_name(queue), cluster_id, handover_queue(queue), 0)

    def handover_ahead_of(self, source: str | None) -> str | None:
        """A handover queue that still holds messages, which one from any other queue must not overtake."""
        queues = handed_over("decide")
        if not queues or source in queues:
            return None
        connections: Any = self._app.pool  # the stubs take it for the pool of producers
        with suppress(*_REDIS_DOWN), connections.acquire(block=True) as connection:
            channel = connection.default_channel
            return next((each for each in queues if channel.queue_declare(each).message_count), None)
        return None

    def sweep(self, queue: Queue) -> bool:
        return self._send(SWEEP_TASK, queue, queue, 0)

    def _send(self, task: str, argument: int | str, queue: str, after_seconds: float) -> bool:
        countdown = after_seconds if after_seconds > 0 else None
        return self._breaker.attempt(
            lambda: self._app.send_task(
                task, (argument,), queue=queue, countdown=countdown, ignore_result=True
            )
        )

"""A consumer that is back within a second of Redis, however long that was away."""

import logging
from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.state import maybe_shutdown

_RECONNECT_SECONDS = 1

log = logging.getLogger("podstow.worker")


class PromptConsumer(Consumer):
    """Celery's own waits 2, 4, 6 ... 30 s between tries, and has no setting for that."""

    def on_close(self) -> None:
        consumer: Any = super()
        consumer.on_close()
        worker: Any = self
        watch_again(worker.pool._pool._pool)

    def ensure_connected(self, conn: Any) -> Any:
        logged = False

        def log_once(error: Exception, _interval: float) -> None:
            nonlocal logged
            if not logged:
                log.warning("Redis is unavailable; trying again each second: %s", error)
            logged = True

        connection = conn.ensure_connection(
            log_once, interval_start=_RECONNECT_SECONDS, interval_step=0, callback=maybe_shutdown
        )
        self.first_connection_attempt = False
        return connection


def watch_again(processes: list[Any]) -> None:
    """Celery leaves None for the descriptor of a dying process, which would end its reconnecting."""
    for process in processes:
        if getattr(process, "_sentinel_poll", 0) is None:
            del process._sentinel_poll

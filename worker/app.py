"""The Celery app, and the runtime of a process that is connected to Redis."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import Celery
from kombu.transport import redis as redis_transport

from ledger.db.database import Database
from ledger.db.schema import require_current
from ledger.queue.leases import Queue
from tasks.config import load_config
from tasks.queues import Queues, handed_over
from tasks.registry import register
from tasks.runtime import Runtime
from worker.environment import setting_error
from worker.log_redaction import hide_message_contents
from worker.redis_address import parse_redis_url
from worker.settings import Settings
from worker.signals import RedisSignals

# "celery" is where a producer's podstow.submit lands when it names no queue.
CONSUMED: dict[Queue, list[str]] = {
    "decide": ["decide", "celery", *handed_over("decide")],
    "pack": ["pack", *handed_over("pack")],
}
_REDIS_TIMEOUT_SECONDS = 0.2


def make_app(broker_url: str, **options: Any) -> Celery:
    hide_message_contents()
    # Each of these is stated so that the CELERY_* variables of the user's own app have no effect here.
    app = Celery(
        "podstow",
        set_as_current=False,
        fixups=[],
        loader="celery.loaders.app:AppLoader",
    )
    app.backend_cls = "disabled"
    app.conf.update(
        broker_url=broker_url,
        broker_read_url=broker_url,
        broker_write_url=broker_url,
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_disable_rate_limits=True,
        **options,
    )
    return app


def _redis_app(url: str) -> Celery:
    # Otherwise an outage writes the messages in hand to temporary files.
    redis_transport.Channel.do_restore = False
    address = parse_redis_url(url)
    return make_app(
        address.url,
        broker_transport="worker.redis_primary:Transport",
        # Given no TLS option, kombu skips the check of the certificate. The ssl_* options of the URL's
        # query replace this one, and then redis-py checks unless they say ssl_cert_reqs=none.
        broker_use_ssl={"ssl_cert_reqs": ssl.CERT_REQUIRED} if address.uses_tls else False,
        worker_consumer="worker.reconnecting:PromptConsumer",
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={
            "address": address,
            # With emulated acks, a restart of Redis can leave a worker alive but deaf.
            "ack_emulation": False,
            "max_retries": 0,
            # How soon a consumer gives up on a primary that has fallen silent.
            "health_check_interval": 2,
            "socket_timeout": _REDIS_TIMEOUT_SECONDS,
            "socket_connect_timeout": _REDIS_TIMEOUT_SECONDS,
        },
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )


@contextmanager
def redis_runtime(settings: Settings, *, listening: bool) -> Iterator[tuple[Celery, Runtime]]:
    """Raises InputError. Redis need not be up; the database must be, and migrated."""
    if settings.redis_url is None:
        raise setting_error("redis_url", "must be set for workers; `podstow serve` alone needs none")
    config = load_config(settings.config)
    database = Database(settings.database_url, settings.lease_seconds)
    signals = RedisSignals(settings.redis_url, _REDIS_TIMEOUT_SECONDS)
    try:
        require_current(database)
        if listening:
            signals.subscribe()
        with _redis_app(settings.redis_url) as app:
            runtime = Runtime(database, config, Queues(app), signals, cache_mib=settings.cache_mib)
            register(app, runtime)
            yield app, runtime
    finally:
        signals.close()
        database.dispose()


@contextmanager
def connect(settings: Settings) -> Iterator[Runtime]:
    """The runtime of an API process, which wakes workers and hears of their commits."""
    with redis_runtime(settings, listening=True) as (_, runtime):
        yield runtime

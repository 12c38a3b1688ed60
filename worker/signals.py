"""Signals between processes, over Redis pub/sub."""

import threading
import time

import msgspec
from redis import RedisError

from tasks.queues import Breaker
from tasks.signals import Signals
from worker.redis_address import parse_redis_url
from worker.redis_primary import PROBE_KEY, primary_client

_CHANNEL = "podstow:commits"
_RECONNECT_SECONDS = 0.5
# A subscription that hears nothing for this long may be dead, or on a former primary, so it is made anew.
_QUIET_SECONDS = 10
_decode_topics = msgspec.json.Decoder(list[str]).decode


class RedisSignals(Signals):
    def __init__(self, url: str, timeout_seconds: float) -> None:
        super().__init__()
        self._publisher = primary_client(parse_redis_url(url), timeout_seconds)
        self._subscriber = primary_client(parse_redis_url(url), timeout_seconds)
        self._breaker = Breaker()
        self._closing = threading.Event()
        self._relay = threading.Thread(target=self._relay_until_closed, name="signals", daemon=True)

    def announce(self, topics: list[str]) -> None:
        # A replica would publish to its own subscribers without a word, but it refuses the probe.
        both = self._publisher.pipeline(transaction=False)
        both.publish(_CHANNEL, msgspec.json.encode(topics))
        both.delete(PROBE_KEY)
        self._breaker.attempt(lambda: both.execute(raise_on_error=False))

    def subscribe(self) -> None:
        """Start the one subscription that serves all listeners of this process."""
        self._relay.start()

    def close(self) -> None:
        self._closing.set()
        if self._relay.is_alive():
            self._relay.join()
        self._publisher.close()
        self._subscriber.close()

    def _relay_until_closed(self) -> None:
        while not self._closing.is_set():
            try:
                with self._subscriber.pubsub(ignore_subscribe_messages=True) as subscription:
                    subscription.subscribe(_CHANNEL)
                    heard = time.monotonic()
                    while not self._closing.is_set() and time.monotonic() < heard + _QUIET_SECONDS:
                        if message := subscription.get_message(timeout=0.2):
                            heard = time.monotonic()
                            self.deliver(_decode_topics(message["data"]))
            except (RedisError, OSError, msgspec.DecodeError):
                self._closing.wait(_RECONNECT_SECONDS)

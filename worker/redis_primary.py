"""Connections that stay with Redis's primary, for Celery and for the signals alike."""

from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Any

from kombu.transport import redis as redis_transport
from redis import Connection, ConnectionPool, Redis, Sentinel, SSLConnection, exceptions
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from worker.redis_address import RedisAddress

# No such key exists, so deleting it changes nothing. Unlike ROLE, that needs no administrator's rights.
PROBE_KEY = "podstow:probe"
_NO_WRITES = (exceptions.ReadOnlyError, exceptions.OutOfMemoryError, exceptions.MasterDownError)
# A primary that was demoted during a read, that cannot save, or that has too few replicas.
_NO_WRITES_CODES = ("UNBLOCKED", "MISCONF", "NOREPLICAS")


@cache
def primary_connection(address: RedisAddress) -> type[Connection]:
    """To these, a server that takes no writes is down: they hang up, and look for the primary again."""
    base: Any = SSLConnection if address.uses_tls else Connection

    class PrimaryConnection(base):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"redis_connect_func": _greet})

        def _connect(self) -> Any:
            if address.sentinels:
                self.host, self.port = _ask_sentinels(address, self.socket_connect_timeout)
            return super()._connect()

        def read_response(self, *arguments: Any, **options: Any) -> Any:
            try:
                return super().read_response(*arguments, **options)
            except exceptions.ResponseError as error:
                if not (isinstance(error, _NO_WRITES) or str(error).startswith(_NO_WRITES_CODES)):
                    raise
                self.disconnect()
                raise exceptions.ConnectionError(
                    f"{self.host}:{self.port} takes no writes: {error}"
                ) from None

    return PrimaryConnection


def _options(address: RedisAddress) -> dict[str, Any]:
    return dict(parse_url(address.url))  # type: ignore[no-untyped-call]


def _greet(connection: Any) -> None:
    connection.on_connect()
    with suppress(exceptions.NoPermissionError):
        connection.send_command("DEL", PROBE_KEY, check_health=False)
        connection.read_response()


def _ask_sentinels(address: RedisAddress, timeout_seconds: float) -> tuple[str, int]:
    """With clients of its own each time, since a pool's process may fork from ours at any moment."""
    options = {key: value for key, value in _options(address).items() if key.startswith("ssl_")}
    options.update(
        ssl=address.uses_tls,
        username=address.sentinel_username,
        password=address.sentinel_password,
        socket_timeout=timeout_seconds,
        socket_connect_timeout=timeout_seconds,
        retry=Retry(NoBackoff(), 0),
    )
    sentinels: Any = Sentinel(address.sentinels, sentinel_kwargs=options)
    with ExitStack() as clients:
        for client in sentinels.sentinels:
            clients.enter_context(closing(client))
        host, port = sentinels.discover_master(address.master_name)
    return host, port


def primary_client(address: RedisAddress, timeout_seconds: float) -> Redis:
    timeouts = {"socket_timeout": timeout_seconds, "socket_connect_timeout": timeout_seconds}
    options: dict[str, Any] = timeouts | _options(address) | {"connection_class": primary_connection(address)}
    return Redis.from_pool(ConnectionPool(**options))


class Channel(redis_transport.Channel):
    def __init__(self, connection: Any, **options: Any) -> None:
        address = connection.client.transport_options["address"]
        self.connection_class = self.connection_class_ssl = primary_connection(address)
        super().__init__(connection, **options)
        self._parameters = self._connparams()

    def _connparams(self, asynchronous: bool = False) -> Any:
        """Celery puts a dead process's message back through its channel, even one that has since closed."""
        kombu: Any = super()
        return dict(self._parameters) if self.connection is None else kombu._connparams(asynchronous)


class Transport(redis_transport.Transport):
    Channel = Channel

"""`podstow serve`: the HTTP server, with embedded workers when no Redis is set."""

import asyncio
import logging
import signal
import socket
from contextlib import closing, suppress
from functools import partial
from types import FrameType
from typing import Any, cast

import uvicorn

from api.app import create_app
from api.capacity import Capacity
from api.connections import Connection, Doorman
from api.context import Context
from models.collector import settle_collector
from models.errors import InputError, Problem
from worker.app import connect
from worker.embedded import embedded
from worker.logs import configure_logs
from worker.settings import Settings

_GRACE_SECONDS = 5
_STREAM_GRACE_SECONDS = 0.5
# Longer than clients and load balancers keep an idle connection, so that it is they who close it.
_KEEP_ALIVE_SECONDS = 75
# libuv accepts one connection for each listener and turn of the loop, so a probe would queue behind a crowd.
_ACCEPTS_A_TURN = 12

log = logging.getLogger("podstow.api")


def serve(settings: Settings, host: str, port: int) -> None:
    configure_logs(settings.log_format, settings.log_level)
    # Before and after uvicorn has the signals, SIGTERM unwinds as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    open_runtime = connect if settings.redis_url else embedded
    with (
        suppress(KeyboardInterrupt),
        _listen(host, port) as listener,
        open_runtime(settings) as runtime,
        closing(Context(runtime, Capacity(settings.max_waits))) as context,
    ):
        workers = "workers on Redis" if settings.redis_url else "embedded workers"
        greeting = f"Podstow is serving {_url(listener)} with {workers}"
        listeners = [listener, *(listener.dup() for _ in range(_ACCEPTS_A_TURN - 1))]
        _Server(context, greeting, settings.stall_seconds).run(listeners)


def _listen(host: str, port: int) -> socket.socket:
    """Taken first, so that a port in use stops us before any worker has started."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError([Problem(message=f"cannot listen on {host}:{port}: {error.strerror}")]) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, context: Context, greeting: str, stall_seconds: int) -> None:
        self._app = create_app(context)
        self._doorman = Doorman(context.capacity, self._app.state.keyring, stall_seconds)
        config = uvicorn.Config(
            self._app,
            http=cast(Any, partial(Connection, self._doorman)),
            ws="none",
            proxy_headers=False,  # or X-Forwarded-For could stand in for the peer that access is judged by
            lifespan="on",
            log_config=None,
            log_level="warning",
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._context = context
        self._greeting = greeting

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        settle_collector()
        log.info("%s", self._greeting)

    async def on_tick(self, counter: int) -> bool:
        self._doorman.tick()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        followers = set(self._app.state.feeds.peers)
        self._context.release_waiters()
        asyncio.get_running_loop().call_later(_STREAM_GRACE_SECONDS, self._hang_up, followers)
        await super().shutdown(sockets)

    def _hang_up(self, peers: set[tuple[str, int]]) -> None:
        """A follower that has stopped reading would use up the whole grace. It can resume where it was."""
        for connection in list(self.server_state.connections):
            if getattr(connection, "client", None) in peers:
                connection.transport.abort()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn's own would raise the signal again, in the middle of stopping the workers.
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

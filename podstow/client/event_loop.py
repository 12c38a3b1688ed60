"""The connection of `AsyncClient`, on asyncio."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import httpx

from podstow.client.connection import EVENT_STREAM, Connection, Work, opens_stream

T = TypeVar("T")

# A burst of quick calls shares this many sockets.
TURNS = 100
# A call that the service holds for longer lets the next one start, or waiting would starve releases.
TURN_SECONDS = 1.0


class LoopConnection(Connection):
    """Each call in flight has an httpx client of its own, with one socket.

    A shared one would scan all its sockets for each call that starts or ends, and a cancelled call can
    leave a socket in its pool that is never used or closed again.
    """

    def _open(self, **options: Any) -> None:
        tls = httpx.create_ssl_context(trust_env=options["trust_env"])
        self._http = httpx.AsyncClient(verify=tls, **options)  # only builds requests
        self._new_client = partial(httpx.AsyncClient, verify=tls, cookies=self._http.cookies.jar, **options)
        self._idle: list[httpx.AsyncClient] = []
        self._turns = asyncio.Semaphore(TURNS)
        self._closed = False

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        if request.headers["Accept"] == EVENT_STREAM:
            request.headers["Connection"] = "close"  # so that the socket goes with the response
        is_long_poll = request.method == "GET" and "wait" in request.url.params
        async with nullcontext() if is_long_poll else self._turn():
            http = self._idle.pop() if self._idle else self._new_client()
            try:
                response = await http.send(request, stream=True)
                if opens_stream(request, response):
                    return response
                await response.aread()
            except BaseException:
                await http.aclose()
                raise
            if self._closed or len(self._idle) >= TURNS:
                await http.aclose()
            else:
                self._idle.append(http)
            return response

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        def end() -> None:
            if not timer.cancelled():
                timer.cancel()
                self._turns.release()

        await self._turns.acquire()
        timer = asyncio.get_running_loop().call_later(TURN_SECONDS, end)
        try:
            yield
        finally:
            end()

    async def _sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def finish(self, work: Work[None]) -> None:
        task, cancellation = asyncio.create_task(work()), None
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
            if task.cancelled():  # a loop that shuts down cancels every task
                task = asyncio.create_task(work())
        try:
            task.result()
        finally:
            if cancellation:
                raise cancellation

    def line(self) -> "_LoopLine":
        return _LoopLine()

    async def close(self) -> None:
        """Calls still work, on a socket each: a task that is cancelled later must release its sandbox."""
        self._closed = True
        while self._idle:
            await self._idle.pop().aclose()


class _LoopLine:
    def __init__(self) -> None:
        self.closed = False
        # It outlives a reader that is cancelled, so the next one misses nothing.
        self._receiving: asyncio.Task[list[Any]] | None = None
        self._response: httpx.Response | None = None

    async def receive(self, work: Work[list[T]]) -> list[T]:
        task = self._receiving = self._receiving or asyncio.create_task(work())
        await asyncio.wait([task])
        self._receiving = None
        return [] if self.closed else task.result()

    def attach(self, response: httpx.Response) -> None:
        self._response, self._pieces = response, response.aiter_bytes()

    async def read(self) -> bytes:
        with suppress(httpx.RequestError):
            if piece := await anext(self._pieces, b""):
                return piece
        if self._response:
            await self._response.aclose()
        return b""

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        self.closed = True
        if task := self._receiving:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        if self._response:
            await self._response.aclose()

"""Runs the client's coroutines without an event loop.

The logic is written once, as coroutines. Over a connection that blocks they never suspend, so one step
runs each to its end in the caller's thread.
"""

import socket
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import closing, suppress
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

import httpx

from podstow.client.connection import Connection, Work, opens_stream

P = ParamSpec("P")
T = TypeVar("T")


def run(call: Awaitable[T]) -> T:
    try:
        next(call.__await__())
    except StopIteration as end:
        return cast(T, end.value)
    raise RuntimeError("The client's logic may wait only through its connection.")


def blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """A method of an async class, for a class that keeps an instance of it in `_async`."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(method(self._async, *args, **kwargs))

    return call


def iterating(
    method: Callable[Concatenate[Any, P], AsyncIterator[T]],
) -> Callable[Concatenate[Any, P], Iterator[T]]:
    """As `blocking`, for a method that gives an iterator."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        items: Any = method(self._async, *args, **kwargs)
        # What came from the blocking side's own `items` needs no turning.
        return iterate(items) if isinstance(items, AsyncIterator) else items

    return call


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    with suppress(StopAsyncIteration):
        while True:
            yield run(anext(items))


class Twin(Generic[T]):
    """The blocking side of an async object. The two have one set of fields."""

    __slots__ = ("__dict__", "_async")

    def __init__(self, twin: T) -> None:
        self._async = twin
        self.__dict__ = twin.__dict__


class BlockingConnection(Connection):
    _http: httpx.Client

    def _open(self, **options: Any) -> None:
        self._http = httpx.Client(**options)

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        response = self._http.send(request, stream=True)
        if not opens_stream(request, response):
            with closing(response):
                response.read()
        return response

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def finish(self, work: Work[None]) -> None:
        await work()

    def line(self) -> "_BlockingLine":
        return _BlockingLine()

    async def close(self) -> None:
        self._http.close()


class _BlockingLine:
    def __init__(self) -> None:
        self._closed = threading.Event()
        self._in_use = threading.Lock()  # only one thread at a time may read or close a response
        self._response: httpx.Response | None = None
        self._pieces: Iterator[bytes] = iter(())

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def receive(self, work: Work[list[T]]) -> list[T]:
        with self._in_use:
            try:
                return await work()
            except BaseException:
                self._closed.set()  # an interrupt may have dropped a piece, so the stream cannot go on
                raise

    def attach(self, response: httpx.Response) -> None:
        self._response, self._pieces = response, response.iter_bytes()

    async def read(self) -> bytes:
        with suppress(httpx.RequestError):
            if piece := next(self._pieces, b""):
                return piece
        if self._response:
            self._response.close()
        return b""

    async def pause(self, seconds: float) -> None:
        self._closed.wait(seconds)

    async def close(self) -> None:
        self._closed.set()
        if not (response := self._response) or response.is_closed:
            return
        with suppress(OSError):
            response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        if self._in_use.acquire(blocking=False):  # or else the reader does this as it leaves
            response.close()
            self._in_use.release()

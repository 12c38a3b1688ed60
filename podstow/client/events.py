"""Following a cluster's events, across lost connections and restarts of the service."""

import json
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Self

from podstow.client.blocking import Twin, blocking, run
from podstow.client.connection import Connection, pause_seconds
from podstow.client.errors import Unavailable
from podstow.client.replies import EventItem

# A block of the stream: its id if it has one, and its event unless it only keeps the stream alive.
_Frame = tuple[str | None, EventItem | None]


class AsyncEventStream:
    """Gives each event once and in order, and waits for the next. `async with` connects it.

    `last_id` says how far it has been read. Keep it, and give it as `start_after` to go on from there.
    """

    def __init__(
        self,
        connection: Connection,
        path: str,
        query: dict[str, str],
        patience: float | None,
        on_notice: Callable[[str], object] | None,
    ) -> None:
        self.last_id: str | None = None
        self._connection, self._path, self._query = connection, path, query
        self._patience = math.inf if patience is None else patience
        self._on_notice = on_notice or (lambda _: None)
        self._received_id: str | None = None
        self._line = connection.line()
        self._connected = False
        self._unread: deque[_Frame] = deque()
        self._rest = b""

    async def __aenter__(self) -> Self:
        try:
            if not self._connected:
                await self._read_more()  # the first frame fixes where "now" is
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> EventItem:
        while await self._await_frames():
            if event := self._take():
                return event
        raise StopAsyncIteration

    async def batches(self) -> AsyncIterator[list[EventItem]]:
        """The events as they arrive together. While there are none, an empty list comes now and then."""
        while (batch := await self._next_batch()) is not None:
            yield batch

    async def close(self) -> None:
        """Hang up. Another thread or task than the reader may call it, and the reader's loop then ends."""
        await self._line.close()

    async def _next_batch(self) -> list[EventItem] | None:
        if not await self._await_frames():
            return None
        return [event for _ in range(len(self._unread)) if (event := self._take())]

    async def _await_frames(self) -> bool:
        """False once the stream is closed."""
        while not (self._unread or self._line.closed):
            await self._read_more()
        return not self._line.closed

    async def _read_more(self) -> None:
        try:
            self._unread.extend(await self._line.receive(self._receive))
        except Exception:
            await self.close()
            raise
        finally:
            if self._line.closed:  # whoever closed it may have left the response to its reader
                await self.close()

    def _take(self) -> EventItem | None:
        event_id, event = self._unread.popleft()
        self.last_id = event_id or self.last_id
        return event

    async def _receive(self) -> list[_Frame]:
        if not self._connected:
            self._line.attach(await self._connection.stream(self._path, self._query, None, retry=True))
            self._connected = True
        while not self._line.closed:
            if not (piece := await self._line.read()):
                self._rest = b""  # a block that a lost connection cuts short is sent again
                await self._reconnect()
                continue
            *blocks, self._rest = (self._rest + piece).split(b"\n\n")
            if frames := list(map(_frame, blocks)):
                ids = (event_id for event_id, _ in reversed(frames) if event_id)
                self._received_id = next(ids, self._received_id)
                return frames
        return []

    async def _reconnect(self) -> None:
        deadline, failures = time.monotonic() + self._patience, 0
        while True:
            await self._line.pause(pause_seconds(failures + 1))
            if self._line.closed:
                return
            try:
                self._line.attach(await self._connection.stream(self._path, self._query, self._received_id))
            except Unavailable as error:
                if time.monotonic() >= deadline:
                    raise
                if not failures:
                    self._on_notice(f"{error}\nTrying again until it is back. No event will be missed.")
                failures += 1
            else:
                if failures:
                    self._on_notice("Following again.")
                return


class EventStream(Twin[AsyncEventStream]):
    """Gives each event once and in order, and waits for the next. It is connected from the start.

    `last_id` says how far it has been read. Keep it, and give it as `start_after` to go on from there.
    """

    last_id: str | None
    close = blocking(AsyncEventStream.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> EventItem:
        try:
            return run(anext(self._async))
        except StopAsyncIteration:
            raise StopIteration from None

    def batches(self) -> Iterator[list[EventItem]]:
        """The events as they arrive together. While there are none, an empty list comes now and then."""
        while (batch := run(self._async._next_batch())) is not None:
            yield batch


def _frame(block: bytes) -> _Frame:
    event_id = event = None
    for line in block.split(b"\n"):
        if line.startswith(b"data:"):
            event = json.loads(line[5:].decode())
        elif line.startswith(b"id:"):
            event_id = line[3:].decode().strip()
    return event_id, event

"""Names that need attention, and the workers that give it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from bridge.kube.client import KubeError

log = logging.getLogger("podstow.bridge")

# Each worker needs a connection, whose TLS handshake costs as much as a dozen requests.
# So there are few at first, and another comes at each interval for which names stand in line.
_STANDING_WORKERS = 8
_GROWTH_SECONDS = 0.05


def back_off(failures: int) -> float:
    """Seconds to wait after this many failures in a row."""
    return min(0.1 * 2.0 ** min(failures, 10), 15)


class WorkQueue:
    """Calls `handle(name)` for each name added, in order, and never twice at once for one name."""

    def __init__(self, handle: Callable[[str], Awaitable[object]], concurrency: int) -> None:
        self._handle = handle
        self._concurrency = concurrency
        self._line: asyncio.Queue[str] = asyncio.Queue()
        self._added = asyncio.Event()
        self._wanted: set[str] = set()
        self._running: set[str] = set()
        self._failures: dict[str, int] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    @property
    def has_backlog(self) -> bool:
        return not self._line.empty()

    def add(self, name: str) -> None:
        """A name that is being handled is handled once more. One that is backing off keeps its wait."""
        if name not in self._wanted:
            self._wanted.add(name)
            if name not in self._running:
                self._enqueue(name)

    def add_after(self, name: str, seconds: float) -> None:
        """Of several such calls for one name, the earliest time counts."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(name):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[name] = loop.call_later(seconds, self._ring, name)

    async def run(self) -> None:
        standing = min(self._concurrency, _STANDING_WORKERS)
        spare = asyncio.Semaphore(self._concurrency - standing)
        async with asyncio.TaskGroup() as workers:
            for _ in range(standing):
                workers.create_task(self._work(stays=True))
            while await spare.acquire():
                while not self.has_backlog:
                    self._added.clear()
                    await self._added.wait()
                await asyncio.sleep(_GROWTH_SECONDS)
                workers.create_task(self._work(stays=False)).add_done_callback(lambda _: spare.release())

    def _enqueue(self, name: str) -> None:
        self._line.put_nowait(name)
        self._added.set()

    def _ring(self, name: str) -> None:
        del self._timers[name]
        self.add(name)

    async def _work(self, *, stays: bool) -> None:
        while stays or self.has_backlog:
            name = await self._line.get()
            self._wanted.remove(name)
            self._running.add(name)
            try:
                await self._handle(name)
            except Exception as error:
                failures = self._failures[name] = self._failures.get(name, 0) + 1
                expected = isinstance(error, KubeError)
                log.warning("%s will be tried again: %s", name, error, exc_info=not expected)
                self._wanted.add(name)
                asyncio.get_running_loop().call_later(back_off(failures), self._enqueue, name)
            else:
                self._failures.pop(name, None)
                if name in self._wanted:
                    self._enqueue(name)
            finally:
                self._running.remove(name)

"""The one gate for the bridge's writes, to Kubernetes, the ledger and task executors alike."""

import math
import time
from typing import Any

import aiohttp
from aiohttp.connector import Connection

# Standing for election, and asking what we may do.
_ALWAYS_OPEN = ("/apis/coordination.k8s.io/", "/apis/authorization.k8s.io/")


def now() -> float:
    """Seconds on a clock that, on Linux, also runs while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Fence:
    """It closes by the clock alone, so a process that was frozen finds it closed before it learns why."""

    def __init__(self) -> None:
        self.open_until = math.inf
        self.stopped_writes = 0

    @property
    def is_open(self) -> bool:
        return now() < self.open_until


class FencedConnector(aiohttp.TCPConnector):
    """A stopped write fails as in an outage, so whoever sent it thinks again before the next try."""

    def __init__(self, fence: Fence | None, **options: Any) -> None:
        super().__init__(**options)
        self._fence = fence or Fence()

    async def connect(self, req: aiohttp.ClientRequest, *arguments: Any, **options: Any) -> Connection:
        # The check comes last, since connecting may take any time.
        connection = await super().connect(req, *arguments, **options)
        if req.method == "GET" or self._fence.is_open or any(each in req.url.path for each in _ALWAYS_OPEN):
            return connection
        connection.close()
        self._fence.stopped_writes += 1
        raise aiohttp.ClientConnectionError("nothing was sent, since this bridge's Lease is not renewed")

"""How much one API process holds at once, so that it never runs out of file descriptors."""

import logging
import resource
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException

from api.replies import RETRY_AFTER
from worker.settings import DEFAULT_MAX_WAITS

MAX_STREAMS = 200
# Closing gives the descriptor back at once.
COME_BACK = RETRY_AFTER | {"Connection": "close"}
_OWN_DESCRIPTORS = 128  # for the database, Redis and embedded workers
_FEWEST_CONNECTIONS = 32
_SPARE_CONNECTIONS = 64
_HELD_PER_FREE = 3
_WARN_SECONDS = 10

log = logging.getLogger("podstow.api")


class Warnings:
    """Logs each text at once, and then how often it recurs, so that a flood does not flood the log."""

    def __init__(self) -> None:
        self._logged_at: dict[str, float] = {}
        self._repeats: Counter[str] = Counter()

    def add(self, text: str) -> None:
        if text in self._logged_at:
            self._repeats[text] += 1
        else:
            self._logged_at[text] = time.monotonic()
            log.warning("%s", text)

    def log_repeats(self) -> None:
        now = time.monotonic()
        for text in [text for text, at in self._logged_at.items() if now - at >= _WARN_SECONDS]:
            if repeats := self._repeats.pop(text, 0):
                self._logged_at[text] = now
                log.warning("%s (%d more in %d s)", text, repeats, _WARN_SECONDS)
            else:
                del self._logged_at[text]


class Slots:
    """For calls that last. A token's share shrinks as they fill, so it always leaves some to the next."""

    def __init__(self, what: str, size: int, warnings: Warnings) -> None:
        self.size = size
        self._what = what
        self._warnings = warnings
        self._taken = 0
        self._held: Counter[str | None] = Counter()

    @contextmanager
    def hold(self, token: str | None, leaving: int = 0) -> Iterator[None]:
        """Raises a 429. While no token exists, callers cannot be told apart and have no shares."""
        free = self.size - leaving - self._taken
        if free <= 0:
            raise self._refusal(f"This API process is at its limit of {self.size:,} {self._what}.")
        if token is not None and self._held[token] >= _HELD_PER_FREE * free:
            raise self._refusal(
                f"The token {token} holds its share of the {self.size:,} {self._what} of this API process."
            )
        self._taken += 1
        self._held[token] += 1
        try:
            yield
        finally:
            self._taken -= 1
            self._held[token] -= 1

    def _refusal(self, detail: str) -> HTTPException:
        self._warnings.add(f"Answered 429: {detail}")
        return HTTPException(429, detail, COME_BACK)


class Capacity:
    """Each limit leaves room under the one before: for probes, and then for calls that do not wait."""

    def __init__(self, max_waits: int = DEFAULT_MAX_WAITS) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if descriptors == resource.RLIM_INFINITY:
            descriptors = 2**20
        self.connections = max(descriptors - _OWN_DESCRIPTORS, _FEWEST_CONNECTIONS)
        self.calls = self.connections - min(_SPARE_CONNECTIONS, self.connections // 4)
        self.warnings = Warnings()
        self.streams = Slots("event streams", min(MAX_STREAMS, self.calls // 4), self.warnings)
        waits = min(max_waits, self.calls * 7 // 8 - self.streams.size)
        self.waits = Slots("calls that wait", waits, self.warnings)

"""This process's copy of the tokens, so that checking one costs no query."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from api.context import Lane
from ledger.db.database import Database
from ledger.store.tokens import Token, read_tokens

# No request is let in on an older copy, so this is how long a revoked token can still work.
MAX_AGE_SECONDS = 1.0
_REFRESH_SECONDS = 0.5


class Keyring:
    def __init__(self, database: Database) -> None:
        self.by_digest: dict[str, Token] = {}  # revoked ones too
        self._database = database
        self._lane = Lane("tokens", 1)
        self._read_at = -math.inf  # when the query behind `by_digest` began
        self._reading: asyncio.Task[None] | None = None

    async def catch_up(self, max_age_seconds: float = MAX_AGE_SECONDS) -> None:
        """Read again if the copy is older than this. All who wait share one query, and its error."""
        oldest = time.monotonic() - max_age_seconds
        while self._read_at < oldest:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(self._read())
            await asyncio.shield(self._reading)

    async def _read(self) -> None:
        began = time.monotonic()
        tokens = await self._lane.run(lambda: read_tokens(self._database))
        self.by_digest = {token.digest: token for token in tokens}
        self._read_at = began

    @asynccontextmanager
    async def kept_fresh(self) -> AsyncIterator[None]:
        refreshing = asyncio.create_task(self._refresh())
        try:
            yield
        finally:
            refreshing.cancel()
            self._lane.close()

    async def _refresh(self) -> None:
        while True:
            # The next request finds the copy stale, meets the same error and reports it.
            with suppress(Exception):
                await self.catch_up(0)
            await asyncio.sleep(_REFRESH_SECONDS)

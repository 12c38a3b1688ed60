"""Waiting for sandboxes to be whole, or to change. One query serves all who wait in a cluster."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from fastapi import Request

from api.context import Context, context_of
from api.waiting import POLL_SECONDS, has_left, listening, poll_seconds, read_answer
from ledger.audit.paging import open_view
from ledger.audit.sandboxes import Progress, read_progress
from ledger.db.database import cause_of
from tasks.signals import cluster_topic

# A busy cluster commits far more often than is worth reading.
_PAUSE_SECONDS = 0.02

logger = logging.getLogger(__name__)


class Wish(NamedTuple):
    sandbox: str
    changed_after: int | None  # a revision; with None it waits until the sandbox is whole

    def is_met(self, progress: Progress) -> bool:
        return progress.whole if self.changed_after is None else progress.revision > self.changed_after


Waiters = dict[asyncio.Event, Wish]  # by each one's alarm


async def await_applied(request: Request, request_id: str, seconds: float) -> None:
    """Wait until a request leaves the queue. Its packing may take long, and be for other pods."""
    context, clock = context_of(request), asyncio.get_running_loop().time
    deadline = clock() + seconds
    with listening(context, request_id) as committed:
        while (await read_answer(request, request_id)).item["status"] == "queued":
            if context.stopping or clock() >= deadline or await has_left(request):
                return
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min(deadline, clock() + poll_seconds(context))):
                    await committed.wait()
            committed.clear()


class SandboxWatch:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._clusters: dict[str, tuple[Waiters, asyncio.Task[None]]] = {}

    @contextmanager
    def alarm(self, cluster: str, wish: Wish) -> Iterator[asyncio.Event]:
        """An alarm that is set when the wish is met, the sandbox is gone, or the server is stopping."""
        if cluster not in self._clusters:
            first: Waiters = {}
            self._clusters[cluster] = first, asyncio.create_task(self._watch(cluster, first))
        waiters, task = self._clusters[cluster]
        alarm = asyncio.Event()
        waiters[alarm] = wish
        self._context.alarms.add(alarm)
        try:
            yield alarm
        finally:
            self._context.alarms.remove(alarm)
            del waiters[alarm]
            if not waiters:
                task.cancel()
                del self._clusters[cluster]

    async def _watch(self, cluster: str, waiters: Waiters) -> None:
        with listening(self._context, cluster_topic(cluster)) as committed:
            while True:
                committed.clear()
                asked = dict(waiters)
                try:
                    found = await self._context.lists.run(partial(self._read, cluster, asked))
                except Exception as error:
                    # Each waiter then reads for itself, and is told of the fault.
                    logger.warning("Cannot watch the sandboxes of %s: %s", cluster, cause_of(error))
                    found = {}
                for alarm, wish in asked.items():
                    if wish.sandbox not in found or wish.is_met(found[wish.sandbox]):
                        alarm.set()
                await asyncio.sleep(_PAUSE_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await committed.wait()

    def _read(self, cluster: str, waiters: Waiters) -> dict[str, Progress]:
        with self._context.runtime.database.read() as connection:
            return read_progress(open_view(connection, cluster), {wish.sandbox for wish in waiters.values()})

"""The events of a cluster as they happen, as server-sent events. The events route hands over to it."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import replace

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.sse import KEEPALIVE_COMMENT, EventSourceResponse, format_sse_event
from starlette.types import Receive, Scope, Send

from api.access import submitter_of, token_name
from api.context import context_of
from api.following import Chunk, Feeds, end_of, parse_id
from api.replies import invalid
from ledger.audit.filters import Filters
from ledger.audit.paging import Key, NotReached, Pruned
from ledger.db.database import UNAVAILABLE, cause_of
from models.moments import is_age

KEEP_ALIVE_SECONDS = 10.0
_ACCESS_CHECK_SECONDS = 1.0
# The second keeps nginx from holding events back.
_HEADERS = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}

logger = logging.getLogger(__name__)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.feeds = Feeds(app.state.context)
    yield


router = APIRouter(lifespan=_lifespan)


async def follow_events(
    request: Request, cluster: str, filters: Filters, after: Key | None, marks: bool
) -> Response:
    """The first chunk is read before the reply begins, so that a refusal has its status."""
    feeds: Feeds = request.app.state.feeds
    if filters.until is not None:
        raise invalid("query", "until", "a stream has no end; list the events without following them")
    with ExitStack() as held:
        held.enter_context(context_of(request).capacity.streams.hold(token_name(request)))
        alarm = held.enter_context(feeds.alarm(cluster, request.client))
        source, name, start = _asked_start(request, after)
        if source == "header" and is_age(request.query_params.get("since", "")):
            # Counted from this connection, it would pass over what happened since the last.
            filters = replace(filters, since=None)
        if start == "now":
            after = end_of(await feeds.revision(cluster))
        elif start and not (after := parse_id(start)):
            raise invalid(source, name, "expected an event's id such as 12-3, a revision, or now")
        try:
            first = await feeds.read(cluster, filters, after)
        except NotReached as error:
            raise invalid(source, name, str(error)) from None
        return _Stream(_chunks(request, cluster, filters, first, alarm, marks), held.pop_all())


def _asked_start(request: Request, after: Key | None) -> tuple[str, str, str]:
    """Where the start was given, and its text. A browser reconnects to the same URL, so the header wins."""
    if resumed := request.headers.get("Last-Event-ID", "").strip():
        return "header", "Last-Event-ID", resumed
    start = request.query_params.get("start_after", "").strip().lower()
    if start and after:
        raise invalid("query", "start_after", "`after` already says where to start")
    return "query", "after" if after else "start_after", start


async def _chunks(
    request: Request, cluster: str, filters: Filters, chunk: Chunk, alarm: asyncio.Event, marks: bool
) -> AsyncGenerator[bytes]:
    """Each is read only once the one before has been sent, so a slow reader just falls behind."""
    context, feeds = context_of(request), request.app.state.feeds
    lost = context.runtime.database.connections_lost
    yield _frames(chunk, marks) or _keep_alive(chunk)
    sent_at = time.monotonic()
    try:
        while not context.stopping:
            if chunk.is_last:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ACCESS_CHECK_SECONDS):
                        await alarm.wait()
            frames = b""
            if (alarm.is_set() or not chunk.is_last) and not context.stopping:
                alarm.clear()
                chunk = await feeds.read(cluster, filters, chunk.reached)
                frames = _frames(chunk, marks)
            # A new primary may have another history, which the reader checks as it comes back.
            if context.runtime.database.connections_lost != lost or not await _still_admitted(request):
                return
            if frames or context.stopping or time.monotonic() - sent_at >= KEEP_ALIVE_SECONDS:
                yield frames or _keep_alive(chunk)
                sent_at = time.monotonic()
    except (Pruned, NotReached):
        return  # the reader comes back with its last id, and is told why
    except UNAVAILABLE as error:
        logger.warning("Ended a stream of the events of %s: %s", cluster, cause_of(error))


def _frames(chunk: Chunk, marks: bool) -> bytes:
    return chunk.frames + _keep_alive(chunk) if marks and chunk.is_last else chunk.frames


def _keep_alive(chunk: Chunk) -> bytes:
    """An id without data fires no event, but moves the place from which the reader would resume."""
    if not chunk.is_last:
        return KEEPALIVE_COMMENT
    return format_sse_event(comment="ping", id=str(chunk.reached.major))


async def _still_admitted(request: Request) -> bool:
    keyring = request.app.state.keyring
    await keyring.catch_up()
    try:
        # A caller without a token is served only until the first one is made.
        return submitter_of(request) != "loopback" or not keyring.by_digest
    except HTTPException:
        return False


class _Stream(EventSourceResponse):
    """Lets go of what it holds however it ends, even if its first chunk is never asked for."""

    def __init__(self, chunks: AsyncGenerator[bytes], held: ExitStack) -> None:
        super().__init__(chunks, headers=_HEADERS)
        self._chunks = chunks
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            async with aclosing(self._chunks):
                await super().__call__(scope, receive, send)

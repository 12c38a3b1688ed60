"""Waiting for a request to finish, without holding a thread."""

import asyncio
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace

import msgspec
from fastapi import Request, Response

from api.access import is_revoked, owner_of, token_name, visible_clusters
from api.claims import own_part
from api.context import Context, context_of
from api.replies import reply
from ledger.audit.history import read_request
from ledger.queue.heartbeats import absence_notice, write_fault
from models.items import RequestItem

# Signals can be lost, so SQL is also read this often.
POLL_SECONDS = 0.5
# A crowd reads less often, or its reads would be all that the process does.
_POLLS_A_SECOND = 400


@dataclass(frozen=True, slots=True)
class Answer:
    item: RequestItem
    result_json: str | None
    notice: str | None = None

    @property
    def finished(self) -> bool:
        return self.item["status"] in ("done", "failed")

    def ends(self, until: str) -> bool:
        """Whether a wait with this `until` is over."""
        return self.finished or (until == "applied" and self.item["status"] != "queued")

    def response(self) -> Response:
        # A result can be many megabytes, and is passed on as it was stored.
        body = {**self.item, "result": self.result_json and msgspec.Raw(self.result_json)}
        return reply(body | {"notice": self.notice} if self.notice else body)


async def read_answer(request: Request, request_id: str) -> Answer:
    context, visible, owner = context_of(request), visible_clusters(request), owner_of(request)

    def read() -> Answer:
        with context.runtime.database.read_each() as connection:
            item, result = read_request(connection, request_id, visible, owner)
        return Answer(item, own_part(result) if owner and result else result)

    return await context.quick.run(read)


async def explained(context: Context, answer: Answer) -> Answer:
    """Adds a notice if the database or a lack of workers holds it up. A finished one costs no query."""
    if answer.finished:
        return answer

    def read() -> str | None:
        if fault := write_fault(context.runtime.database):
            return f"{fault} The request is stored, and goes on once that is mended."
        with context.runtime.database.read_each() as connection:
            return absence_notice(connection, answer.item["cluster"], answer.item["status"])

    return replace(answer, notice=await context.quick.run(read))


def slot_to_wait(request: Request, seconds: float, for_pods: bool = False) -> AbstractContextManager[None]:
    """Those who wait for pods leave some slots to requests, one of which may give the pods back."""
    waits = context_of(request).capacity.waits
    return waits.hold(token_name(request), waits.size // 8 if for_pods else 0) if seconds else nullcontext()


def poll_seconds(context: Context) -> float:
    return max(POLL_SECONDS, len(context.alarms) / _POLLS_A_SECOND)


async def has_left(request: Request) -> bool:
    """The client has hung up or lost its token, so its slot is better given to another."""
    return is_revoked(request.app.state.keyring, request.scope) or await request.is_disconnected()


@contextmanager
def listening(context: Context, request_id: str) -> Iterator[asyncio.Event]:
    """An alarm that is set when a commit touches the request. Listen first, then read, to miss none."""
    loop, alarm = asyncio.get_running_loop(), asyncio.Event()

    def ring() -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(alarm.set)

    context.alarms.add(alarm)
    try:
        with context.runtime.signals.listen(request_id, ring):
            yield alarm
    finally:
        context.alarms.remove(alarm)


async def await_answer(
    request: Request, request_id: str, alarm: asyncio.Event, seconds: float, until: str = "finished"
) -> Answer:
    """The request once it has finished, or as it is when the time is up. The first read awaits the alarm."""
    context, loop = context_of(request), asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while True:
        if not context.stopping:
            fallback = loop.call_later(min(poll_seconds(context), deadline - loop.time()), alarm.set)
            await alarm.wait()
            fallback.cancel()
        alarm.clear()
        answer = await read_answer(request, request_id)
        if answer.ends(until) or context.stopping or loop.time() >= deadline or await has_left(request):
            return await explained(context, answer)


async def follow(request: Request, request_id: str, seconds: float, until: str = "finished") -> Answer:
    """Wait for a request that may have finished already."""
    with listening(context_of(request), request_id) as alarm:
        alarm.set()
        return await await_answer(request, request_id, alarm, seconds, until)

"""One sandbox, and one pool."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from api.access import owner_of
from api.context import context_of
from api.parameters import MAX_WAIT_SECONDS, ClusterName, Options
from api.replies import refusals, reply
from api.waiting import has_left, slot_to_wait
from api.watching import SandboxWatch, Wish, await_applied
from ledger.audit.paging import NotFound, View, open_view
from ledger.audit.sandboxes import Progress, last_queued_request, read_pool, read_sandbox
from models.items import PoolItem, SandboxItem
from tasks.intake import check_names

router = APIRouter(prefix="/v1/clusters", tags=["Sandboxes"], responses=refusals(404, 422, 503))

T = TypeVar("T")
Name = Annotated[str, Path(max_length=253, pattern=r"^[!-~]+$")]
# How soon a client that has hung up is noticed.
_HANG_UP_SECONDS = 5.0


class SandboxOptions(Options):
    wait: float = Field(
        0, ge=0, le=MAX_WAIT_SECONDS, allow_inf_nan=False, description="Seconds to wait until it is whole."
    )
    changed_after: int | None = Field(
        None, ge=0, description="Wait instead until its `revision` is above this, as after a change of IP."
    )


@router.get("/{cluster}/sandboxes/{namespace}/{name}", response_model=SandboxItem, responses=refusals(429))
async def get_sandbox(
    request: Request,
    cluster: ClusterName,
    namespace: Name,
    name: Name,
    options: Annotated[SandboxOptions, Query()],
) -> Response:
    """A sandbox and its pods. When `wait` runs out the answer is still 200, so check `whole`."""
    with slot_to_wait(request, options.wait, for_pods=True):
        return await _await_sandbox(request, cluster, f"{namespace}/{name}", options)


async def _await_sandbox(request: Request, cluster: str, name: str, options: SandboxOptions) -> Response:
    context, clock = context_of(request), asyncio.get_running_loop().time
    deadline = clock() + options.wait
    owner = owner_of(request)
    read = partial(_read, request, cluster, partial(read_sandbox, name=name, owner=owner))
    try:
        sandbox = await read()
    except NotFound:
        if not options.wait:
            raise
        # The request that brings it may have been accepted a moment ago.
        if queued := await _read(request, cluster, partial(last_queued_request, owner=owner)):
            await await_applied(request, queued, deadline - clock())
        sandbox = await read()

    watch: SandboxWatch = request.app.state.sandbox_watch
    wish = Wish(sandbox["name"], options.changed_after)
    while clock() < deadline and not context.stopping:
        if wish.is_met(Progress(sandbox["revision"], sandbox["whole"])):
            break
        with watch.alarm(cluster, wish) as alarm:
            while not alarm.is_set() and clock() < deadline:
                if await has_left(request):
                    return reply(sandbox)
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(min(deadline, clock() + _HANG_UP_SECONDS)):
                        await alarm.wait()
        sandbox = await read()
    return reply(sandbox)


@router.get("/{cluster}/pools/{namespace}/{name}", response_model=PoolItem)
async def get_pool(
    request: Request, cluster: ClusterName, namespace: Name, name: Name, _: Annotated[Options, Query()]
) -> Response:
    """A pool's counts and capacity settings."""
    return reply(await _read(request, cluster, partial(read_pool, name=f"{namespace}/{name}")))


async def _read(request: Request, cluster: str, reader: Callable[[View], T]) -> T:
    check_names(cluster, None)
    context = context_of(request)

    def read() -> T:
        with context.runtime.database.read() as connection:
            return reader(open_view(connection, cluster))

    return await context.quick.run(read)

"""The paged lists."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from api.access import owner_of, visible_clusters
from api.context import context_of
from api.cursors import Walk, decode_cursor, encode_cursor, resume
from api.parameters import (
    ClusterName,
    EventListOptions,
    ListOptions,
    PageOptions,
    RequestListOptions,
    refuse_repeats,
)
from api.replies import invalid, refusals, reply
from api.routes import live
from ledger.audit import events, history, moves, nodes, pods, quotas, sandboxes
from ledger.audit.paging import Key, NotReached, Slice, View, keep_to_indexes, open_view
from models import items
from models.items import Page
from tasks.intake import check_names

router = APIRouter(prefix="/v1/clusters", tags=["Lists"], responses=refusals(422, 503))

Paged = Annotated[PageOptions, Query()]
Filtered = Annotated[ListOptions, Query()]
Reader = Callable[[View, Key, int], Slice[Any]]

_OF_A_CLUSTER = refusals(404, 410)
_STREAM = "text/event-stream"


@router.get("", response_model=Page[items.ClusterItem])
async def list_clusters(request: Request, options: Paged) -> Response:
    """Every cluster that has had a request and that the token is for, by name."""
    refuse_repeats(request)
    context, visible = context_of(request), visible_clusters(request)
    cursor = decode_cursor("clusters", options.after)

    def read_page() -> Response:
        with context.runtime.database.read_each() as connection:
            found = history.list_clusters(connection, cursor.key if cursor else Key(), options.limit, visible)
        return reply(Page(items=found.items, next=encode_cursor("clusters", 0, found.last)))

    return await context.lists.run(read_page)


@router.get("/{cluster}/placements", response_model=Page[items.PlacementItem], responses=_OF_A_CLUSTER)
async def list_placements(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """The pods that hold room on a node, running or planned, by name."""
    return await _page(request, cluster, "placements", pods.list_placements, options)


@router.get("/{cluster}/packings", response_model=Page[items.PackingItem], responses=_OF_A_CLUSTER)
async def list_packings(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """The groups of identical nodes that were bought, by name, with the nodes that remain and their pods."""
    return await _page(request, cluster, "packings", nodes.list_packings, options)


@router.get("/{cluster}/allocations", response_model=Page[items.AllocationItem], responses=_OF_A_CLUSTER)
async def list_allocations(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """The sandboxes and the pods that each holds, by name."""
    read = partial(pods.list_allocations, owner=owner_of(request))
    return await _page(request, cluster, "allocations", read, options)


@router.get("/{cluster}/sandboxes", response_model=Page[items.SandboxItem], responses=_OF_A_CLUSTER)
async def list_sandboxes(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """Every sandbox by name, with its pods and their nodes, its expiry, and why it waits."""
    read = partial(sandboxes.list_sandboxes, owner=owner_of(request))
    return await _page(request, cluster, "sandboxes", read, options)


@router.get("/{cluster}/pools", response_model=Page[items.PoolItem], responses=_OF_A_CLUSTER)
async def list_pools(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """The pools by name, with their counts and capacity settings."""
    return await _page(request, cluster, "pools", sandboxes.list_pools, options)


@router.get("/{cluster}/quotas", response_model=Page[items.QuotaItem], responses=_OF_A_CLUSTER)
async def list_quotas(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """The quotas by namespace, with what each team uses and borrows, and how many of its pods wait."""
    return await _page(request, cluster, "quotas", quotas.list_quotas, options)


@router.get("/{cluster}/pending", response_model=Page[items.PendingItem], responses=_OF_A_CLUSTER)
async def list_pending(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """What waits, and why: the pods without a node, then the sandboxes without an eligible pool."""
    return await _page(request, cluster, "pending", pods.list_pending, options)


@router.get("/{cluster}/nodes", response_model=Page[items.NodeItem], responses=_OF_A_CLUSTER)
async def list_nodes(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """The nodes by name, with their totals: CPU in millicores, memory in bytes, the rest as counts."""
    return await _page(request, cluster, "nodes", nodes.list_nodes, options)


@router.get("/{cluster}/moves", response_model=Page[items.MoveItem], responses=_OF_A_CLUSTER)
async def list_moves(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """Every move that was advised or begun, oldest first, each in its latest phase."""
    return await _page(request, cluster, "moves", moves.list_moves, options)


@router.get("/{cluster}/evictions", response_model=Page[items.EvictionItem], responses=_OF_A_CLUSTER)
async def list_evictions(request: Request, cluster: ClusterName, options: Filtered) -> Response:
    """Every eviction that was asked for and not cancelled, oldest first."""
    return await _page(request, cluster, "evictions", moves.list_evictions, options)


@router.get(
    "/{cluster}/events",
    response_model=Page[items.EventItem],
    responses=_OF_A_CLUSTER | {200: {"content": {_STREAM: {"schema": {"type": "string"}}}}},
)
async def list_events(
    request: Request, cluster: ClusterName, options: Annotated[EventListOptions, Query()]
) -> Response:
    """Every change to an object, oldest first. With `Accept: text/event-stream` they are followed live."""
    if not options.follow and _STREAM not in request.headers.get("accept", "").lower():
        for name in ("start_after", "marks"):
            if getattr(options, name):
                raise invalid("query", name, "is for a stream, so it needs `follow=true`")
        return await _page(request, cluster, "events", events.list_events, options, grows=True)
    walk = _walk(request, cluster, "events", options)
    if walk.at is not None:
        raise invalid("query", "at", "a stream has no end; to begin in the past, use `since`")
    after = walk.cursor.key if walk.cursor else None
    return await live.follow_events(request, cluster, walk.filters, after, options.marks)


@router.get("/{cluster}/requests", response_model=Page[items.RequestItem], responses=_OF_A_CLUSTER)
async def list_requests(
    request: Request, cluster: ClusterName, options: Annotated[RequestListOptions, Query()]
) -> Response:
    """The requests, oldest first, without their results."""
    check_names(cluster, options.idempotency_key)
    read = partial(history.list_requests, idempotency_key=options.idempotency_key)
    return await _page(request, cluster, "requests", read, options, grows=True)


def _walk(request: Request, cluster: str, name: str, options: ListOptions) -> Walk:
    check_names(cluster, None)
    refuse_repeats(request)
    return resume(f"{cluster}/{name}", options, datetime.now(UTC))


async def _page(
    request: Request, cluster: str, name: str, read: Reader, options: ListOptions, grows: bool = False
) -> Response:
    """A list that only `grows` is stable as it is, so its later pages may show what has been added."""
    context, walk = context_of(request), _walk(request, cluster, name, options)
    cursor = walk.cursor
    pinned = cursor.revision if cursor and (cursor.at is not None or not grows) else walk.at

    def read_page() -> Response:
        with context.runtime.database.read() as connection:
            keep_to_indexes(connection)
            view = open_view(connection, cluster, pinned, walk.filters)
            found = read(view, cursor.key if cursor else Key(), options.limit)
        return reply(Page(items=found.items, next=walk.next(view.revision, found.last)))

    try:
        return await context.lists.run(read_page)
    except NotReached as error:
        raise invalid("query", "after" if cursor else "at", str(error)) from None

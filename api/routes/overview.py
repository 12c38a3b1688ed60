"""Summaries of a cluster's present, made for the web page."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from api.context import context_of
from api.parameters import ClusterName, Options
from api.replies import refusals, reply
from ledger.audit.moves import latest_moves
from ledger.audit.overview.nodes import read_node_map, read_plans
from ledger.audit.overview.pools import read_pool_pods
from ledger.audit.overview.search import find_names
from ledger.audit.overview.waiting import read_waiting
from ledger.audit.paging import View, open_view
from models.overview import LatestMoves, Matches, NodeMap, Plans, PoolPods, WaitingGroups
from tasks.intake import check_names

router = APIRouter(
    prefix="/v1/clusters/{cluster}/overview", tags=["Overview"], responses=refusals(404, 422, 503)
)


class PlanOptions(Options):
    offset: int = Field(0, ge=0, le=10**9, description="How many of the newest packings to pass over.")
    limit: int = Field(20, ge=1, le=100, description="The most packings.")


class SearchOptions(Options):
    prefix: str = Field(
        "", max_length=600, pattern=r"^[^\x00]*$", description="How the name, or `namespace/name`, begins."
    )
    limit: int = Field(20, ge=1, le=100, description="The most matches of each kind.")


class PoolOptions(Options):
    name: str = Field(max_length=600, pattern=r"^[^\x00]*$", description="The pool, as `namespace/name`.")


@router.get("/nodes", response_model=NodeMap)
async def node_map(request: Request, cluster: ClusterName, _: Annotated[Options, Query()]) -> Response:
    """How full every node is, in one reply."""
    return await _summary(request, cluster, read_node_map)


@router.get("/packings", response_model=Plans)
async def drawn_packings(
    request: Request, cluster: ClusterName, options: Annotated[PlanOptions, Query()]
) -> Response:
    """The packings under their plans, newest first, with the sizes of the pods on their nodes."""
    return await _summary(request, cluster, lambda view: read_plans(view, options.offset, options.limit))


@router.get("/waiting", response_model=WaitingGroups)
async def waiting_groups(request: Request, cluster: ClusterName, _: Annotated[Options, Query()]) -> Response:
    """The pods without a node and the sandboxes that lack pods, grouped by reason."""
    return await _summary(request, cluster, read_waiting)


@router.get("/pool", response_model=PoolPods)
async def pool_pods(
    request: Request, cluster: ClusterName, options: Annotated[PoolOptions, Query()]
) -> Response:
    """A pool's pods by what they are doing, and the sandbox that holds each."""
    return await _summary(request, cluster, lambda view: read_pool_pods(view, options.name))


@router.get("/moves", response_model=LatestMoves)
async def recent_moves(request: Request, cluster: ClusterName, _: Annotated[Options, Query()]) -> Response:
    """The moves that are under way or advised, and the last few that ended."""
    return await _summary(request, cluster, latest_moves)


@router.get("/search", response_model=Matches)
async def search_names(
    request: Request, cluster: ClusterName, options: Annotated[SearchOptions, Query()]
) -> Response:
    """The nodes, sandboxes and pods whose names begin with `prefix`, deleted ones too."""
    return await _summary(request, cluster, lambda view: find_names(view, options.prefix, options.limit))


async def _summary(request: Request, cluster: str, read: Callable[[View], object]) -> Response:
    check_names(cluster, None)
    context = context_of(request)

    def answer() -> Response:
        with context.runtime.database.read() as connection:
            return reply(read(open_view(connection, cluster)))

    return await context.lists.run(answer)

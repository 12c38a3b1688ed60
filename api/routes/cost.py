"""What a cluster, or all of them, cost over a period."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from sqlalchemy import Connection, select

from api.access import visible_clusters
from api.context import context_of
from api.parameters import ClusterName, FilterOptions, refuse_repeats
from api.replies import invalid, refusals, reply
from ledger.audit.cost.groups import GROUPINGS, parse_groupings
from ledger.audit.cost.spend import sum_spend
from ledger.audit.paging import open_view
from ledger.store.history import read_head
from models.spend import Spend
from models.tables import clusters
from scheduler.packing.prices import quote
from tasks.intake import check_names

router = APIRouter(prefix="/v1", tags=["Cost"], responses=refusals(404, 410, 422, 503))


class CostOptions(FilterOptions):
    # Together they must fit the 64 KiB of an address that the server reads, however they are escaped.
    by: list[Annotated[str, Field(max_length=1600, json_schema_extra={"pattern": "^[ -~]*$"})]] = Field(
        [],
        max_length=12,
        description=f"Group by {GROUPINGS}. For several, repeat it or put commas between. "
        "The default is node_pool for one cluster, and cluster for all.",
        examples=[["day,label:team"]],
    )


@router.get("/clusters/{cluster}/cost", response_model=Spend)
async def read_cost(
    request: Request, cluster: ClusterName, options: Annotated[CostOptions, Query()]
) -> Response:
    """Spend from `since`, or the start of history, to `until` or now. The lines add up to the total."""
    check_names(cluster, None)
    return await _spend(request, options, "node_pool", lambda _: [cluster])


@router.get("/cost", response_model=Spend)
async def read_total_cost(request: Request, options: Annotated[CostOptions, Query()]) -> Response:
    """The same in one total, for all the clusters that the caller may see."""
    visible = visible_clusters(request)

    def names(connection: Connection) -> list[str]:
        found = connection.scalars(select(clusters.c.name).order_by(clusters.c.name))
        return [name for name in found if visible is None or name in visible]

    return await _spend(request, options, "cluster", names)


async def _spend(
    request: Request, options: CostOptions, usual: str, find: Callable[[Connection], list[str]]
) -> Response:
    refuse_repeats(request, but="by")
    try:
        by = parse_groupings(",".join(filter(str.strip, options.by)) or usual)
    except ValueError as error:
        raise invalid("query", "by", str(error)) from None
    context = context_of(request)

    def read() -> Response:
        with context.runtime.database.read() as connection:
            names = find(connection)
            # Batches are timed by the database's clock, so the present is too.
            head = read_head(connection, names[0]) if names else None
            now = head.now if head else datetime.now(UTC)
            filters = options.filters(now)
            if filters.since and filters.since > now:
                raise invalid("query", "since", "is in the future, and nothing has been spent then")
            if filters.since and filters.since == filters.until:
                raise invalid("query", "until", "equals `since`. For one whole day, give the day after")
            views = [open_view(connection, name, filters=filters) for name in names]
            return reply(sum_spend(views, by, now, quote))

    return await context.lists.run(read)

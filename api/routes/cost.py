"""What a cluster cost over a period."""

import re
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from api.context import context_of
from api.parameters import ClusterName, FilterOptions, refuse_repeats
from api.replies import invalid, refusals, reply
from ledger.audit.cost.spend import sum_spend
from ledger.audit.paging import open_view
from ledger.store.history import read_head
from models.spend import Spend
from scheduler.disruption.repack.prices import quote
from tasks.intake import check_names

router = APIRouter(prefix="/v1/clusters", tags=["Cost"], responses=refusals(404, 410, 422, 503))

_GROUPINGS = "node_pool, instance_type, namespace or label:KEY"
_BY_NAME = {"nodepool": "node_pool", "instancetype": "instance_type", "namespace": "namespace"}
_BY_LABEL = re.compile(r"label\s*[:=]\s*([A-Za-z0-9][\w./-]*)", re.ASCII | re.IGNORECASE)


class CostOptions(FilterOptions):
    by: str = Field(
        "node_pool", max_length=400, description=f"Group by {_GROUPINGS}.", examples=["label:team"]
    )


@router.get("/{cluster}/cost", response_model=Spend)
async def read_cost(
    request: Request, cluster: ClusterName, options: Annotated[CostOptions, Query()]
) -> Response:
    """Spend from `since`, or the start of history, to `until` or now. The lines add up to the total."""
    check_names(cluster, None)
    refuse_repeats(request)
    by, context = _grouping(options.by), context_of(request)

    def read() -> Response:
        with context.runtime.database.read() as connection:
            # Batches are timed by the database's clock, so the present is too.
            head = read_head(connection, cluster)
            now = head.now if head else datetime.now(UTC)
            filters = options.filters(now)
            if filters.since and filters.since > now:
                raise invalid("query", "since", "is in the future, and nothing has been spent then")
            if filters.since and filters.since == filters.until:
                raise invalid("query", "until", "equals `since`. For one whole day, give the day after")
            return reply(sum_spend(open_view(connection, cluster, filters=filters), by, now, quote))

    return await context.lists.run(read)


def _grouping(text: str) -> str:
    if label := _BY_LABEL.fullmatch(text.strip()):
        return f"label:{label[1]}"
    if name := _BY_NAME.get(re.sub(r"[\s_-]", "", text).lower() or "nodepool"):
        return name
    raise invalid("query", "by", f"expected {_GROUPINGS}")

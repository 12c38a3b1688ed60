"""Why a pod, node or sandbox is as it is."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from api.context import context_of
from api.parameters import AtOptions, ClusterName, refuse_repeats
from api.replies import invalid, refusals, reply
from ledger.audit.paging import NotReached, open_view
from ledger.integrity.recorded import long_read
from models.explanations import AnyExplanation, Kind
from tasks.explain import explain
from tasks.intake import check_names

router = APIRouter(prefix="/v1/clusters", tags=["Explanations"], responses=refusals(404, 410, 422, 503))


class ExplainOptions(AtOptions):
    name: str = Field(
        max_length=1000,
        description="A node's name, or a pod's or sandbox's namespace/name. A bare one is in default.",
        examples=["default/web-0"],
    )


@router.get("/{cluster}/explain/{kind}", response_model=AnyExplanation)
async def get_explanation(
    request: Request,
    cluster: ClusterName,
    kind: Annotated[Kind, Path(description="What to explain.")],
    options: Annotated[ExplainOptions, Query()],
) -> Response:
    """The decision about an object, as things stood when it was made. The object may since have gone."""
    check_names(cluster, None)
    refuse_repeats(request)
    name, at, context = options.name.strip(), options.moment(datetime.now(UTC)), context_of(request)
    if not name or "\0" in name:
        raise invalid("query", "name", "must not be blank or contain a NUL character")

    def work() -> Response:
        with long_read(context.runtime.database) as connection:
            return reply(explain(open_view(connection, cluster, at), kind, name, context.runtime.config))

    try:
        return await context.explanations.run(work)
    except NotReached as error:
        raise invalid("query", "at", str(error)) from None

"""How the service is doing. It is all read from SQL, so every API process gives the same figures."""

from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from api.access import visible_clusters
from api.context import context_of
from api.replies import refusals, reply
from ledger.audit.status import read_status
from ledger.queue.heartbeats import write_fault
from models.items import ServiceStatus
from worker.metrics import exposition

router = APIRouter(tags=["Monitoring"])

# Not PlainTextResponse, which would describe the JSON refusals as text too.
_PLAIN_TEXT: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/plain": {"schema": {"type": "string"}}}}
}


@router.get("/v1/status", response_model=ServiceStatus, responses=refusals(503))
async def service_status(request: Request) -> Response:
    """Live workers, and the backlog, outcomes and cost of the clusters that the caller may see."""
    return reply(await _status(request))


@router.get("/metrics", response_class=Response, responses=_PLAIN_TEXT | refusals(503))
async def metrics(request: Request) -> Response:
    """The figures of `/v1/status`, for Prometheus."""
    status = await _status(request)
    text = await context_of(request).lists.run(lambda: exposition(status))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _status(request: Request) -> ServiceStatus:
    context, visible = context_of(request), visible_clusters(request)

    def read() -> ServiceStatus:
        with context.runtime.database.read() as connection:
            status = read_status(connection, visible)
        if fault := write_fault(context.runtime.database):
            status["notice"] = fault
        return status

    return await context.lists.run(read)

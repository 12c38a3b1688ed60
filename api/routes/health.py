"""Probes for whatever runs the server."""

from fastapi import APIRouter, HTTPException, Request

from api.context import context_of
from api.replies import RETRY_AFTER, refusals
from ledger.db.schema import is_current

router = APIRouter(tags=["Health"])


@router.get("/healthz")
async def liveness() -> dict[str, str]:
    """The process answers. Nothing else is checked."""
    return {"status": "ok"}


@router.get("/readyz", responses=refusals(503))
async def readiness(request: Request) -> dict[str, str]:
    """The database answers and is migrated. Redis is not checked: requests are accepted without it."""
    context = context_of(request)
    if not await context.quick.run(lambda: is_current(context.runtime.database)):
        raise HTTPException(503, "The database is not migrated. Run `podstow migrate`.", RETRY_AFTER)
    return {"status": "ok"}

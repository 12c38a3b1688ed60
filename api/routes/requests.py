"""Sending a request, and asking what became of it."""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Annotated, Any, cast

from fastapi import APIRouter, HTTPException, Query, Request, Response

from api.access import claimant_of, submitter_of
from api.bodies import parse_body, receive_body
from api.claims import as_claims
from api.context import Lane, context_of
from api.openapi import REQUEST_BODY
from api.parameters import ClusterName, IdempotencyKey, RequestId, RequestWaitOptions, SubmitOptions
from api.replies import invalid, refusals, reply
from api.waiting import await_answer, explained, follow, listening, read_answer, slot_to_wait
from ledger.audit.paging import NotFound, open_view
from ledger.db.database import UNAVAILABLE
from ledger.queue.requests import KeyReused
from models.batches import Changes
from models.items import DryRunReply, Receipt, RequestReply, Status
from scheduler.framework.cycle import Forbidden
from tasks import intake
from tasks.runtime import Runtime

log = logging.getLogger("podstow.api")
router = APIRouter(tags=["Requests"])

_SMALL_BODY_BYTES = 64 * 1024
_OUTCOMES: dict[int | str, dict[str, Any]] = {
    200: {"model": RequestReply | DryRunReply, "description": "It finished within `wait`, or was a dry run."},
    202: {
        "model": Receipt,
        "description": "It is stored and cannot be lost. `Location` is where to ask next.",
    },
}


@router.post(
    "/v1/clusters/{cluster}/requests",
    status_code=202,
    responses=_OUTCOMES | refusals(413, 422, 429, 503),
    openapi_extra={"requestBody": REQUEST_BODY},
)
async def submit_request(
    request: Request,
    cluster: ClusterName,
    options: Annotated[SubmitOptions, Query()],
    key: IdempotencyKey = None,
) -> Response:
    """Apply and delete objects. One invalid object refuses the whole request.

    A cluster exists from its first request.
    """
    intake.check_names(cluster, key)
    context, claimant = context_of(request), claimant_of(request)
    if claimant and options.dry_run:
        raise HTTPException(403, f"The token {claimant.name} may not ask for a dry run.")
    if claimant and key is not None:
        key = f"token:{claimant.name}/{key}"  # so that it can neither find nor use up another's key
    body = await receive_body(request, context.runtime.limits)

    def changes() -> Changes:
        content_type = request.headers.get("content-type", "")
        read = parse_body(body, content_type, context.runtime.config, context.runtime.limits)
        return as_claims(read, claimant) if claimant else read

    lane = context.quick if len(body) <= _SMALL_BODY_BYTES else context.heavy
    return await _submit(request, cluster, options, key, changes, lane)


@router.get(
    "/v1/requests/{id}",
    response_model=RequestReply,
    response_description="The request as it now stands.",
    responses=refusals(404, 422, 429, 503),
)
async def get_request(
    request: Request, id: RequestId, options: Annotated[RequestWaitOptions, Query()]
) -> Response:
    """One request, with its result.

    `done` means that every object in it has an outcome, which may be to wait, with the reason.

    A request that the cluster's state forbids is `failed`, says why in `error`, and has applied nothing.
    """
    if options.wait:
        with slot_to_wait(request, options.wait):
            return (await follow(request, id, options.wait, options.until)).response()
    context = context_of(request)
    return (await explained(context, await read_answer(request, id))).response()


@router.delete("/v1/clusters/{cluster}", status_code=202, responses=_OUTCOMES | refusals(404, 422, 429, 503))
async def clear_cluster(
    request: Request,
    cluster: ClusterName,
    options: Annotated[SubmitOptions, Query()],
    key: IdempotencyKey = None,
) -> Response:
    """Remove all of a cluster's objects, by a request like any other. Its history stays."""
    intake.check_names(cluster, key)
    context = context_of(request)

    def changes() -> Changes:
        with context.runtime.database.read_each() as connection:
            open_view(connection, cluster)  # so that a misspelt name is a 404, not a new cluster
        return Changes(clear=True)

    return await _submit(request, cluster, options, key, changes, context.quick)


async def _submit(
    request: Request,
    cluster: str,
    options: SubmitOptions,
    key: str | None,
    changes: Callable[[], Changes],
    lane: Lane,
) -> Response:
    context = context_of(request)
    runtime, submitter = context.runtime, submitter_of(request)
    if options.dry_run:
        return await context.heavy.run(lambda: _dry_run(runtime, cluster, changes()))

    # With the id chosen here we listen before the commit, and need not read until a worker has answered.
    new_id = intake.new_request_id()
    with (
        slot_to_wait(request, options.wait),
        listening(context, new_id) if options.wait else nullcontext() as alarm,
    ):
        receipt = await lane.run(lambda: _accept(runtime, cluster, changes(), key, new_id, submitter))
        if alarm is not None:
            # It is stored by now, so a 503 would wrongly invite the client to send it again.
            # During a failover, a read may reach a server that does not have it.
            with suppress(*UNAVAILABLE, NotFound):
                if receipt["id"] == new_id:
                    answer = await await_answer(request, new_id, alarm, options.wait, options.until)
                else:
                    answer = await follow(request, receipt["id"], options.wait, options.until)
                if answer.ends(options.until):
                    return answer.response()
                receipt["status"] = answer.item["status"]
                if answer.notice:
                    receipt["notice"] = answer.notice
    return reply(receipt, 202, {"Location": f"/v1/requests/{receipt['id']}"})


def _accept(
    runtime: Runtime, cluster: str, changes: Changes, key: str | None, request_id: str, submitter: str
) -> Receipt:
    digest = intake.body_digest(changes)
    try:
        accepted = intake.accept(
            runtime,
            cluster,
            changes,
            body_digest=digest,
            idempotency_key=key,
            request_id=request_id,
            submitter=submitter,
        )
    except KeyReused:
        raise invalid(
            "header", "Idempotency-Key", "this key was already used with a different body"
        ) from None
    log.info("Accepted a request", extra={"cluster": cluster, "requests": [accepted.id]})
    return Receipt(id=accepted.id, status=cast(Status, accepted.status))


def _dry_run(runtime: Runtime, cluster: str, changes: Changes) -> Response:
    try:
        result = intake.dry_run(runtime, cluster, changes)
    except Forbidden as error:
        return reply(DryRunReply(id=None, status="failed", result=None, error=str(error)))
    return reply(DryRunReply(id=None, status="done", result=result, error=None))

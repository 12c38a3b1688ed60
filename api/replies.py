"""JSON replies, and the one shape that every error takes."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ledger.audit.narrowing import Meaningless
from ledger.audit.paging import NotFound, Pruned
from ledger.db.database import UNAVAILABLE
from ledger.db.outages import storage_fault
from ledger.formats import TooNew
from ledger.queue.requests import BacklogFull
from models.errors import InputError, Problem, printable
from models.items import Refusal

logger = logging.getLogger(__name__)

RETRY_AFTER = {"Retry-After": "2"}
_MEANINGS = {
    404: "There is no such cluster, request, sandbox or pool.",
    410: "That part of the history has been pruned.",
    413: "The body is over the size limit.",
    422: "The input is invalid, and nothing was stored. `problems` names each fault and its place.",
    429: "Too many requests are queued or calls are open. Nothing was stored: try after `Retry-After`.",
    503: "The database cannot be used now. Try again after `Retry-After` seconds.",
}


def reply(body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), status, headers, media_type="application/json")


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's errors, for the OpenAPI document."""
    return {status: {"model": Refusal, "description": _MEANINGS[status]} for status in statuses}


def invalid(source: str, field: str, message: str) -> InputError:
    return InputError([Problem(source=source, field=field, message=message)])


def handle_errors(app: FastAPI) -> None:
    app.exception_handler(InputError)(_bad_input)
    app.exception_handler(RequestValidationError)(_bad_parameters)
    app.exception_handler(Meaningless)(_meaningless)
    app.exception_handler(NotFound)(_not_found)
    app.exception_handler(Pruned)(_pruned)
    app.exception_handler(BacklogFull)(_backlog_full)
    app.exception_handler(TooNew)(_too_new)
    app.exception_handler(HTTPException)(http_error)
    app.exception_handler(ClientDisconnect)(_cut_short)
    for error in UNAVAILABLE:
        app.exception_handler(error)(unavailable)
    app.exception_handler(Exception)(_fault)


async def _bad_input(_request: Request, error: InputError) -> Response:
    problems = [{part: printable(text) for part, text in asdict(each).items()} for each in error.problems]
    return reply({"detail": str(error), "problems": problems}, 422)


async def _bad_parameters(request: Request, error: RequestValidationError) -> Response:
    problems = [
        Problem(
            source=each["loc"][0],
            field=".".join(map(str, each["loc"][1:])),
            message="this route has no such parameter"
            if each["type"] == "extra_forbidden"
            else each["msg"].removeprefix("Value error, "),
        )
        for each in error.errors()
    ]
    return await _bad_input(request, InputError(problems))


async def _meaningless(request: Request, error: Meaningless) -> Response:
    return await _bad_input(request, invalid("query", error.field, str(error)))


async def _not_found(_request: Request, error: NotFound) -> Response:
    return reply(Refusal(detail=str(error)), 404)


async def _pruned(_request: Request, error: Pruned) -> Response:
    return reply(Refusal(detail=str(error)), 410)


async def _backlog_full(_request: Request, error: BacklogFull) -> Response:
    return reply(Refusal(detail=str(error)), 429, RETRY_AFTER)


async def _too_new(_request: Request, error: TooNew) -> Response:
    return reply(Refusal(detail=f"{error} Try again once it is upgraded."), 503, RETRY_AFTER)


async def http_error(_request: Request, error: HTTPException) -> Response:
    return reply(Refusal(detail=error.detail), error.status_code, error.headers)


async def _cut_short(_request: Request, _error: ClientDisconnect) -> Response:
    return reply(Refusal(detail="The connection closed before the body ended."), 400)


async def unavailable(_request: Request, error: Exception) -> Response:
    # The cause names hosts and users, so it is for the operator alone.
    logger.warning("The database is unavailable: %s", getattr(error, "orig", error))
    fault = storage_fault(error) or "The database is unavailable."
    return reply(Refusal(detail=f"{fault} Try again shortly."), 503, RETRY_AFTER)


async def _fault(_request: Request, _error: Exception) -> Response:
    return reply(Refusal(detail="Podstow failed to answer. The server's log has the cause."), 500)

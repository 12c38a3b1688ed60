"""A request's body: received within the size limit, then read as manifests."""

import io

from fastapi import HTTPException, Request

from models.batches import Changes
from models.errors import InputError, Problem
from models.manifests import Limits, Source, read_changes
from scheduler.config import Config

_LOST_LINE_ENDS = Problem(
    source="request", message="the body has no line ends; if curl -d removed them, use --data-binary"
)


async def receive_body(request: Request, limits: Limits) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)), limits)
    body = io.BytesIO()  # hands its buffer over, where joining chunks would hold the body twice
    async for chunk in request.stream():
        _check_size(body.tell() + len(chunk), limits)
        body.write(chunk)
    return body.getvalue()


def _check_size(size_bytes: int, limits: Limits) -> None:
    if size_bytes > limits.size_bytes:
        detail = (
            f"The body is over the limit of {limits.size_bytes // 2**20:,} MiB. "
            "Send it as several requests, or raise the service's PODSTOW_MAX_BODY_MIB."
        )
        raise HTTPException(413, detail, headers={"Connection": "close"})


def parse_body(body: bytes, content_type: str, config: Config, limits: Limits) -> Changes:
    """YAML and JSON are told apart by the text, so the type matters only for a catalog."""
    media_type = content_type.partition(";")[0].strip().lower()
    looks_flattened = (
        media_type == "application/x-www-form-urlencoded"
        and b"\n" not in body
        and body.lstrip()[:1] not in (b"{", b"[", b"")
    )
    source = Source("request", body, catalog=media_type == "text/csv")
    try:
        changes = read_changes([source], profiles=config.profiles, limits=limits, kinds=config.workload_kinds)
    except InputError as error:
        if looks_flattened:
            raise InputError([*error.problems, _LOST_LINE_ENDS]) from None
        raise
    # A file that begins with a comment is, on one line, nothing but that comment.
    if looks_flattened and not (changes.apply or changes.delete):
        raise InputError([_LOST_LINE_ENDS])
    return changes

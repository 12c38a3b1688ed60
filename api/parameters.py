"""The parameters that routes take."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Annotated, Literal, TypeVar

from fastapi import Header, Path, Request
from pydantic import AfterValidator, BaseModel, Field

from api.replies import invalid
from ledger.audit.filters import Filters
from ledger.store.rows import KINDS
from models.moments import parse_at, parse_moment
from models.selector_text import parse_selector

T = TypeVar("T")

MAX_WAIT_SECONDS = 3600
MAX_PAGE_ITEMS = 1000
MAX_PAGE_OBJECTS = 10_000

ClusterName = Annotated[str, Path(description="The cluster's name.", examples=["default"])]
RequestId = Annotated[str, Path(max_length=200, pattern=r"^[!-~]+$", description="The request's id.")]
IdempotencyKey = Annotated[
    str | None,
    # Headers arrive as Latin-1, but the key must equal the same key in a query or from the queue.
    AfterValidator(lambda key: key and key.encode("latin-1").decode()),
    Header(
        alias="Idempotency-Key",
        description="Sent to the cluster again, it returns the first request, or 422 if the body differs.",
    ),
]

_QUALIFIED = "as namespace/name. A bare name is in `namespace`, or else in default."
_TIMES = "an RFC 3339 time, a date (midnight UTC) or an age such as 2h"


def _tidy(text: str | None) -> str | None:
    # PostgreSQL's text cannot hold one, so no name does.
    if text and "\0" in text:
        raise ValueError("must not contain a NUL character")
    return (text or "").strip() or None


_Text = Annotated[str | None, Field(max_length=1000), AfterValidator(_tidy)]


class Options(BaseModel, extra="forbid"):
    """Unknown parameters are refused: a misspelt `dry_run` must not change the cluster."""


class WaitOptions(Options):
    wait: float = Field(
        0,
        ge=0,
        le=MAX_WAIT_SECONDS,
        allow_inf_nan=False,
        description="Seconds to wait for the request to finish.",
    )


class RequestWaitOptions(WaitOptions):
    until: Literal["finished", "applied"] = Field(
        "finished", description="With `applied`, the wait ends without the packer's answer."
    )


class SubmitOptions(RequestWaitOptions):
    dry_run: bool = Field(False, description="Answer with what would happen, and store nothing.")


class PageOptions(Options):
    after: str | None = Field(None, max_length=2000, description="The `next` of the page before.")
    limit: int = Field(100, ge=1, le=MAX_PAGE_ITEMS, description="The most items on the page.")


class FilterOptions(Options):
    """docs/api.md says what each means. A blank one is not set."""

    namespace: _Text = Field(None, description="Only what is in this namespace, or holds a pod that is.")
    selector: str | None = Field(
        None, max_length=4000, description="A label selector, as for kubectl.", examples=["app=web,!canary"]
    )
    pod: _Text = Field(None, description=f"A pod, {_QUALIFIED}")
    node: _Text = Field(None, description="A node's name.")
    pool: _Text = Field(None, description=f"A sandbox pool, {_QUALIFIED}")
    sandbox: _Text = Field(None, description=f"A sandbox, {_QUALIFIED}")
    instance_type: _Text = Field(None, description="An instance type's name.")
    request: _Text = Field(None, description="A request's id.")
    submitter: _Text = Field(None, description="Who sent the request: a token's name, loopback or queue.")
    since: _Text = Field(None, description=f"From this time on: {_TIMES}.", examples=["2h"])
    until: _Text = Field(None, description=f"Before this time: {_TIMES}.", examples=["now"])

    def filters(self, now: datetime) -> Filters:
        """Ages count back from `now`. Raises InputError."""
        since = _parsed("since", self.since, partial(parse_moment, now=now))
        until = _parsed("until", self.until, partial(parse_moment, now=now))
        if since and until and since > until:
            raise invalid("query", "since", "is later than `until`, so nothing could match")
        if self.namespace and "/" in self.namespace:
            raise invalid("query", "namespace", 'a namespace has no "/" in its name')
        return Filters(
            namespace=self.namespace,
            selector=_parsed("selector", self.selector, parse_selector),
            pod=self._qualified(self.pod),
            node=self.node,
            pool=self._qualified(self.pool),
            sandbox=self._qualified(self.sandbox),
            instance_type=self.instance_type,
            request=self.request,
            submitter=_submitter(self.submitter),
            since=since,
            until=until,
        )

    def _qualified(self, name: str | None) -> str | None:
        return name if name is None or "/" in name else f"{self.namespace or 'default'}/{name}"


class AtOptions(Options):
    at: _Text = Field(None, description=f"Show the past: a revision, {_TIMES}.", examples=["1", "2h"])

    def moment(self, now: datetime) -> int | datetime | None:
        """Raises InputError."""
        return _parsed("at", self.at, partial(parse_at, now=now))


class ListOptions(AtOptions, FilterOptions, PageOptions):
    pass


class EventListOptions(ListOptions):
    follow: bool = Field(False, description="Stream the events, and then new ones, as server-sent events.")
    start_after: _Text = Field(
        None, description="Where a stream begins: after an event's id such as 12-3, a revision, or now."
    )
    marks: bool = Field(False, description="Send a ping whenever a stream has caught up with the ledger.")
    type: _Text = Field(
        None, description="Only events of these types.", examples=["node.planned,node.released"]
    )

    def filters(self, now: datetime) -> Filters:
        return replace(super().filters(now), event_types=_parsed("type", self.type, _event_types) or ())


def _kind(text: str | None) -> str | None:
    kind = next((each for each in KINDS if each.lower() == (text or "").lower()), None)
    if text and not kind:
        raise ValueError(f"must be one of {', '.join(sorted(KINDS))}")
    return kind


class ObjectListOptions(AtOptions, PageOptions):
    limit: int = Field(100, ge=1, le=MAX_PAGE_OBJECTS, description="The most items on the page.")
    kind: Annotated[_Text, AfterValidator(_kind)] = Field(None, description="Only this kind, such as Pod.")
    name: _Text = Field(None, description="Only this name, as namespace/name where there is a namespace.")
    templates: bool = Field(False, description="Show pod templates too. It needs write access.")


class RequestListOptions(ListOptions):
    idempotency_key: str | None = Field(None, description="Find the request that was sent with this key.")


def _submitter(name: str | None) -> str | None:
    return name if name is None or name in ("loopback", "queue") or ":" in name else f"token:{name}"


def _event_types(text: str) -> tuple[str, ...]:
    types = sorted({each.strip() for each in text.lower().split(",")})
    for each in types:
        if not re.fullmatch(r"[a-z]+\.[a-z_]+", each):
            raise ValueError(f"{each!r} is not a type of event, such as pod.placed or node.planned")
    return tuple(types)


def _parsed(field: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(text) if text and text.strip() else None
    except ValueError as error:
        raise invalid("query", field, str(error)) from None


def refuse_repeats(request: Request, but: str = "") -> None:
    """Of `?node=a&node=b` only the last would count."""
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if count > 1 and name != but:
            raise invalid("query", name, "may be given only once")

"""Every call of the API. `Client` runs these same coroutines without an event loop."""

import json
import math
import os
import time
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast
from urllib.parse import quote

from podstow.client import explanations, replies, spend
from podstow.client.connection import Connection, header_value, poll_seconds
from podstow.client.errors import Refused, RequestFailed, Unavailable, WaitTimeout
from podstow.client.events import AsyncEventStream
from podstow.client.filters import EventTypes, Filters, Moment, as_query
from podstow.client.sandbox import AsyncSandbox, Duration, Holding

DEFAULT_URL = "http://127.0.0.1:8000"
PAGE_SIZE = 1000
NOTICE_SECONDS = 2.0

# YAML or JSON text, a file of it or a CSV catalog, one manifest or envelope, or several manifests.
Manifests = str | bytes | Path | Mapping[str, Any] | Iterable[Mapping[str, Any]]


class AsyncClient:
    """One cluster of a Podstow service, for asyncio. The tasks of one event loop may share it."""

    def __init__(
        self,
        url: str | None = None,
        *,
        cluster: str = "default",
        token: str | None = None,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        self._cluster_path = f"/v1/clusters/{_segment('cluster name', cluster)}"
        self._connection = self._connection_type()(
            url or os.environ.get("PODSTOW_URL", "").strip() or DEFAULT_URL,
            (os.environ.get("PODSTOW_TOKEN", "") if token is None else token).strip(),
            timeout,
            max(retries, 0),
        )

    def _connection_type(self) -> type[Connection]:
        from podstow.client.event_loop import LoopConnection  # the command line does without asyncio

        return LoopConnection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def ready(self) -> bool:
        """Whether the service can take requests now."""
        try:
            await self._connection.call("GET", "/readyz", retry=False)
        except Unavailable:
            return False
        return True

    async def submit(self, manifests: Manifests, *, idempotency_key: str | None = None) -> replies.Receipt:
        """Store a request. Every attempt carries one key, so a retry cannot store it twice."""
        reply = await self._post(manifests, {}, idempotency_key)
        return {"id": reply["id"], "status": reply["status"]}

    async def apply(
        self, manifests: Manifests, *, idempotency_key: str | None = None, timeout: float | None = None
    ) -> replies.Result:
        """Submit, and wait for the result. A quick request takes one round trip."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        reply = await self._post(manifests, {}, idempotency_key, wait=poll_seconds(deadline))
        if "result" in reply:
            return _result(reply)
        return await self.wait(reply["id"], timeout=deadline - time.monotonic())

    def sandbox(
        self,
        pool: str | None = None,
        *,
        replicas: int = 1,
        template: Mapping[str, Any] | None = None,
        ttl: Duration | None = None,
        timeout: float | None = 60,
        name: str | None = None,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        fail_fast: bool = False,
    ) -> AbstractAsyncContextManager[AsyncSandbox]:
        """Claim a sandbox, wait until it is whole, and release it however the `with` block ends.

        With `fail_fast`, a pool that is missing or full raises RequestFailed at once.
        """
        if pool and "/" in pool and namespace == "default":
            namespace = pool.partition("/")[0]  # as tokens, lists and errors write a pool's name
        sandbox = AsyncSandbox(self, name, namespace, labels or {}, timeout, fail_fast)
        return Holding(self._connection, sandbox, lambda: sandbox._begin(pool, template, replicas, ttl))

    async def get_sandbox(
        self, name: str, *, namespace: str = "default", wait: float = 0, changed_after: int | None = None
    ) -> replies.SandboxItem:
        """A sandbox as it stands, after up to `wait` seconds for it to be whole.

        With `changed_after`, the wait is for its revision to pass that one.
        """
        path = self._object_path("sandboxes", namespace, name)
        query = {"wait": round(wait, 3) or None, "changed_after": changed_after}
        reply = await self._connection.call("GET", path, query=query, hold_seconds=wait)
        return cast(replies.SandboxItem, reply)

    async def get_pool(self, name: str, *, namespace: str = "default") -> replies.PoolItem:
        path = self._object_path("pools", namespace, name)
        return cast(replies.PoolItem, await self._connection.call("GET", path))

    async def dry_run(self, manifests: Manifests) -> replies.Result:
        """What the request would lead to. Nothing is stored."""
        return _result(await self._post(manifests, {"dry_run": "true"}, None))

    async def delete(
        self, kind: str, *names: str, namespace: str | None = None, idempotency_key: str | None = None
    ) -> replies.Receipt:
        """Submit a request that deletes these objects. A name may be "namespace/name"."""
        place = {"namespace": namespace} if namespace else {}
        references = [{"kind": kind, "name": name, **place} for name in names]
        return await self.submit({"delete": references}, idempotency_key=idempotency_key)

    async def delete_cluster(self) -> replies.Receipt:
        """Submit a request that removes all the cluster's objects. Its history stays."""
        reply = await self._connection.call("DELETE", self._cluster_path, headers=_key_header(None))
        return {"id": reply["id"], "status": reply["status"]}

    async def request(self, request_id: str, *, wait: float = 0) -> replies.RequestReply:
        """A request as it stands, after up to `wait` seconds for it to finish."""
        path = f"/v1/requests/{_segment('request id', request_id)}"
        reply = await self._connection.call(
            "GET", path, query={"wait": round(wait, 3) or None}, hold_seconds=wait
        )
        return cast(replies.RequestReply, reply)

    async def wait(
        self,
        request_id: str,
        *,
        timeout: float | None = None,
        on_notice: Callable[[str], object] | None = None,
    ) -> replies.Result:
        """The result of a request, once it is done. `on_notice` is told when no worker is alive for it."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        longest_poll = NOTICE_SECONDS if on_notice else math.inf
        told = None
        while True:
            reply = await self.request(request_id, wait=min(poll_seconds(deadline), longest_poll))
            if reply["status"] in ("done", "failed"):
                return _result(reply)
            notice = reply.get("notice", "")
            if time.monotonic() >= deadline:
                message = f"Request {request_id} is still {reply['status']}. {notice}"
                raise WaitTimeout(message.rstrip(), request_id)
            if on_notice and notice and notice != told:
                on_notice(notice)
            told = notice

    async def status(self) -> replies.ServiceStatus:
        """Live workers, and the backlog, outcomes and cost of every cluster that the token may see."""
        return cast(replies.ServiceStatus, await self._connection.call("GET", "/v1/status"))

    def placements(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.PlacementItem]:
        return self.items("placements", at=at, **filters)

    def packings(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.PackingItem]:
        return self.items("packings", at=at, **filters)

    def allocations(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.AllocationItem]:
        return self.items("allocations", at=at, **filters)

    def sandboxes(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.SandboxItem]:
        return self.items("sandboxes", at=at, **filters)

    def pools(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.PoolItem]:
        return self.items("pools", at=at, **filters)

    def quotas(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.QuotaItem]:
        return self.items("quotas", at=at, **filters)

    def pending(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.PendingItem]:
        return self.items("pending", at=at, **filters)

    def nodes(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.NodeItem]:
        return self.items("nodes", at=at, **filters)

    def moves(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.MoveItem]:
        return self.items("moves", at=at, **filters)

    def evictions(
        self, *, at: Moment | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.EvictionItem]:
        return self.items("evictions", at=at, **filters)

    def requests(
        self, *, at: Moment | None = None, idempotency_key: str | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.RequestItem]:
        return self.items("requests", at=at, idempotency_key=idempotency_key, **filters)

    def events(
        self, *, at: Moment | None = None, type: EventTypes | None = None, **filters: Unpack[Filters]
    ) -> AsyncIterator[replies.EventItem]:
        return self.items("events", at=at, type=type, **filters)

    def follow(
        self,
        *,
        start_after: str | int | None = None,
        type: EventTypes | None = None,
        patience: float | None = None,
        on_notice: Callable[[str], object] | None = None,
        **filters: Unpack[Filters],
    ) -> AsyncEventStream:
        """The events after an id, a revision or "now", else from the oldest, and then as they happen.

        A lost connection is tried again for `patience` seconds, or for ever, and `on_notice` is told.
        """
        query = as_query({"start_after": start_after, "type": type, **filters})
        return AsyncEventStream(self._connection, f"{self._cluster_path}/events", query, patience, on_notice)

    async def cost(self, *, by: str | Sequence[str] | None = None, **filters: Unpack[Filters]) -> spend.Spend:
        """What the nodes cost over a period, by one grouping or several, such as ["day", "label:team"]."""
        return await self._spend(f"{self._cluster_path}/cost", by, filters)

    async def total_cost(
        self, *, by: str | Sequence[str] | None = None, **filters: Unpack[Filters]
    ) -> spend.Spend:
        """The same in one total, for all the clusters that the token may see."""
        return await self._spend("/v1/cost", by, filters)

    async def _spend(self, path: str, by: str | Sequence[str] | None, filters: Filters) -> spend.Spend:
        query = as_query({"by": by if by is None or isinstance(by, str) else ",".join(by), **filters})
        return cast(spend.Spend, await self._connection.call("GET", path, query=query))

    async def explain(
        self, kind: Literal["pod", "node", "sandbox"], name: str, *, at: Moment | None = None
    ) -> explanations.AnyExplanation:
        """Why a pod, node or sandbox is as it is, or as it was, even if it has since been deleted."""
        path = f"{self._cluster_path}/explain/{_segment('kind', kind)}"
        reply = await self._connection.call("GET", path, query=as_query({"name": name, "at": at}))
        return cast(explanations.AnyExplanation, reply)

    def clusters(self) -> AsyncIterator[replies.ClusterItem]:
        return _Pages(self._connection, "/v1/clusters", {})

    def items(self, listing: str, **query: object) -> AsyncIterator[Any]:
        """Every item of one of the cluster's lists, fetched a page at a time."""
        return _Pages(self._connection, f"{self._cluster_path}/{_segment('list name', listing)}", query)

    def _object_path(self, listing: str, namespace: str, name: str) -> str:
        if "/" in name:
            namespace, _, name = name.partition("/")
        return f"{self._cluster_path}/{listing}/{_segment('namespace', namespace)}/{_segment('name', name)}"

    async def _post(
        self, manifests: Manifests, query: Mapping[str, str], key: str | None, wait: float = 0
    ) -> Any:
        body, media_type = _body(manifests)
        headers = {"Content-Type": media_type} | ({} if "dry_run" in query else _key_header(key))
        path = f"{self._cluster_path}/requests"
        options = {**query, "wait": round(wait, 3) or None}
        return await self._connection.call(
            "POST", path, query=options, body=body, headers=headers, hold_seconds=wait
        )


class _Pages(AsyncIterator[Any]):
    """Not an async generator, which an event loop in the thread of a blocking client would cut short."""

    def __init__(self, connection: Connection, path: str, filters: Mapping[str, object]) -> None:
        self._connection, self._path = connection, path
        self._next_query: dict[str, object] | None = {"limit": PAGE_SIZE, **filters}
        self._unread: deque[Any] = deque()

    async def __anext__(self) -> Any:
        while not self._unread:
            if self._next_query is None:
                raise StopAsyncIteration
            query = as_query(self._next_query)
            page = await self._connection.call("GET", self._path, query=query)
            self._unread.extend(page["items"])
            self._next_query = None if page["next"] is None else {**query, "after": page["next"]}
        return self._unread.popleft()


def _key_header(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": uuid.uuid4().hex if key is None else header_value("An idempotency key", key)}


def _segment(what: str, name: str) -> str:
    # Even when escaped, these would lead to another route.
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise Refused(f"{name!r} is not a valid {what}.")
    return quote(name, safe="")


def _body(manifests: Manifests) -> tuple[bytes, str]:
    if isinstance(manifests, Path):
        if manifests.suffix.lower() == ".csv":
            return manifests.read_bytes(), "text/csv"
        manifests = manifests.read_bytes()
    if isinstance(manifests, str):
        manifests = manifests.encode()
    if isinstance(manifests, bytes):
        return manifests, "application/yaml"  # of which JSON is a subset
    document = dict(manifests) if isinstance(manifests, Mapping) else {"apply": list(manifests)}
    return json.dumps(document, default=_timestamp).encode(), "application/json"


def _timestamp(value: object) -> str:
    """YAML loaders turn timestamps into dates, which JSON lacks."""
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"A manifest cannot hold a {type(value).__name__}.")


def _result(reply: Mapping[str, Any]) -> replies.Result:
    if reply["status"] == "failed":
        subject = f"Request {reply['id']} failed" if reply["id"] else "The request would fail"
        raise RequestFailed(f"{subject}: {reply['error']}", reply["id"])
    return cast(replies.Result, reply["result"])

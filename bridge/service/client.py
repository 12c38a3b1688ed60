"""The Podstow API as the bridge calls it, for one cluster of the ledger."""

import asyncio
import logging
import os
import random
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from models.errors import InputError, Problem
from models.items import ProblemItem, Status
from models.records import BatchSandbox, Pool, Template

T = TypeVar("T")
Query = Mapping[str, str | int]

DEFAULT_URL = "http://127.0.0.1:8000"
_POLL_SECONDS = 20  # proxies commonly cut a quiet connection at 30 or 60
_SILENCE_SECONDS = 25  # a stream is pinged every 10
_TIMEOUT = httpx.Timeout(300, connect=10)  # a whole cluster may have to be read before the reply
_LONGEST_PAUSE_SECONDS = 5.0
_LONGEST_RETRY_AFTER_SECONDS = 30

logger = logging.getLogger(__name__)


class Refused(Exception):
    """The service answered 4xx, so the same call would be refused again. A 422 lists its problems."""

    def __init__(self, status: int, detail: str, problems: Sequence[ProblemItem] = ()) -> None:
        advice = " Set PODSTOW_TOKEN to a token with write access." if status in (401, 403) else ""
        super().__init__(detail + advice)
        self.status = status
        self.problems = list(problems)


class Unavailable(Exception):
    """No usable answer came, and a later try may get one."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _Result(msgspec.Struct):
    warnings: list[str]


class Reply(msgspec.Struct):
    """A request that has left the queue. One that `failed` says why in `error`, and has applied nothing."""

    id: str
    status: Status
    revision: int | None = None
    error: str | None = None
    notice: str | None = None
    result: _Result | None = None

    @property
    def warnings(self) -> list[str]:
        """There are none yet while it waits for the packer."""
        return self.result.warnings if self.result else []


class _Refusal(msgspec.Struct):
    detail: str
    problems: list[ProblemItem] = []


class _Templated(msgspec.Struct):
    items: list[Pool | BatchSandbox]


class Service:
    def __init__(self, cluster: str, url: str | None = None, token: str | None = None) -> None:
        """The URL and token default to PODSTOW_URL and PODSTOW_TOKEN. Raises InputError."""
        address = _address(url or os.environ.get("PODSTOW_URL", "").strip() or DEFAULT_URL)
        token = (os.environ.get("PODSTOW_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError([Problem(field="PODSTOW_TOKEN", message="must be printable ASCII")])
        self.cluster = cluster
        self.url = str(address.copy_with(username=None, password=None)).rstrip("/")
        self.path = f"/v1/clusters/{quote(cluster, safe='')}"
        self._http = httpx.AsyncClient(
            base_url=address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=_TIMEOUT,
            # A proxy from the environment would reach its own loopback, not ours.
            trust_env=address.scheme == "https" or address.host not in ("127.0.0.1", "::1", "localhost"),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def submit(self, body: bytes, key: str) -> Reply:
        """Send a request, and return once it is applied or has failed. It outlasts any outage.

        Raises Refused.
        """
        wait: Query = {"wait": _POLL_SECONDS, "until": "applied"}
        headers = {"Idempotency-Key": key, "Content-Type": "application/json"}
        while True:
            reply = await self._persist(Reply, "POST", f"{self.path}/requests", wait, body, headers)
            try:
                while reply.revision is None and reply.status != "failed":
                    if reply.notice:
                        logger.warning("%s", reply.notice)
                    reply = await self._persist(Reply, "GET", f"/v1/requests/{reply.id}", wait)
            except Refused as error:
                # A database that was restored meanwhile has lost the request.
                if error.status != httpx.codes.NOT_FOUND:
                    raise
            else:
                return reply

    async def finished(self, request: str) -> Reply:
        """Return once the request no longer waits for the packer either. Raises Refused."""
        while True:
            reply = await self._persist(Reply, "GET", f"/v1/requests/{request}", {"wait": _POLL_SECONDS})
            if reply.status in ("done", "failed"):
                return reply

    async def template(self, kind: str, name: str) -> Template | None:
        """A Pool's or BatchSandbox's present template. None if it has none, or is gone. Raises Refused."""
        query = {"kind": kind, "name": name, "templates": "true"}
        found = await self.read(_Templated, "objects", query)
        return found.items[0].template if found.items else None

    async def read(self, shape: type[T], path: str, query: Query) -> T:
        """A route below the cluster's. It outlasts any outage. Raises Refused."""
        return await self._persist(shape, "GET", f"{self.path}/{path}", query)

    async def get(self, shape: type[T], path: str, query: Query) -> T:
        """One try at a route below the cluster's. Raises Refused or Unavailable."""
        return await self._call(shape, "GET", f"{self.path}/{path}", query)

    @asynccontextmanager
    async def stream(self, path: str, query: Query) -> AsyncIterator[AsyncIterator[bytes]]:
        """One try at a stream below the cluster's route. Raises Refused or Unavailable."""
        timeout = httpx.Timeout(_SILENCE_SECONDS, connect=_TIMEOUT.connect)
        try:
            async with self._http.stream(
                "GET", f"{self.path}/{path}", params=query, timeout=timeout
            ) as reply:
                if not (reply.is_success and "event-stream" in reply.headers.get("Content-Type", "")):
                    await reply.aread()
                    raise self._fault(reply)
                yield reply.aiter_bytes()
        except httpx.RequestError as error:
            raise self._unreachable(error) from None

    async def _persist(self, shape: type[T], *call: Any) -> T:
        failures = 0
        while True:
            try:
                return await self._call(shape, *call)
            except Unavailable as error:
                if not failures:
                    logger.warning("%s. Trying again until it is back.", str(error).rstrip("."))
                failures += 1
                await asyncio.sleep(error.retry_after + pause_seconds(failures))

    async def _call(
        self,
        shape: type[T],
        method: str,
        path: str,
        query: Query,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        try:
            reply = await self._http.request(method, path, params=query, content=body, headers=headers)
        except httpx.RequestError as error:
            raise self._unreachable(error) from None
        if reply.is_success:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(reply.content, type=shape)
        raise self._fault(reply)

    def _unreachable(self, error: httpx.RequestError) -> Unavailable:
        return Unavailable(f"Cannot reach Podstow at {self.url}: {str(error) or type(error).__name__}")

    def _fault(self, reply: httpx.Response) -> Refused | Unavailable:
        status, detail = reply.status_code, "the reply is not one of Podstow's"
        with suppress(msgspec.DecodeError):
            refusal = msgspec.json.decode(reply.content, type=_Refusal)
            if reply.is_client_error and status != httpx.codes.TOO_MANY_REQUESTS:
                return Refused(status, refusal.detail, refusal.problems)
            detail = refusal.detail
        if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return Refused(status, f"A proxy before {self.url} takes no request of this size.")
        asked = reply.headers.get("Retry-After", "")
        seconds = min(int(asked), _LONGEST_RETRY_AFTER_SECONDS) if asked.isdecimal() else 0
        return Unavailable(f"{self.url} answered {status} {reply.reason_phrase}: {detail}", seconds)


def pause_seconds(failures: int) -> float:
    return min(0.1 * (1 << min(failures, 10)), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and 0 <= (address.port or 0) < 65536:
            return address
    raise InputError([Problem(field="PODSTOW_URL", message=f"must look like {DEFAULT_URL}")])

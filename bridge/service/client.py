"""The Podstow API as the bridge calls it, for one cluster of the ledger."""

import asyncio
import logging
import os
import random
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any, Self, TypeVar
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from bridge.fence import Fence, FencedConnector
from models.errors import InputError, Problem
from models.items import ProblemItem, Status
from models.records import BatchSandbox, Pool, Template

T = TypeVar("T")
Query = Mapping[str, str | int]

DEFAULT_URL = "http://127.0.0.1:8000"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_POLL_SECONDS = 20  # proxies commonly cut a quiet connection at 30 or 60
_STREAM_TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=25)  # a stream is pinged every 10
# A whole cluster may have to be read before the reply.
_TIMEOUT = aiohttp.ClientTimeout(total=900, sock_connect=10, sock_read=300)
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
    def __init__(
        self, cluster: str, url: str | None = None, token: str | None = None, fence: Fence | None = None
    ) -> None:
        """The URL and token default to PODSTOW_URL and PODSTOW_TOKEN. Raises InputError."""
        address = _address(url or os.environ.get("PODSTOW_URL", "").strip() or DEFAULT_URL)
        token = (os.environ.get("PODSTOW_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError([Problem(field="PODSTOW_TOKEN", message="must be printable ASCII")])
        self.cluster = cluster
        self.url = str(address.with_user(None).with_query(None)).rstrip("/")
        self.path = f"/v1/clusters/{quote(cluster, safe='')}"
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if address.user or address.password:
            pair = f"{address.user or ''}:{address.password or ''}".encode()
            headers = {"Authorization": f"Basic {b64encode(pair).decode()}"}
        proxy = _proxy(address)
        uses_tls = address.scheme == "https" or (proxy or "").startswith("https:")
        connector = FencedConnector(fence, ssl=_tls() if uses_tls else True)
        self._http = aiohttp.ClientSession(connector=connector, headers=headers, proxy=proxy)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.close()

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
                if error.status != HTTPStatus.NOT_FOUND:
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
        async with self._open("GET", f"{self.path}/{path}", query, _STREAM_TIMEOUT) as reply:
            if reply.status != HTTPStatus.OK or "event-stream" not in reply.content_type:
                raise self._fault(reply, await reply.read())
            yield reply.content.iter_any()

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
        async with self._open(method, path, query, _TIMEOUT, data=body, headers=headers) as reply:
            content = await reply.read()
        if reply.status < 300:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(content, type=shape)
        raise self._fault(reply, content)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Query, timeout: aiohttp.ClientTimeout, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(
                method, self.url + path, params=query, timeout=timeout, allow_redirects=False, **options
            ) as reply:
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            # The text of a proxy's refusal holds its URL, and so perhaps its password.
            cause = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
            raise Unavailable(
                f"Cannot reach Podstow at {self.url}: {cause or type(error).__name__}"
            ) from None

    def _fault(self, reply: aiohttp.ClientResponse, content: bytes) -> Refused | Unavailable:
        status, detail = reply.status, "the reply is not one of Podstow's"
        with suppress(msgspec.DecodeError):
            refusal = msgspec.json.decode(content, type=_Refusal)
            if 400 <= status < 500 and status != HTTPStatus.TOO_MANY_REQUESTS:
                return Refused(status, refusal.detail, refusal.problems)
            detail = refusal.detail
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return Refused(status, f"A proxy before {self.url} takes no request of this size.")
        asked = reply.headers.get("Retry-After", "")
        seconds = min(int(asked), _LONGEST_RETRY_AFTER_SECONDS) if asked.isdecimal() else 0
        return Unavailable(f"{self.url} answered {status} {reply.reason}: {detail}", seconds)


def pause_seconds(failures: int) -> float:
    return min(0.1 * (1 << min(failures, 10)), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)


def _address(url: str) -> URL:
    with suppress(ValueError):
        address = URL(url)
        if address.scheme in ("http", "https") and address.host:
            return address
    raise InputError([Problem(field="PODSTOW_URL", message=f"must look like {DEFAULT_URL}")])


def _proxy(address: URL) -> str | None:
    """The environment's. For plain HTTP on loopback there is none: it would reach its own, not ours."""
    is_local = address.scheme == "http" and address.host in _LOOPBACK
    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if (
        is_local
        or not proxy
        or proxy_bypass(address.host or "")
        or proxy_bypass(f"{address.host}:{address.port}")
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _tls() -> ssl.SSLContext:
    """It trusts what the other commands do: SSL_CERT_FILE, SSL_CERT_DIR, or else certifi's authorities."""
    import httpx

    return httpx.create_ssl_context()

"""Requests to the Kubernetes API server, as raw bytes: generated models would cost more than all else."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

import aiohttp
import msgspec

from bridge.fence import Fence, FencedConnector
from bridge.kube.credentials import Credentials

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
UNREACHABLE = 0

Params = Mapping[str, str | int]

_TIMEOUT = aiohttp.ClientTimeout(total=90, sock_connect=10)  # the API server itself gives up after 60 s
_LONGEST_RETRY_SECONDS = 60
_MOST_FAULTS = 3  # of the server's own, each with a Retry-After


class KubeError(Exception):
    """A refusal, or with status UNREACHABLE no answer, in which case the request may have taken effect."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(f"{status} {reason}: {message}" if status else message)
        self.status = status
        self.reason = reason
        self.message = message


class Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class KubeApi:
    def __init__(self, session: aiohttp.ClientSession, credentials: Credentials, *, read_only: bool) -> None:
        self.server = credentials.server.url
        self.credentials = credentials
        self.replies: Counter[tuple[str, int]] = Counter()  # by method and status
        self._session = session
        self._read_only = read_only

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Params | None = None,
        content_type: str = JSON,
        still_wanted: Callable[[], bool] | None = None,
    ) -> bytes:
        """The body is bytes, or a value to send as JSON. Raises KubeError.

        It waits out a 429 and sends the request again, unless `still_wanted` then says no.
        """
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            opening = self._open(method, path, data, params, content_type, _TIMEOUT, still_wanted)
            async with await opening as response:
                return await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(method, error) from None

    @asynccontextmanager
    async def stream(self, path: str, params: Params, seconds: float) -> AsyncIterator[AsyncIterator[bytes]]:
        """The chunks of a GET's reply, which must end within that time. Raises KubeError."""
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_TIMEOUT.sock_connect)
        try:
            async with await self._open("GET", path, None, params, JSON, timeout) as response:
                yield response.content.iter_any()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable("GET", error) from None

    async def _open(
        self,
        method: str,
        path: str,
        data: bytes | None,
        params: Params | None,
        content_type: str,
        timeout: aiohttp.ClientTimeout,
        still_wanted: Callable[[], bool] | None = None,
    ) -> aiohttp.ClientResponse:
        if self._read_only and method != "GET":
            raise PermissionError(f"{method} {path} was not sent: this connection only reads")
        credentials, renewed, faults = self.credentials, False, 0
        while True:
            await credentials.refresh()
            response = await self._session.request(
                method,
                self.server + path,
                data=data,
                params=params,
                headers={"Content-Type": content_type, **credentials.headers},
                timeout=timeout,
                allow_redirects=False,
                proxy=credentials.server.proxy,
                server_hostname=credentials.server.tls_name,
            )
            self.replies[method, response.status] += 1
            if response.status < 300:
                return response
            async with response:
                reply = await response.read()
            wait = response.headers.get("Retry-After", "")
            faults += response.status >= 500
            if response.status == 429 or (response.status >= 500 and wait and faults <= _MOST_FAULTS):
                await asyncio.sleep(min(int(wait) if wait.isdecimal() else 1, _LONGEST_RETRY_SECONDS) or 0.1)
                if still_wanted and not still_wanted():
                    raise _refusal(response, reply)
            elif response.status == 401 and not renewed:
                renewed = True
                await credentials.refresh(was_refused=True)
            else:
                raise _refusal(response, reply)

    def _unreachable(self, method: str, error: Exception) -> KubeError:
        self.replies[method, UNREACHABLE] += 1
        cause = str(error) or "timed out"
        if isinstance(error, aiohttp.ClientHttpProxyError):  # its text may hold the proxy's password
            cause = f"the proxy-url answered {error.status} {error.message}"
        reason = "Untrusted" if isinstance(error, aiohttp.ClientConnectorCertificateError) else "Unreachable"
        return KubeError(UNREACHABLE, reason, f"no answer from {self.server}: {cause}")


def _refusal(response: aiohttp.ClientResponse, reply: bytes) -> KubeError:
    try:
        status = msgspec.json.decode(reply, type=Status)
    except msgspec.DecodeError:
        status = Status(message=reply[:200].decode(errors="replace").strip())
    return KubeError(response.status, status.reason or response.reason or "", status.message)


@asynccontextmanager
async def connect(
    kubeconfig: Path | None,
    context: str | None = None,
    *,
    read_only: bool = False,
    fence: Fence | None = None,
) -> AsyncIterator[KubeApi]:
    """Raises InputError for a bad kubeconfig. Nothing is sent yet."""
    credentials = await Credentials.find(kubeconfig, context)
    async with aiohttp.ClientSession(
        # Each watch holds a connection, and each actor limits its own requests.
        connector=FencedConnector(fence, limit=0, ssl=credentials.tls),
        headers=[
            ("Accept", JSON),
            ("User-Agent", f"podstow/{version('podstow')}"),
            *credentials.impersonation,
        ],
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield KubeApi(session, credentials, read_only=read_only)

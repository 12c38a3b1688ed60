"""One HTTP call, with its retries and its errors. How to wait is left to a subclass."""

import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol, TypeVar

import httpx

from podstow.client.errors import Refused, Unavailable

PASSING_FAULTS = {429, 502, 503, 504}
FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 5.0
LONGEST_RETRY_AFTER_SECONDS = 30.0
# Of one long poll. Proxies commonly cut a quiet connection at 30 or 60 seconds.
POLL_SECONDS = 20.0
# The service pings a stream far more often, so one that is silent this long is lost.
SILENCE_SECONDS = 30.0
EVENT_STREAM = "text/event-stream"
_ADVICE = {
    401: "\nSet PODSTOW_TOKEN, or the client's `token`, to a token that this service accepts.",
    403: "\nSet PODSTOW_TOKEN, or the client's `token`, to a token that allows this.",
}


T = TypeVar("T")
Work = Callable[[], Coroutine[Any, Any, T]]


class Line(Protocol):
    """The responses of one event stream in turn. One thread or task reads, and any may close."""

    @property
    def closed(self) -> bool: ...

    async def receive(self, work: Work[list[T]]) -> list[T]:
        """Run the reader's `work`, which alone calls `attach`, `read` and `pause`."""

    def attach(self, response: httpx.Response) -> None: ...

    async def read(self) -> bytes:
        """The next piece of the response, or nothing once it has ended or is lost."""

    async def pause(self, seconds: float) -> None: ...

    async def close(self) -> None: ...


class Connection(ABC):
    _http: httpx.Client | httpx.AsyncClient

    def __init__(self, url: str, token: str, timeout_seconds: float, retries: int) -> None:
        address = _address(url)
        self.url = str(address.copy_with(username=None, password=None)).rstrip("/")
        self._timeout_seconds = timeout_seconds
        self._retries = retries
        self._open(
            base_url=address,
            headers={"Authorization": f"Bearer {header_value('The token', token)}"} if token else {},
            # A proxy from the environment would reach its own loopback, not ours.
            trust_env=address.scheme == "https" or address.host not in ("127.0.0.1", "::1", "localhost"),
        )

    @abstractmethod
    def _open(self, **options: Any) -> None:
        """Make `_http` with these options of httpx."""

    @abstractmethod
    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        """The response, which is read and closed unless it `opens_stream`."""

    @abstractmethod
    async def _sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def finish(self, work: Work[None]) -> None:
        """Run `work` to its end even if the caller is cancelled. It must be safe to begin again."""

    @abstractmethod
    def line(self) -> Line: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def call(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | float | None] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        hold_seconds: float = 0,
        retry: bool = True,
    ) -> Any:
        """The reply's JSON. The service may take `hold_seconds` longer than usual to give it."""
        request = self._http.build_request(
            method,
            path,
            params={name: value for name, value in (query or {}).items() if value is not None},
            content=body,
            headers=headers,
            timeout=self._timeout_seconds + hold_seconds,
        )
        return self._read(await self._send(request, retry), request.headers.get("Idempotency-Key"))

    async def stream(
        self, path: str, query: Mapping[str, str], last_id: str | None, *, retry: bool = False
    ) -> httpx.Response:
        """An open stream of server-sent events, for the caller to close."""
        request = self._http.build_request(
            "GET",
            path,
            params=query,
            headers={"Accept": EVENT_STREAM} | ({"Last-Event-ID": last_id} if last_id else {}),
            timeout=httpx.Timeout(self._timeout_seconds, read=max(self._timeout_seconds, SILENCE_SECONDS)),
        )
        response = await self._send(request, retry)
        if not opens_stream(request, response):
            self._read(response, None)
            raise self._unavailable(response, None)
        return response

    async def _send(self, request: httpx.Request, retry: bool) -> httpx.Response:
        key = request.headers.get("Idempotency-Key")
        maybe_stored = False
        asked_seconds = 0.0
        for attempt in range(1 + (self._retries if retry else 0)):
            if attempt:
                await self._sleep(asked_seconds + pause_seconds(attempt))
            try:
                response = await self._exchange(request)
            except httpx.RequestError as error:
                maybe_stored |= not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                cause = str(error) or type(error).__name__
                fault = Unavailable(
                    f"Cannot reach Podstow at {self.url}: {cause}", key if maybe_stored else None
                )
                continue
            if response.status_code not in PASSING_FAULTS:
                return response
            if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                asked_seconds = _retry_after(response)
            else:
                maybe_stored = True
            fault = self._unavailable(response, key if maybe_stored else None)
        raise fault

    def _read(self, response: httpx.Response, key: str | None) -> dict[str, Any]:
        reply = _json_object(response)
        if response.is_success and reply:
            return reply
        if response.is_client_error and "detail" in reply:
            detail = str(reply["detail"]) + _ADVICE.get(response.status_code, "")
            raise Refused(detail, response.status_code, reply.get("problems", ()))
        raise self._unavailable(response, key)

    def _unavailable(self, response: httpx.Response, key: str | None) -> Unavailable:
        reply = _json_object(response)
        detail = reply.get("detail", "the reply is not one of Podstow's")
        message = f"{self.url} answered {response.status_code} {response.reason_phrase}: {detail}"
        return Unavailable(message, key, is_running="detail" in reply)


def pause_seconds(failures: int) -> float:
    longest = min(FIRST_PAUSE_SECONDS * (1 << min(failures - 1, 20)), LONGEST_PAUSE_SECONDS)
    return longest * random.uniform(0.5, 1)


def poll_seconds(deadline: float) -> float:
    """How long the next long poll may last, for a deadline on the monotonic clock."""
    return max(0, min(POLL_SECONDS, deadline - time.monotonic()))


def header_value(what: str, text: str) -> str:
    if not (text and text.isascii() and text.isprintable() and text == text.strip()):
        raise Refused(f"{what} must be printable ASCII, not empty, and with no space at either end.")
    return text


def _address(url: str) -> httpx.URL:
    wrong = Refused("The service's URL (--url or PODSTOW_URL) must look like http://127.0.0.1:8000.")
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        raise wrong from None
    if address.scheme not in ("http", "https") or not address.host or not 0 <= (address.port or 0) < 65536:
        raise wrong
    return address


def opens_stream(request: httpx.Request, response: httpx.Response) -> bool:
    granted = response.is_success and response.headers.get("Content-Type", "").startswith(EVENT_STREAM)
    return granted and request.headers["Accept"] == EVENT_STREAM


def _retry_after(response: httpx.Response) -> float:
    text = response.headers.get("Retry-After", "")
    return min(float(text), LONGEST_RETRY_AFTER_SECONDS) if text.isdecimal() else 0


def _json_object(response: httpx.Response) -> dict[str, Any]:
    try:
        reply = response.json()
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}

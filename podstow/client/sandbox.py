"""A sandbox that is held for the length of a `with` block."""

import json
import math
import time
import uuid
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from podstow.client import replies
from podstow.client.blocking import Twin, blocking
from podstow.client.connection import Connection, Work, poll_seconds
from podstow.client.errors import (
    PodstowError,
    Refused,
    RequestFailed,
    SandboxLost,
    SandboxTimeout,
    WaitTimeout,
)

# The service fails a request that brings this label to a sandbox which does not have the same value.
CLAIM_LABEL = "podstow.io/claim"
_RELEASE_ANNOTATION = "sandbox.opensandbox.io/alloc-release"
_FAIL_FAST_ANNOTATION = "podstow.io/fail-fast"
_LONG_AGO = "2000-01-01T00:00:00Z"
_RELEASE_WAIT_SECONDS = 5.0

# Seconds, or a timedelta.
Duration = float | timedelta


class _Calls(Protocol):
    """What a sandbox needs of the client that made it."""

    async def submit(self, manifests: Any, *, idempotency_key: str | None = ...) -> replies.Receipt: ...
    async def apply(
        self, manifests: Any, *, idempotency_key: str | None = ..., timeout: float | None = ...
    ) -> replies.Result: ...
    async def request(self, request_id: str) -> replies.RequestReply: ...
    async def get_sandbox(
        self, name: str, *, wait: float = ..., changed_after: int | None = ...
    ) -> replies.SandboxItem: ...


class _Fields:
    """What both kinds of sandbox show, as of their last call."""

    name: str
    pool: str | None
    pods: list[str]
    endpoints: list[replies.Endpoint]  # in the order of `pods`
    warnings: list[str]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} with {len(self.pods)} pods>"


class AsyncSandbox(_Fields):
    """Made by `AsyncClient.sandbox`. Its fields are as of its last call. Make one change at a time."""

    def __init__(
        self,
        client: _Calls,
        name: str | None,
        namespace: str,
        labels: Mapping[str, str],
        timeout: float | None,
        fail_fast: bool = False,
    ) -> None:
        self._client = client
        self._annotations = {_FAIL_FAST_ANNOTATION: "true"} if fail_fast else {}
        self._timeout = timeout
        self._claim = uuid.uuid4().hex
        if name is None:
            name = f"sandbox-{self._claim[:16]}"
        elif "/" in name:
            namespace, _, name = name.partition("/")
        self._namespace = namespace
        self._metadata = {
            "name": name,
            "namespace": namespace,
            "labels": {**labels, CLAIM_LABEL: self._claim},
        }
        self._spec: dict[str, Any] = {}
        # A spec that the service has taken. Without one, there is nothing to release.
        self._accepted_spec: dict[str, Any] | None = None
        # The requests that may be on their way, by key. The release must not overtake them.
        self._unconfirmed: dict[str, dict[str, Any]] = {}
        self._ended = False
        self.name = f"{namespace}/{name}"
        self.pool = None
        self.pods, self.endpoints = [], []
        self.warnings = []

    async def refresh(self, *, wait: float = 0) -> replies.SandboxItem:
        """The sandbox as it stands, after up to `wait` seconds for it to be whole."""
        return await self._read(wait, None)

    async def wait_for_change(self, timeout: float | None = None) -> bool:
        """Wait until its endpoints differ from `endpoints`, and update that. False if the time runs out."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        known, item = self.endpoints, await self.refresh()
        while self.endpoints == known and time.monotonic() < deadline:
            item = await self._read(poll_seconds(deadline), item["revision"])
        return self.endpoints != known

    async def _read(self, wait: float, changed_after: int | None) -> replies.SandboxItem:
        # An override of `get_sandbox` that was written for version 1 does not take `changed_after`.
        change = {} if changed_after is None else {"changed_after": changed_after}
        try:
            item = await self._client.get_sandbox(self.name, wait=wait, **change)
        except Refused as error:
            if error.status != 404:
                raise
            item = None
        if item is None or item["labels"].get(CLAIM_LABEL) != self._claim:
            self.pods, self.endpoints = [], []
            raise SandboxLost(f"Sandbox {self.name} has expired, or was deleted or replaced.")
        self.pool, self.pods = item["pool"], [each["pod"] for each in item["pods"]]
        self.endpoints = item.get("endpoints", [])  # a service of version 1 has none
        return item

    async def renew(self, ttl: Duration) -> None:
        """Let it expire `ttl` from now."""
        change = {"expireTime": _expiry(ttl)}
        await self.refresh()  # applying a sandbox that has expired would make a new one
        await self._apply(change, self._timeout)

    async def scale(self, replicas: int, *, timeout: float | None = None) -> None:
        """Set its replicas, among which released pods still count, and wait until it is whole."""
        await self.refresh()
        await self._fill({"replicas": replicas}, self._timeout if timeout is None else timeout)

    async def release(self, pod: str) -> None:
        """Give one pod back. It is not made up for."""
        item = await self.refresh()
        bare = pod.removeprefix(f"{self._namespace}/")
        name = f"{self._namespace}/{bare}"
        if name not in self.pods:
            raise Refused(f"Sandbox {self.name} does not hold the pod {pod}.")
        if name in item["released"]:
            # It came back after recycling, and the service ignores a wish that stands and was granted.
            await self._apply({}, self._timeout)
        await self._apply({}, self._timeout, {_RELEASE_ANNOTATION: json.dumps({"pods": [bare]})})

    async def _begin(
        self, pool: str | None, template: Mapping[str, Any] | None, replicas: int, ttl: Duration | None
    ) -> None:
        spec = {
            "replicas": replicas,
            "poolRef": pool and pool.removeprefix(f"{self._namespace}/"),
            "template": None if template is None else deepcopy(dict(template)),
            "expireTime": None if ttl is None else _expiry(ttl),
        }
        await self._fill({field: value for field, value in spec.items() if value is not None}, self._timeout)

    async def _fill(self, change: Mapping[str, Any], timeout: float | None) -> None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            # Even with no time to wait for pods, a warm claim needs a moment to be decided.
            if await self._apply(change, None if timeout is None else max(timeout, 1)):
                return
        except WaitTimeout as late:
            request = await self._client.request(late.request_id)
            if request["status"] == "queued":
                message = f"Sandbox {self.name} is not ready: no worker has taken its request."
                raise SandboxTimeout(message, late.request_id) from None
            if request["status"] == "failed":
                raise RequestFailed(str(request["error"]), late.request_id) from None
        while not (item := await self.refresh(wait=poll_seconds(deadline)))["whole"]:
            if time.monotonic() >= deadline:
                lack = f"lacks {item['missing']} of {item['replicas']} pods after {timeout:g} s"
                message = f"Sandbox {self.name} {lack}: {item['message']}"
                raise SandboxTimeout(message, item["request"] or "", item["reasons"])

    def _manifest(self, spec: Mapping[str, Any], annotations: Mapping[str, str] | None) -> dict[str, Any]:
        return {
            "apiVersion": "sandbox.opensandbox.io/v1alpha1",
            "kind": "BatchSandbox",
            "metadata": {**self._metadata, "annotations": {**self._annotations, **(annotations or {})}},
            "spec": spec,
        }

    async def _apply(
        self, change: Mapping[str, Any], timeout: float | None, annotations: Mapping[str, str] | None = None
    ) -> bool:
        """Whether the sandbox is whole afterwards."""
        if self._ended:  # another task may still be renewing it, which would make it anew
            raise SandboxLost(f"Sandbox {self.name} has been released.")
        before = self._spec
        spec = self._spec = {**before, **change}
        key = uuid.uuid4().hex
        manifest = self._unconfirmed[key] = self._manifest(spec, annotations)
        try:
            result = await self._client.apply(manifest, idempotency_key=key, timeout=timeout)
        except (Refused, RequestFailed):
            self._spec = before
            del self._unconfirmed[key]
            raise
        self._accepted_spec = spec
        del self._unconfirmed[key]
        self.warnings = result["warnings"]
        for allocation in result["allocations"]:
            if allocation["sandbox"] == self.name:
                self.pool, self.pods = allocation["pool"], allocation["pods"]
                self.endpoints = allocation.get("endpoints", [])
                return not allocation["missing"]
        return False

    async def _end(self) -> None:
        """Expire it. Unlike a delete by name, that cannot touch a sandbox which another has made since."""
        self._ended = True
        for key, manifest in list(self._unconfirmed.items()):
            try:
                await self._client.submit(manifest, idempotency_key=key)
                self._accepted_spec = self._accepted_spec or manifest["spec"]
            except Refused as refusal:
                # Unless the token has lapsed since, the first attempt was refused too.
                if refusal.status == 401:
                    raise
        if self._accepted_spec is None:
            return
        ending = self._manifest({**self._accepted_spec, "expireTime": _LONG_AGO}, None)
        # Once stored it will be decided, so a slow worker is no fault.
        with suppress(WaitTimeout):
            try:
                await self._client.apply(ending, timeout=_RELEASE_WAIT_SECONDS)
            except RequestFailed as failure:
                if CLAIM_LABEL not in str(failure):
                    raise
        self.pods, self.endpoints = [], []


class Sandbox(_Fields, Twin[AsyncSandbox]):
    """Made by `Client.sandbox`. Its fields are as of its last call. It is for one thread at a time."""

    refresh = blocking(AsyncSandbox.refresh)
    wait_for_change = blocking(AsyncSandbox.wait_for_change)
    renew = blocking(AsyncSandbox.renew)
    scale = blocking(AsyncSandbox.scale)
    release = blocking(AsyncSandbox.release)


class Holding(AbstractAsyncContextManager[AsyncSandbox, None]):
    """Not an async generator, which an event loop in the thread of a blocking client would close."""

    def __init__(self, connection: Connection, sandbox: AsyncSandbox, begin: Work[None]) -> None:
        self._connection, self._sandbox, self._begin = connection, sandbox, begin
        self._entered = False

    async def __aenter__(self) -> AsyncSandbox:
        if self._entered:
            raise RuntimeError("Each `with` block needs a call of `sandbox` of its own.")
        self._entered = True
        try:
            await self._begin()
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self._sandbox

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        failures: list[PodstowError] = []

        async def end() -> None:
            try:
                await self._sandbox._end()
            except PodstowError as failure:
                failures.append(failure)

        try:
            await self._connection.finish(end)
        except BaseException as cancellation:
            error = cancellation
            raise
        finally:
            if failures and error is not None:
                error.add_note(f"Sandbox {self._sandbox.name} could not be released: {failures[0]}")
        if failures and error is None:
            raise failures[0]


def _expiry(ttl: Duration) -> str:
    with suppress(OverflowError, ValueError):
        span = ttl if isinstance(ttl, timedelta) else timedelta(seconds=ttl)
        if span > timedelta(0):
            return (datetime.now(UTC) + span).isoformat()
    raise Refused(f"ttl must be a positive number of seconds or a timedelta, not {ttl!r}.")

"""Lists each kind, and then follows its changes into the view."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from http import HTTPStatus

import msgspec

from bridge.actuators.queue import back_off
from bridge.kube.client import UNREACHABLE, KubeApi, KubeError, Status
from bridge.kube.cluster_view import ClusterView
from bridge.kube.kinds import Object, Resource, name_of
from bridge.kube.trimming import decode

log = logging.getLogger("podstow.bridge")

PAGE_ITEMS = 500
_DISCOVERY_SECONDS = 5
_WATCH_SECONDS = (50, 100)  # a connection that died in silence is noticed at the end of this
_GRACE_SECONDS = 15
_STEADY_SECONDS = 10


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    rest: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None


class _Bookmark(msgspec.Struct):
    metadata: _ListMetadata


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Named(msgspec.Struct):
    name: str


class _Discovery(msgspec.Struct):
    resources: list[_Named]


_decode_events = msgspec.json.Decoder(_Event).decode_lines


async def served(kube: KubeApi, resource: Resource) -> Resource | None:
    """In the latest version that the cluster has. Raises KubeError."""
    for version in resource.versions:
        if await is_served(kube, version):
            return version
    return None


async def is_served(kube: KubeApi, resource: Resource) -> bool:
    """Asks discovery, which needs no permission. Raises KubeError."""
    if not resource.is_custom:
        return True
    try:
        found = msgspec.json.decode(await kube.request("GET", resource.root), type=_Discovery)
    except KubeError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return False
        raise
    return any(each.name == resource.plural for each in found.resources)


async def list_objects(
    kube: KubeApi, resource: Resource, page_items: int = PAGE_ITEMS
) -> tuple[dict[str, Object], str]:
    """The trimmed objects by name, and the one resource version of all the pages. Raises KubeError."""
    listed: dict[str, Object] = {}
    query: dict[str, str | int] = {"limit": page_items}
    while True:
        try:
            page = msgspec.json.decode(await kube.request("GET", resource.path(), params=query), type=_Page)
        except KubeError as error:
            if error.status != HTTPStatus.GONE or "continue" not in query:
                raise
            # The pages so far are of a state that is gone. Larger ones will get to the end sooner.
            page_items *= 4
            listed, query = {}, {"limit": page_items}
            continue
        for raw in page.items or ():
            manifest = decode(resource.kind, raw)
            listed[name_of(manifest)] = manifest
        if not page.metadata.rest:
            return listed, page.metadata.resource_version
        query["continue"] = page.metadata.rest


class Watcher:
    """Keeps one kind current. Whatever breaks its watch, the kind is stale until it is listed again."""

    def __init__(self, kube: KubeApi, view: ClusterView, resource: Resource, outage: "Outage") -> None:
        self._kube = kube
        self._view = view
        self._wanted = self._resource = resource
        self._outage = outage
        self._version = ""
        self._first_try = asyncio.Event()
        self._has_failed = False

    async def starts_well(self) -> bool:
        """Whether its first list and watch were granted, or the cluster lacks the kind."""
        await self._first_try.wait()
        return not self._has_failed

    async def run(self) -> None:
        kind, failures = self._resource.kind, 0
        while True:
            began = time.monotonic()
            try:
                await self._follow()
            except (KubeError, msgspec.DecodeError) as error:
                self._has_failed = True
                self._first_try.set()
                self._view.mark_stale(kind)
                if self._outage.is_news(error):
                    log.warning("Cannot watch %s, so it will be listed again: %s", kind, error)
                failures = 1 if time.monotonic() - began > _STEADY_SECONDS else failures + 1
                await asyncio.sleep(min(back_off(failures), 5) * random.uniform(0.5, 1))

    async def _follow(self) -> None:
        kind = self._resource.kind
        while not (found := await served(self._kube, self._wanted)):
            if self._view.serves(kind):
                # An API server that is starting may not have its custom kinds in discovery yet.
                await self._kube.request("GET", "/readyz")
                if found := await served(self._kube, self._wanted):
                    break
            self._view.replace(kind, None)
            self._first_try.set()
            await asyncio.sleep(_DISCOVERY_SECONDS)
        self._resource = found
        listed, self._version = await self._list()
        self._view.replace(kind, listed)
        while True:
            began, seconds = time.monotonic(), random.randint(*_WATCH_SECONDS)
            query: dict[str, str | int] = {
                "watch": "true",
                "resourceVersion": self._version,
                "allowWatchBookmarks": "true",
                "timeoutSeconds": seconds,
            }
            async with self._kube.stream(self._resource.path(), query, seconds + _GRACE_SECONDS) as chunks:
                self._first_try.set()
                await self._read(chunks)
            # In a burst, the API server ends a watch that lags, and the next goes on from where it got to.
            if time.monotonic() - began < 1 and self._version == query["resourceVersion"]:
                raise KubeError(UNREACHABLE, "Closed", "the watch ended as soon as it began")

    async def _list(self) -> tuple[dict[str, Object], str]:
        """An optional kind counts as absent until it is first granted. A later refusal is an outage."""
        resource, is_news = self._resource, True
        while True:
            try:
                return await list_objects(self._kube, resource)
            except KubeError as error:
                cost = resource.cost_of_doing_without
                if error.status != HTTPStatus.FORBIDDEN or not cost or self._view.serves(resource.kind):
                    raise
            if is_news:
                advice = "The roles in deploy/ grant that"
                log.warning("This user may not list %s, so %s. %s.", resource.plural, cost, advice)
            is_news = False
            self._view.replace(resource.kind, None)
            self._first_try.set()
            await asyncio.sleep(_DISCOVERY_SECONDS)

    async def _read(self, chunks: AsyncIterator[bytes]) -> None:
        kind, rest = self._resource.kind, b""
        async for chunk in chunks:
            lines, _, rest = (rest + chunk).rpartition(b"\n")
            for event in _decode_events(lines):
                if event.type == "ERROR":
                    status = msgspec.json.decode(event.object, type=Status)
                    raise KubeError(status.code, status.reason, status.message)
                if event.type == "BOOKMARK":
                    self._version = msgspec.json.decode(
                        event.object, type=_Bookmark
                    ).metadata.resource_version
                    continue
                manifest = decode(kind, event.object)
                self._version = manifest["metadata"]["resourceVersion"]
                self._view.put(kind, name_of(manifest), None if event.type == "DELETED" else manifest)


class Outage:
    """All the watches break together, and the log says so once a minute."""

    def __init__(self) -> None:
        self._told: dict[int, float] = {}

    def is_news(self, error: Exception) -> bool:
        status, now = getattr(error, "status", -1), time.monotonic()
        if status in self._told and now - self._told[status] < 60:
            return False
        self._told[status] = now
        return True

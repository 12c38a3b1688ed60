"""The calls of `AsyncClient`, for a program without an event loop."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self

from podstow.client.async_client import DEFAULT_URL, AsyncClient, Manifests
from podstow.client.blocking import BlockingConnection, blocking, iterate, iterating, run
from podstow.client.connection import Connection
from podstow.client.events import AsyncEventStream, EventStream
from podstow.client.sandbox import AsyncSandbox, Sandbox

__all__ = ["DEFAULT_URL", "Client", "Manifests"]

P = ParamSpec("P")


def _through_client(name: str) -> Any:
    async def call(self: "_BlockingCalls", /, *args: object, **kwargs: object) -> object:
        return getattr(self.client, name)(*args, **kwargs)

    return call


class _BlockingCalls(AsyncClient):
    """A call that another call makes goes through the `Client`, whose subclass may override it."""

    client: "Client"

    submit = _through_client("submit")
    apply = _through_client("apply")
    request = _through_client("request")
    wait = _through_client("wait")
    get_sandbox = _through_client("get_sandbox")

    def items(self, listing: str, **query: object) -> Any:
        return self.client.items(listing, **query)

    def _connection_type(self) -> type[Connection]:
        return BlockingConnection


def _holding(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[AsyncSandbox]],
) -> Callable[Concatenate[Any, P], AbstractContextManager[Sandbox]]:
    @contextmanager
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Sandbox]:
        holding = method(self._async, *args, **kwargs)
        sandbox = run(holding.__aenter__())
        try:
            yield Sandbox(sandbox)
        except BaseException as error:
            run(holding.__aexit__(type(error), error, error.__traceback__))
            raise
        run(holding.__aexit__(None, None, None))

    return call


def _following(
    method: Callable[Concatenate[Any, P], AsyncEventStream],
) -> Callable[Concatenate[Any, P], EventStream]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> EventStream:
        return EventStream(run(method(self._async, *args, **kwargs).__aenter__()))

    return call


class Client:
    """One cluster of a Podstow service. Threads may share it."""

    def __init__(
        self,
        url: str | None = None,
        *,
        cluster: str = "default",
        token: str | None = None,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        self._async = _BlockingCalls(url, cluster=cluster, token=token, timeout=timeout, retries=retries)
        self._async.client = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # A new call is written in `AsyncClient`, and gets a line here.
    sandbox = _holding(AsyncClient.sandbox)
    follow = _following(AsyncClient.follow)

    close = blocking(AsyncClient.close)
    ready = blocking(AsyncClient.ready)
    submit = blocking(AsyncClient.submit)
    apply = blocking(AsyncClient.apply)
    get_sandbox = blocking(AsyncClient.get_sandbox)
    get_pool = blocking(AsyncClient.get_pool)
    dry_run = blocking(AsyncClient.dry_run)
    delete = blocking(AsyncClient.delete)
    delete_cluster = blocking(AsyncClient.delete_cluster)
    request = blocking(AsyncClient.request)
    wait = blocking(AsyncClient.wait)
    status = blocking(AsyncClient.status)
    cost = blocking(AsyncClient.cost)
    total_cost = blocking(AsyncClient.total_cost)
    explain = blocking(AsyncClient.explain)

    placements = iterating(AsyncClient.placements)
    packings = iterating(AsyncClient.packings)
    allocations = iterating(AsyncClient.allocations)
    sandboxes = iterating(AsyncClient.sandboxes)
    pools = iterating(AsyncClient.pools)
    quotas = iterating(AsyncClient.quotas)
    pending = iterating(AsyncClient.pending)
    nodes = iterating(AsyncClient.nodes)
    moves = iterating(AsyncClient.moves)
    evictions = iterating(AsyncClient.evictions)
    requests = iterating(AsyncClient.requests)
    events = iterating(AsyncClient.events)
    clusters = iterating(AsyncClient.clusters)

    def items(self, listing: str, **query: object) -> Iterator[Any]:
        """Every item of one of the cluster's lists, fetched a page at a time."""
        return iterate(AsyncClient.items(self._async, listing, **query))

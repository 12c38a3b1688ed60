"""The bridge's probes and metrics, over HTTP."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bridge.fence import Fence
from bridge.kube.client import KubeApi
from bridge.kube.election import Election
from bridge.sync.sender import Sender
from models.errors import InputError, Problem

if TYPE_CHECKING:
    from prometheus_client import Metric

# aiohttp would keep a connection that sends no whole request for an hour.
_QUIET_SECONDS = 45


@dataclass(slots=True)
class Health:
    kube: KubeApi
    fence: Fence
    election: Election | None  # an observer holds none
    sender: Sender | None = None

    @property
    def is_in_step(self) -> bool:
        return self.sender is not None and self.sender.is_in_step and self.fence.is_open

    def readiness(self) -> tuple[int, str]:
        if self.election and self.election.is_standing_by:
            return 200, "standing by"
        return (200, "in step") if self.is_in_step else (503, "waiting for the API server or the service")

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        election = self.election
        for name, meaning, value in (
            ("leader", "Whether this bridge may write to Kubernetes.", election and self.fence.is_open),
            ("alone", "Whether it runs without leader election.", election and election.is_alone),
            ("in_step", "Whether the ledger has the whole cluster from it.", self.is_in_step),
        ):
            yield GaugeMetricFamily(f"podstow_bridge_{name}", meaning, bool(value))
        for name, meaning, count in (
            ("terms", "How often it has become the leader.", election.terms if election else 0),
            ("fenced_writes", "Writes that were stopped for want of the Lease.", self.fence.stopped_writes),
        ):
            yield CounterMetricFamily(f"podstow_bridge_{name}", meaning, count)
        replies = CounterMetricFamily(
            "podstow_bridge_kube_requests", "Requests to the API server.", labels=("method", "code")
        )
        for (method, status), count in sorted(self.kube.replies.items()):
            replies.add_metric((method, str(status)), count)
        yield replies


@asynccontextmanager
async def serving(health: Health, host: str, port: int) -> AsyncIterator[None]:
    """Its libraries are imported late, so that they delay no start that does not need them."""
    from aiohttp import web

    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="alive")
            case "/readyz":
                status, text = health.readiness()
                return web.Response(status=status, text=text)
            case "/metrics":
                from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

                headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                return web.Response(body=generate_latest(health), headers=headers)
        return web.Response(status=404, text="there are /healthz, /readyz and /metrics")

    server = web.Server(answer, access_log=None, keepalive_timeout=_QUIET_SECONDS)
    runner = web.ServerRunner(server, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            message = f"cannot listen on {host}:{port}: {error.strerror}"
            raise InputError([Problem(field="--health-port", message=message)]) from None
        yield
    finally:
        await runner.cleanup()

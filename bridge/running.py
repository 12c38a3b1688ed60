"""Puts the bridge's parts together, and runs them until a signal or a fault that will not pass."""

import asyncio
import itertools
import logging
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Protocol

from bridge.actuators.binding.binder import Binder
from bridge.actuators.context import Context, Options
from bridge.actuators.evictions.actuator import Evictions
from bridge.actuators.evictions.telling import log_moves, log_reach_of_advice
from bridge.actuators.node_claims.actuator import NodeClaims
from bridge.actuators.queue import back_off
from bridge.actuators.warm_pods.actuator import WarmPods
from bridge.fence import Fence
from bridge.health import Health, serving
from bridge.kube.client import KubeApi, KubeError, connect
from bridge.kube.cluster_view import ClusterView
from bridge.kube.election import Election, NotLeader
from bridge.kube.kinds import READ, RESOURCES, Resource
from bridge.kube.permissions import check_access
from bridge.kube.watching import Outage, Watcher
from bridge.service.client import Refused, Service
from bridge.service.ledger_view import LedgerView
from bridge.sync.joining import Mismatch
from bridge.sync.sender import Sender
from models.errors import InputError, Problem

log = logging.getLogger("podstow.bridge")


class Part(Protocol):
    async def run(self) -> None: ...


async def run_bridge(
    kubeconfig: Path | None, kube_context: str | None, cluster: str, options: Options, url: str | None = None
) -> None:
    """Until SIGTERM or SIGINT. Nothing needs finishing: the next start compares all. Raises InputError."""
    work = asyncio.create_task(_run(kubeconfig, kube_context, cluster, options, url))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    with suppress(asyncio.CancelledError):
        await work
    log.info("The bridge has stopped", extra={"cluster": cluster})


async def _run(
    kubeconfig: Path | None, kube_context: str | None, cluster: str, options: Options, url: str | None
) -> None:
    resources = list((RESOURCES if options.node_claims else READ).values())
    fence = Fence()
    async with (
        Service(cluster, url, fence=fence) as service,
        connect(kubeconfig, kube_context, read_only=options.observe, fence=fence) as kube,
        AsyncExitStack() as exits,
    ):
        election = None if options.observe else Election(kube, fence, options.lease)
        health = Health(kube, fence, election)
        if options.health_port is not None:
            await exits.enter_async_context(serving(health, options.health_host, options.health_port))
        await _await_access(kube, resources, options, with_reads=False)
        if election:
            exits.push_async_callback(election.resign)
        while True:
            await _serve_term(kube, service, resources, options, health)
            assert election
            health.sender = None
            await election.stand_by()


async def _serve_term(
    kube: KubeApi, service: Service, resources: Sequence[Resource], options: Options, health: Health
) -> None:
    """Until another bridge leads. Each term starts from nothing, so no stale intent outlives one."""
    view, ledger, outage = ClusterView(each.kind for each in resources), LedgerView(service), Outage()
    sender = health.sender = Sender(view, ledger, service, options.scheduler_name, options.observe)
    watchers = [Watcher(kube, view, each, outage) for each in resources]
    readers: list[Part] = [ledger, *watchers]
    writers: list[Part] = [
        sender,
        *_actors(Context(kube, view, ledger, sender, service, options, health.fence)),
    ]
    refusal: BaseException | None = None
    try:
        async with asyncio.TaskGroup() as tasks:
            # The election runs beside the first lists, so it does not delay the start.
            if health.election:
                tasks.create_task(health.election.keep())
            for part in readers:
                tasks.create_task(part.run())
            # The watches are their own test of access. No work is done until all have passed it.
            if not all([await each.starts_well() for each in watchers]):
                await _await_access(kube, resources, options, with_reads=True)
            if health.election:
                await health.election.won.wait()
            verb, extra = "Observing" if options.observe else "Scheduling", {"cluster": service.cluster}
            log.info("%s %s with the service at %s", verb, kube.server, service.url, extra=extra)
            for part in writers:
                tasks.create_task(part.run())
    except* NotLeader:
        pass
    except* (InputError, Refused, Mismatch) as refusals:
        refusal = _first(refusals)  # raised here, Python 3.11.2 would wrap it in a group again
    if isinstance(refusal, InputError):
        raise refusal
    if refusal is not None:
        raise InputError([Problem(service.url, message=str(refusal))])


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _await_access(
    kube: KubeApi, resources: Sequence[Resource], options: Options, *, with_reads: bool
) -> None:
    outage = Outage()
    for failures in itertools.count(1):
        try:
            return await check_access(kube, resources, options, with_reads=with_reads)
        except KubeError as error:
            if outage.is_news(error):
                log.warning("Waiting for the API server: %s", error)
            await asyncio.sleep(min(back_off(failures), 5))
    return None


def _actors(context: Context) -> list[Part]:
    log_moves(context.ledger)
    if context.options.observe:
        log_reach_of_advice(context.ledger)
        return []
    actors: list[Part] = [Binder(context), WarmPods(context), Evictions(context)]
    return [*actors, NodeClaims(context)] if context.options.node_claims else actors

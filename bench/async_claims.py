"""Many sandboxes claimed at once from one event loop, and as many claims cancelled."""

import asyncio
import random
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from bench.claims import Claim, check_unshared, warm_nodes, warm_pool
from bench.report import Row, Target, progress, report
from bench.stack import running_stack
from podstow import AsyncClient
from tests.servers import PostgresServer

_PODS_PER_NODE = 50  # which leaves room to refill
_TIMEOUT_SECONDS = 240
_ALONE = 50


def async_claims(
    claims: Annotated[int, typer.Option(min=1, help="Tasks that claim at once.")] = 1000,
) -> None:
    """Hold many sandboxes at once through one AsyncClient, then cancel as many claims."""

    def rows() -> Iterator[Row]:
        with PostgresServer(durable=True) as postgres, running_stack(postgres) as stack:
            stack.send("default", [*warm_nodes(claims // _PODS_PER_NODE + 1), warm_pool(claims)])
            yield from asyncio.run(_measure(stack.service.url, claims))

    report(rows(), "One AsyncClient in one thread. No pod was shared, and the ledger agreed.")


async def _measure(url: str, claims: int) -> list[Row]:
    async with AsyncClient(url) as client:
        progress("Claiming one at a time")
        alone = await _rate_alone(client, min(claims, _ALONE))
        progress("Claiming all at once")
        cpu_before = time.process_time()
        served = await _hold_all(client, claims)
        cpu_ms = (time.process_time() - cpu_before) * 1000 / claims
        seconds = max(each.seconds for each in served)
        left = await _count_left(client)
        progress("Cancelling")
        entered = await _cancel_all(client, claims, seconds)
        leaked = await _count_left(client)
    rate, none = claims / seconds, Target(0, unit="")
    return [
        Target(1, at_least=True).row(
            f"{claims:,} sandboxes claimed and held at once",
            f"{seconds:.1f} s, {rate:,.0f} a second",
            f"{alone:,.0f} one at a time",
            rate / alone,
        ),
        none.row("Sandboxes left after their blocks", f"{cpu_ms:.1f} ms of client CPU each", "", left),
        none.row(f"Sandboxes left by {claims:,} cancelled tasks", f"{entered:,} had their pod", "", leaked),
    ]


async def _rate_alone(client: AsyncClient, claims: int) -> float:
    seconds = 0.0
    for _ in range(claims):
        started = time.perf_counter()
        async with client.sandbox("warm"):
            seconds += time.perf_counter() - started
    return claims / seconds


async def _hold_all(client: AsyncClient, claims: int) -> list[Claim]:
    """No task leaves its block until all are inside. Each claim is timed from the start of the burst."""
    served: list[Claim] = []
    everyone = asyncio.Barrier(claims + 1)

    async def hold() -> None:
        async with client.sandbox("warm", timeout=_TIMEOUT_SECONDS) as box:
            served.append(Claim(box.name, box.pods, time.perf_counter() - started))
            await everyone.wait()
            await everyone.wait()

    started = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for _ in range(claims):
            tasks.create_task(hold())
        await everyone.wait()
        stored = {each["sandbox"]: each["pods"] async for each in client.allocations()}
        await everyone.wait()
    check_unshared(served)
    if stored != {each.sandbox: each.pods for each in served if each.pods}:
        raise RuntimeError("The stored allocations differ from those that the tasks were told.")
    return served


async def _cancel_all(client: AsyncClient, claims: int, span_seconds: float) -> int:
    """Cancels each task twice, at seeded moments of the burst. Says how many had entered their block."""
    entered, moments, loop = 0, random.Random(1), asyncio.get_running_loop()

    async def hold() -> None:
        nonlocal entered
        async with client.sandbox("warm", timeout=_TIMEOUT_SECONDS):
            entered += 1
            await asyncio.Future()

    tasks = [asyncio.create_task(hold()) for _ in range(claims)]
    for task in tasks * 2:
        loop.call_later(moments.uniform(0, span_seconds), task.cancel)
    await asyncio.wait(tasks, timeout=span_seconds + _TIMEOUT_SECONDS)
    if others := [task for task in tasks if not task.cancelled()]:
        raise RuntimeError(f"{len(others)} tasks did not end as cancelled, such as {others[0]}.")
    return entered


async def _count_left(client: AsyncClient) -> int:
    await client.apply([])  # decided after every release, which a task awaits for only a few seconds
    return len([each async for each in client.sandboxes()])

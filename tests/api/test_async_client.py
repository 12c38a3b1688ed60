"""`AsyncClient` against the service. Its logic is `Client`'s, so these are about tasks and cancellation."""

import asyncio
import inspect
from contextlib import ExitStack, suppress
from itertools import count

import pytest

from podstow import (
    AsyncClient,
    AsyncEventStream,
    AsyncSandbox,
    Client,
    EventStream,
    Refused,
    Sandbox,
    SandboxLost,
    Unavailable,
)
from podstow.client import event_loop
from tests.api.manifests import pool
from tests.builders import node


@pytest.fixture
def run(cluster):
    """Runs `scene(client)` beside a pool of four, and checks that no sandbox is left."""
    cluster.send(node("n"), pool("warm", 4))

    async def main(scene):
        async with asyncio.timeout(100), AsyncClient(cluster.service.url, cluster=cluster.name) as client:
            await scene(client)

    def run(scene):
        asyncio.run(main(scene))
        cluster.send()  # decided after all that the scene stored
        assert cluster.items("sandboxes") == []

    return run


async def hold(client, entered=None, source="warm", **options):
    async with client.sandbox(source, **options):
        if entered:
            entered.set()
            await asyncio.Future()


async def until_sandboxes(client, number):
    while len([each async for each in client.sandboxes()]) < number:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "pair", [(Client, AsyncClient), (Sandbox, AsyncSandbox), (EventStream, AsyncEventStream)]
)
def test_both_clients_have_the_same_calls(pair):
    def calls(kind):
        functions = inspect.getmembers(kind, inspect.isfunction)
        return {name: inspect.signature(each).parameters for name, each in functions if name[0] != "_"}

    assert calls(pair[0]) == calls(pair[1]) != {}


def test_calls_lists_and_a_sandbox(run):
    async def scene(client):
        assert await client.ready()
        await client.wait((await client.submit(node("m")))["id"])
        assert [each["name"] async for each in client.items("nodes", limit=1)] == ["m", "n"]
        with pytest.raises(Refused):
            await client.get_pool("absent")
        async with client.sandbox("warm", ttl=60) as box:
            await box.renew(600)
            await box.scale(3)
            first, *others = box.pods
            await box.release(first)
            assert box.pods == others and len(others) == 2

    run(scene)


@pytest.mark.parametrize("how", ["once", "again and again", "with every other task"])
def test_a_task_cancelled_around_any_exchange_leaks_no_sandbox(run, monkeypatch, how):
    exchange = event_loop.LoopConnection._exchange

    async def use(client):
        async with client.sandbox("warm") as box:
            await box.renew(600)

    async def cancel_at(client, moment):
        moments = count()

        async def step():
            now = next(moments)
            if now == moment and how == "with every other task":
                for each in asyncio.all_tasks() - {main}:
                    each.cancel()
            elif now == moment or (now > moment and how == "again and again"):
                task.cancel()
            await asyncio.sleep(0)

        async def stepping(self, request):
            await step()
            response = await exchange(self, request)
            await step()
            return response

        with monkeypatch.context() as patch:
            patch.setattr(event_loop.LoopConnection, "_exchange", stepping)
            main, task = asyncio.current_task(), asyncio.create_task(use(client))
            await asyncio.wait([task])
        return task.cancelled()

    async def scene(client):
        for moment in range(8):  # before and after the claim, the read, the renewal and the release
            assert await cancel_at(client, moment)
            assert [each async for each in client.sandboxes()] == []

    run(scene)


def test_a_task_cancelled_while_it_connects_or_sends_ends_and_leaks_no_sandbox(run, cluster):
    async def scene(client):
        await client.close()  # so that every call must connect
        for steps in range(20):
            task = asyncio.create_task(hold(client, asyncio.Event()))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task], timeout=20)
            assert task.cancelled(), steps

    run(scene)


def test_waiting_claims_do_not_hold_up_a_release_and_can_be_cancelled(run, monkeypatch):
    monkeypatch.setattr(event_loop, "TURNS", 2)

    async def scene(client):
        entered = asyncio.Event()
        async with client.sandbox("warm", replicas=4):
            tasks = [asyncio.create_task(hold(client, entered)) for _ in range(6)]
            await until_sandboxes(client, 7)
        await entered.wait()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)

    run(scene)


def test_a_task_that_outlives_its_client_releases_as_the_loop_ends(run):
    tasks = []

    async def scene(client):
        entered = asyncio.Event()
        tasks.append(asyncio.create_task(hold(client, entered)))
        await entered.wait()

    run(scene)
    assert tasks[0].cancelled()


def test_a_cancelled_change_that_is_invalid_does_not_stop_the_release(run, monkeypatch):
    async def cancelled(*_, **__):
        raise asyncio.CancelledError

    async def scene(client):
        async with client.sandbox("warm") as box:
            with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
                patch.setattr(client, "apply", cancelled)
                await box.scale(-1)

    run(scene)


def test_a_renewal_from_another_task_cannot_bring_a_released_sandbox_back(run):
    async def scene(client):
        has_read, released, read = asyncio.Event(), asyncio.Event(), client.get_sandbox

        async def slow_read(*args, **options):
            item = await read(*args, **options)
            has_read.set()
            await released.wait()
            return item

        async with client.sandbox("warm") as box:
            client.get_sandbox = slow_read
            renewal = asyncio.create_task(box.renew(600))
            await has_read.wait()
        released.set()
        with pytest.raises(SandboxLost):
            await renewal

    run(scene)


@pytest.mark.parametrize("cancel", [False, True])
def test_a_release_that_fails_is_reported(run, monkeypatch, cancel):
    async def use(client, patch):
        async def unavailable(*_, **__):
            if cancel:
                task.cancel()
            raise Unavailable("down")

        task = asyncio.current_task()
        with pytest.raises(asyncio.CancelledError if cancel else Unavailable) as raised:
            async with client.sandbox("warm", name="box"):
                patch.setattr(client, "apply", unavailable)
        return getattr(raised.value, "__notes__", [])

    async def scene(client):
        with monkeypatch.context() as patch:
            notes = await asyncio.create_task(use(client, patch))
        assert notes == ["Sandbox default/box could not be released: down"] * cancel
        await client.delete("BatchSandbox", "box")

    run(scene)


def test_a_stream_survives_cancelled_reads_and_another_task_can_close_it(run):
    async def scene(client):
        async with client.follow(start_after="now", type="node.applied") as stream:
            adding, names = asyncio.create_task(client.apply(map(node, "abc"))), []
            while len(names) < 3:
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.001):
                        names.append((await anext(stream))["name"])
            await adding
            assert names == list("abc")

            async def rest():
                return [event async for batch in stream.batches() for event in batch]

            reading = asyncio.create_task(rest())
            await asyncio.sleep(0)
            await stream.close()
            assert await reading == []

    run(scene)


def test_the_blocking_client_works_inside_a_loop_and_outlasts_it(cluster):
    cluster.send(node("m"), node("n"), pool("warm", 1))

    async def begin(client, exits):
        nodes = client.items("nodes", limit=1)
        return next(nodes), nodes, exits.enter_context(client.sandbox("warm"))

    with Client(cluster.service.url, cluster=cluster.name) as client, ExitStack() as exits:
        first, others, box = asyncio.run(begin(client, exits))
        assert [each["name"] for each in (first, *others)] == ["m", "n"]
        assert box.refresh()["whole"]

"""The bridge's view of the ledger, against the real service."""

import asyncio
import json
import uuid
from contextlib import aclosing, asynccontextmanager
from functools import partial

import httpx
import pytest
from sqlalchemy import update

from bridge.service import ledger_view
from bridge.service.client import Refused, Service
from bridge.service.ledger_view import LedgerView
from ledger.db.database import Database
from models.tables import clusters
from tests.services import ClusterClient

BRIDGE = {"apiVersion": "podstow.io/v1", "kind": "Bridge", "spec": {"schedulerNames": ["podstow"]}}
SECRET = {"name": "main", "image": "box", "env": [{"name": "KEY", "value": "hunter2"}]}
POOL = {
    "apiVersion": "sandbox.opensandbox.io/v1alpha1",
    "kind": "Pool",
    "metadata": {"name": "warm", "uid": "pool-1"},
    "spec": {
        "template": {"spec": {"containers": [SECRET]}},
        "capacitySpec": {"bufferMin": 1, "bufferMax": 1, "poolMin": 0, "poolMax": 1},
    },
}
NODE = {"kind": "Node", "metadata": {"name": "a"}, "status": {"allocatable": {"cpu": "1", "pods": "5000"}}}


def pods(count, prefix="p"):
    spec = {"schedulerName": "podstow", "containers": [{"name": "main"}]}
    return [{"kind": "Pod", "metadata": {"name": f"{prefix}{n}"}, "spec": spec} for n in range(count)]


async def send(view, *apply, delete=()):
    reply = await view.service.submit(
        json.dumps({"apply": apply, "delete": delete}).encode(), uuid.uuid4().hex
    )
    assert reply.error is None
    await view.caught_up(reply.revision)
    return reply


@asynccontextmanager
async def following(url, name):
    async with asyncio.timeout(120), Service(name, url, "") as service, asyncio.TaskGroup() as group:
        view = LedgerView(service)
        task = group.create_task(view.run())
        await view.fresh()
        yield view
        task.cancel()


def contents(view):
    return {kind: {name: view.get(kind, name) for name in view.names(kind)} for kind in ledger_view._KINDS}


def test_following_gives_what_listing_gives_and_only_whole_revisions(ledger_service, monkeypatch):
    service, name = ledger_service, uuid.uuid4().hex
    monkeypatch.setattr(ledger_view, "_PAGE_ITEMS", 400)

    async def run():
        async with following(service.url, name) as view:
            sizes, deaths = set(), []
            view.on_change("Pod", lambda _: sizes.add(len(view.names("Pod"))))
            view.on_event(
                "Pod", lambda event, before, after: after or deaths.append((event.type, before.node))
            )
            await send(view, BRIDGE, NODE, POOL, *pods(1200))  # more than one chunk of the stream
            await send(view, delete=[{"kind": "Pod", "name": "p7"}])
            assert (sizes, deaths) == ({1201, 1200}, [("pod.deleted", "a")])
            assert (await send(view, NODE)).revision == view.revision == 3  # one with no event
            async with following(service.url, name) as listed:
                assert (listed.revision, contents(listed)) == (3, contents(view))
            assert view.get("Pool", "default/warm").uid == "pool-1"
            template = await view.service.template("Pool", "default/warm")
            assert template.manifest["spec"]["containers"] == [SECRET]
            assert template.revision == view.get("PoolStatus", "default/warm").revision
            assert await view.service.template("Pool", "default/cold") is None
            with pytest.raises(Refused) as refusal:
                await send(view, {"kind": "Pod", "metadata": {"name": "bad"}})
            assert refusal.value.problems[0]["object"] == "Pod default/bad"

    asyncio.run(run())
    assert "hunter2" not in ClusterClient(service, name).get("objects", kind="pool").text


class Switchboard(httpx.AsyncBaseTransport):
    """Puts the real service behind a line that a test can cut, or connect to another cluster."""

    def __init__(self, name):
        self.name, self.is_up = name, True
        self._line = httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request):
        if not self.is_up:
            raise httpx.ConnectError("the line is down")
        request.url = request.url.copy_with(
            raw_path=request.url.raw_path.replace(b"/ours/", f"/{self.name}/".encode())
        )
        reply = await self._line.handle_async_request(request)
        return httpx.Response(reply.status_code, headers=reply.headers, content=self._passed(reply))

    async def _passed(self, reply):
        async with aclosing(reply):
            async for piece in reply.aiter_raw():
                if not self.is_up:
                    yield piece[: len(piece) // 2]
                    raise httpx.ReadError("the line was cut")
                yield piece

    async def aclose(self):
        await self._line.aclose()


def forget_history(cluster):
    database = Database(cluster.service.database_url)
    with database.write() as connection:
        its_row = update(clusters).where(clusters.c.name == cluster.name)
        connection.execute(its_row.values(oldest_revision=clusters.c.revision))
    database.dispose()


def test_a_cut_stream_leaves_no_gap_and_another_history_is_listed_afresh(ledger_service, monkeypatch):
    first, shorter, longer, absent = (ClusterClient(ledger_service, uuid.uuid4().hex) for _ in range(4))
    for cluster, prefixes in ((first, "a"), (shorter, "s"), (longer, "lmn")):
        for prefix in prefixes:
            cluster.send(*pods(1, prefix))
    line = Switchboard(first.name)
    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, transport=line))

    async def run():
        async with following(ledger_service.url, "ours") as view:
            told, events, relists = [], [], []
            view.on_change("Pod", told.append)
            view.on_event("Pod", lambda event, *_: events.append(event.name))
            view.on_relist(lambda: relists.append(view.revision))

            async def cut_and_connect(old, new, *apply, prune=False):
                line.is_up = False
                old.send(*apply)
                if prune:
                    forget_history(old)
                while not view.stale:
                    await asyncio.sleep(0.005)
                line.name, line.is_up = new.name, True
                await view.fresh()
                return {name.removeprefix("default/") for name in view.names("Pod")}

            assert await cut_and_connect(first, first, *pods(3, "b")) == {"a0", "b0", "b1", "b2"}
            assert (told, events, relists) == (["default/b0", "default/b1", "default/b2"], told, [])
            assert await cut_and_connect(first, shorter, NODE) == {"s0"}
            assert {"default/a0", "default/s0"} < set(told)
            assert await cut_and_connect(shorter, longer, NODE) == {"l0", "m0", "n0"}
            assert await cut_and_connect(longer, longer, *pods(1, "o"), prune=True) == {
                "l0",
                "m0",
                "n0",
                "o0",
            }
            assert await cut_and_connect(longer, absent, NODE) == set()
            assert relists == [1, 3, 4, 0]

    asyncio.run(run())


def test_a_request_whose_reply_is_lost_is_sent_again_and_applied_once(ledger_service, monkeypatch):
    cluster = ClusterClient(ledger_service, uuid.uuid4().hex)
    replies = []

    class Forgetful(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            replies.append(await super().handle_async_request(request))
            if len(replies) == 1:
                await replies[0].aclose()
                raise httpx.ReadError("the line was cut")
            return replies[-1]

    monkeypatch.setattr(httpx, "AsyncClient", partial(httpx.AsyncClient, transport=Forgetful()))

    async def run():
        async with Service(cluster.name, ledger_service.url, "") as service:
            return await service.submit(json.dumps(NODE).encode(), "once")

    reply = asyncio.run(run())
    assert (reply.status, reply.revision, cluster.column("requests", "id")) == ("done", 1, [reply.id])
    assert len(replies) > 1

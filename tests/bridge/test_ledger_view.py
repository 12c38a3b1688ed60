"""The bridge's view of the ledger, against the real service."""

import asyncio
import json
import os
import uuid
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from sqlalchemy import update

from bridge.service import ledger_view
from bridge.service.client import Refused, Service
from bridge.service.ledger_view import LedgerView
from ledger.db.database import Database
from models.tables import clusters
from tests.servers import free_port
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


class Switchboard:
    """Puts the real service behind a line that a test can cut, or connect to another cluster."""

    def __init__(self, service, name):
        self.name, self.is_up, self.replies_to_lose, self.heard = name, True, 0, []
        self._upstream = service.url

    @asynccontextmanager
    async def serving(self):
        """Gives its URL. It also serves as a proxy for any host, and leads only to the service."""
        runner, port = web.ServerRunner(web.Server(self._relay, handler_cancellation=True)), free_port()
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            yield f"http://127.0.0.1:{port}"
        finally:
            await runner.cleanup()

    async def _relay(self, request):
        self.heard.append(request.headers)
        url = self._upstream + request.path_qs.replace("/ours/", f"/{self.name}/")
        headers = {
            key: value for key, value in request.headers.items() if key.startswith(("Content-T", "Idem"))
        }
        body, answer = await request.read(), web.StreamResponse()
        async with aiohttp.request(request.method, url, data=body, headers=headers) as reply:
            self.replies_to_lose -= 1
            if self.is_up and self.replies_to_lose < 0:
                answer.set_status(reply.status)
                answer.content_type = reply.content_type
                await answer.prepare(request)
                async for piece in reply.content.iter_any():
                    if not self.is_up:
                        await answer.write(piece[: len(piece) // 2])
                        break
                    await answer.write(piece)
                else:
                    return answer
        request.transport.close()
        return answer


def forget_history(cluster):
    database = Database(cluster.service.database_url)
    with database.write() as connection:
        its_row = update(clusters).where(clusters.c.name == cluster.name)
        connection.execute(its_row.values(oldest_revision=clusters.c.revision))
    database.dispose()


def test_a_cut_stream_leaves_no_gap_and_another_history_is_listed_afresh(ledger_service):
    first, shorter, longer, absent = (ClusterClient(ledger_service, uuid.uuid4().hex) for _ in range(4))
    for cluster, prefixes in ((first, "a"), (shorter, "s"), (longer, "lmn")):
        for prefix in prefixes:
            cluster.send(*pods(1, prefix))
    line = Switchboard(ledger_service, first.name)

    async def run():
        async with line.serving() as url, following(url, "ours") as view:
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


def test_a_request_whose_reply_is_lost_is_sent_again_and_applied_once(ledger_service):
    cluster = ClusterClient(ledger_service, uuid.uuid4().hex)
    line = Switchboard(ledger_service, cluster.name)
    line.replies_to_lose = 1

    async def run():
        async with line.serving() as url, Service("ours", url, "") as service:
            return await service.submit(json.dumps(NODE).encode(), "once")

    reply = asyncio.run(run())
    assert (reply.status, reply.revision, cluster.column("requests", "id")) == ("done", 1, [reply.id])
    assert len(line.heard) > 1


@pytest.mark.parametrize(
    ("user", "sent"), [("", "Bearer sesame"), ("a:b%40c@", "Basic YTpiQGM=")], ids=["token", "password"]
)
def test_the_service_gets_the_token_or_the_urls_password_which_is_never_shown(ledger_service, user, sent):
    line = Switchboard(ledger_service, uuid.uuid4().hex)

    async def run():
        async with (
            line.serving() as url,
            Service("ours", url.replace("//", f"//{user}"), "sesame") as service,
        ):
            await service.submit(json.dumps(NODE).encode(), "once")
            assert service.url == url

    asyncio.run(run())
    assert {each["Authorization"] for each in line.heard} == {sent}


@pytest.mark.parametrize(
    ("is_remote", "variables", "is_proxied"),
    [
        (True, ["http_proxy"], True),
        (True, ["ALL_PROXY"], True),
        (True, ["https_proxy"], False),
        (True, ["http_proxy", "no_proxy"], False),
        (False, ["http_proxy"], False),
    ],
)
def test_the_environments_proxy_is_used(ledger_service, monkeypatch, is_remote, variables, is_proxied):
    line = Switchboard(ledger_service, uuid.uuid4().hex)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    if is_remote:
        monkeypatch.setattr("bridge.service.client._LOOPBACK", ())

    async def run():
        async with line.serving() as proxy:
            for name in variables:
                monkeypatch.setenv(name, "127.0.0.1" if name == "no_proxy" else proxy)
            async with Service(line.name, ledger_service.url, "") as service:
                with pytest.raises(Refused):
                    await service.get(dict, "objects", {})

    asyncio.run(run())
    assert bool(line.heard) == is_proxied

"""Crowds and stalled clients, against a real server that may open only 256 files."""

import asyncio
import json
import random
import selectors
import socket
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress

import pytest
from fastapi import HTTPException

from api.capacity import Slots, Warnings
from bridge import health
from ledger.db.database import Database
from ledger.store.tokens import create_token, revoke_token
from tests.api.cramped import DESCRIPTORS
from tests.api.manifests import catalog, pack_window, pool, sandbox
from tests.builders import node, pod
from tests.servers import eventually, free_port
from tests.services import ClusterClient, Service
from tests.shared import ROOT

STALL_SECONDS = 2
# What follows from the descriptors.
CONNECTIONS, STREAMS, WAITS = 128, 24, 60
BULKY_NODES = 20
BULKY = "/v1/clusters/bulky/events?follow=true"
QUIET = "/v1/clusters/default/events?follow=true&start_after=now"

pytestmark = pytest.mark.xdist_group("overload")


class Cramped(Service):
    command = (sys.executable, "-m", "tests.api.cramped")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    service = Cramped(tmp_path_factory.mktemp("overload"))
    service.environment |= {"PODSTOW_STALL_SECONDS": str(STALL_SECONDS), "PYTHONPATH": str(ROOT)}
    with service:
        cluster = ClusterClient(service, "default")
        cluster.send(pool("empty", 0), sandbox("short", "empty", 1))
        cluster.send(pack_window("1h"), catalog())
        service.unfinished = cluster.post([pod("web")]).headers["Location"] + "?wait=600"
        # More than the sockets' buffers hold.
        labels = {f"{'k' * 50}{number}": "v" * 60 for number in range(400)}
        ClusterClient(service, "bulky").send(
            *(node(f"n{number}", labels=labels) for number in range(BULKY_NODES))
        )
        service.database = Database(service.database_url)
        service.http.headers["Authorization"] = (
            f"Bearer {create_token(service.database, 'admin', 'write', None)}"
        )
        service.http.headers["Connection"] = "close"
        yield service
        service.database.dispose()
        assert '"error"' not in service.log()


class Crowd(ExitStack):
    """Clients that read only when told to."""

    def __init__(self, service, name):
        super().__init__()
        self.service, self.name = service, name
        self.token = create_token(service.database, name, "write", None)

    def connect(self, text=""):
        client = self.enter_context(closing(socket.socket()))
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(30)
        client.connect(("127.0.0.1", self.service.port))
        client.sendall(text.encode())
        return client

    def head(self, method, path, length=0):
        headers = f"Host: x\r\nAuthorization: Bearer {self.token}\r\nContent-Length: {length}"
        return f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n"

    def get(self, path):
        return self.connect(self.head("GET", path))

    def revoke(self):
        revoke_token(self.service.database, self.name)


@pytest.fixture
def crowd(served, request):
    with Crowd(served, request.node.name[5:45].replace("_", "-").strip("-")) as crowd:
        yield crowd


def status(client):
    return int(client.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL)[9:])


def answered(clients):
    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(0)]


def rest(client):
    """All that it is sent until the server hangs up."""
    with client.makefile("rb") as reader:
        return reader.read()


def drip(clients):
    """Each sends its few bytes. Gives those that still could."""
    left = {}
    for client, drop in clients.items():
        with suppress(ConnectionError):
            client.sendall(drop)
            left[client] = drop
    return left


def probes(service):
    return [service.http.get(path, timeout=10).status_code for path in ("/healthz", "/readyz")]


def test_excess_waits_get_429_and_leave_room_for_everything_else(served, crowd):
    clients = [crowd.get(served.unfinished) for _ in range(DESCRIPTORS + 20)]
    share = WAITS * 3 // 4
    eventually(lambda: len(answered(clients)) == len(clients) - share)
    assert set(map(status, answered(clients))) == {429}
    assert probes(served) == [200, 200]
    assert served.http.get(served.unfinished.replace("600", "0.01")).status_code == 200
    assert 1 <= served.log().count(f"The token {crowd.name} holds its share") <= 3

    body = json.dumps(pod("refused"))
    path = "/v1/clusters/unborn/requests?wait=5"
    assert b"retry-after: 2" in rest(crowd.connect(crowd.head("POST", path, len(body)) + body))
    assert served.http.get("/v1/clusters/unborn/requests").status_code == 404

    crowd.revoke()
    assert Counter(map(status, clients)) == {401: share, 429: len(clients) - share}


def test_those_who_wait_for_pods_cannot_keep_out_a_request(served, crowd):
    clients = [crowd.get("/v1/clusters/default/sandboxes/default/short?wait=600") for _ in range(WAITS)]
    eventually(lambda: len(answered(clients)) == 20)
    assert set(map(status, answered(clients))) == {429}
    body = json.dumps(node("n1"))
    assert (
        status(crowd.connect(crowd.head("POST", "/v1/clusters/other/requests?wait=30", len(body)) + body))
        == 200
    )


def test_silent_connections_give_way_to_those_who_speak(served, crowd):
    stream = crowd.get(QUIET)
    assert status(stream) == 200
    clients = [crowd.connect() for _ in range(DESCRIPTORS + 20)]
    assert probes(served) == [200, 200]
    assert served.http.get("/v1/clusters").status_code == 200
    assert status(clients[0]) == 429
    assert len(answered(clients)) >= len(clients) - CONNECTIONS
    assert "Closed the quietest connection" in served.log()
    stream.recv(4096)
    assert not answered([stream]) or stream.recv(4096)


def test_calls_that_pile_up_behind_the_database_leave_room_for_a_probe(served, crowd):
    body = json.dumps(node("n1"))
    text = crowd.head("POST", "/v1/clusters/piled/requests", len(body)) + body
    with served.database.write():
        clients = [crowd.connect(text) for _ in range(CONNECTIONS + 10)]
        assert status(clients[-1]) == 429
        assert served.http.get("/healthz", timeout=10).status_code == 200
    statuses = Counter(map(status, clients))
    assert statuses.keys() == {202, 429}
    assert len(ClusterClient(served, "piled").items("requests")) == statuses[202]


def test_a_client_that_stalls_is_closed_and_one_that_is_only_slow_is_not(served, crowd):
    probe, post = "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", "/v1/clusters/slow/requests"
    stalled = {
        "nothing": crowd.connect(),
        "half a head": crowd.connect(probe[:20]),
        "half a body": crowd.connect(crowd.head("POST", post, 100) + "{"),
        "half a second head": crowd.connect(probe + probe[:20]),
    }
    dripping = {
        crowd.connect("GET /"): b"a",
        crowd.connect(crowd.head("POST", post, 10_000)): b" ",
        crowd.connect(probe): b"\r\n",
    }
    refused = crowd.connect(f"POST {post} HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n")
    deaf, reader = crowd.get(BULKY), crowd.get(BULKY)
    idle, waiter = crowd.connect(probe), crowd.get(served.unfinished)
    body, pieces, read = json.dumps(node("n1")), 18, b""
    writer = crowd.connect(crowd.head("POST", post, pieces * 1024 + len(body)))
    for _ in range(pieces):
        time.sleep(0.25)
        writer.sendall(b" " * 1024)
        wanted = len(read) + 32 * 1024
        while len(read) < wanted:
            read += reader.recv(4096) or pytest.fail("the slow reader was cut off")
        dripping = drip(dripping)
    writer.sendall(body.encode())

    assert status(writer) == 202
    for name, client in stalled.items():
        assert rest(client).count(b"HTTP/1.1 ") == (name == "half a second head"), name
    for _ in range(100):
        if not (dripping := drip(dripping)):
            break
        time.sleep(0.1)
    assert not dripping
    assert rest(refused).count(b"HTTP/1.1 ") == 1
    eventually(lambda: "had stopped reading" in served.log())
    assert rest(deaf).count(b"\ndata: ") < BULKY_NODES
    while read.count(b"\ndata: ") < BULKY_NODES:
        read += reader.recv(65536) or pytest.fail("the slow reader was cut off")
    assert not answered([waiter])
    idle.recv(4096)
    idle.sendall(probe.encode())
    assert status(idle) == 200


def test_the_bridges_probe_port_closes_a_stalled_connection_too(monkeypatch):
    monkeypatch.setattr(health, "_QUIET_SECONDS", 0.2)

    async def stall(port, text):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(text)
            return await asyncio.wait_for(reader.read(), 30)

    async def replies(port):
        async with health.serving(None, "127.0.0.1", port):
            return await asyncio.gather(stall(port, b""), stall(port, b"GET /heal"))

    assert asyncio.run(replies(free_port())) == [b"", b""]


def test_endless_headers_are_cut_off(crowd):
    client = crowd.connect("GET /healthz HTTP/1.1\r\nX: ")
    with suppress(ConnectionError):
        client.sendall(b"x" * (2**20 + 1))
    assert status(client) == 431


def test_no_token_takes_every_stream_and_a_revoked_one_keeps_none(served, crowd):
    def granted(caller, path):
        return [status(caller.get(path)) for _ in range(STREAMS)].count(200)

    def whole_share_is_free():
        with Crowd(served, f"next-{time.monotonic_ns()}") as other:
            return granted(other, QUIET) == STREAMS * 3 // 4

    clients = [crowd.get(BULKY) for _ in range(STREAMS)]
    assert Counter(map(status, clients)) == {200: STREAMS * 3 // 4, 429: STREAMS // 4}
    with served.http.stream("GET", QUIET) as answer:
        assert answer.status_code == 200
    crowd.revoke()
    eventually(whole_share_is_free, pause=0.5)


@pytest.mark.parametrize("seed", range(5))
def test_slots_are_never_overfilled_or_lost_and_a_newcomer_gets_any_free_one(seed):
    chance = random.Random(seed)
    slots, held = Slots("calls", chance.randint(4, 40), Warnings()), []
    for _ in range(500):
        if held and chance.random() < 0.3:
            held.pop(chance.randrange(len(held)))[1].close()
            continue
        token, stack = chance.choice("aaaaaabbc"), ExitStack()
        try:
            stack.enter_context(slots.hold(token))
        except HTTPException:
            assert len(held) == slots.size or token in dict(held)
        else:
            held.append((token, stack))
        assert len(held) <= slots.size > max(Counter(token for token, _ in held).values())
    for _, stack in held:
        stack.close()
    with ExitStack() as stack:
        for _ in range(slots.size):
            stack.enter_context(slots.hold(None))

"""Following events live, on the real service."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from itertools import islice

import pytest
from sqlalchemy import update

from api.capacity import MAX_STREAMS
from ledger.db.database import Database
from ledger.store.tokens import create_token, revoke_token
from models.tables import clusters
from podstow import Client, Refused, Unavailable
from tests.builders import node, pod, pods
from tests.servers import eventually
from tests.services import ClusterClient, Service


def id_of(event):
    return f"{event['revision']}-{event['position']}"


def take(stream, count):
    return list(islice(stream, count))


@pytest.fixture
def client(cluster):
    cluster.send(node("n1", "100"), pod("first"))
    with Client(cluster.service.url, cluster=cluster.name) as client:
        yield client


@contextmanager
def wire(cluster, headers=None, **query):
    """The blocks of a stream as they are sent, read without our client."""

    def blocks(lines):
        while block := list(iter(lambda: next(lines, ""), "")):
            yield block

    url = f"{cluster.path}/events"
    with cluster.service.http.stream("GET", url, params=query, headers=headers, timeout=60) as response:
        assert response.headers["Content-Type"].startswith("text/event-stream"), response.read()
        yield blocks(response.iter_lines())


def stalled_reader(cluster):
    """A follower that reads the reply's first bytes and no more."""
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    reader.settimeout(60)
    reader.connect(("127.0.0.1", cluster.service.port))
    reader.sendall(f"GET {cluster.path}/events?follow=true HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    assert reader.recv(12) == b"HTTP/1.1 200"
    return reader


def test_a_stream_holds_the_items_of_the_list_and_resumes_after_any_of_them(cluster):
    cluster.send(node("n1"), *pods("a", 2))
    cluster.send(*pods("b", 2))
    events = cluster.items("events")
    for seen in range(len(events)):
        resume = {"Last-Event-ID": id_of(events[seen - 1])} if seen else {}
        # The header wins, since a browser comes back to the URL that it began with.
        with wire(cluster, {"Accept": "text/event-stream"} | resume, start_after=0) as blocks:
            sent = [(id_line, json.loads(data[6:])) for id_line, data in take(blocks, len(events) - seen)]
        assert sent == [(f"id: {id_of(event)}", event) for event in events[seen:]]


def test_a_stream_starts_after_a_revision_a_page_or_now(cluster, client):
    past = cluster.items("events")
    cursor = cluster.get("events", limit=1).json()["next"]
    with (
        client.follow(start_after="now") as from_now,
        client.follow(start_after=past[-1]["revision"]) as from_revision,
        wire(cluster, follow=True, after=cursor) as from_page,
    ):
        cluster.send(pod("second"))
        assert next(from_now)["name"] == next(from_revision)["name"] == "default/second"
        assert next(from_page)[0] == f"id: {id_of(past[1])}"


def test_a_filter_passes_over_other_events_and_moves_the_readers_place(cluster, client):
    revision = cluster.items("events")[-1]["revision"]
    with wire(cluster, follow=True, namespace="shop") as blocks:
        assert next(blocks) == [": ping", f"id: {revision}"]
    with client.follow(namespace="shop") as stream:
        for number in range(2):
            cluster.send(pod(f"other-{number}"))
            cluster.send(pod(f"web-{number}", namespace="shop"))
            assert next(stream)["name"] == f"shop/web-{number}"


def test_a_list_and_a_stream_keep_only_the_types_asked_for(cluster, client):
    cluster.send(pod("huge", "1000"), pod("second"))
    wanted = ["node.applied", "pod.placed"]
    everything = cluster.items("events")
    expected = [event for event in everything if event["type"] in wanted]
    assert 3 == len(expected) < len(everything)
    assert cluster.items("events", type="Pod.Placed, node.applied", limit=1) == expected
    assert list(client.events(type="pod.placed", pod="second")) == expected[2:]
    with client.follow(type=wanted) as stream:
        cluster.send(pod("vast", "1000"))
        cluster.send(pod("third"))
        assert take(stream, 3) == expected
        assert next(stream)["name"] == "default/third"


@pytest.mark.parametrize(
    ("since", "first"), [("0s", "second"), ("-0s", "second"), ("now", "second"), ("2999/1/1", None)]
)
def test_an_age_makes_no_gap_in_a_resumed_stream_and_a_date_still_holds(cluster, client, since, first):
    seen = cluster.items("events")[-1]
    cluster.send(pod("second"))
    with wire(cluster, {"Last-Event-ID": id_of(seen)}, follow=True, since=since) as blocks:
        line = next(blocks)[1]
    assert f"default/{first}" in line if first else line.startswith("id: ")


@pytest.mark.parametrize(
    ("query", "field"),
    [
        pytest.param({"start_after": "soon"}, "start_after", id="a start that is no id"),
        pytest.param({"start_after": "999-0"}, "start_after", id="an id that the cluster has not reached"),
        pytest.param({"type": "placed"}, "type", id="half of a type"),
        pytest.param({"until": "1h"}, "until", id="an end"),
        pytest.param({"selector": "a in"}, "selector", id="a bad filter"),
    ],
)
def test_a_bad_stream_is_refused_before_it_begins(client, query, field):
    with pytest.raises(Refused) as refused:
        client.follow(**query)
    assert (refused.value.status, refused.value.problems[0]["field"]) == (422, field)


def test_a_cluster_that_does_not_exist_has_no_stream(cluster):
    assert cluster.get("events", follow=True).status_code == 404


def test_a_pruned_place_is_gone_and_a_new_stream_begins_after_it(cluster, client):
    pruned = cluster.items("events")
    oldest = pruned[-1]["revision"]
    cluster.send(pod("second"))
    with closing_database(cluster.service) as database, database.write() as connection:
        connection.execute(
            update(clusters).where(clusters.c.name == cluster.name).values(oldest_revision=oldest)
        )
    for place in (0, id_of(pruned[0])):
        with pytest.raises(Refused, match="pruned") as refused:
            client.follow(start_after=place)
        assert refused.value.status == 410
    for place in (None, oldest):
        with client.follow(start_after=place) as stream:
            assert next(stream)["name"] == "default/second"


@contextmanager
def closing_database(service):
    database = Database(service.database_url)
    try:
        yield database
    finally:
        database.dispose()


def test_followers_miss_and_repeat_nothing_while_many_write(cluster, client):
    def write(writer):
        for number in range(5):
            cluster.send(*pods(f"w{writer}-{number}", 1100 if writer == number == 0 else 3, "1m"))

    def follow(hang_up_every):
        seen = []
        while not seen or seen[-1]["name"] != "default/last":
            with client.follow(start_after=id_of(seen[-1]) if seen else None) as stream:
                for event in islice(stream, hang_up_every):
                    seen.append(event)
                    if event["name"] == "default/last":
                        break
        return seen

    cluster.send(node("wide", "100", pods=2000))
    with ThreadPoolExecutor(6) as threads:
        followers = [threads.submit(follow, every) for every in (None, None, 301)]
        try:
            list(threads.map(write, range(3)))
        finally:
            cluster.send(pod("last"))
    events = cluster.items("events")
    assert len(events) > 1100
    assert [follower.result() for follower in followers] == [events] * 3


def test_closing_a_stream_ends_the_loop_of_another_thread(client):
    with ThreadPoolExecutor(1) as threads, client.follow() as stream:
        reading = threads.submit(list, stream)
        eventually(lambda: stream.last_id)
        stream.close()
        assert reading.result(60)


def test_streams_outlast_a_restart_are_limited_and_end_with_their_access(tmp_path):
    with Service(tmp_path) as service, ExitStack() as stack:
        cluster, bulky = ClusterClient(service, "default"), ClusterClient(service, "bulky")
        cluster.send(node("n1"))
        # More than the sockets' buffers hold.
        labels = {f"{'k' * 50}{number}": "v" * 60 for number in range(400)}
        bulky.send(*(node(f"n{number}", labels=labels) for number in range(150)))
        client = stack.enter_context(Client(service.url))
        streams = [
            stack.enter_context(client.follow(start_after="now")),
            stack.enter_context(client.follow(since=timedelta(0))),
        ]
        impatient = stack.enter_context(client.follow(start_after="now", patience=0))
        stack.enter_context(stalled_reader(bulky))

        assert service.stop() == [0]
        assert {json.loads(line)["level"] for line in service.log().splitlines()} == {"info"}
        with pytest.raises(Unavailable):
            next(impatient)
        service.start()
        cluster.send(pod("a"))
        assert [next(stream)["name"] for stream in streams] == ["default/a"] * 2
        service.stop(signal.SIGKILL)
        service.start()
        cluster.send(pod("b"))
        assert [next(stream)["name"] for stream in streams] == ["default/b"] * 2

        with ExitStack() as crowd:
            for _ in range(MAX_STREAMS - len(streams)):
                crowd.enter_context(closing(stalled_reader(cluster)))
            refusal = cluster.get("events", follow=True)
            assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "2")
            cluster.send(pod("c"))
            assert [next(stream)["name"] for stream in streams] == ["default/c"] * 2

        database = stack.enter_context(closing_database(service))
        token = create_token(database, "reader", "read", None)
        with pytest.raises(Refused, match="needs a token"):
            next(streams[0])
        with Client(service.url, token=token) as reader, reader.follow(start_after="now") as stream:
            revoke_token(database, "reader")
            with pytest.raises(Refused, match="revoked"):
                next(stream)


def test_without_redis_a_follower_still_hears_of_commits(tmp_path, postgres_url, redis_server):
    # The API has lost its Redis, and the commits are those of another process.
    (tmp_path / "other").mkdir()
    with (
        Service(tmp_path / "other", postgres_url) as writer,
        Service(tmp_path, postgres_url, redis_server.url, workers=0) as service,
        Client(service.url) as client,
    ):
        ClusterClient(writer, "default").send(node("n1"))
        with client.follow(start_after="now") as stream:
            redis_server.stop()
            ClusterClient(writer, "default").send(pod("web"))
            assert next(stream)["name"] == "default/web"

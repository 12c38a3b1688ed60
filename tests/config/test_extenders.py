import base64
import json
import shutil
import socket
import ssl
import subprocess
from datetime import timedelta

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from models.errors import InputError
from models.records import Node
from models.tables import batches
from scheduler.framework.extenders.calls import NotRecorded
from tasks.config.extender_client import REPLY_ALLOWANCE_BYTES
from tests.builders import (
    GPU,
    HOST,
    NOW,
    PREFERRED,
    REQUIRED,
    ZONE,
    Bench,
    changes,
    instance_type,
    messages,
    node,
    plan,
    pod,
    pods,
    requirement,
    seats,
    settings,
    spread,
    taint,
)
from tests.config.extender import Extender, keeping, offered
from tests.config.files import HEAD
from tests.servers import eventually
from tests.worker.helpers import finished, send
from worker.embedded import embedded
from worker.settings import Settings

NODES = [node("a"), node("b"), node("c")]
SMALL = instance_type("small", "4", "8Gi", 0.1)
BOTH = {"prioritizeVerb": "prioritize", "weight": 3}


@pytest.fixture
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("by_name", [False, True])
def test_an_extender_filters_and_scores_what_the_plugins_left(configure, server, by_name):
    server.answers["filter"] = keeping(lambda _, name: name != "a")
    server.answers["prioritize"] = lambda _: [{"host": "c", "SCORE": 7}, {"Host": "unknown", "Score": 9}]
    config = configure(extenders=[server.entry(nodeCacheCapable=by_name, **BOTH)])
    result = plan(NODES, node("tiny", "100m"), pod("p"), config=config, explain=True)
    assert seats(result) == {"p": "c"}
    assert [(path, offered(body)) for path, body in server.calls] == [
        ("/x/filter", ["a", "b", "c"]),
        ("/x/prioritize", ["b", "c"]),
    ]
    assert server.calls[0][1]["Nodes" if by_name else "NodeNames"] is None
    explanation = result["explanations"]["default/p"]
    assert explanation["rejected"] == {"a": ["no licence"], "tiny": ["Insufficient cpu"]}
    scores = explanation["scores"]
    assert (scores["c"][server.url], scores["c"]["total"] - scores["b"]["total"]) == (70, 210)


def test_the_objects_sent_read_back_as_the_same_records(configure, server):
    term = {"topologyKey": HOST, "labelSelector": {}, "namespaces": ["other"]}
    on_nodes = {"matchExpressions": [requirement(ZONE, "In", "z")]}
    affinity = {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": [on_nodes]},
            PREFERRED: [{"weight": 2, "preference": on_nodes}],
        },
        "podAntiAffinity": {REQUIRED: [term], PREFERRED: [{"weight": 5, "podAffinityTerm": term}]},
    }
    rules = {"affinity": affinity, "tolerations": [taint("t")], "nodeSelector": {ZONE: "z"}, "priority": 4}
    manifests = (
        node("n", zone="z", more={GPU: 2}, taints=[taint("t")], images={"app:1": 5}),
        pod(
            "p",
            "250m",
            "1Gi",
            more={GPU: 1},
            host_ports=[80],
            labels={"a": "b"},
            **rules,
            **spread(ZONE, a="b"),
        ),
    )
    plan(*manifests, config=configure(extenders=[server.entry()]))
    ((_, body),) = server.calls
    sent = changes(
        {"apiVersion": "v1", "kind": "Node"} | body["Nodes"]["items"][0],
        {"apiVersion": "v1", "kind": "Pod"} | body["Pod"],
    )
    original = changes(*manifests)
    # The pod that was sent has a uid, so it counts as admitted and keeps no amounts for admission.
    specs = [replace(spec, written=None) for spec in original.specs.values()]
    assert (list(sent.specs.values()), sent.warnings) == (specs, ())
    assert replace(sent.apply[0], capacity={}) == original.apply[0]


def test_a_refusal_of_one_pod_does_not_hold_up_its_class(configure, server):
    server.answers["filter"] = keeping(lambda name, _: name != "p-0")
    result = plan(NODES, node("tiny", "100m"), pods("p", 3), config=configure(extenders=[server.entry()]))
    assert set(seats(result)) == {"p-1", "p-2"}
    assert messages(result) == {"p-0": "0/4 nodes are available: 1 Insufficient cpu, 3 no licence."}


def test_managed_resources_choose_the_pods_and_may_be_left_to_the_extender(configure, server):
    managed = [{"name": "example.com/seat", "ignoredByScheduler": True}]
    config = configure(extenders=[server.entry(managedResources=managed)])
    result = plan(NODES, pod("plain"), pod("seated", more={"example.com/seat": 1}), config=config)
    assert set(seats(result)) == {"plain", "seated"}
    assert [body["Pod"]["metadata"]["name"] for _, body in server.calls] == ["seated"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((500, {}), "HTTP status 500"),
        ((307, {}), "HTTP status 307"),
        (b"<html>", "bad reply: not JSON"),
        (b"[" * 100_000, "bad reply: not JSON"),
        ([1], "bad reply: the body has the wrong type"),
        ({"NodeNames": ["a", "z"]}, "bad reply: node 'z' was not offered"),
        ({"NodeNames": [["a"]]}, "bad reply: a node's name has the wrong type"),
        ({"NodeNames": ["a"], "error": "no\x00\x1b"}, r"no\x00\x1b"),
        (b" " * (REPLY_ALLOWANCE_BYTES + 10_000), "the reply is too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("ignorable", [False, True])
def test_a_bad_reply_stops_the_pod_unless_ignorable(configure, server, reply, cause, ignorable):
    server.answers["filter"] = lambda _: reply
    config = configure(extenders=[server.entry(nodeCacheCapable=True, ignorable=ignorable)])
    result = plan(NODES, SMALL, pod("p"), config=config)
    assert messages(result) == ({} if ignorable else {"p": f"extender {server.url} failed: {cause}"})
    assert (len(result["placements"]), result["packings"], len(server.calls)) == (ignorable, [], 1)


def test_a_failed_prioritize_is_ignored_and_reported(configure, server):
    server.answers["prioritize"] = lambda _: [{"Host": "c", "Score": "ten"}]
    bench = Bench(NODES, pod("p"), config=configure(extenders=[server.entry(**BOTH)]))
    assert bench.pod("p").node == "a"
    assert "failed to prioritize: bad reply: Score has the wrong type" in bench.plans[0].faults[0]


def test_a_reply_that_never_ends_costs_a_batch_two_timeouts(configure, server):
    server.answers["filter"] = lambda _: "drip"
    bench = Bench(config=configure(extenders=[server.entry(httpTimeout="200ms")]))
    result = bench.send(NODES, pods("p", 500))
    assert list(messages(result).values()) == [f"extender {server.url} failed: no reply within 0.2s"] * 500
    assert [entry["pods"] for entry in bench.plans[0].extender_replies] == [["default/p-0", "default/p-1"]]
    assert bench.plans[0].wake_at == NOW + timedelta(seconds=1.4)


@pytest.mark.parametrize("ignorable", [False, True])
def test_an_extender_that_is_down_is_tried_once_and_its_password_is_not_shown(configure, dead_url, ignorable):
    url = dead_url.replace("//", "//user:hidden@")
    bench = Bench(config=configure(extenders=[{"urlPrefix": url, "filterVerb": "f", "ignorable": ignorable}]))
    result = bench.send(NODES, pods("p", 5))
    assert len(result["placements" if ignorable else "unschedulable"]) == 5
    (entry,) = bench.plans[0].extender_replies
    assert (entry["pods"], entry["down"], entry["extender"]) == (["default/p-0"], True, dead_url)
    assert "hidden" not in json.dumps(result)


def test_a_failed_pod_is_retried_with_growing_pauses_until_the_extender_is_back(configure, server):
    working, server.answers["filter"] = server.answers["filter"], lambda _: (503, {})
    bench = Bench(NODES, pod("p"), config=configure(extenders=[server.entry()]))
    assert bench.wait(0.5).extender_replies == []
    for backoff in (2, 4, 8, 16, 30, 30):
        bench.now = bench.plans[-1].wake_at
        again = bench.decide()
        lost = again.extender_replies[0].get("seconds", 0)
        assert (again.wake_at, again.events) == (bench.now + timedelta(seconds=backoff + lost), [])
    server.answers["filter"] = working
    assert (bench.wait(60).wake_at, bench.pod("p").node) == (None, "a")
    assert bench.state.counters.retry_backoff_seconds == 0


def test_the_timer_stops_when_its_pods_are_gone(configure, server):
    server.answers["filter"] = lambda _: (503, {})
    bench = Bench(NODES, pod("p"), config=configure(extenders=[server.entry()]))
    bench.send(delete=["Pod/p"])
    assert bench.wait(60).wake_at is None


def test_no_node_is_bought_for_a_pod_that_the_extender_refuses_there(configure, server):
    server.answers["filter"] = keeping(lambda name, _: name != "p-0")
    bench = Bench(config=configure(extenders=[server.entry()]))
    result = bench.send(SMALL, pods("p", 3, "3"), pod("q", "3"))
    assert set(seats(result)) == {"p-1", "p-2", "q"}
    assert messages(result)["p-0"].endswith("an extender refuses the new node (no licence).")
    assert (bench.wait(60).pack_at, len(bench.state.all(Node))) == (None, 3)
    assert not any(each.faults for each in bench.plans)


def test_an_error_about_a_new_node_puts_off_the_purchase(configure, server):
    working, server.answers["filter"] = server.answers["filter"], lambda _: (503, {})
    bench = Bench(config=configure(extenders=[server.entry()]))
    result = bench.send(SMALL, pod("p"))
    assert messages(result)["p"].endswith("failed: HTTP status 503")
    assert not bench.state.all(Node)
    server.answers["filter"] = working
    bench.now = bench.plans[-1].wake_at
    bench.decide()
    bench.pack()
    assert [bench.pod("p").node] == list(bench.state.all(Node))


def test_batches_decided_again_from_the_record_give_the_same_plans(configure, server):
    picky = keeping(lambda name, at: name != "p-2" and at != "b")
    odd = {"p-4": (500, {}), "p-5": {"Error": "busy"}}
    server.answers["filter"] = lambda body: odd.get(body["Pod"]["metadata"]["name"]) or picky(body)
    server.answers["prioritize"] = lambda _: [{"Host": "c", "Score": len(server.calls) % 3}]
    config = configure(extenders=[server.entry(**BOTH)])
    request = changes(NODES, SMALL, pods("p", 16))
    live = Bench(config=config)
    live.decide(request)
    live.decide(proposal=live.propose())
    assert all(each.extender_replies for each in live.plans)
    made = len(server.calls)

    first, second = (json.loads(json.dumps(each.extender_replies)) for each in live.plans)
    again = Bench(config=config.replaying(first))
    again.decide(request)
    again.config = config.replaying(second)
    again.decide(proposal=again.propose())
    assert (again.plans, len(server.calls)) == (live.plans, made)
    with pytest.raises(NotRecorded):
        Bench(NODES, pod("stranger"), config=config.replaying(first))


def test_no_request_can_name_an_extender(server):
    result = plan(HEAD | {"metadata": {"name": "x"}, "extenders": [server.entry()]}, NODES, pod("p"))
    assert seats(result) == {"p": "a"}
    assert "KubeSchedulerConfiguration" in result["warnings"][0]
    with pytest.raises(InputError, match=r"spec\.extenders: is not a field"):
        plan(settings(extenders=[server.entry()]), NODES, pod("p"))
    assert seats(plan(NODES, pod("p", schedulerName=server.url))) == {"p": "a"}
    assert server.calls == []


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_checks_the_server_and_shows_our_certificate(configure, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=extender.test -addext"
    command = ["openssl", *options.split(), "subjectAltName=DNS:extender.test", "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    ours = {"certFile": str(cert), "keyData": base64.b64encode(key.read_bytes()).decode()}
    with Extender(context) as server:

        def placed(**tls):
            config = configure(extenders=[server.entry(enableHTTPS=True, tlsConfig=tls)])
            return bool(seats(plan(NODES, pod("p"), config=config)))

        assert placed(caFile=str(cert), serverName="extender.test", **ours)
        assert placed(insecure=True, **ours)
        assert not placed(caFile=str(cert), **ours)
        assert not placed(serverName="extender.test", **ours)
        assert not placed(insecure=True)


def test_a_worker_stores_the_replies_and_retries_by_itself(config_file, server, database_url):
    only_b = keeping(lambda _, name: name == "b")
    server.answers["filter"] = lambda body: (503, {}) if len(server.calls) == 1 else only_b(body)
    path = config_file(extenders=[server.entry()])
    with embedded(Settings(database_url=database_url, config=path)) as runtime:
        result = finished(runtime.database, send(runtime, *NODES, pod("p"))).result
        assert messages(result) == {"p": f"extender {server.url} failed: HTTP status 503"}

        def stored():
            with runtime.database.read() as connection:
                query = select(batches.c.extender_replies).order_by(batches.c.revision)
                found = [each for each in connection.scalars(query) if each]
            return len(found) == 2 and found

        (failed,), (answered,) = eventually(stored)
    assert (failed["error"], failed["pods"]) == ("HTTP status 503", ["default/p"])
    assert (answered["nodes"], answered["reasons"]) == ("1 0 1", ["no licence"])

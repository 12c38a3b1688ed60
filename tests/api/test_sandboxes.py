"""The sandbox and pool routes, and the client's context manager, against the service in both modes."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from podstow import Client, Refused, RequestFailed, SandboxLost, SandboxTimeout
from tests.api.manifests import pool, reference, sandbox, template
from tests.builders import node
from tests.sandboxes.harness import warm_pod
from tests.servers import eventually

SECRET = [{"name": "TOKEN", "value": "hunter2"}]


@pytest.fixture
def client(cluster):
    cluster.send(node("n"), pool("warm", 4, env=SECRET))
    with Client(cluster.service.url, cluster=cluster.name) as client:
        yield client


def test_items_show_counts_nodes_and_reasons_but_no_env(cluster, client):
    cluster.send(sandbox("a", "warm", 5), sandbox("b", "*", image="other", env=SECRET))
    a, b = cluster.items("sandboxes", limit=1)
    assert (a["whole"], a["missing"], a["reasons"]) == (False, 1, {"PoolFull": 1})
    assert [each["node"] for each in a["pods"]] == ["n"] * 4
    assert (b["pool"], b["whole"]) == (None, False)
    assert client.get_sandbox("a", wait=0.05) == a
    (warm,) = client.pools()
    assert [warm[each] for each in ("total", "allocated", "available", "updated")] == [4, 4, 0, 4]
    assert (warm["pool_max"], warm["scale_max_unavailable"]) == (4, "25%")
    assert client.get_pool("default/warm") == warm
    assert [each["available"] for each in client.pools(at=1)] == [4]
    assert "hunter2" not in json.dumps([a, b, warm])


@pytest.mark.parametrize(
    ("path", "query", "status"),
    [
        ("sandboxes/default/absent", {"wait": 600}, 404),
        ("pools/default/absent", {}, 404),
        ("sandboxes/default/a%00", {}, 422),
        ("sandboxes/default/a", {"wait": -1}, 422),
        ("pools/default/warm", {"wait": 1}, 422),
    ],
)
def test_bad_reads_are_refused(cluster, client, path, query, status):
    assert cluster.get(path, **query).status_code == status


def test_waiters_are_answered_when_their_own_sandbox_is_whole_or_gone(cluster, client):
    cluster.send(sandbox("all", "warm", 4))
    cluster.post([sandbox("next", "warm"), sandbox("never", "absent")])
    with ThreadPoolExecutor(21) as threads:
        served = [threads.submit(cluster.get, "sandboxes/default/next", wait=30) for _ in range(20)]
        gone = threads.submit(cluster.get, "sandboxes/default/never", wait=30)
        assert not wait([*served, gone], timeout=0.3).done
        cluster.send(delete=[reference("BatchSandbox", "all")])
        assert all(each.result(20).json()["whole"] for each in served)
        assert not gone.done()
        cluster.send(delete=[reference("BatchSandbox", "never")])
        assert gone.result(20).status_code == 404


def test_a_warm_claim_is_one_round_trip_and_can_be_changed(client):
    sent = []
    client._async._connection._http.event_hooks["request"].append(sent.append)
    with client.sandbox(pool="warm", replicas=2, ttl=60) as box:
        assert (len(sent), box.pool, len(box.pods)) == (1, "default/warm", 2)
        expiry = box.refresh()["expire_time"]
        box.renew(600)
        box.scale(3)
        first, *others = box.pods
        box.release(first)
        box.renew(600)
        assert box.pods == others and len(others) == 2
        assert box.refresh()["expire_time"] > expiry
        with pytest.raises(Refused, match="does not hold"):
            box.release(first)
    assert list(client.sandboxes()) == []
    assert client.get_pool("warm")["allocated"] == 0


@pytest.mark.parametrize(("source", "chosen"), [("*", "default/warm"), (None, None)])
def test_a_template_claims_and_a_body_that_raises_releases(client, source, chosen):
    with pytest.raises(ZeroDivisionError), client.sandbox(source, template=template()) as box:
        assert (box.pool, len(box.pods)) == (chosen, 1)
        raise ZeroDivisionError
    assert list(client.sandboxes()) == []


def test_a_timeout_says_why_and_gives_back_a_part_delivery(client):
    claim = client.sandbox("warm", replicas=5, timeout=0.2)
    with pytest.raises(SandboxTimeout, match=r"lacks 1 of 5.*poolMax is 4") as late, claim:
        pass
    assert late.value.reasons == {"PoolFull": 1}
    assert client.get_pool("warm")["allocated"] == 0


@pytest.mark.parametrize("moment", ["request", "response"])
def test_an_interrupted_claim_is_released(client, moment):
    hooks = client._async._connection._http.event_hooks[moment]

    def interrupt(_):
        hooks.clear()
        raise KeyboardInterrupt

    hooks.append(interrupt)
    with pytest.raises(KeyboardInterrupt), client.sandbox("warm"):
        pass
    assert list(client.sandboxes()) == []
    assert "sandbox.expired" in [each["type"] for each in client.events()]


def test_a_name_in_use_is_refused_and_left_alone(cluster, client):
    cluster.send(sandbox("theirs", "warm"))
    before = client.get_sandbox("theirs")
    with pytest.raises(RequestFailed, match="already exists"), client.sandbox("warm", name="theirs"):
        pass
    assert client.get_sandbox("theirs") == before


def test_an_expired_sandbox_is_not_revived_and_its_successor_stays(cluster, client):
    with client.sandbox("warm", name="box") as box:
        box.renew(0.2)
        eventually(lambda: not cluster.items("sandboxes"), 30)
        with pytest.raises(SandboxLost):
            box.renew(60)
        cluster.send(sandbox("box", "warm"))
        successor = client.get_sandbox("box")
    assert client.get_sandbox("box") == successor


def test_releasing_a_sandbox_that_is_gone_takes_no_pod(cluster, client):
    with client.sandbox("warm") as box:
        cluster.send(delete=[reference("BatchSandbox", box.name)])
    assert [each["type"] for each in client.events()].count("sandbox.allocated") == 1
    assert list(client.sandboxes()) == []


def test_a_recycled_pod_that_returns_to_its_sandbox_can_be_released_again(cluster, client):
    reused = pool("reused", 2)
    reused["spec"]["recycleStrategy"] = {"type": "Noop"}
    cluster.send(node("roomy"), reused)
    with client.sandbox("reused", replicas=2) as box:
        first, second = box.pods
        with pytest.raises(SandboxTimeout):
            box.scale(3, timeout=0)
        box.release(first)
        assert box.pods == [second, first]
        box.release(first)
        assert box.pods == [second]


def test_a_change_of_ip_answers_the_holder_who_waits_for_it(cluster):
    def reported(ip):
        pod = warm_pod("a", on="n")
        pod["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": 80}]
        return pod | {"status": pod["status"] | {"podIP": ip}}

    result = cluster.send(node("n"), pool("warm", 1), reported("10.0.0.1"), sandbox("s", "warm"))
    first = [{"pod": "default/a", "ip": "10.0.0.1", "node": "n", "ports": {"http": 80}}]
    assert result["allocations"][0]["endpoints"] == first
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(cluster.get, "sandboxes/default/s", wait=30, changed_after=1)
        assert not wait([waiting], timeout=0.1).done
        cluster.send(reported("10.0.0.2"))
        assert waiting.result(20).json()["endpoints"] == [first[0] | {"ip": "10.0.0.2"}]
    for name in ("sandboxes", "allocations"):
        assert cluster.column(name, "endpoints", at=1) == [first]
    assert cluster.column("events", "type", sandbox="s", type="sandbox.readdressed") == [
        "sandbox.readdressed"
    ]


def test_a_pool_can_be_named_with_its_namespace(client):
    elsewhere = pool("warm", 1)
    elsewhere["metadata"]["namespace"] = "ml"
    client.apply(elsewhere)
    with client.sandbox("ml/warm", name="s") as box:
        assert (box.name, box.pool) == ("ml/s", "ml/warm")
    with pytest.raises(Refused, match="same namespace"), client.sandbox("ml/warm", namespace="other"):
        pass


def test_a_subclass_sees_the_calls_that_other_calls_make(cluster, client):
    """As in version 1, whose signatures these are."""
    seen = []

    class Noting(Client):
        def submit(self, manifests, *, idempotency_key=None):
            seen.append("submit")
            return super().submit(manifests, idempotency_key=idempotency_key)

        def apply(self, manifests, *, idempotency_key=None, timeout=None):
            seen.append("apply")
            return super().apply(manifests, idempotency_key=idempotency_key, timeout=timeout)

        def request(self, request_id, *, wait=0):
            seen.append("request")
            return super().request(request_id, wait=wait)

        def wait(self, request_id, *, timeout=None, on_notice=None):
            seen.append("wait")
            return super().wait(request_id, timeout=60)

        def get_sandbox(self, name, *, namespace="default", wait=0):
            seen.append("get_sandbox")
            return super().get_sandbox(name, namespace=namespace, wait=wait)

        def items(self, listing, **query):
            return [each["name"] for each in super().items(listing, **query)]

    with Noting(cluster.service.url, cluster=cluster.name) as noting:
        with noting.sandbox("warm") as box:
            box.refresh()
        assert seen == ["apply", "get_sandbox", "apply"]
        noting.delete("Pod", "absent")
        noting.apply(node("m"), timeout=0)
        assert seen[3:] == ["submit", "apply", "wait", "request"]
        assert noting.nodes() == ["m", "n"]

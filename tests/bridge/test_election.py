"""Two bridges on one Lease, and the fence that stops the one that has lost it."""

import asyncio
import signal

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from bridge.fence import Fence, now
from bridge.kube import election
from bridge.kube.client import KubeError, connect
from bridge.kube.election import USUAL_LEASE, Election, NotLeader
from bridge.service.client import Service
from tests.bridge.admin import our_pod, ready_node
from tests.servers import free_port


def probed(bridge, **options):
    return bridge("--health-port", str(free_port()), **options)


def get(running, path):
    return httpx.get(f"http://127.0.0.1:{running.flags[-1]}{path}", trust_env=False)


def metric(running, name, **labels):
    families = text_string_to_metric_families(get(running, "/metrics").text)
    samples = [each for family in families for each in family.samples]
    wanted = f"podstow_bridge_{name}"
    return sum(
        each.value for each in samples if each.name == wanted and labels.items() <= each.labels.items()
    )


def test_a_standby_replaces_a_frozen_leader_which_wakes_to_stand_by(kube, bridge, roles):
    kube.create(ready_node("a"), our_pod("first"))
    old = probed(bridge, kubeconfig=roles.electing("schedule"))
    old.eventually(lambda: kube.list("Event", fieldSelector="reason=Scheduled"))
    new = probed(bridge, kubeconfig=old.kubeconfig, cluster=old.ledger.name)
    new.eventually(lambda: "Standing by" in new.log())
    assert [get(each, "/readyz").text for each in (old, new)] == ["in step", "standing by"]
    assert [metric(each, "leader") for each in (old, new)] == [1, 0]

    posts = metric(old, "kube_requests_total", method="POST", code="201")
    old.process.send_signal(signal.SIGSTOP)
    kube.create(our_pod("second"))
    kube.patch("Lease", USUAL_LEASE, {"spec": {"leaseDurationSeconds": 9}})  # just past the fence
    new.eventually(lambda: kube.node_of("second"))
    old.process.send_signal(signal.SIGCONT)
    old.eventually(lambda: "Standing by" in old.log())
    assert metric(old, "kube_requests_total", method="POST", code="201") == posts > 0
    assert [metric(each, "leader") for each in (old, new)] == [0, 1]

    assert new.stop() == 0
    kube.create(our_pod("third"))
    old.eventually(lambda: kube.node_of("third"))
    assert metric(old, "terms_total") == 2
    assert kube.get("Lease", USUAL_LEASE)["spec"]["leaseTransitions"] == 2


def test_without_the_right_it_runs_alone_and_says_so_unless_the_lease_was_named(kube, bridge):
    kube.create(ready_node("a"), our_pod("web"))
    alone, strict = probed(bridge), bridge("--lease", USUAL_LEASE)
    alone.eventually(lambda: kube.node_of("web"))
    assert (alone.log().count("Running alone"), metric(alone, "alone")) == (1, 1)
    assert strict.process.wait(60) == 2
    assert f"cannot hold the Lease {USUAL_LEASE}" in strict.log()


def test_a_closed_fence_stops_writes_to_the_cluster_and_the_ledger(kube, control_plane, ledger_service):
    async def run():
        fence = Fence()
        fence.open_until = now()
        async with (
            connect(control_plane.kubeconfig, fence=fence) as api,
            Service("fenced", ledger_service.url, "", fence) as service,
        ):
            with pytest.raises(KubeError, match="Lease is not renewed"):
                await api.request("POST", "/api/v1/nodes", ready_node("a"))
            await api.request("GET", "/api/v1/nodes")
            submitting = asyncio.create_task(service.submit(b'{"apply": []}', "key"))
            async with asyncio.timeout(30):
                while fence.stopped_writes < 2:
                    await asyncio.sleep(0.01)
            submitting.cancel()

    asyncio.run(run())
    assert not kube.names("Node")
    assert ledger_service.http.get("/v1/clusters/fenced/requests").status_code == 404


def test_one_of_many_wins_and_a_deleted_lease_is_not_free_at_once(kube, control_plane, monkeypatch):
    monkeypatch.setattr(election, "_RENEW_SECONDS", 0.05)

    async def run():
        async with connect(control_plane.kubeconfig) as api:
            fences = [Fence() for _ in range(6)]
            rivals = [Election(api, fence, None) for fence in fences]
            await asyncio.gather(*(each._try() for each in rivals))
            [leader] = [each for each in rivals if await each._try()]
            assert sum(fence.is_open for fence in fences) == 1
            kube.delete("Lease", USUAL_LEASE)
            assert not any([await each._try() for each in rivals if each is not leader])
            with pytest.raises(NotLeader):
                await asyncio.wait_for(leader.keep(), 30)
            assert not any(fence.is_open for fence in fences)

    asyncio.run(run())

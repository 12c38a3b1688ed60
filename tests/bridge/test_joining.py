"""A ledger cluster is joined only to the Kubernetes cluster, and in the mode, that it decided for."""

import asyncio

import pytest

from bridge.actuators.context import Options
from bridge.running import run_bridge
from models.errors import InputError
from tests import builders
from tests.bridge.admin import our_pod, ready_node
from tests.bridge.test_watch import records
from tests.sandboxes.harness import pool
from tests.services import ClusterClient

PLANNED = [builders.instance_type("small", "2", "4Gi", 1.0), builders.node_pool(), our_pod("waits")]


def tied(uid, **spec):
    spec |= {"schedulerNames": ["podstow"], "clusterUid": uid}
    return builders.manifest("podstow.io/v1", "Bridge", "default", spec=spec)


def test_what_was_not_meant_for_this_bridge_is_refused_and_left_as_it_is(
    kube, roles, ledger_service, monkeypatch
):
    monkeypatch.setenv("PODSTOW_URL", ledger_service.url)
    uid = kube.get("Namespace", "kube-system")["metadata"]["uid"]
    cases = [
        ([builders.node("by-hand")], False, "no bridge sent (Node by-hand)"),
        ([builders.node("by-hand")], True, "no bridge sent (Node by-hand)"),
        ([pool()], False, "Pool default/warm"),
        ([tied("elsewhere")], False, "another Kubernetes cluster"),
        ([tied(uid, observe=True), pool()], False, "kept by --observe, so what it decided (Pool "),
        ([tied(uid, observe=True), *PLANNED], False, "kept by --observe, so what it decided (Node "),
        ([tied(uid), pool()], True, "is scheduled by a bridge"),
    ]
    for index, (held, observe, cause) in enumerate(cases):
        ledger = ClusterClient(ledger_service, f"joining-{index}")
        ledger.send(*held)
        before = ledger.column("requests", "id")
        bridge = run_bridge(roles.kubeconfig("warm-pods"), None, ledger.name, Options(observe=observe))
        with pytest.raises(InputError) as raised:
            asyncio.run(asyncio.wait_for(bridge, 60))
        assert cause in str(raised.value) and f"DELETE {ledger.path}" in str(raised.value)
        assert ledger.column("requests", "id") == before
    assert kube.names("Pod") == []


def test_an_observer_that_only_placed_pods_may_go_on_to_schedule(kube, bridge):
    kube.create(ready_node("a"), our_pod("web"))
    running = bridge("--observe", role="schedule")
    ledger = running.ledger
    running.eventually(lambda: records(ledger, "Pod").get("default/web", {}).get("node"))
    first = records(ledger, "Bridge")["default"]
    assert first["observe"]
    running.kill()
    running.flags.clear()
    running.start()
    running.eventually(lambda: kube.node_of("web"))
    assert records(ledger, "Bridge")["default"]["ledger_id"] == first["ledger_id"]

    ledger.send(delete=[{"kind": "Bridge", "name": "default"}])
    assert running.eventually(lambda: records(ledger, "Bridge"))["default"]["ledger_id"] != first["ledger_id"]
    ledger.send(tied("elsewhere"))
    assert running.process.wait(60) == 2
    assert "another Kubernetes cluster" in running.log()

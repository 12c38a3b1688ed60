"""A program written against version 1. Do not edit it.

It needs a service at PODSTOW_URL that has scheduler.yaml and the plugin.
"""

import json
from datetime import UTC, datetime, timedelta

import podstow
from models.batches import Batch, Request
from models.manifests import parse_changes
from podstow import Client
from podstow.client.explanations import PodExplanation
from podstow.client.replies import ServiceStatus
from podstow.client.spend import Spend
from scheduler import engine
from scheduler.config import Config
from scheduler.state import ClusterState

CLUSTER = """
apiVersion: podstow.io/v1
kind: Cluster
metadata: {name: default}
spec: {packWindow: {idle: 10ms, max: 1s}}
---
apiVersion: podstow.io/v1
kind: InstanceType
metadata: {name: large}
spec: {allocatable: {cpu: 16, memory: 32Gi, pods: 50}, price: 0.5}
"""


def node(generation, cpu):
    metadata = {"name": f"g{generation}", "labels": {"generation": str(generation)}}
    room = {"cpu": cpu, "memory": "8Gi", "pods": 50}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": room}}


def pod_spec(cpu):
    return {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}]}


def pod(name, cpu=1, scheduler="default-scheduler", **labels):
    spec = pod_spec(cpu) | {"schedulerName": scheduler}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}


def use_the_service(client):
    assert client.ready()
    client.apply(CLUSTER, timeout=60)
    receipt = client.submit([node(4, 8), node(5, 8), node(7, 4)], idempotency_key="nodes")
    client.wait(receipt["id"], timeout=60, on_notice=print)
    assert client.request(receipt["id"], wait=1)["status"] == "done"
    assert [each["id"] for each in client.requests(idempotency_key="nodes")] == [receipt["id"]]
    assert client.dry_run(pod("new", scheduler="modern"))["placements"][0]["node"] == "g7"

    with client.follow(start_after="now", type="pod.placed", patience=30) as stream:
        client.apply(pod("new", scheduler="modern", app="web"), timeout=60)
        event = next(iter(stream))
        assert (event["name"], event["object"]["node"]) == ("default/new", "g7") and stream.last_id
    assert client.apply(pod("roomy", 1, "modern", prefers="room"))["placements"][0]["node"] == "g5"
    why: PodExplanation = client.explain("pod", "new")
    assert why["scoring"]["reasons"] == {"node(s) were too old": 1}
    assert why["scoring"]["ranking"][0]["scores"]["Generation"] == 70

    [packing] = client.apply([pod("big", 12), pod("huge", 99)], timeout=60)["packings"]
    assert packing["nodes"][0]["pods"] == ["default/big"]
    assert [each["pod"] for each in client.placements(selector={"app": "web"})] == ["default/new"]
    assert [each["name"] for each in client.pending(namespace="default")] == ["default/huge"]
    assert (len(list(client.nodes())), len(list(client.packings(since=timedelta(hours=1))))) == (4, 1)
    assert list(client.placements(at=2)) == []
    spend: Spend = client.cost(by="namespace")
    assert spend["total"] > 0

    sizes = {"bufferMin": 3, "bufferMax": 3, "poolMin": 0, "poolMax": 9}
    pool = {"apiVersion": "sandbox.opensandbox.io/v1alpha1", "kind": "Pool", "metadata": {"name": "warm"}}
    client.apply(json.dumps(pool | {"spec": {"capacitySpec": sizes, "template": {"spec": pod_spec("100m")}}}))
    with client.sandbox(pool="warm", replicas=2, ttl=600, timeout=60, name="box") as box:
        assert isinstance(box, podstow.Sandbox) and (box.pool, len(box.pods)) == ("default/warm", 2)
        box.renew(timedelta(minutes=5))
        box.scale(3, timeout=60)
        box.release(box.pods[0])
        box.refresh()
        assert len(box.pods) == client.get_pool("warm")["allocated"] == 2
        assert [each["sandbox"] for each in client.allocations()] == [box.name]
        assert client.get_sandbox("box", wait=1)["name"] == box.name
    assert (list(client.sandboxes()), len(list(client.pools()))) == ([], 1)

    try:
        client.apply(pod("bad", "much"))
    except podstow.Refused as error:
        assert error.status == 422 and error.problems and isinstance(error, podstow.PodstowError)
    else:
        raise AssertionError("a bad quantity was accepted")
    client.wait(client.delete("Pod", "new", namespace="default")["id"])
    assert [each["type"] for each in client.events(pod="default/new")][-1] == "pod.deleted"
    client.wait(client.delete_cluster()["id"])
    status: ServiceStatus = client.status()
    assert "program" in {each["name"] for each in client.clusters()} & {c["name"] for c in status["clusters"]}


def use_the_engine():
    kind = {"apiVersion": "podstow.io/v1", "kind": "InstanceType", "metadata": {"name": "large"}}
    kind["spec"] = {"allocatable": {"cpu": 16, "memory": "32Gi", "pods": 50}, "price": 0.5}
    state, config, now = ClusterState(), Config(), datetime.now(UTC)
    changes = parse_changes([kind, node(4, 4), pod("small"), pod("big", 12)], profiles=config.profiles)
    result = engine.simulate(state=state, changes=changes, now=now, config=config, explain=True)
    assert (result["placements"][0]["node"], len(result["packings"])) == ("g4", 1)

    plan = engine.decide(state=state, batch=Batch(now, (Request("r", changes),)), config=config, witness=None)
    assert plan.outcomes["r"].status == "packing" and plan.pack_at
    state.commit()
    proposal = engine.propose(state=state, now=now, config=config)
    assert engine.decide(state, Batch(now, (), proposal), config).outcomes["r"].status == "done"


with Client(cluster="program", timeout=60, retries=1) as client:
    use_the_service(client)
use_the_engine()
print("All as in version 1.")

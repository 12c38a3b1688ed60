"""Pools and sandboxes on a real API server, with the test as the kubelet."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from bridge.actuators.warm_pods.manifest import LEDGER, MADE_AT
from bridge.actuators.warm_pods.sandboxes import SERVED
from models.labels import MADE, POOL_NAME, POOL_REVISION
from podstow import Client
from tests.bridge.admin import our_pod, ready_node
from tests.builders import manifest
from tests.sandboxes.harness import pool, sandbox, template

ENV = [{"name": "GREETING", "value": "hello"}]


def in_namespace(namespace, written):
    return written | {"metadata": written["metadata"] | {"namespace": namespace}}


def spare_pool(name="warm", spare=1, **options):
    return pool(name, buffer=(spare, spare), scaleStrategy={"maxUnavailable": "100%"}, **options)


class Scene:
    def __init__(self, kube, running):
        self.kube, self.bridge, self.ledger = kube, running, running.ledger
        self.until = running.eventually

    def record(self, kind, name):
        query = {"kind": kind, "name": name if "/" in name else f"default/{name}"}
        answer = self.ledger.service.http.get(f"{self.ledger.path}/objects", params=query)
        return next(iter(answer.json()["items"]), None) if answer.is_success else None

    def held(self, name):
        return (self.record("BatchSandbox", name) or {}).get("pods", [])

    def message(self, name):
        return ((self.record("BatchSandbox", name) or {}).get("waiting") or {}).get("verdict", "")

    def bound(self, **query):
        """The pods that a kubelet would be running."""
        return [
            f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
            for pod in self.kube.list("Pod", **query)
            if pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]
        ]

    def start_pods(self):
        for name in self.bound(fieldSelector="status.phase=Pending"):
            self.kube.run_pod(name)

    def served(self, name):
        """Play the kubelet until the sandbox has a pod."""
        (pod,) = self.until(lambda: self.start_pods() or self.held(name))
        return pod

    def is_terminating(self, pod):
        return "deletionTimestamp" in self.kube.get("Pod", pod)["metadata"]

    def warnings(self, reason):
        return [
            each["involvedObject"]["name"] for each in self.kube.list("Event") if each["reason"] == reason
        ]

    def end(self, name):
        self.ledger.send(delete=[{"kind": "BatchSandbox", "name": f"default/{name}"}])


def test_a_claim_gets_a_ready_real_pod_which_nobody_gets_after_it(kube, bridge, ledger_service):
    kube.create(ready_node("n1", 1))  # room for one pod
    written = pool(buffer=(0, 0), recycle="Restart")
    written["spec"]["template"]["spec"]["containers"][0]["env"] = ENV
    written["spec"]["template"]["metadata"] = {"labels": {"app": "run"}, "annotations": {"note": "kept"}}
    kube.create(written)
    scene = Scene(kube, bridge())
    scene.until(lambda: scene.warnings("RestartNotHonoured") == ["warm"])

    def claim():
        with (
            Client(ledger_service.url, cluster=scene.ledger.name) as client,
            client.sandbox("warm", name="first", timeout=60) as box,
        ):
            return box.pods

    with ThreadPoolExecutor(1) as threads:
        claimed = threads.submit(claim)
        (first,) = scene.until(scene.bound)
        kube.run_pod(first, ready=False)
        scene.until(lambda: scene.record("Pod", first).get("bound"))
        assert scene.held("first") == []
        real = kube.run_pod(first)
        assert claimed.result() == [first]
    labels = real["metadata"]["labels"]
    assert labels.pop(MADE_AT)
    assert [labels.pop(LEDGER)] == scene.ledger.column("objects", "ledger_id", kind="Bridge")
    revision = scene.record("PoolStatus", "warm")["revision"]
    assert labels == {"app": "run", MADE: scene.ledger.name, POOL_NAME: "warm", POOL_REVISION: revision}
    assert real["metadata"]["annotations"] == {"note": "kept"}
    assert (real["spec"]["containers"][0]["env"], real["spec"]["schedulerName"]) == (ENV, "podstow")

    # The used pod has its room until the kubelet has ended it.
    scene.until(lambda: scene.is_terminating(first))
    scene.ledger.send(sandbox("second"))
    (second,) = scene.until(lambda: set(kube.names("Pod")) - {first})
    scene.until(lambda: scene.record("Pod", second).get("uid"))
    assert "Insufficient cpu" in scene.message("second")
    assert kube.node_of(second) is None
    kube.delete("Pod", first)
    assert scene.served("second") == second

    for ip in ("10.0.0.1", "10.0.0.2"):
        kube.patch("Pod", second, {"status": {"podIP": ip, "podIPs": [{"ip": ip}]}}, "status")
        told = [[{"pod": second, "ip": ip, "node": "n1", "ports": {}}]]
        scene.until(lambda told=told: scene.ledger.column("allocations", "endpoints") == told)

    # A held pod that is deleted is made up for, and not made again.
    kube.delete("Pod", second)
    scene.until(lambda: second not in scene.held("second"))
    third = scene.served("second")
    assert kube.names("Pod") == [third] and third not in (first, second)

    # With no pool, the pod is made from the sandbox's own template.
    kube.create(ready_node("n2", 1))
    scene.ledger.send(sandbox("own", ref="", template=template("own:1")))
    own = scene.served("own")
    assert kube.get("Pod", own)["spec"]["containers"][0]["image"] == "own:1"

    # A namesake in the cluster waits for the name, and never gets the pod.
    kube.create(sandbox("own", ref="", template=template("own:2")))
    scene.until(lambda: scene.warnings("NameTaken") == ["own"])
    assert scene.held("own") == [own]
    scene.end("own")
    scene.until(lambda: scene.is_terminating(own))
    scene.until(lambda: (scene.record("BatchSandbox", "own") or {}).get("uid"))
    assert scene.held("own") == []


def test_what_ended_while_the_bridge_was_dead_stays_ended(kube, bridge):
    kube.create(ready_node("n1", 20), our_pod("bystander", on="n1"))
    kube.create(our_pod("elsewhere", on="n1", labels={POOL_NAME: "warm", MADE: "another", MADE_AT: "1"}))
    kube.create(our_pod("adopted", on="n1", labels={POOL_NAME: "warm"}))
    kube.run_pod("adopted")
    kube.create(pool(buffer=(0, 0)), sandbox("on-adopted"))
    scene = Scene(kube, bridge())
    assert scene.served("on-adopted") == "default/adopted"
    scene.until(lambda: MADE in kube.get("Pod", "adopted")["metadata"]["labels"])
    far = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    used = {}
    for name in ("renewed", "expired", "replaced", "kept"):
        kube.create(sandbox(name, expireTime=far))
    for name in ("renewed", "expired", "replaced", "kept"):
        used[name] = scene.served(name)
    for name in ("on-adopted", *used):
        scene.until(lambda name=name: SERVED in kube.get("BatchSandbox", name)["metadata"].get("labels", {}))
    assert scene.held("on-adopted") == ["default/adopted"]
    before = kube.names("Pod")
    scene.ledger.send(sandbox("midway"))
    scene.until(lambda: kube.names("Pod") != before)
    scene.bridge.kill()

    past = {"expireTime": "2001-01-01T00:00:00Z"}
    scene.end("on-adopted")
    scene.ledger.send(sandbox("renewed", **past), sandbox("expired", **past))
    kube.patch("BatchSandbox", "expired", {"spec": past})
    kube.delete("BatchSandbox", "replaced")
    kube.create(sandbox("replaced"))
    # With its record gone as well, only the pod's label tells that it is used.
    scene.ledger.send(delete=[{"kind": "Pod", "name": "default/adopted"}])
    scene.ledger.send(sandbox("late"))
    scene.bridge.start()

    kept = used.pop("kept")
    dead = {"default/adopted", *used.values()}
    scene.until(lambda: all(map(scene.is_terminating, dead)))
    fresh = {scene.served(name) for name in ("midway", "replaced", "late")}
    assert len(fresh) == 3 and fresh.isdisjoint(dead | {kept, "default/elsewhere"})
    scene.until(lambda: kube.get("BatchSandbox", "expired") is None)
    scene.until(lambda: sorted(scene.warnings("Ended")) == ["on-adopted", "renewed"])
    assert [scene.record("BatchSandbox", name) for name in ("on-adopted", "renewed", "expired")] == [None] * 3
    assert scene.held("kept") == [kept]
    scene.until(lambda: set(scene.bound()) == fresh | {kept, "default/bystander", "default/elsewhere"})

    owner = {"apiVersion": "sandbox.opensandbox.io/v1alpha1", "kind": "Pool", "name": "warm", "uid": "u"}
    theirs = our_pod("theirs", on="n1", labels={POOL_NAME: "warm"})
    theirs["metadata"]["ownerReferences"] = [owner]
    kube.create(theirs)
    scene.until(lambda: scene.warnings("RunTwice") == ["warm"])


def test_pods_that_cannot_be_made_as_the_ledger_has_them(kube, bridge):
    """Refused ones are tried again, and those that are outdated or whose name is taken are replaced."""
    scene = Scene(kube, bridge(start=False))
    kube.create(ready_node("n1", 20))
    reported = manifest("podstow.io/v1", "Bridge", "default", spec={"schedulerNames": ["podstow"]})
    scene.ledger.send(
        reported, ready_node("n1", 20), spare_pool(), sandbox("own", ref="", template=template())
    )
    scene.ledger.send(sandbox("own", ref="", template=template("runner:2")))
    pods = scene.ledger.items("objects", kind="Pod")
    (taken,) = [each["name"].removeprefix("default/") for each in pods if each.get("pool")]
    # What an earlier ledger of this name left behind.
    labels = {POOL_NAME: "warm", MADE: scene.ledger.name, MADE_AT: "20200101T000000.000000", LEDGER: "lost"}
    kube.create(our_pod(taken, on="n1", labels=labels))
    kube.run_pod(taken)
    # What another program made of the ledger's events.
    scene.ledger.send(spare_pool("older"))
    (older,) = [each["name"] for each in scene.ledger.items("objects", kind="Pod") if "older" in each["name"]]
    made = kube.create(our_pod(older.removeprefix("default/"), on="n1", labels={POOL_NAME: "older"}))
    misspelt = spare_pool("misspelt")
    misspelt["spec"]["template"]["spec"]["securityContext"] = {"runAsNonRooot": True}
    kube.create(misspelt, sandbox("on-misspelt", ref="misspelt"))
    scene.ledger.send(
        sandbox("claim"), in_namespace("later", pool()), in_namespace("later", sandbox("early"))
    )
    scene.bridge.start()

    scene.until(lambda: 'namespaces "later" not found' in scene.message("later/early"))
    kube.create(manifest("v1", "Namespace", "later"))
    scene.until(lambda: "runAsNonRooot" in scene.message("on-misspelt"))
    scene.until(lambda: scene.warnings("FailedCreate") == ["misspelt"])
    assert scene.served("claim") != f"default/{taken}"
    scene.until(lambda: f"kubectl delete pods -A -l {LEDGER}=lost" in scene.bridge.log())
    assert kube.get("Pod", scene.served("own"))["spec"]["containers"][0]["image"] == "runner:2"
    assert (scene.record("Pod", older)["uid"], scene.record("Pod", older)["maker"]) == (
        made["metadata"]["uid"],
        "Pool/default/older",
    )
    assert scene.served("later/early").startswith("later/warm-")
    kube.patch("Pool", "misspelt", {"spec": {"template": {"spec": {"securityContext": None}}}})
    assert scene.served("on-misspelt").startswith("default/misspelt-")
    assert not scene.is_terminating(taken)

    # A cleared ledger deletes none of its pods, since they may be in use, and hands none of them out.
    earlier, (ledger_id,) = set(scene.bound()), scene.ledger.column("objects", "ledger_id", kind="Bridge")
    assert scene.ledger.service.http.delete(scene.ledger.path, params={"wait": 60}).is_success
    scene.until(lambda: f"{LEDGER}={ledger_id}" in scene.bridge.log())
    kube.create(sandbox("afterwards", ref="misspelt"))
    assert scene.served("afterwards") not in earlier
    assert earlier <= set(scene.bound())

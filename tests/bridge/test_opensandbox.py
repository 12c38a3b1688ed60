"""Podstow in the place of OpenSandbox's controller, on a real API server."""

import json
import os
import select
import subprocess
from datetime import datetime
from pathlib import Path

import httpx
import pytest

from models.labels import ALLOC_RELEASE, ALLOC_RELEASED, ALLOC_STATUS, ENDPOINTS, POOL_NAME
from tests.bridge.admin import READY, STRATEGIC, our_pod, ready_node
from tests.bridge.roles import may
from tests.bridge.sandbox_pods import SandboxPod
from tests.bridge.test_warm import Scene, spare_pool
from tests.sandboxes.harness import pool, sandbox, template
from tests.servers import Server, eventually
from tests.shared import missing

BIN = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "podstow-opensandbox/bin"
KEY = "test-key"
FINALIZERS = [
    "batch-sandbox.sandbox.opensandbox.io/task-cleanup",
    "pool.sandbox.opensandbox.io/pool-allocation",
]


class OpenSandboxServer(Server):
    start_seconds = 120  # its imports take several seconds of CPU, and more the first time

    def __init__(self, kubeconfig):
        if not (BIN / "opensandbox-server").exists():
            missing("OpenSandbox's server is not installed. Run `make opensandbox`.")
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"
        # No proxy and no telemetry.
        self.alone = ["env", "-i", f"HOME={self.folder}", "OTEL_SDK_DISABLED=true"]
        (self.folder / "config.toml").write_text(f"""
            server = {{host = "127.0.0.1", port = {self.port}, api_key = "{KEY}"}}
            runtime = {{type = "kubernetes", execd_image = "execd:1"}}
            otel = {{enabled = false}}
            [kubernetes]
            kubeconfig_path = "{kubeconfig}"
            namespace = "default"
            workload_provider = "batchsandbox"
            fastpath_endpoint = "{self.address}"  # unused, and by default another host
        """)

    def command(self):
        return [*self.alone, BIN / "opensandbox-server", "--config", "config.toml"]

    def answers(self):
        try:
            return httpx.get(f"http://{self.address}/health", trust_env=False).is_success
        except httpx.HTTPError:
            return False


class Cluster(Scene):
    """Its kubelet gives each pod an address at which a task executor listens."""

    def __init__(self, kube, running):
        super().__init__(kube, running)
        self.pods = {}

    def start_pods(self):
        for name in self.bound(fieldSelector="status.phase=Pending", labelSelector="!stuck"):
            self.pods[name] = SandboxPod()
            status = {"phase": "Running", "conditions": [READY], "podIP": self.pods[name].ip}
            self.kube.patch("Pod", name, {"status": status}, "status", STRATEGIC)

    def reaches(self, name, kind="BatchSandbox", **wanted):
        def check():
            self.start_pods()
            found = self.kube.get(kind, name)
            return wanted.items() <= found.get("status", {}).items() and found

        return self.bridge.eventually(check, 30, 0.1)


@pytest.fixture
def cluster(kube, bridge):
    kube.create(ready_node("n1", 20))
    cluster = Cluster(kube, bridge(start=False))
    yield cluster
    for each in cluster.pods.values():
        each.close()


def annotation(found, key):
    return json.loads(found["metadata"]["annotations"][key])


def conditions(found):
    return {each["type"]: each["reason"] for each in found["status"]["conditions"]}


def versions_since(kube, first):
    query = {"watch": 1, "resourceVersion": first["metadata"]["resourceVersion"], "timeoutSeconds": 1}
    events = kube.http.get(kube.path("BatchSandbox"), params=query).text.splitlines()
    return [json.loads(each)["object"] for each in events]


def task(*command, **process):
    return {"spec": {"process": {"command": list(command), **process}}}


def test_opensandboxs_own_server_and_sdk(cluster, kube, control_plane):
    kube.create(spare_pool(recycle="Noop"))
    cluster.bridge.start()
    with OpenSandboxServer(control_plane.kubeconfig) as server:
        cluster.reaches("warm", "Pool", total=1, available=1, allocated=0, updated=1, observedGeneration=1)
        ((first, pod),) = cluster.pods.items()
        script = Path(__file__).with_name("opensandbox_user.py")
        command = [*server.alone, BIN / "python", "-I", script, server.address, KEY]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as user:
            try:
                cluster.until(
                    lambda: cluster.start_pods() or select.select([user.stdout], [], [], 0.1)[0], 120
                )
                seen = json.loads(user.stdout.readline())
                name = seen["id"]
                assert (seen["state"], seen["endpoint"]) == ("Running", f"{pod.ip}:8080")
                assert seen["listed"] == {name: "Running"}
                assert seen["own"] in {f"{each.ip}:8080" for each in cluster.pods.values() if each is not pod}
                assert "did not start the task" in seen["refusal"] and "no such file" in seen["refusal"]
                (started,) = pod.started
                assert started["name"] == f"{name}-0"
                assert started["process"]["command"][-1].endswith(" python agent.py")
                assert {"name": "TOKEN", "value": "s3cr3t"} in started["process"]["env"]

                found = cluster.reaches(name, phase="Succeed", ready=1, taskRunning=1, observedGeneration=3)
                assert conditions(found) == {"Ready": "PodsReady", "PauseFailed": "NotSupported"}
                assert annotation(found, ALLOC_STATUS) == {"pods": [first.split("/")[1]], "poolRef": "warm"}
                expiry = cluster.record("BatchSandbox", name)["expire_time"]
                assert datetime.fromisoformat(expiry) == datetime.fromisoformat(seen["expiry"])
                cluster.reaches("warm", "Pool", allocated=1)
                user.communicate("\n", timeout=60)
                assert user.returncode == 0
            finally:
                user.kill()
    # Though the pool reuses pods, this one is stopped and deleted.
    cluster.until(lambda: cluster.is_terminating(first))
    assert pod.stopped == [f"{name}-0"]
    assert kube.get("BatchSandbox", name) is None
    assert "s3cr3t" not in json.dumps(cluster.ledger.items("events")) + cluster.bridge.log()
    assert "expireTime has passed" not in cluster.bridge.log()


def test_taking_over_and_running_a_batch_of_tasks(cluster, kube):
    def left_by_the_old_controller(name):
        kube.create(our_pod(f"{name}-pod", on="n1", labels={POOL_NAME: "warm"}))
        cluster.start_pods()
        cluster.pods[f"default/{name}-pod"].set([{"name": f"{name}-0"}])
        written = sandbox(name, taskTemplate=task("old"))
        annotations = {ALLOC_STATUS: json.dumps({"pods": [f"{name}-pod"]})}
        written["metadata"] |= {"annotations": annotations, "finalizers": [*FINALIZERS]}
        kube.create(written)
        return cluster.pods[f"default/{name}-pod"]

    live, gone = left_by_the_old_controller("live"), left_by_the_old_controller("gone")
    kube.delete("BatchSandbox", "gone")
    kube.patch("BatchSandbox", "live", {"metadata": {"finalizers": [*FINALIZERS, "example.com/mine"]}})
    shards = [{"spec": {"process": {"args": [str(index)]}}} for index in range(3)]
    options = {"shardTaskPatches": shards, "taskResourcePolicyWhenCompleted": "Release"}
    kube.create(
        pool(buffer=(0, 0), recycle="Noop"),
        sandbox("batch", 3, ref="*", taskTemplate=task("work"), **options),
    )
    kube.create(sandbox("secret", taskTemplate=task("work", env=[{"name": "A", "valueFrom": {}}])))
    kube.create(sandbox("stuck", ref="", template=template() | {"metadata": {"labels": {"stuck": "yes"}}}))
    last_written = kube.create(sandbox("unreadable", ref="No Such Name"))
    cluster.bridge.start()

    found = cluster.reaches("live", phase="Succeed", taskRunning=1)
    assert (found["metadata"]["finalizers"], len(live.started)) == (["example.com/mine"], 1)
    cluster.until(lambda: kube.get("BatchSandbox", "gone") is None and cluster.is_terminating("gone-pod"))
    assert (gone.stopped, len(gone.started)) == (["gone-0"], 1)
    assert conditions(cluster.reaches("secret", phase="Failed")) == {"PodFailed": "InvalidTask"}
    assert "poolRef" in cluster.reaches("unreadable", phase="Failed")["status"]["conditions"][0]["message"]

    cluster.reaches("stuck", phase="Pending", replicas=1, allocated=1, ready=0)
    waits = {"name": "main", "state": {"waiting": {"reason": "ErrImagePull"}}}
    (stuck,) = cluster.bound(labelSelector="stuck")
    kube.patch("Pod", stuck, {"status": {"containerStatuses": [waits]}}, "status")
    assert conditions(cluster.reaches("stuck", phase="Failed")) == {"PodFailed": "ErrImagePull"}
    kube.run_pod(stuck)
    cluster.reaches("stuck", phase="Failed", ready=1)

    found = cluster.reaches("batch", phase="Succeed", replicas=3, taskRunning=3, taskPending=0)
    names = cluster.held("batch")
    assert found["spec"]["poolRef"] == "warm"
    assert annotation(found, ENDPOINTS) == [cluster.pods[name].ip for name in names]

    # The server takes an address with no phase for a running sandbox, though its task may yet be refused.
    phases = {
        each.get("status", {}).get("phase")
        for each in versions_since(kube, last_written)
        if "127." in each["metadata"].get("annotations", {}).get(ENDPOINTS, "")
    }
    assert "Succeed" in phases and None not in phases

    # While the bridge is down, one task ends and another's pod is lost.
    cluster.bridge.kill()
    cluster.pods[names[2]].finish(0)
    kube.delete("Pod", names[0])
    cluster.bridge.start()
    cluster.until(lambda: cluster.start_pods() or set(cluster.held("batch")) - set(names))
    (new,) = set(cluster.held("batch")) - set(names)
    cluster.until(lambda: cluster.pods[new].started)
    cluster.pods[new].finish(3)
    found = cluster.reaches("batch", replicas=1, taskRunning=1, taskSucceed=1, taskFailed=1, taskPending=0)
    for name, index in zip([*names, new], [0, 1, 2, 0], strict=True):
        process = {"command": ["work"], "args": [str(index)]}
        assert cluster.pods[name].started == [{"name": f"batch-{index}", "process": process}]
    done = {name.removeprefix("default/") for name in (names[2], new)}
    assert (
        set(annotation(found, ALLOC_RELEASE)["pods"])
        == set(annotation(found, ALLOC_RELEASED)["pods"])
        == done
    )
    assert annotation(found, ENDPOINTS) == [cluster.pods[names[1]].ip]
    assert cluster.warnings("TaskFailed") == ["batch"]

    cluster.end("batch")
    found = cluster.reaches("batch", phase="Failed", replicas=0)
    assert ENDPOINTS not in found["metadata"]["annotations"]


def test_a_task_runs_under_a_role_that_may_not_write_a_status(cluster, kube, roles, bridge):
    token = roles.grant("warm-pods", "statusless")
    for role in kube.list("ClusterRole"):
        if role["metadata"]["name"].endswith("-as-statusless"):
            rules = [each for each in role["rules"] if "pools/status" not in each.get("resources", ())]
            kube.patch("ClusterRole", role["metadata"]["name"], {"rules": rules})
    with kube.control_plane.http(token) as http:
        eventually(lambda: not may(http, "patch", "sandbox.opensandbox.io", "pools/status"))
    kube.create(pool(buffer=(0, 0)), sandbox("a", taskTemplate=task("work")))
    running = bridge(kubeconfig=kube.control_plane.write_kubeconfig("statusless", token))
    running.eventually(lambda: cluster.start_pods() or any(each.started for each in cluster.pods.values()))
    running.eventually(lambda: sorted(cluster.warnings("StatusNotWritten")) == ["a", "warm"])
    assert "status" not in kube.get("BatchSandbox", "a")

"""`podstow kube` keeps the ledger equal to a real cluster, whatever breaks."""

import json
import re
import signal
from contextlib import suppress

import httpx

from bridge.kube.kinds import READ
from tests import builders
from tests.bridge.admin import name_of, our_pod, ready_node
from tests.bridge.meddler import Handler, meddling
from tests.cli.commands import podstow
from tests.servers import eventually
from tests.services import Service

MARKER = "s3cr3t-marker"
UNSENT = {"annotations": {"example.com/note": MARKER}}


def records(ledger, kind):
    answer = ledger.get("objects", kind=kind, limit=1000)
    return {each["name"]: each for each in answer.json()["items"]} if answer.is_success else {}


def is_equal(kube, ledger, kinds=("Pod", "Node", "Service", "Deployment", "NodePool")):
    pods = {name_of(each): each["metadata"]["uid"] for each in kube.list("Pod")}
    return pods == {name: each.get("uid") for name, each in records(ledger, "Pod").items()} and all(
        sorted(records(ledger, kind)) == (kube.names(kind) if kind in kube.resources else [])
        for kind in kinds
    )


def syncs(running):
    return [
        int(count) for count in re.findall(r"in step with the cluster; changes sent: (\d+)", running.log())
    ]


def with_secrets(manifest):
    """A pod or a workload, with the marker wherever scheduling does not look."""
    pod = manifest["spec"].get("template", manifest)
    pod["metadata"] |= UNSENT
    pod["spec"]["containers"][0] |= {"env": [{"name": "KEY", "value": MARKER}], "command": [MARKER]}
    return manifest


def node_pool(name="default"):
    node_class = {"nodeClassRef": {"group": "example.com", "kind": "Class", "name": "plain"}}
    return builders.node_pool(name, template=node_class)


def one_of_each_kind():
    job = builders.workload("Job", "job", restartPolicy="Never", spec={"manualSelector": True})
    controller = builders.workload("ReplicationController", "rc") | {"apiVersion": "v1"}
    controller["spec"]["selector"] = {"app": "rc"}
    storage = {"accessModes": ["ReadWriteOnce"]}
    volume = storage | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}}
    claim = storage | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": "disk"}
    capacity = dict.fromkeys(("bufferMin", "bufferMax", "poolMin", "poolMax"), 0)
    pool = {"template": {"spec": builders.pod_spec()}, "capacitySpec": capacity}
    sandbox = {"poolRef": "pool", "taskTemplate": {"spec": {"process": {"command": [MARKER]}}}}
    return [
        builders.manifest("v1", "Namespace", "team", **UNSENT),
        builders.manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10),
        builders.manifest("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}),
        builders.limit_range(max={"ephemeral-storage": "8Ei"})
        | {"metadata": {"name": "most", "namespace": "team"}},
        builders.runtime_class("kata", {"cpu": "250m"}, nodeSelector={"kata": "yes"}),
        builders.manifest("v1", "PersistentVolume", "disk", spec=volume),
        builders.manifest("v1", "PersistentVolumeClaim", "data", spec=claim),
        *(
            with_secrets(builders.workload(kind, "web"))
            for kind in ("Deployment", "ReplicaSet", "StatefulSet")
        ),
        *map(with_secrets, [builders.daemon_set("agent"), job, controller]),
        builders.manifest(
            "karpenter.k8s.aws/v1", "EC2NodeClass", "plain", spec={"userData": MARKER, "amiFamily": "AL2023"}
        ),
        node_pool(),
        builders.manifest(READ["Pool"].api_version, "Pool", "pool", spec=pool),
        builders.manifest(READ["Pool"].api_version, "BatchSandbox", "box", spec=sandbox),
        ready_node("a"),
        with_secrets(builders.pod("theirs", "2", on="a")),
        with_secrets(our_pod("ours", "2")),
    ]


def test_an_observer_only_reads_and_recovers_from_an_expired_watch_and_its_own_death(
    kube, bridge, control_plane, tmp_path
):
    seen, lost = [], []

    class Spy(Handler):
        def serve(self):
            seen.append((self.command, self.path))
            self.body = dropped = b""
            if "nodepools?watch" in self.path and lost == ["expire"]:
                lost.clear()  # the kind is younger than version 1, so the real server refuses that
                self.path = re.sub(r"resourceVersion=\d+", "resourceVersion=1", self.path)
            with suppress(httpx.HTTPError, OSError, RuntimeError), self.upstream() as answer:
                self.answer(answer.status_code)
                for chunk in answer.iter_bytes():
                    if "nodepools?watch" in self.path and lost == ["events"]:
                        dropped += chunk
                        if b"last-lost" in dropped:
                            lost[0] = "expire"
                            return
                    else:
                        self.wfile.write(chunk)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    kube.create(one_of_each_kind(), node_pool("doomed"), our_pod("doomed", "9"), our_pod("reborn", "9"))
    eventually(lambda: kube.get("Service", "kubernetes"))  # which the API server makes in its own time
    # An administrator's token, so that it is not the role that keeps the bridge from writing.
    with meddling(control_plane, control_plane.token, None, tmp_path, Spy) as kubeconfig:
        running = bridge("--observe", kubeconfig=kubeconfig)
        ledger = running.ledger
        running.eventually(lambda: syncs(running))
        assert is_equal(kube, ledger, READ)
        assert records(ledger, "Pod")["default/ours"]["node"] == "a"
        assert records(ledger, "Bridge")["default"]["scheduler_names"] == ["podstow"]
        assert ledger.column("events", "kind")[0] == "Bridge"

        running.eventually(lambda: any("nodepools?watch" in path and "Bookmarks" in path for _, path in seen))
        lost.append("events")
        kube.delete("NodePool", "doomed")
        kube.delete("Pod", "reborn")
        kube.create(our_pod("reborn", "9"), node_pool("last-lost"))
        running.eventually(lambda: is_equal(kube, ledger))
        running.eventually(lambda: "410 Expired: too old resource version" in running.log() and not lost)

        running.kill()
        ledger.send(builders.node_pool("by-hand"), builders.settings(allocator="packed"))
        for kind, name in [
            ("Pod", "reborn"),
            ("Pod", "doomed"),
            ("Service", "web"),
            ("NodePool", "default"),
        ]:
            kube.delete(kind, name)
        kube.create(our_pod("reborn", "9"))
        before = len(syncs(running))
        running.start()
        assert running.eventually(lambda: syncs(running)[before:]) == [4], "only what differs is sent"
        assert is_equal(kube, ledger, set(READ) - {"NodePool"})
        assert list(records(ledger, "NodePool")) == ["by-hand", "last-lost"]
        assert records(ledger, "Cluster")["default"]["allocator"] == "packed"

        ledger.send(delete=[{"kind": "Pod", "name": "theirs"}])
        running.eventually(lambda: is_equal(kube, ledger, ["Pod"]))
        assert ledger.service.http.delete(ledger.path, params={"wait": 60}).status_code == 200
        running.eventually(lambda: is_equal(kube, ledger, READ) and records(ledger, "Bridge"))
        assert running.stop() == 0

    assert {method for method, _ in seen} == {"GET"}
    assert kube.node_of("ours") is None
    assert all(json.loads(line)["level"] in ("info", "warning") for line in running.log().splitlines())


def test_what_cannot_be_read_is_reported_once_and_overfills_no_node(kube, bridge):
    slip = {"groups": {"gruop": "x"}}
    kube.create(
        ready_node("half", "4", labels={"tier": "half"}),
        ready_node("unknown", "4", labels={"tier": "unknown"}),
        builders.pod("running", "3", on="half", **slip),
        builders.pod("immense", "1e30", on="unknown"),
        our_pod("pending", **slip),
        our_pod("first", nodeSelector={"tier": "half"}),
        our_pod("second", nodeSelector={"tier": "half"}),
        our_pod("barred", nodeSelector={"tier": "unknown"}, tolerations=[{"operator": "Exists"}]),
        our_pod("disk", "9", volumes=[{"name": "d", "awsElasticBlockStore": {"volumeID": "v"}}]),
    )
    running = bridge()
    running.eventually(lambda: kube.node_of("first") == "half")
    waiting = {name for name, each in records(running.ledger, "Pod").items() if not each.get("node")}
    assert waiting == {"default/second", "default/barred", "default/disk"}
    running.eventually(lambda: "awsElasticBlockStore is not honoured" in running.log())
    (event,) = running.eventually(lambda: kube.list("Event", fieldSelector="involvedObject.name=pending"))
    assert (event["reason"], "podstow.io/gruop" in event["message"]) == ("FailedScheduling", True)

    kube.run_pod("running")
    kube.patch("Pod", "immense", {"status": {"phase": "Failed"}}, "status")
    running.eventually(lambda: kube.node_of("barred") == "unknown")
    assert [
        running.log().count(f"default/{each} is skipped") for each in ("running", "immense", "pending")
    ] == [1] * 3

    kube.delete("Pod", "running")
    kube.patch("Pod", "pending", {"metadata": {"annotations": None}})
    running.eventually(lambda: kube.node_of("second") and kube.node_of("pending"))


def test_outages_of_the_api_server_and_of_the_service_lose_nothing(kube, bridge, control_plane, tmp_path):
    kube.remove_crds("NodePool")
    kube.create(ready_node("a", "2"), our_pod("first"), our_pod("doomed", "9"))
    with Service(tmp_path) as service:
        running = bridge(service=service)
        running.eventually(lambda: kube.node_of("first"))

        service.stop(signal.SIGKILL)
        kube.create(builders.pod("theirs", on="a"), our_pod("late"))
        control_plane.restart_api_server()
        kube.delete("Pod", "doomed")
        kube.install_crds("NodePool")
        service.start()
        running.eventually(lambda: is_equal(kube, running.ledger))
        assert records(running.ledger, "Pod")["default/late"]["waiting"]

        # The history that its stream would resume from is pruned while the bridge stands still.
        running.process.send_signal(signal.SIGSTOP)
        service.restart()
        for name in ("one", "two", "three"):
            running.ledger.send(builders.service(name))
        podstow(
            "prune",
            "--before",
            str(running.ledger.get("objects").json()["revision"]),
            **service.environment,
        )
        kube.create(node_pool())
        kube.delete("Pod", "theirs")
        running.process.send_signal(signal.SIGCONT)
        running.eventually(lambda: kube.node_of("late") and is_equal(kube, running.ledger))
        assert "Listing the ledger again" in running.log()


def test_a_refused_token_ends_the_command_with_status_2(bridge, control_plane):
    running = bridge(kubeconfig=control_plane.write_kubeconfig("wrong", MARKER))
    assert running.process.wait(60) == 2
    assert "refuses these credentials: 401" in running.log()
    assert MARKER not in running.log()

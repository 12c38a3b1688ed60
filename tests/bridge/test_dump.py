"""`podstow plan --kubeconfig`, as a user who may only read."""

import json
import sys

from tests import builders
from tests.bridge.admin import our_pod, ready_node
from tests.builders import instance_type, manifest
from tests.cli.commands import documents, podstow, podstow_json
from tests.servers import free_port

TYPE = "node.kubernetes.io/instance-type"


def deployment(name, replicas):
    template = {"metadata": {"labels": {"app": name}}, "spec": builders.pod_spec("1")}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", "Deployment", name, spec=spec)


def pod_of(name, suffix, **options):
    pod = builders.pod(
        f"{name}-5d4f8-{suffix}", labels={"app": name, "pod-template-hash": "5d4f8"}, **options
    )
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d4f8", "uid": "1"}
    pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return pod


def placed(result):
    return sorted(each["pod"] for each in result["placements"])


def test_a_repack_of_the_live_cluster_equals_that_of_its_dump(control_plane, kube, roles, tmp_path):
    kube.create([ready_node(name, labels={TYPE: "small"}) for name in "abc"])
    kube.create([builders.pod(f"web-{name}", on=name) for name in "abc"])
    catalog = tmp_path / "catalog.json"
    catalog.write_text(documents(instance_type("small", "4", "8Gi", 0.25)))
    dump = control_plane.kubectl("get", "nodes,pods", "--all-namespaces", "--output", "json")

    live = podstow_json("plan", "--kubeconfig", roles.kubeconfig("observe"), catalog, "--repack", "--strict")

    assert (live["repack"]["now"], live["repack"]["afresh"]) == (0.75, 0.25)
    assert live["repack"] == podstow_json("plan", "-", catalog, "--repack", stdin=dump)["repack"]


def test_only_workloads_in_files_make_pods_and_files_win_over_the_cluster(kube, roles):
    kube.create(ready_node("a", cpu="16"), ready_node("b", cpu="64"))
    kube.create(
        deployment("short", 3), pod_of("short", "x"), deployment("web", 1), pod_of("web", "x", on="a")
    )
    files = {"apply": [deployment("web", 3)], "delete": [{"kind": "Node", "name": "b"}]}
    command = ("plan", "--kubeconfig", roles.kubeconfig("observe"), "-", "--strict")

    result = podstow_json(*command, stdin=json.dumps(files))

    short, *more = placed(result)
    assert short == "default/short-5d4f8-x"
    assert [name.rpartition("-")[0] for name in more] == ["default/web"] * 2
    assert {each["node"] for each in result["placements"]} == {"a"}


def test_a_changed_deployment_is_priced_over_the_live_cluster(kube, roles):
    kube.create(ready_node("a", labels={TYPE: "small"}), deployment("web", 1), pod_of("web", "x", on="a"))
    files = documents(
        builders.workload("Deployment", "web", "3", replicas=2), instance_type("small", "4", "8Gi", 0.25)
    )
    command = ("plan", "-", "--kubeconfig", roles.kubeconfig("observe"), "--max-increase", "0.2")

    assert podstow_json(*command, stdin=files, code=1)["diff"] == {
        "before": 0.25,
        "after": 0.5,
        "change": 0.25,
    }


def test_unreadable_objects_are_named_and_keep_their_room_and_a_missing_definition_is_no_fault(kube, roles):
    kube.remove_crds("NodePool")
    capacity = dict.fromkeys(("bufferMin", "bufferMax", "poolMin", "poolMax"), 0)
    unreadable = {"template": {"spec": "none"}, "capacitySpec": capacity}
    pool = manifest("sandbox.opensandbox.io/v1alpha1", "Pool", "odd", spec=unreadable)
    running = builders.pod("odd", "3", on="a")
    running["metadata"]["annotations"] = {"podstow.io/max-per-node": "many"}
    kube.create(ready_node("a", cpu="4"), our_pod("web", "1"), our_pod("large", "2"), running, pool)

    result = podstow_json("plan", "--kubeconfig", roles.kubeconfig("observe"), "--strict", code=1)

    assert placed(result) == ["default/web"]
    assert {": ".join(warning.split(": ")[:2]) for warning in result["warnings"]} == {
        "Pod default/odd: cannot be read, and is counted in part",
        "Pool default/odd: cannot be read, and is left out",
    }


def test_a_cluster_that_cannot_be_read_gives_the_cause_and_no_plan(control_plane, kube, tmp_path):
    kube.create(manifest("v1", "ServiceAccount", "nobody"))
    token = control_plane.kubectl("create", "token", "nobody").strip()
    config = json.loads(control_plane.write_kubeconfig("nobody", token).read_text())
    closed = f"https://127.0.0.1:{free_port()}"
    config["users"].append({"name": "stranger", "user": {"token": "not-issued"}})
    config["clusters"].append({"name": "down", "cluster": {"server": closed}})
    config["contexts"] += [
        {"name": "stranger", "context": {"cluster": "local", "user": "stranger"}},
        {"name": "down", "context": {"cluster": "down", "user": "stranger"}},
    ]
    path = tmp_path / "config"
    path.write_text(json.dumps(config))

    for options, code, cause in [
        ((), 2, "may not list batchsandboxes.sandbox.opensandbox.io, daemonsets.apps, deployments.apps, "),
        (("--context", "stranger"), 2, "does not accept these credentials"),
        (("--context", "down"), 1, f"no answer from {closed}"),
    ]:
        done = podstow("plan", "--kubeconfig", path, *options, code=code)
        assert cause in done.stderr
        assert done.stdout == ""


def test_a_context_needs_a_kubeconfig():
    assert "--kubeconfig" in podstow("plan", "examples", "--context", "prod", code=2).stderr


def test_a_plan_of_files_imports_no_kubernetes_client():
    program = (sys.executable, "-X", "importtime", "-m", "podstow")
    log = podstow("plan", "examples", program=program).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "scheduler" in imported
    assert imported.isdisjoint({"bridge", "aiohttp"})

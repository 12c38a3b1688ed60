"""What the other tests here rely on."""

import os

from tests import builders
from tests.bridge.admin import our_pod, ready_node
from tests.builders import manifest
from tests.servers import eventually


def test_no_cluster_is_found_by_default():
    assert os.environ["KUBECONFIG"] == os.devnull
    assert "KUBERNETES_SERVICE_HOST" not in os.environ


def test_emptying_removes_what_waits_for_a_kubelet_or_a_controller(kube):
    held = our_pod("held", namespace="team", on="a")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    kube.create(builders.manifest("v1", "Namespace", "team"), ready_node("a"), held)
    kube.run_pod("team/held")

    kube.empty()

    assert kube.names("Pod") == kube.names("Node") == []
    assert kube.get("Namespace", "team") is None


def test_the_controllers_replace_a_pod_count_its_budget_and_collect_garbage(kube, controllers):
    labels = {"app": "web"}
    spec = {"nodeName": "a", "containers": [{"name": "web", "image": "web"}]}
    selector, template = {"matchLabels": labels}, {"metadata": {"labels": labels}, "spec": spec}
    kube.create(
        ready_node("a"),
        manifest(
            "apps/v1", "Deployment", "web", spec={"replicas": 2, "selector": selector, "template": template}
        ),
        manifest("policy/v1", "PodDisruptionBudget", "web", spec={"minAvailable": 1, "selector": selector}),
    )
    eventually(lambda: kube.get("PodDisruptionBudget", "web")["status"]["disruptionsAllowed"] == 1, 60)
    first, _ = kube.names("Pod")
    kube.delete("Pod", first, grace_seconds=30)
    eventually(lambda: len(names := kube.names("Pod")) == 2 and first not in names)
    kube.delete("Deployment", "web")
    eventually(lambda: not kube.names("Pod"), 60)

"""Quotas beside the real API server, and through the bridge."""

import random

from tests.bridge.admin import our_pod, ready_node
from tests.bridge.test_admission import random_pod
from tests.builders import Bench, elastic_quota, manifest, resource_quota, runtime_class
from tests.sandboxes.harness import pool
from tests.servers import eventually

RULES = [
    ({"requests.cpu": "3"}, []),
    ({"limits.cpu": "3"}, ["NotBestEffort"]),
    ({"limits.memory": "2Gi"}, ["NotTerminating"]),
    ({"pods": "0"}, ["BestEffort"]),
]


def test_random_pods_get_the_verdict_of_the_api_servers_resource_quota(kube):
    rng, verdicts = random.Random(1), []
    kube.create(runtime := runtime_class("vm", {"cpu": "100m"}))
    for number, (hard, scopes) in enumerate(RULES):
        namespace = f"metered-{number}"
        quota = resource_quota(hard, namespace=namespace, scopes=scopes)
        kube.create(manifest("v1", "Namespace", namespace), quota)
        status = {"hard": hard, "used": dict.fromkeys(hard, "0")}  # kube-controller-manager would write it
        kube.patch("ResourceQuota", f"{namespace}/compute", {"status": status}, "status")

        def created(sent, namespace=namespace):
            return kube.http.post(kube.path("Pod", f"{namespace}/"), json=sent, params={"dryRun": "All"})

        resources = {} if "pods" in hard else {"limits": {"cpu": "9", "memory": "9Gi"}}
        spec = {"containers": [{"name": "a", "image": "app", "resources": resources}]}
        eventually(lambda spec=spec: "exceeded quota" in created(manifest("v1", "Pod", "p", spec=spec)).text)
        for _ in range(40):
            sent = random_pod(rng, namespace)
            sent["spec"] |= rng.choice([{}, {"activeDeadlineSeconds": 60}])
            answer, ours = created(sent), Bench(runtime, quota, sent).pod(f"{namespace}/p")
            assert answer.is_success == ("ResourceQuota" not in ours.waiting.message), (sent, answer.text)
            verdicts.append(answer.is_success)
    assert 30 < sum(verdicts) < 130


def test_the_bridge_sends_quotas_and_neither_binds_nor_creates_what_they_hold_back(kube, bridge):
    warm = pool(buffer=(2, 2), scaleStrategy={"maxUnavailable": "100%"})
    warm["metadata"]["namespace"] = "warm"
    kube.create(ready_node("n", "8"), elastic_quota("default", 1), our_pod("first"))
    kube.create(manifest("v1", "Namespace", "warm"), resource_quota({"pods": "1"}, namespace="warm"), warm)
    running = bridge()
    running.eventually(lambda: kube.node_of("first"), 30)
    kube.create(our_pod("second"))
    [condition] = running.eventually(lambda: kube.get("Pod", "second")["status"].get("conditions"), 30)
    assert condition["reason"] == "WaitingForQuota"
    assert "ElasticQuota default/team holds it back" in condition["message"]
    kube.delete("Pod", "first")
    running.eventually(lambda: kube.node_of("second"), 30)
    assert (
        len(running.eventually(lambda: kube.names("Pod", fieldSelector="metadata.namespace=warm"), 30)) == 1
    )
    assert [each["held_back"] for each in running.ledger.items("quotas")] == [0, 1]

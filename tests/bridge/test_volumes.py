"""Volume binding, with the real StatefulSet, ephemeral volume and volume binding controllers."""

from models.storage import SELECTED_NODE
from tests.bridge.admin import our_pod, ready_node
from tests.bridge.meddler import Handler, meddling
from tests.builders import instance_type, node_pool, workload
from tests.storage import attach_limit, claim, claim_spec, local_class, mounts, storage_class, volume

CLAIM = "PersistentVolumeClaim"


def selected(kube, name):
    return (kube.get(CLAIM, name) or {}).get("metadata", {}).get("annotations", {}).get(SELECTED_NODE)


def provision(kube, name, zone):
    reference = {"namespace": "default", "name": name, "uid": kube.get(CLAIM, name)["metadata"]["uid"]}
    kube.create(volume(f"for-{name}", zone, claimRef=reference))


def told(kube, name):
    return " ".join(each.get("message", "") for each in kube.get("Pod", name)["status"].get("conditions", []))


def test_a_stateful_set_gets_the_smallest_volumes_within_the_attach_limit(kube, controllers, bridge):
    database = workload("StatefulSet", "db", "100m", replicas=3, schedulerName="podstow")
    templates = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
    database["spec"] |= {"podManagementPolicy": "Parallel", "volumeClaimTemplates": templates}
    volumes = [volume("a-big", "a", "9Gi"), volume("a1", "a"), volume("a2", "a", "2Gi")]
    kube.create(ready_node("a", zone="a"), ready_node("b", zone="b"), attach_limit("a", 2))
    kube.create(local_class(), volumes, database)
    running = bridge()

    def nodes():
        return sorted(each["spec"].get("nodeName", "") for each in kube.list("Pod"))

    running.eventually(lambda: nodes() == ["", "a", "a"], 30)
    kube.create(volume("b1", "b"))
    running.eventually(lambda: nodes() == ["a", "a", "b"], 30)
    bound = {each["spec"]["volumeName"]: each["metadata"]["name"] for each in kube.list(CLAIM)}
    assert sorted(bound) == ["a1", "a2", "b1"]
    assert kube.node_of(bound["b1"].removeprefix("data-")) == "b"
    assert running.ledger.items("events", type="pod.bind_failed") == []


def test_a_volume_is_made_for_a_bought_node_though_the_provisioner_gives_up_once(kube, controllers, bridge):
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}
    kube.create(ready_node("a", zone="a"), storage_class(zones=["b"]), our_pod("p", volumes=[scratch]))
    running = bridge()
    running.eventually(lambda: "didn't find available persistent volumes" in told(kube, "p"), 30)
    running.ledger.send(instance_type("large", "8", "16Gi", 1.0), node_pool(zones="ab"))
    [bought] = running.eventually(lambda: running.ledger.column("events", "name", type="node.planned"), 30)
    assert selected(kube, "p-scratch") is None
    kube.create(ready_node(bought, "8", "16Gi", zone="b"))
    assert running.eventually(lambda: selected(kube, "p-scratch"), 30) == bought

    kube.patch(CLAIM, "p-scratch", {"metadata": {"annotations": {SELECTED_NODE: None}}})
    [failure] = running.eventually(lambda: running.ledger.items("events", type="pod.bind_failed"), 30)
    assert "the provisioner gave up" in str(failure)
    running.eventually(lambda: selected(kube, "p-scratch"), 30)
    assert kube.node_of("p") is None
    provision(kube, "p-scratch", "b")
    assert running.eventually(lambda: kube.node_of("p"), 30) == bought


def test_no_pod_is_bound_with_a_claim_that_is_going_lost_or_anothers(kube, bridge):
    going = claim("going", volumeName="one")
    going["metadata"]["finalizers"] = ["example.com/hold"]
    kube.create(ready_node("a", zone="a"), storage_class(), volume("one", "a"), volume("two", "a"))
    kube.create(going, claim("lost", volumeName="two"), claim("thief-scratch"))
    kube.patch(CLAIM, "going", {"status": {"phase": "Bound"}}, "status")
    kube.patch(CLAIM, "lost", {"status": {"phase": "Lost"}}, "status")
    kube.http.delete(kube.path(CLAIM, "going"))
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}
    kube.create(
        [our_pod(name, **mounts(name)) for name in ("going", "lost")], our_pod("thief", volumes=[scratch])
    )
    running = bridge()
    causes = {"going": "is being deleted", "lost": "non-existent", "thief": "was not created for this pod"}
    running.eventually(lambda: all(cause in told(kube, name) for name, cause in causes.items()), 30)
    assert not any(map(kube.node_of, causes))
    assert selected(kube, "thief-scratch") is None


def test_a_bridge_with_the_roles_of_version_1_binds_pods_and_says_what_it_lacks(
    control_plane, kube, roles, bridge, tmp_path
):
    class Forbidding(Handler):
        def do_GET(self):
            if self.path.startswith(("/apis/storage.k8s.io/", "/apis/policy/")):
                self.answer(403)
            else:
                self.serve()

    kube.create(ready_node("a"), our_pod("p"))
    with meddling(control_plane, roles.token("warm-pods"), Handler.relay, tmp_path, Forbidding) as kubeconfig:
        running = bridge(kubeconfig=kubeconfig)
        running.eventually(lambda: kube.node_of("p"), 30)
        running.kill()
    assert running.log().count("may not list csinodes") == 1

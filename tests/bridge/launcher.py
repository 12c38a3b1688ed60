"""Plays Karpenter, the cloud and the kubelet for one NodeClaim, step by step."""

from models.labels import CAPACITY_TYPE, INSTANCE_TYPE, PLANNED_NODE, ZONE
from tests.bridge.admin import ready_node
from tests.builders import taint

FINALIZER = "karpenter.sh/termination"


class Machine:
    def __init__(self, kube, claim):
        self.kube, self.made = kube, claim
        self.claim = claim["metadata"]["name"]
        self.planned = claim["metadata"]["labels"][PLANNED_NODE]
        self.node = f"ip-{self.claim[-8:]}"
        self.provider_id = f"test:///{self.node}"

    def allowed(self, key):
        rules = [each for each in self.made["spec"]["requirements"] if each["key"] == key]
        return [value for value in rules[0]["values"] if all(value in each["values"] for each in rules)]

    def is_spared(self):
        claim = self.kube.get("NodeClaim", self.claim)
        return claim is not None and "deletionTimestamp" not in claim["metadata"]

    def set_condition(self, step, status, reason, message="", **more):
        condition = {"type": step, "status": status, "reason": reason, "message": message}
        conditions = [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
        self.kube.patch("NodeClaim", self.claim, {"status": {"conditions": conditions, **more}}, "status")

    def launch(self):
        labels = {key: self.allowed(key)[0] for key in (INSTANCE_TYPE, ZONE, CAPACITY_TYPE)}
        self.kube.patch("NodeClaim", self.claim, {"metadata": {"labels": labels, "finalizers": [FINALIZER]}})
        self.set_condition("Launched", "True", "Launched", providerID=self.provider_id)
        return self

    def join(self):
        """The kubelet makes the Node, with none of the claim's labels."""
        node = ready_node(self.node, "4", "16Gi", providerID=self.provider_id)
        node["spec"]["taints"] = [taint("karpenter.sh/unregistered", "NoExecute")]
        self.kube.create(node)
        return self

    def register(self):
        claim = self.kube.get("NodeClaim", self.claim)
        metadata = {key: claim["metadata"][key] for key in ("labels", "annotations")}
        taints = claim["spec"].get("taints", []) + claim["spec"].get("startupTaints", [])
        self.kube.patch("Node", self.node, {"metadata": metadata, "spec": {"taints": taints}})
        self.set_condition("Launched", "True", "Launched", nodeName=self.node)
        return self

    def initialize(self, gpus=None):
        taints = self.kube.get("Node", self.node)["spec"].get("taints", [])
        lasting = [each for each in taints if each in self.made["spec"]["taints"]]
        self.kube.patch("Node", self.node, {"spec": {"taints": lasting}})
        if gpus:
            self.kube.patch(
                "Node", self.node, {"status": {"allocatable": {"nvidia.com/gpu": gpus}}}, "status"
            )
        self.kube.patch("Node", self.node, {"metadata": {"labels": {"karpenter.sh/initialized": "true"}}})
        return self

    def start(self):
        return self.launch().join().register().initialize()

    def terminate(self):
        self.kube.delete("Node", self.node)
        self.kube.patch("NodeClaim", self.claim, {"metadata": {"finalizers": None}})

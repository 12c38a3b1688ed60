"""A plugin written against version 1, which reads all that its docs offer. Do not edit it."""

from podstow.plugins import Filter, Nodes, Pod, Scorer


class Generation(Filter, Scorer):
    reason = "node(s) were too old"

    def __init__(self, oldest: int = 0) -> None:
        self.oldest = oldest

    def filter(self, pod: Pod, nodes: Nodes) -> list[bool] | None:
        if pod.namespace == "kube-system" or pod.priority_class == "any-node":
            return None
        assert len(nodes.names) == len(nodes) and pod.scheduler_name and pod.images
        return [int(value or 0) >= self.oldest for value in nodes.label("generation")]

    def score(self, pod: Pod, nodes: Nodes):
        if pod.labels.get("prefers") != "room":
            return [min(100, 10 * int(value or 0)) for value in nodes.label("generation")]
        left = (nodes.free("cpu") - pod.requests["cpu"]).clip(0)
        return 100 * left // nodes.allocatable("cpu")

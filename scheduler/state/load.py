"""What the pods of one node take, in Python integers, which cannot overflow."""

from models.records import Node
from models.specs import PodSpec, Resources


class Load:
    __slots__ = ("assumed", "daemons", "holds", "pods", "requested")

    def __init__(self) -> None:
        self.pods: set[str] = set()
        self.holds = 0  # pods for which room is held here; `requested` counts them too
        self.requested: Resources = {"pods": 0}
        self.daemons: Resources = {}  # the part of `requested` that DaemonSet pods take
        self.assumed: Resources = {}  # what scoring adds for containers that state no request

    def add(self, spec: PodSpec, count: int) -> None:
        add_pods(self.requested, spec, count)
        if extra := spec.scoring_cpu - spec.requests.get("cpu", 0):
            self.assumed["cpu"] = self.assumed.get("cpu", 0) + count * extra
        if extra := spec.scoring_memory - spec.requests.get("memory", 0):
            self.assumed["memory"] = self.assumed.get("memory", 0) + count * extra
        if spec.controller and spec.controller.startswith("DaemonSet/"):
            add_pods(self.daemons, spec, count)

    def held_back(self, node: Node, resource: str) -> int:
        """Room on a node that we bought, kept for DaemonSet pods that have not been reported yet."""
        if node.purchase is None:
            return 0
        return max(0, node.purchase.daemon_requests.get(resource, 0) - self.daemons.get(resource, 0))

    def used(self, node: Node, resource: str) -> int:
        return self.requested.get(resource, 0) + self.held_back(node, resource)

    def free(self, node: Node, resource: str) -> int:
        return node.allocatable.get(resource, 0) - self.used(node, resource)


NO_LOAD = Load()


def add_pods(total: Resources, spec: PodSpec, count: int = 1) -> None:
    total["pods"] = total.get("pods", 0) + count
    for resource, amount in spec.requests.items():
        total[resource] = total.get(resource, 0) + count * amount

"""Cordoned nodes, and those that are closed since they are on their way out."""

from collections.abc import Iterator

from models.specs import Taint
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, fixed
from scheduler.framework.refusal import Refusal
from scheduler.state.classes import PodClass
from scheduler.state.selectors import tolerates

_REASON = "node(s) were unschedulable"
_CLOSED = "node(s) were being retired"
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeUnschedulable:
    name = "NodeUnschedulable"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        nodes = context.nodes
        checks = []
        if nodes.cordoned and not tolerates(pod.spec.tolerations, _CORDON):
            checks += fixed(_REASON, nodes.cached(self.name, lambda: ~nodes.named(nodes.cordoned)))
        if nodes.closed and not pod.spec.controller.startswith("DaemonSet/"):
            checks += fixed(_CLOSED, nodes.cached(_CLOSED, lambda: ~nodes.named(nodes.closed)))
        return checks

    def refusals(self, pod: PodClass) -> Iterator[Refusal]:
        if not tolerates(pod.spec.tolerations, _CORDON):
            yield Refusal(self.name, _REASON)
        if not pod.spec.controller.startswith("DaemonSet/"):
            yield Refusal(self.name, _CLOSED)

"""Cordoned nodes."""

from models.specs import Taint
from scheduler.framework.context import PlacementContext
from scheduler.framework.interface import Check, fixed
from scheduler.framework.refusal import Refusal
from scheduler.state.classes import PodClass
from scheduler.state.selectors import tolerates

_REASON = "node(s) were unschedulable"
_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeUnschedulable:
    name = "NodeUnschedulable"

    def checks(self, pod: PodClass, context: PlacementContext) -> list[Check]:
        nodes = context.nodes
        if not nodes.cordoned or tolerates(pod.spec.tolerations, _CORDON):
            return []
        in_use = nodes.cached(self.name, lambda: ~nodes.named(nodes.cordoned))
        return fixed(_REASON, in_use)

    def refusals(self, pod: PodClass) -> list[Refusal]:
        return [] if tolerates(pod.spec.tolerations, _CORDON) else [Refusal(self.name, _REASON)]
